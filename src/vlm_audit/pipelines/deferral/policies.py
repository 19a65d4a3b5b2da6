"""Writing down each policy with what it was certified for."""

from importlib.metadata import version
from math import isnan
from typing import Any

import pandas as pd

from vlm_audit import schemas
from vlm_audit.analysis.slices import split_by
from vlm_audit.files import digest, file_name
from vlm_audit.policy import Policy, Setup, imported_setup, settings_of
from vlm_audit.schemas import ANSWERS, ORIGINAL, REPORTED_BY
from vlm_audit.study import Deferral, Model, Protocol, Task


def write_policies(
    estimates: pd.DataFrame,
    predictions: pd.DataFrame,
    provenance: pd.DataFrame,
    models: dict[str, Model],
    tasks: dict[str, Task],
    protocol: Protocol,
    settings: Deferral,
) -> pd.DataFrame:
    thresholds = estimates[estimates["metric"] == "policy_threshold"]
    answers = predictions[(predictions["view"] == ORIGINAL) & (predictions["signal"] == ANSWERS)]
    rows = []
    for names, (threshold, cases) in split_by(REPORTED_BY, thresholds, answers):
        row, first = threshold.iloc[0], cases.iloc[0]
        imported = row["model"] not in models or row["task"] not in tasks
        if imported:
            setup, options = imported_setup(cases), sorted({*cases["label"].dropna(), *cases["answer"].dropna()})
        else:
            source = provenance.set_index("model").loc[row["model"], ["weights", "precision", "served_by"]]
            task = tasks[row["task"]]
            setup = Setup(**source, **settings_of(models[row["model"]], task, protocol, row["signal"]))
            options = list(task.options)
        policy = Policy(
            **names,
            imported=imported,
            signal=row["signal"],
            threshold=None if isnan(row["value"]) else row["value"],
            reason=row["note"],
            budget=settings.policy.budget,
            missed_budget=settings.policy.missed,
            prevalence=None if isnan(first["deployment_prevalence"]) else first["deployment_prevalence"],
            groups=schemas.attributes(cases) if settings.policy.every_group else [],
            options=options if len(options) <= schemas.MAX_OPTIONS else [],
            positive=None if pd.isna(first["positive"]) else first["positive"],
            setup=setup,
            audit=_population(cases),
        )
        rows.append({**names, "name": file_name(*names.values()), "text": policy.text()})
    return schemas.table(schemas.POLICIES, rows)


def _population(cases: pd.DataFrame) -> dict[str, Any]:
    """Who was audited, with no id."""
    columns = cases.filter(regex=f"^population$|^{schemas.GROUP}|^{schemas.BREAKDOWN}").dropna(axis=1, how="all")
    return {
        "cases": len(cases),
        "patients": cases["cluster"].nunique(),
        "most_cases_of_a_patient": int(cases["cluster"].value_counts().max()),
        "positives": int((cases["label"] == cases["positive"]).sum()),
        "attributes": {name.split(":", 1)[-1]: columns[name].value_counts().sort_index().to_dict() for name in columns},
        "hash": digest(cases[["case_id", "image_id", "label"]].fillna("").to_numpy().tolist()),
        "vlm_audit": version("vlm-audit"),
    }
