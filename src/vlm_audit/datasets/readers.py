"""A study's DualRead readers, as the rows of a table."""

from pathlib import Path

import pandas as pd

from vlm_audit.datasets.publishing import replace_files
from vlm_audit.datasets.tables import TableDataset


class ReadersDataset(TableDataset):
    def publish(self, data: pd.DataFrame, path: Path) -> None:
        """As `<path>/<name>.safetensors`. None is removed, since a study may be applying it frozen."""
        replace_files(path, dict(zip(data["name"] + ".safetensors", data["file"], strict=True)))
