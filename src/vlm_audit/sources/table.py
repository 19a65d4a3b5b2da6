"""The `table` format: any table with a row for each image."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from vlm_audit.fields import Label, ProjectPath
from vlm_audit.sources.base import Listing
from vlm_audit.sources.grouping import Grouping
from vlm_audit.sources.joins import stacked
from vlm_audit.sources.listed import ListedSource
from vlm_audit.sources.tables import read_table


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

    def read(self, options: Mapping[str, str] | None, grouping: Grouping, seed: int) -> Listing:
        parts = [read_table(path, self.expected(grouping), self.sheet, self.encoding) for path in self.table_paths()]
        return self.listed(stacked(self.title, parts), options, grouping)


class TableSource(TabularSource):
    format: Literal["table"]
