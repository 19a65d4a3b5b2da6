"""From a table with a row for each image to cases: joins, filters, labels and groups."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

import pandas as pd
from pydantic import Field

from vlm_audit.errors import listing, suggestion
from vlm_audit.fields import Label, Labels, OneOrMore
from vlm_audit.sources.base import Listing, Source
from vlm_audit.sources.grouping import Grouping
from vlm_audit.sources.joins import Join, joined
from vlm_audit.sources.tables import Table
from vlm_audit.sources.values import match_option, unify

ROLES = ("image", "label", "case_id", "patient_id", "population", "lesion_area")


class ListedSource(Source):
    columns: dict[str, Label] = Field(default_factory=dict)
    where: dict[str, Labels] = Field(default_factory=dict)
    labels: dict[Label, Label | None] = Field(default_factory=dict)
    join: Annotated[list[Join], OneOrMore] = Field(default_factory=list)
    one_per_patient: bool = False

    required: ClassVar[tuple[str, ...]] = ()  # roles, besides the image and the label
    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {}

    def joins(self) -> list[Join]:
        return self.join

    def files(self) -> list[Path]:
        return [join.path for join in self.joins()]

    def check_attributes(self, names: Sequence[str]) -> None:
        known = [*ROLES, *self.usual_columns, *names, *self.where]
        for key in self.columns.keys() - set(known):
            raise ValueError(f"source.columns.{key} is not a role or a group. {suggestion(key, known)}")

    def names(self, role: str) -> tuple[str, ...]:
        return (self.columns[role],) if role in self.columns else self.usual_columns.get(role, (role,))

    def values(self, table: Table, role: str) -> pd.Series:
        return self._column(table, role)

    def check(self, table: Table, labelled: bool) -> None:
        """Refuse the table as a whole. A missing column is named before any row's problem."""
        for role in (
            "image",
            *["label"] * labelled,
            *self.required,
            *self.columns,
            *["patient_id"] * self.one_per_patient,
        ):
            self._column(table, role)

    def unwanted(self, table: Table) -> dict[str, pd.Series]:
        """The rows that the format's own settings leave out, by reason."""
        return {}

    def expected(self, grouping: Grouping) -> list[str]:
        return [name for role in [*ROLES, *grouping.attributes] for name in self.names(role)]

    def listed(self, table: Table, options: Mapping[str, str] | None, grouping: Grouping) -> Listing:
        table = joined(table, self.joins(), self.expected(grouping), self.values)
        self.check(table, labelled=bool(options))
        filters = {
            f"filtered by {role}": ~table.matching(self.values(table, role), wanted, f"source.where.{role}")
            for role, wanted in self.where.items()
        }
        reasons = pd.Series(None, table.cells.index, "str")
        for reason, rows in (self.unwanted(table) | filters).items():
            reasons = reasons.mask(reasons.isna() & rows, reason)
        if not options:
            return Listing(
                pd.DataFrame({**self._identify(table), "set_aside": reasons}), facts=partial(self._fact, table)
            )
        table, excluded = table.only(reasons.isna()), reasons.value_counts(sort=False).to_dict()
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
            table, cases = table.only(~later), cases[~later]
            excluded["another image of the patient is kept"] = int(later.sum())
        groups = grouping.grouped(table, {name: self.values(table, name) for name in grouping.attributes}, cases)
        return Listing(cases.assign(**groups), excluded)

    def _fact(self, table: Table, role: str) -> pd.Series | None:
        return self.values(table, role) if any(map(table.has, self.names(role))) else None

    def _column(self, table: Table, role: str) -> pd.Series:
        names = self.names(role)
        return table.text(next(filter(table.has, names), names[0]))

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
