"""Finding the file that a table's row names."""

import os
from functools import cached_property
from pathlib import Path, PurePosixPath

from vlm_audit.errors import AuditError, listing

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jp2", ".pgm", ".ppm", ".dcm"}


def _stem(name: str) -> str:
    path = PurePosixPath(name.casefold())
    return path.stem if path.suffix in _SUFFIXES else path.name


class ImageFinder:
    """The file as named, or else the one image with that stem, in any subfolder unless the name gives one."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise AuditError(f"The image folder {folder} does not exist. Set the task's source.images.")
        self.folder = folder

    def find(self, name: str) -> str:
        """The path from the folder."""
        named = PurePosixPath(name.replace("\\", "/"))
        if os.path.isfile(self.folder / named):
            return str(named)
        found = self._by_stem.get(_stem(named.name), [])
        if named.parent.parts:
            found = [path for path in found if str(path.parent).casefold() == str(named.parent).casefold()]
        found = [path for path in found if path.name == named.name] or found
        if len(found) != 1:
            raise AuditError(f"{self.folder / named}: {f'could be {listing(found, 3)}' if found else 'no such file'}")
        return str(found[0])

    @cached_property
    def _by_stem(self) -> dict[str, list[PurePosixPath]]:
        index: dict[str, list[PurePosixPath]] = {}
        visited = set()
        for parent, folders, names in os.walk(self.folder, followlinks=True):
            folders.sort()
            if (real := os.path.realpath(parent)) in visited:
                folders.clear()
                continue
            visited.add(real)
            within = PurePosixPath(Path(parent).relative_to(self.folder).as_posix())
            for name in sorted(names):
                index.setdefault(_stem(name), []).append(within / name)
        return index
