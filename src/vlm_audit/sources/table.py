"""The `table` format: any table with a row for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pandas as pd
from pydantic import Field

from vlm_audit.errors import listing, suggestion
from vlm_audit.fields import Label, Labels, OneOrMore, ProjectPath
from vlm_audit.sources.base import Listing, Source
from vlm_audit.sources.grouping import Grouping
from vlm_audit.sources.joins import Join, joined, stacked
from vlm_audit.sources.tables import Table, read_table
from vlm_audit.sources.values import match_option, unify

ROLES = ("image", "label", "case_id", "patient_id", "population", "lesion_area")


class TabularSource(Source):
    """A source that is listed in one table. A data set's own format overrides what it spells differently."""

    path: ProjectPath
    images: ProjectPath | None = None
    columns: dict[str, Label] = Field(default_factory=dict)
    where: dict[str, Labels] = Field(default_factory=dict)
    labels: dict[Label, Label | None] = Field(default_factory=dict)
    join: Annotated[list[Join], OneOrMore] = Field(default_factory=list)
    one_per_patient: bool = False
    sheet: Label | None = None
    encoding: str | None = None

    title: ClassVar[str] = "the table"
    required: ClassVar[tuple[str, ...]] = ()  # roles, besides the image and the label
    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {}

    def table_paths(self) -> list[Path]:
        return [self.path]

    def joins(self) -> list[Join]:
        return self.join

    def folder(self) -> Path:
        return self.images or self.path.parent

    def files(self) -> list[Path]:
        return [*self.table_paths(), *(join.path for join in self.joins())]

    def check_attributes(self, names: Sequence[str]) -> None:
        known = [*ROLES, *self.usual_columns, *names, *self.where]
        for key in self.columns.keys() - set(known):
            raise ValueError(f"source.columns.{key} is not a role or a group. {suggestion(key, known)}")

    def names(self, role: str) -> tuple[str, ...]:
        return (self.columns[role],) if role in self.columns else self.usual_columns.get(role, (role,))

    def values(self, table: Table, role: str) -> pd.Series:
        return self._column(table, role)

    def check(self, table: Table) -> None:
        """Refuse the table as a whole. A missing column is named before any row's problem."""
        for role in ("image", "label", *self.required, *self.columns, *["patient_id"] * self.one_per_patient):
            self._column(table, role)

    def unwanted(self, table: Table) -> dict[str, pd.Series]:
        """The rows that the format's own settings leave out, by reason."""
        return {}

    def read(self, options: Mapping[str, str], grouping: Grouping, seed: int) -> Listing:
        expected = [name for role in [*ROLES, *grouping.attributes] for name in self.names(role)]
        parts = [read_table(path, expected, self.sheet, self.encoding) for path in self.table_paths()]
        table = joined(stacked(self.title, parts), self.joins(), expected, self.values)
        self.check(table)
        filters = {f"filtered by {role}": ~self._matches(table, role, wanted) for role, wanted in self.where.items()}
        excluded = {}
        for reason, rows in (self.unwanted(table) | filters).items():
            rows = rows[table.cells.index]
            table, excluded[reason] = table.only(~rows), int(rows.sum())
        if table.cells.empty:
            table.fail(f"no row is left: {listing(f'{count} {reason}' for reason, count in excluded.items())}.")
        labels = self._labels(table, options)
        table, excluded["no label"] = table.only(labels.notna()), int(labels.isna().sum())
        if table.cells.empty:
            table.fail("no row is left with a label.")

        cases = pd.DataFrame({**self._identify(table), "label": labels.dropna()})
        if self.one_per_patient:
            patients = cases.sort_values("case_id")["patient_id"]
            later = (patients.duplicated() & patients.notna())[cases.index]
            table, cases, excluded["another image of the patient is kept"] = (
                table.only(~later),
                cases[~later],
                int(later.sum()),
            )
        groups = grouping.grouped(table, {name: self.values(table, name) for name in grouping.attributes}, cases)
        return Listing(cases.assign(**groups), excluded)

    def _column(self, table: Table, role: str) -> pd.Series:
        names = self.names(role)
        return table.text(next(filter(table.has, names), names[0]))

    def _matches(self, table: Table, role: str, wanted: list[str]) -> pd.Series:
        values = self.values(table, role)
        matched = values.map({value: match_option(value, wanted) for value in values.unique()})
        for value in set(wanted) - set(matched):
            table.fail(f'no row has "{value}" for source.where.{role}. {suggestion(value, values.unique())}')
        return matched.notna()

    def _labels(self, table: Table, options: Mapping[str, str]) -> pd.Series:
        """Each row's option. Null where the label is blank, or mapped to null."""
        # A data set's own code, such as ACK or -1, can be mapped before the format gives it its usual meaning.
        codes, meanings = self._column(table, "label"), dict[str, str | None]()
        own = codes.map({code: match_option(code, self.labels) is not None for code in codes.unique()}).astype(bool)
        values = codes.where(own, self.values(table.only(~own), "label"))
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
        roles = [role for role in ROLES if role != "label" and any(map(table.has, self.names(role)))]
        given = {role: self.values(table, role) for role in roles}
        case_ids = given.get("case_id", given["image"])
        for column in (given["image"], case_ids):
            table.refuse(column == "", column, "is blank.")
        table.refuse(case_ids.duplicated(), case_ids, "appears twice. Each case needs its own id (columns.case_id).")
        cases = {"case_id": case_ids, "image": given["image"]}
        if "patient_id" in given:
            cases["patient_id"] = table.ids(given["patient_id"])
        if "population" in given:
            cases["population"] = unify(given["population"]).replace("", None)
        if "lesion_area" in given:
            cases["lesion_area"] = table.areas(given["lesion_area"])
        return cases


class TableSource(TabularSource):
    format: Literal["table"]
