"""Risk-coverage curves."""

from collections.abc import Iterator

import pandas as pd

from vlm_audit.analysis.plotting import COLOURS, GREY, Drawn, figures, panels
from vlm_audit.analysis.slices import in_order

CAPTION = (
    "Error among the accepted cases as the confidence threshold falls, with 95% intervals at each threshold. "
    "Dotted lines are the error budgets. A useful signal starts low and rises."
)
FEW_THRESHOLDS = 20


def draw_deferral(estimates: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    return figures(_risk_coverage, estimates, curves)


def _risk_coverage(estimates: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Drawn]:
    if not (signals := in_order(curves["signal"])):
        return
    figure, grid = panels(signals, "Share of all cases accepted", "Error among accepted cases")
    for axes, signal in zip(grid, signals, strict=True):
        points = curves[curves["signal"] == signal]
        if len(points) > FEW_THRESHOLDS:
            axes.fill_between(points["x"], points["low"], points["high"], color=COLOURS[0], alpha=0.2, linewidth=0)
            axes.plot(points["x"], points["y"], color=COLOURS[0])
        else:  # no threshold lies between two points, so no line joins them
            axes.vlines(points["x"], points["low"], points["high"], color=COLOURS[0], linewidth=1, alpha=0.7)
            axes.plot(points["x"], points["y"], "o", color=COLOURS[0], markersize=4)
        for budget in estimates["at"].dropna().unique():
            axes.axhline(budget, color=GREY, linewidth=0.8, linestyle=":")
    yield Drawn("risk_coverage", CAPTION, figure)
