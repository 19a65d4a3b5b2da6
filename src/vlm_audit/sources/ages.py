"""Ages in whole years, as text that is blank where the age is not known."""

import pandas as pd

from vlm_audit.sources.tables.table import Table

OLDEST = 120  # a greater age is an entry error, and counts as missing
_PER_YEAR = {"Y": 1, "M": 12, "W": 52, "D": 365}


def as_age(years: pd.Series) -> pd.Series:
    return (years // 1).where(years.between(0, OLDEST)).astype("Int64").astype("str").fillna("").rename("age")


def in_years(text: pd.Series) -> pd.Series:
    """Of ages as DICOM writes them, like 060Y and 006M. Null for any other text."""
    parts = text.str.upper().str.extract(r"^(\d+) ?([YMWD]?)$")
    return parts[0].astype("float64") / parts[1].map(_PER_YEAR).astype("float64").fillna(1)


def ages_of(table: Table, text: pd.Series) -> pd.Series:
    """Of a column of such ages, or of plain numbers."""
    years = in_years(text)
    return as_age(years.fillna(table.numbers(text.where(years.isna(), ""))))


def year_of(table: Table, column: str) -> pd.Series:
    text = table.text(column)
    year = text.str.extract(r"^(\d{4})-?\d\d-?\d\d(?:[.,]0|[ T].*)?$", expand=False)
    table.refuse(year.isna() & (text != ""), text, "is not a date like 20140915.")
    return year.astype("float64")
