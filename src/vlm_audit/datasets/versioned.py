"""A versioned local file that appears whole or not at all."""

from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from kedro.io import AbstractVersionedDataset, Version

from vlm_audit.datasets.publishing import shown_path

T = TypeVar("T")


class VersionedFile(AbstractVersionedDataset[T, T]):
    """`publish` gives the `path` where a subclass also keeps its newest version, in a form for people."""

    def __init__(
        self,
        filepath: str,
        version: Version | None = None,
        publish: dict[str, str] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(PurePosixPath(filepath), version)
        self.published = Path(publish["path"]) if publish else None
        self.metadata = metadata

    def _exists(self) -> bool:
        return Path(self._get_load_path()).is_file()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": shown_path(self._filepath), "version": self._version}
