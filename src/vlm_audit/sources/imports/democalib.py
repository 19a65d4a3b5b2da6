"""The results.json that Xu and Daneshjou's democalib writes for one model and task."""

import json
import re
from typing import Any

import pandas as pd

from vlm_audit.errors import AuditError
from vlm_audit.sources.imports.settings import Import
from vlm_audit.sources.tables import Table
from vlm_audit.sources.values import canonical, truth

_COLUMNS = {
    "case_id": "sample_id",
    "label": "ground_truth",
    "answer": "prediction",
    "confidence_token": "logprob_confidence",
    "confidence_stated": "verbalized_confidence",
}
_GROUP = "demographic_group"


def read_democalib(spec: Import) -> tuple[Table, Import]:
    """The records as a table whose rows count from 1, and the settings that read it."""
    cells = pd.DataFrame([{key: _text(value) for key, value in record.items()} for record in _records(spec)])
    cells = cells.fillna("").astype("str").set_axis(range(1, len(cells) + 1))
    columns = {role: name for role, name in _COLUMNS.items() if name in cells or not role.startswith("confidence_")}
    for name in cells.filter(regex=r"^sc_confidence_t[\d.]+$"):
        signal, majority = name.replace("sc_confidence", "consistency"), name.replace("confidence", "prediction")
        columns |= {f"confidence_{signal}": name, f"answer_{signal}": majority}
        cells[majority] = cells.get(majority, "")  # its answer is not the greedy one, even where it is lacking
    settings: dict[str, Any] = {"unanswered": [*spec.unanswered, "unknown"]}
    if _GROUP in cells:
        cells[_GROUP] = cells[_GROUP].mask(cells[_GROUP].str.casefold() == "unknown", "")
        settings["groups"] = spec.groups or [_GROUP]
    if "sample_id" in cells and "patient_id" not in cells:  # CheXpert's ids hold the patient
        cells["patient_id"] = cells["sample_id"].str.extract(r"(patient\d+)", re.I, expand=False).fillna("")
    if not spec.positive and "ground_truth" in cells:
        labels = sorted(cells["ground_truth"].unique())
        positive = (label for label in labels if truth(label) or canonical(label) in ("malignant", "present"))
        settings["positive"] = next(positive, None)
    table = Table(
        f"{spec.path.parent.name}/{spec.path.name}", list(cells), cells.set_axis(range(cells.shape[1]), axis=1)
    )
    return table, spec.model_copy(update={**settings, "columns": columns | spec.columns})


def _records(spec: Import) -> list[dict[str, Any]]:
    try:
        records = json.loads(spec.path.read_bytes())
    except OSError as error:
        raise AuditError(f"{spec.path}: {error.strerror}.") from error
    except ValueError as error:
        raise AuditError(f"{spec.path} is not JSON: {error}") from error
    if not records or not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise AuditError(f"{spec.path} is not a democalib results file, which is an array of records.")
    return records


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()
