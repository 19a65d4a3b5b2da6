"""An import's confidences."""

import numpy as np
import pandas as pd

from vlm_audit.sources.imports.columns import Columns
from vlm_audit.sources.tables.table import Table


def shares_of(columns: Columns, signal: str, role: str, models: pd.Series) -> pd.Series:
    table, text, scale = columns.table, columns[role], columns.spec.scale
    top = scale.get(signal, 1) if isinstance(scale, dict) else scale
    numbers, percent = table.numbers(text.str.removesuffix("%").str.strip()), text.str.endswith("%")
    shares = (numbers / np.where(percent, 100, top)).round(12)
    remedy = "For values from 0 to 100, set `scale: 100` on the import."
    table.refuse(shares.notna() & ~shares.between(0, 1), text, f"is outside 0 to {top:g}. {remedy}")
    for model, plain in numbers[~percent].dropna().groupby(models):
        if top != 1 and plain.max() <= 1 and (plain % 1).any():
            table.fail(
                f"{text.name} lies within 0 to 1 for {model}, but `scale` is {top:g}. Give a scale by signal, or "
                "import that model by itself."
            )
    return shares


def refuse_probability_as_confidence(table: Table, scored: pd.DataFrame, column: str) -> None:
    if "answer" not in scored:
        return
    for _, rows in scored.dropna(subset="confidence").groupby("model"):
        spans = rows.groupby("answer")["confidence"].agg(["min", "max"]).sort_values(["min", "max"]).to_numpy()
        if len(spans) != 2 or spans[0, 0] >= 0.5:
            continue
        # A few stated values may fall apart by answer innocently. Many different ones do not.
        at_half, elsewhere = spans[0, 1] <= 0.5 <= spans[1, 0], spans[0, 1] < spans[1, 0]
        if at_half or (elsewhere and rows.groupby("answer")["confidence"].nunique().min() >= 5):
            table.fail(
                f"{column} is low for one answer and high for the other, so it looks like the probability "
                "of one label and not confidence in the answer given. Name it `probability`, in the file or as "
                f"`columns: {{probability: {column}}}`."
            )


def refuse_confidence_as_probability(
    table: Table, probability: pd.Series, answer: pd.Series, models: pd.Series
) -> None:
    for _, own in probability.dropna().groupby(models):
        if own.min() >= 0.5 and answer[own.index].nunique() > 1:
            table.fail(
                "probability is at least 0.5 for both answers, so it looks like confidence in the answer given and "
                "not the probability of the positive label. Name it `confidence`, in the file or under `columns`."
            )
