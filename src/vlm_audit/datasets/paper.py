"""The main tables, kept as the text of their files."""

from pathlib import Path

import pandas as pd

from vlm_audit.datasets.publishing import replace_files
from vlm_audit.datasets.tables import TableDataset

ENCODINGS = {"csv": "utf-8-sig", "tex": "utf-8"}  # Excel needs the mark to read a CSV as UTF-8


class PaperTablesDataset(TableDataset):
    def publish(self, data: pd.DataFrame, path: Path) -> None:
        """As `<path>-<name>.csv` and `.tex`, in place of those of the version before."""
        for kind, encoding in ENCODINGS.items():
            files = dict(zip(path.name + "-" + data["name"] + f".{kind}", data[kind].str.encode(encoding), strict=True))
            replace_files(path.parent, files, list(path.parent.glob(f"{path.name}-*.{kind}")))
