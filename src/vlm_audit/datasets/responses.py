"""The response store as a catalog entry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset

from vlm_audit.backends.store import ResponseStore
from vlm_audit.backends.types import Reply
from vlm_audit.datasets.publishing import shown_path


class ResponsesDataset(AbstractDataset[Mapping[str, Reply], ResponseStore]):
    """Loads as a handle that reads by key. Each save appends a part."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None) -> None:
        self.store = ResponseStore(Path(path))
        self.metadata = metadata

    def load(self) -> ResponseStore:
        return self.store

    def save(self, data: Mapping[str, Reply]) -> None:
        self.store.append(data)

    def _exists(self) -> bool:
        return self.store.folder.is_dir()

    def _describe(self) -> dict[str, Any]:
        return {"path": shown_path(self.store.folder)}
