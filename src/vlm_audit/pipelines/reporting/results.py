"""Looking up one model and task's estimates, and writing them as text."""

from collections import defaultdict
from math import isnan
from typing import Any

import pandas as pd

from vlm_audit.analysis.slices import in_order


class Results:
    """One analysis's estimates and figures for one model and task."""

    def __init__(self, estimates: pd.DataFrame, figures: pd.DataFrame | None = None) -> None:
        self.rows, self.figures = list(estimates.itertuples()), figures
        self._of_metric = defaultdict(list)
        for row in self.rows:
            self._of_metric[row.metric].append(row)

    def find(self, **wanted: Any) -> list[Any]:
        """The rows with these values. A list gives alternatives, and None a blank number."""
        rows = self._of_metric[wanted["metric"]] if isinstance(wanted.get("metric"), str) else self.rows
        for column, value in wanted.items():
            values = value if isinstance(value, list) else [value]
            rows = [row for row in rows if (own := getattr(row, column)) in values or (value is None and isnan(own))]
        return rows

    def one(self, metric: str, signal: str = "", attribute: str = "", group: str = "", **wanted: Any) -> Any:
        """At the sample's own prevalence, unless another is asked for. None where there is no such row."""
        wanted = {"prevalence": None, **wanted}
        return next(iter(self.find(metric=metric, signal=signal, attribute=attribute, group=group, **wanted)), None)

    def distinct(self, column: str, **wanted: Any) -> list[Any]:
        values = (getattr(row, column) for row in self.find(**wanted))
        return list(dict.fromkeys(value for value in values if value != "" and not pd.isna(value)))

    def places(self, metric: str) -> list[tuple[str, str, str]]:
        """The attribute, group and name of each part of the cases that has this metric."""
        parts = dict.fromkeys((row.attribute, row.group) for row in self.find(metric=metric))
        return [(attribute, group, f"{attribute}: {group}" if attribute else "All") for attribute, group in parts]

    def compared(self, kind: str) -> list[Any]:
        """A row of each paired comparison, taken one way round."""
        rows = self.find(metric=["accuracy_difference", "ece_difference"], versus_kind=kind)
        return [row for row in rows if getattr(row, kind) < row.versus]

    @property
    def signals(self) -> list[str]:
        return in_order(row.signal for row in self.rows)


def known(row: Any) -> bool:
    return row is not None and not isnan(row.value)


def number(value: float, form: str = "") -> str:
    """`form` is "%" for a percentage, "+" for a signed number, or else plain."""
    if form == "%":
        # A value short of all or none must not be rounded to it.
        return f"{value:.0%}" if 0.01 <= value <= 0.99 or round(value, 9) in (0, 1) else f"{value:.2%}"
    return f"{value:{form}z.3f}".replace("-", "\u2212")


def interval(row: Any, form: str = "") -> str:
    return "" if isnan(row.low) else f"{number(row.low, form)} to {number(row.high, form)}"


def spelled(row: Any, form: str = "") -> str:
    return number(row.value, form) + ("" if isnan(row.low) else f" (95% interval {interval(row, form)})")


def sentence(note: str) -> str:
    return note and f"{note[0].upper()}{note[1:]}."
