"""Matching a sheet's ids to a tag's, when a spreadsheet may have taken them for numbers."""

import logging

import pandas as pd

from vlm_audit.errors import listing
from vlm_audit.sources.tables import Table
from vlm_audit.sources.values import NO_VALUE, canonical

logger = logging.getLogger(__name__)


def as_keys(text: pd.Series) -> pd.Series:
    return text.map(canonical).mask(text.str.casefold().isin(NO_VALUE), "").astype("str")


def _as_numbers(keys: pd.Series) -> pd.Series:
    return keys.str.replace(r"^0+(\d+)$", r"\1", regex=True)


def sheet_keys(sheet: Table, text: pd.Series, tags: pd.Series) -> pd.Series:
    """Each row's key as the export spells it, with any leading zeros that the sheet has lost."""
    keys, known = as_keys(sheet.ids(text).fillna("")), as_keys(tags).drop_duplicates()
    # A spelling that the sheet has kept whole is not the one that another of its rows has lost.
    numbers = _as_numbers(known)
    open_to = (numbers == known) | ~known.isin(keys)
    spellings = known[open_to].groupby(numbers[open_to])
    problem = f"fits several values of {tags.name} that differ in their leading zeros. Save the column as text."
    sheet.refuse(keys.map(spellings.size()) > 1, text, problem)
    return keys.map(spellings.first()).fillna(keys).astype("str").rename(text.name)


def other_patient(table: Table, listed: pd.Series, tagged: pd.Series) -> pd.Series:
    """The images whose row is about someone else."""
    ours, theirs = (_as_numbers(as_keys(text)) for text in (table.ids(listed).fillna(""), tagged))
    both = (ours != "") & (theirs != "")
    if both.any() and set(ours[both]).isdisjoint(theirs[both]):  # as when the export has pseudonyms
        logger.warning(
            "No %s in %s is a PatientID of the export, so the two are not compared.", listed.name, table.name
        )
        return pd.Series(False, both.index)
    if (differs := both & (ours != theirs)).any():
        rows = listing(differs.index[differs])
        logger.warning("%s names another patient than the image does, so these rows are left out: %s", table.name, rows)
    return differs
