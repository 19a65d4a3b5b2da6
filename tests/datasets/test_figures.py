import base64
import re

import pytest

from vlm_audit import schemas
from vlm_audit.datasets.figures import FiguresDataset


@pytest.mark.parametrize(
    ("megabytes", "shown", "left_out"),
    [(1, ["a0", "a1", "a2", "b0", "b1"], []), (0.0045, ["a0", "a1", "b0", "b1"], ["1"]), (0, ["a0", "b0"], ["2", "1"])],
)
def test_a_preview_has_each_models_first_figures_and_counts_the_rest(tmp_path, megabytes, shown, left_out):
    rows = [
        {"name": name, "model": name[0], "task": "t", "caption": "", "png": name.encode().ljust(1000), "pdf": b""}
        for name in ("a0", "a1", "a2", "b0", "b1")
    ]
    figures = FiguresDataset(str(tmp_path / "figures.parquet"))
    figures.save(schemas.table(schemas.FIGURES, rows))
    preview = figures.preview(megabytes)
    assert [base64.b64decode(png).decode().strip() for png in re.findall('base64,([^"]+)', preview)] == shown
    assert re.findall(r"has (\d) more", preview) == left_out


def test_a_preview_says_when_there_are_no_figures(tmp_path):
    figures = FiguresDataset(str(tmp_path / "figures.parquet"))
    figures.save(schemas.table(schemas.FIGURES))
    assert "no such figures" in figures.preview()
