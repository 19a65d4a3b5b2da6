"""What every data set format provides."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pandas as pd

from vlm_audit.fields import Settings
from vlm_audit.sources.grouping import Grouping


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
