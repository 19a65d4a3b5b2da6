"""What every data set format provides."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from vlm_audit.fields import Names, OneOrMore, Settings
from vlm_audit.schemas import GROUP, MISSING
from vlm_audit.sources.tables import Table
from vlm_audit.sources.values import canonical, truth, unify

MAX_GROUPS = 20


class Grouping(Settings):
    """The attributes to compare patients by, and the edges at which numeric ones are cut."""

    groups: Names = Field(default_factory=list)
    cuts: dict[str, Annotated[list[float], OneOrMore, Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _groups_are_not_ids(self) -> Self:
        for name in {"patient_id", "case_id", "image", "image_id"} & set(self.groups):
            raise ValueError(f"{name} cannot be a group, because the report would show it")
        return self

    def grouped(self, table: Table, values: Mapping[str, pd.Series], cases: pd.DataFrame) -> dict[str, pd.Series]:
        """Each attribute's column of group names, from its text in the table."""
        for name, role in product(self.groups, cases.columns.intersection(["case_id", "patient_id", "image"])):
            if (values[name] == cases[role]).where(cases[role].notna()).mean() == 1 and cases[role].nunique() > 2:
                table.fail(f'"{name}" holds the {role}, so it cannot be a group: the report would show it.')
        return {GROUP + name: self._groups(table, name, values[name]) for name in self.groups}

    def _groups(self, table: Table, name: str, text: pd.Series) -> pd.Series:
        if name in self.cuts:
            edges = sorted(set(self.cuts[name]))
            between = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
            names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
            numbers = table.numbers(text, f"It must be one, or blank, to be cut by `cuts.{name}`.", large=True)
            return pd.cut(numbers, [-np.inf, *edges, np.inf], right=False, labels=names).astype("str").fillna(MISSING)
        groups = unify(text, lambda value: canonical(value) if truth(value) is None else str(truth(value)))
        if (count := groups.nunique()) > MAX_GROUPS:
            table.fail(
                f'"{name}" has {count} different values, and at most {MAX_GROUPS} groups are compared. '
                f"If it is a number, give edges to cut it at, like `cuts: {{{name}: [65]}}`."
            )
        return groups.replace("", MISSING)


@dataclass
class Listing:
    """A source's cases, before any image is opened.

    `cases` has `case_id`, `image` (under the source's folder), `label` (an option), a column for each
    group, and may have `patient_id`, `population` and `lesion_area`.
    """

    cases: pd.DataFrame
    excluded: dict[str, int] = field(default_factory=dict)  # rows, by reason


class Source(Settings):
    simulated: ClassVar[bool] = False

    @abstractmethod
    def read(self, options: Mapping[str, str], grouping: Grouping, seed: int) -> Listing: ...

    @abstractmethod
    def folder(self) -> Path:
        """Where the images are."""

    @abstractmethod
    def check_attributes(self, names: Sequence[str]) -> None:
        """Raise ValueError if the source's settings do not fit the task's attributes."""

    def files(self) -> list[Path]:
        """The tables that make the cases stale when they change."""
        return []
