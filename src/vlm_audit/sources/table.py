"""The `table` format: any table with a row for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from vlm_audit.errors import listing, suggestion
from vlm_audit.fields import Label, Labels, ProjectPath
from vlm_audit.sources.base import Grouping, Listing, Source
from vlm_audit.sources.tables import Table, read_table
from vlm_audit.sources.values import ids, match_option, unify

ROLES = ("image", "label", "case_id", "patient_id", "population", "lesion_area")


class TabularSource(Source):
    """A source that is listed in one table. A data set's own format overrides what it spells differently."""

    path: ProjectPath
    images: ProjectPath | None = None
    columns: dict[str, Label] = Field(default_factory=dict)
    where: dict[str, Labels] = Field(default_factory=dict)
    labels: dict[Label, Label | None] = Field(default_factory=dict)
    sheet: Label | None = None
    encoding: str | None = None

    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {}

    def table_path(self) -> Path:
        return self.path

    def folder(self) -> Path:
        return self.images or self.table_path().parent

    def files(self) -> list[Path]:
        return [self.table_path()]

    def check_attributes(self, names: Sequence[str]) -> None:
        known = [*ROLES, *self.usual_columns, *names, *self.where]
        for key in self.columns.keys() - set(known):
            raise ValueError(f"source.columns.{key} is not a role or a group. {suggestion(key, known)}")

    def values(self, table: Table, role: str) -> pd.Series:
        names = self._names(role)
        return table.text(next(filter(table.has, names), names[0]))

    def read(self, options: Mapping[str, str], grouping: Grouping, seed: int) -> Listing:
        expected = [name for role in [*ROLES, *grouping.groups] for name in self._names(role)]
        table = read_table(self.table_path(), expected, self.sheet, self.encoding)
        for role in ("image", "label", *self.columns):  # name a missing column before any row's problem
            self.values(table, role)
        excluded = {}
        for role, wanted in self.where.items():
            keep = self._matches(table, role, wanted)
            table, excluded[f"filtered by {role}"] = table.only(keep), int((~keep).sum())
        labels = self._labels(table, options)
        table, excluded["no label"] = table.only(labels.notna()), int(labels.isna().sum())
        if table.cells.empty:
            table.fail("no row is left with a label.")

        cases = pd.DataFrame({**self._identify(table), "label": labels.dropna()})
        groups = grouping.grouped(table, {name: self.values(table, name) for name in grouping.groups}, cases)
        return Listing(cases.assign(**groups), excluded)

    def _names(self, role: str) -> tuple[str, ...]:
        return (self.columns[role],) if role in self.columns else self.usual_columns.get(role, (role,))

    def _matches(self, table: Table, role: str, wanted: list[str]) -> pd.Series:
        values = self.values(table, role)
        matched = values.map({value: match_option(value, wanted) for value in values.unique()})
        for value in set(wanted) - set(matched):
            table.fail(f'no row has "{value}" for source.where.{role}. {suggestion(value, values.unique())}')
        return matched.notna()

    def _labels(self, table: Table, options: Mapping[str, str]) -> pd.Series:
        """Each row's option. Null where the label is blank, or mapped to null."""
        values, meanings = self.values(table, "label"), dict[str, str | None]()
        by_wording = {wording: label for label, wording in options.items()}
        for value in values.unique():
            mapped = match_option(value, self.labels)
            meant = (value or None) if mapped is None else self.labels[mapped]
            option = meant and (match_option(meant, options) or by_wording.get(match_option(meant, by_wording) or ""))
            if meant and not option:
                problem = f'is mapped to "{meant}", which is' if mapped is not None else "is"
                remedy = "Map it under the task's source.labels, to an option or to null."
                table.refuse(values == value, values, f"{problem} not one of {listing(options)}. {remedy}")
            meanings[value] = option or None
        return values.map(meanings).astype("str")

    def _identify(self, table: Table) -> dict[str, pd.Series]:
        roles = [role for role in ROLES if role != "label" and any(map(table.has, self._names(role)))]
        given = {role: self.values(table, role) for role in roles}
        case_ids = given.get("case_id", given["image"])
        for column in (given["image"], case_ids):
            table.refuse(column == "", column, "is blank.")
        table.refuse(case_ids.duplicated(), case_ids, "appears twice. Each case needs its own id (columns.case_id).")
        cases = {"case_id": case_ids, "image": given["image"]}
        if "patient_id" in given:
            cases["patient_id"] = ids(given["patient_id"])
        if "population" in given:
            cases["population"] = unify(given["population"]).replace("", None)
        if "lesion_area" in given:
            cases["lesion_area"] = table.areas(given["lesion_area"])
        return cases


class TableSource(TabularSource):
    format: Literal["table"]
