"""The share of cases in each quadrant."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vlm_audit.analysis.plotting import COLOURS, Drawn, figures

LABELS = {
    "ideal": "Ideal\nconsistent, changed by the image",
    "fragile": "Fragile\ninconsistent, changed by the image",
    "dangerous": "Dangerous\nconsistent, same without the image",
    "worst": "Worst\ninconsistent, same without the image",
}
CAPTION = (
    "Cases by whether every paraphrase gets the same answer, and whether the answer changes without the image, "
    "with 95% intervals. Even a perfect reader is Dangerous wherever the text-only answer happens to be right: "
    "the diamond marks that share."
)


def draw_grounding(estimates: pd.DataFrame) -> pd.DataFrame:
    return figures(_quadrants, estimates)


def _quadrants(estimates: pd.DataFrame) -> Iterator[Drawn]:
    overall = estimates[estimates["attribute"] == ""].set_index("metric")
    shares, floor = overall.loc[list(LABELS)], overall.loc["dangerous_floor", "value"]
    if shares["value"].isna().any():
        return
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes, places = figure.subplots(), range(len(LABELS))
    axes.barh(places, shares["value"], 0.6, color=[COLOURS[i] for i in (2, 5, 1, 4)], tick_label=[*LABELS.values()])
    axes.hlines(places, shares["low"], shares["high"], color="black", linewidth=1)
    axes.plot(floor, 2, "D", color="white", markeredgecolor="black", label="a perfect reader", clip_on=False)
    for place, share in zip(places, shares.itertuples(), strict=True):
        axes.text(1.02, place, round(share.value * share.n), va="center")
    axes.set(xlim=(0, 1), xlabel=f"Share of {shares['n'].iloc[0]} cases")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    figure.legend(loc="outside lower right")
    yield Drawn("quadrants", CAPTION, figure)
