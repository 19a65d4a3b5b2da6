"""Reliability diagrams."""

from collections.abc import Iterator

import pandas as pd

from vlm_audit.analysis.plotting import GREY, Drawn, draw_reliability, figures, panels
from vlm_audit.analysis.slices import in_order

CAPTION = (
    "Accuracy against mean confidence in each bin, with 95% intervals and the number of cases. "
    "A calibrated model lies on the dashed line, and an overconfident one below it."
)


def draw_calibration(estimates: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    return figures(_reliability, estimates, curves)


def _reliability(estimates: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Drawn]:
    if not (signals := in_order(curves["signal"])):
        return
    value = estimates.set_index(["signal", "metric"])["value"]
    titles = [f"{name}\nECE {value[name, 'ece']:.3f}, floor {value[name, 'ece_floor']:.3f}" for name in signals]
    figure, grid = panels(titles, "Confidence", "Accuracy")
    for axes, signal in zip(grid, signals, strict=True):
        points = curves[curves["signal"] == signal]
        draw_reliability(axes, points)
        for point in points.itertuples():
            axes.annotate(
                point.n, (point.x, point.high), (0, 2), textcoords="offset points", ha="center", size=7, color=GREY
            )
    yield Drawn("reliability", CAPTION, figure)
