"""A number with its interval, or a blank with its reason."""

from math import isnan, nan
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    low: float = nan
    high: float = nan
    p: float = nan
    note: str = ""

    def noting(self, *notes: str) -> "Estimate":
        return self._replace(note="; ".join(dict.fromkeys(filter(None, [self.note, *notes]))))

    def spanning(self, low: float, high: float) -> "Estimate":
        """With the interval stretched to hold another, if it has one."""
        return self if isnan(self.low) else self._replace(low=min(self.low, low), high=max(self.high, high))

    def widened(self, margin: float) -> "Estimate":
        return self._replace(low=self.low - margin, high=self.high + margin)

    def within(self, least: float, most: float) -> "Estimate":
        return self if isnan(self.low) else self._replace(low=max(self.low, least), high=min(self.high, most))


def blank(reason: str) -> Estimate:
    return Estimate(nan, note=reason)
