"""Tables that are read as one: stacked, or looked up by a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from vlm_audit.errors import listing
from vlm_audit.fields import Label, ProjectPath, Settings
from vlm_audit.sources.tables import Table, heading, read_table
from vlm_audit.sources.values import canonical


class Join(Settings):
    path: ProjectPath
    by: Label
    sheet: Label | None = None
    encoding: str | None = None


class _Other(NamedTuple):
    table: Table
    keys: pd.Series  # of its rows
    wanted: pd.Series  # the key of each row of the main table


@dataclass(frozen=True)
class Joined(Table):
    """A column is taken from the first table that has it."""

    others: tuple[_Other, ...]

    def has(self, column: str) -> bool:
        return super().has(column) or any(other.table.has(column) for other in self.others)

    def headings(self) -> list[str]:
        return [*self.header, *(name for other in self.others for name in other.table.header)]

    def text(self, column: str) -> pd.Series:
        return self.lookup(column).fillna("")

    def lookup(self, column: str) -> pd.Series:
        if super().has(column) or not self.has(column):
            return super().text(column)
        table, keys, wanted = next(other for other in self.others if other.table.has(column))
        wanted, text = wanted[self.cells.index], table.text(column)
        used = pd.Index(wanted.unique()).get_indexer(keys) >= 0
        # A key may repeat, as a patient does in a table of admissions, so long as its value does too.
        filled = text[used & (text != "")]
        first = filled.groupby(keys).first()
        differs = filled.map(canonical) != keys[filled.index].map(first.map(canonical))
        table.refuse(differs, filled, f"differs from an earlier row with the same {keys.name}. Keep one row for each.")
        values = first.reindex(keys[used].unique()).fillna("")
        return wanted.map(values).astype("str").rename(f"{text.name} (joined from {table.name})")


def joined(table: Table, joins: Sequence[Join], expected: Sequence[str]) -> Table:
    others: tuple[_Other, ...] = ()
    for join in joins:
        other = read_table(join.path, [join.by, *expected], join.sheet, join.encoding)
        other = other.only(other.text(join.by) != "")
        so_far = Joined(table.name, table.header, table.cells, others)
        keys, wanted = (side.text(join.by).map(canonical) for side in (other, so_far))
        if set(keys).isdisjoint(wanted):
            other.fail(f"no {join.by} in it matches {table.name}, which has {listing(wanted.unique(), 3)}.")
        others += (_Other(other, keys, wanted),)
    return Joined(table.name, table.header, table.cells, others) if others else table


def stacked(name: str, tables: Sequence[Table]) -> Table:
    """One table below another. Each row's number then names its file."""
    if len(tables) == 1:
        return tables[0]
    header = [column for column in tables[0].header if column]
    for table in tables:
        if {heading(column) for column in table.header if column} != set(map(heading, header)):
            table.fail(f"its columns are not those of {tables[0].name}.")
    parts = [
        pd.DataFrame(dict(enumerate(map(table.text, header)))).rename(index=f"{{}} of {table.name}".format)
        for table in tables
    ]
    return Table(name, header, pd.concat(parts))
