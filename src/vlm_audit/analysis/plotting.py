"""One style for every figure, and figures as the rows of a table."""

import io
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlm_audit import schemas
from vlm_audit.analysis.slices import by_model_and_task
from vlm_audit.files import digest

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^v"
GREY = "#777777"
COLUMNS = 4
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a user's text is a dollar sign
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Drawn:
    name: str
    caption: str
    figure: Figure


def figures(draw: Callable[..., Iterator[Drawn]], *tables: pd.DataFrame) -> pd.DataFrame:
    """Call `draw` with each model and task's part of the tables."""
    rows = []
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        for model, task, own in by_model_and_task(*tables):
            for drawn in draw(*own):
                drawn.figure.suptitle(textwrap.fill(f"{model} on {task}", 60), x=0.01, ha="left", weight="bold")
                files = {kind: _encoded(drawn.figure, kind) for kind in ("png", "pdf")}
                name = _file_name(model, task, drawn.name)
                rows.append({"name": name, "model": model, "task": task, "caption": drawn.caption, **files})
    return schemas.table(schemas.FIGURES, rows)


def _encoded(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()


def _file_name(*parts: str) -> str:
    """Safe on any file system. Where that takes a change, a hash keeps different names apart."""
    safe = [re.sub(r"[^a-z0-9_]+", "_", part.lower())[:50] for part in parts]
    return "-".join(safe if safe == list(parts) else [*safe, digest(parts)[:6]])


def panels(titles: Sequence[str], x: str, y: str) -> tuple[Figure, list[Axes]]:
    """A panel from 0 to 1 on both axes for each title."""
    columns, rows = min(len(titles), COLUMNS), -(-len(titles) // COLUMNS)
    figure = Figure(figsize=(max(2.6 * columns, 4.6), 2.9 * rows + 0.6), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for index, (axes, title) in enumerate(zip(grid, titles, strict=False)):
        axes.set(xlim=(-0.03, 1.05), ylim=(-0.03, 1.05), xlabel=x, ylabel="" if index % columns else y, title=title)
    for axes in grid[len(titles) :]:
        axes.remove()
    return figure, list(grid[: len(titles)])


def draw_reliability(axes: Axes, points: pd.DataFrame, series: int = 0) -> mpl.artist.Artist:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    colour, marker = COLOURS[series % len(COLOURS)], MARKERS[series % len(MARKERS)]
    axes.vlines(points["x"], points["low"], points["high"], color=colour, linewidth=1, alpha=0.7)
    size = 12 + 60 * np.sqrt(points["n"] / points["n"].sum())
    return axes.scatter(points["x"], points["y"], size, color=colour, marker=marker, edgecolor="white", linewidth=0.5)
