"""Reliability diagrams by group."""

from collections.abc import Iterator

import pandas as pd

from vlm_audit.analysis.plotting import Drawn, draw_reliability, figures, panels
from vlm_audit.analysis.slices import in_order


def draw_equity(estimates: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    return figures(_by_group, estimates, curves)


def _by_group(estimates: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Drawn]:
    sizes = estimates[estimates["metric"] == "cases"].set_index(["attribute", "group"])["n"]
    for attribute, points in curves.groupby("attribute"):
        signals, marks = in_order(points["signal"]), {}
        figure, grid = panels(signals, "Confidence", "Accuracy")
        for series, (group, own) in enumerate(points.groupby("group")):
            for axes, signal in zip(grid, signals, strict=True):
                if len(shown := own[own["signal"] == signal]):
                    marks[f"{attribute}: {group} ({sizes[attribute, group]} cases)"] = draw_reliability(
                        axes, shown, series
                    )
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=min(len(marks), len(signals), 4))
        caption = (
            f"Accuracy against confidence by {attribute}, with 95% intervals. "
            "A larger mark holds a larger share of its group's cases."
        )
        yield Drawn(f"reliability_by_{attribute}", caption, figure)
