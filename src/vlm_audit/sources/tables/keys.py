"""Matching the ids of two tables, when a spreadsheet may have taken either's for numbers."""

import pandas as pd

from vlm_audit.sources.tables.table import Table
from vlm_audit.sources.values import NO_VALUE, canonical


def as_keys(text: pd.Series) -> pd.Series:
    """In one spelling, and blank where there is no id."""
    return text.map(canonical).mask(text.str.casefold().isin(NO_VALUE), "").astype("str")


def without_zeros(keys: pd.Series) -> pd.Series:
    return keys.str.replace(r"^0+(\d+)$", r"\1", regex=True)


def restored(table: Table, text: pd.Series, others: pd.Series) -> pd.Series:
    """The keys of a table's column, with any leading zeros that it has lost and the others have kept."""
    table.refuse_broken_ids(text)
    keys, known = as_keys(text), as_keys(others.drop_duplicates()).drop_duplicates()
    numbers = without_zeros(known)
    # A spelling that the table has kept whole is not the one that another of its rows has lost.
    open_to = (numbers == known) | ~known.isin(keys)
    if (without_zeros(keys) != keys).any():  # it keeps zeros, so a key that is known as it stands has lost none
        open_to &= ~numbers.isin(known)
    spellings = known[open_to].groupby(numbers[open_to])
    problem = f"fits several values of {others.name} that differ in their leading zeros. Save the column as text."
    table.refuse(keys.map(spellings.size()) > 1, text, problem)
    return keys.map(spellings.first()).astype("str").fillna(keys).rename(text.name)
