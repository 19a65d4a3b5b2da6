"""The `nih` format: NIH ChestX-ray14 (Wang et al., CVPR 2017), as released."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd
from pydantic import field_validator

from vlm_audit.errors import AuditError, suggestion
from vlm_audit.sources.base import Grouping, Listing
from vlm_audit.sources.table import TabularSource
from vlm_audit.sources.tables import Table, heading

FINDINGS = (
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Effusion",
    "Emphysema",
    "Fibrosis",
    "Hernia",
    "Infiltration",
    "Mass",
    "Nodule",
    "Pleural_Thickening",
    "Pneumonia",
    "Pneumothorax",
    "No Finding",
)
OLDEST = 120  # a greater age is an entry error, and counts as missing
_KNOWN = set(map(heading, FINDINGS))
_PER_YEAR = {"Y": 1, "M": 12, "W": 52, "D": 365}


class NihSource(TabularSource):
    """Labels are `yes` and `no`. `path` is the Data_Entry table, or the folder that holds it."""

    format: Literal["nih"]
    finding: str

    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {
        "image": ("Image Index",),
        "label": ("Finding Labels",),
        "patient_id": ("Patient ID",),
        "sex": ("Patient Gender", "Patient Sex"),
        "age": ("Patient Age",),
        "view": ("View Position",),
    }

    @field_validator("finding")
    @classmethod
    def _is_known(cls, finding: str) -> str:
        if heading(finding) not in _KNOWN:
            raise ValueError(f'"{finding}" is not a finding. {suggestion(finding, FINDINGS)}')
        return finding

    def table_path(self) -> Path:
        # The 2020 revision sorts last.
        return max(self.path.glob("Data_Entry_2017*.csv"), default=self.path) if self.path.is_dir() else self.path

    def read(self, options: Mapping[str, str], grouping: Grouping, seed: int) -> Listing:
        if not self.table_path().is_file():
            raise AuditError(
                f"There is no NIH table at {self.path}. Set the task's source.path to the folder with "
                "Data_Entry_2017*.csv and the images, from https://nihcc.app.box.com/v/ChestXray-NIHCC"
            )
        return super().read(options, grouping, seed)

    def values(self, table: Table, role: str) -> pd.Series:
        text = super().values(table, role)
        if role == "label":
            super().values(table, "patient_id")  # optional in other tables, but never absent from this one
            findings = {value: set(map(heading, value.split("|"))) for value in text.unique() if value}
            unknown = [value for value, found in findings.items() if found - _KNOWN]
            table.refuse(text.isin(unknown), text, 'is not a list of NIH\'s findings joined by "|".')
            labels = {value: "yes" if heading(self.finding) in found else "no" for value, found in findings.items()}
            return text.map({**labels, "": ""})
        if role == "age":
            per_year = text.str[-1:].str.upper().map(_PER_YEAR).astype("float64").fillna(1)
            years = table.numbers(text.str.replace(r"(?i)(\d)[YMWD]$", r"\1", regex=True)) // per_year
            return years.where(years.between(0, OLDEST)).astype("Int64").astype("str").fillna("").rename(text.name)
        return text
