"""The `table` format: any table with a row for each image, or for each question on one."""

from pathlib import Path
from typing import ClassVar, Literal

from vlm_audit.fields import Label, ProjectPath
from vlm_audit.sources.base import Asking, Listing
from vlm_audit.sources.grouping import Grouping
from vlm_audit.sources.listed import ListedSource
from vlm_audit.sources.tables.joins import stacked
from vlm_audit.sources.tables.read import read_table
from vlm_audit.sources.tables.table import Table
from vlm_audit.sources.values import PATIENT_COLUMNS


class TabularSource(ListedSource):
    """A source that is listed in a file. A data set's own format overrides what it spells differently."""

    path: ProjectPath
    images: ProjectPath | None = None
    sheet: Label | None = None
    encoding: str | None = None

    title: ClassVar[str] = "the table"

    def table_paths(self) -> list[Path]:
        return [self.path]

    def folder(self) -> Path:
        return self.images or self.path.parent

    def files(self) -> list[Path]:
        return [*self.table_paths(), *super().files()]

    def read(self, asking: Asking, grouping: Grouping, seed: int) -> Listing:
        return self.listed(self.table(self.expected(grouping)), asking, grouping)

    def table(self, expected: list[str]) -> Table:
        return stacked(
            self.title, [read_table(path, expected, self.sheet, self.encoding) for path in self.table_paths()]
        )


class TableSource(TabularSource):
    format: Literal["table"]

    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {"patient_id": PATIENT_COLUMNS}
