"""A study's memory of its images, as a catalog entry."""

from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, DatasetError

from vlm_audit.datasets.publishing import shown_path
from vlm_audit.sources.known_images import KnownImages


class KnownImagesDataset(AbstractDataset[None, KnownImages]):
    """An input only. It loads as a handle, which writes its own file."""

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self.file, self.metadata = Path(filepath), metadata

    def load(self) -> KnownImages:
        return KnownImages(self.file)

    def save(self, data: None) -> None:
        raise DatasetError("known_images cannot be a node's output.")

    def _describe(self) -> dict[str, Any]:
        return {"filepath": shown_path(self.file)}
