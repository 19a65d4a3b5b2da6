"""Writing down whose each reply will be before it is asked for, so that it can be deleted later."""

import logging
from pathlib import Path

import pandas as pd
from kedro.utils import find_kedro_project

from vlm_audit.backends.claims import claim
from vlm_audit.backends.store import ResponseStore
from vlm_audit.datasets.tables import STAMP, TableDataset
from vlm_audit.files import digest
from vlm_audit.layout import LEDGER, STUDIES, TRIAGE
from vlm_audit.lineage import content_digest

logger = logging.getLogger(__name__)


def record(manifest: pd.DataFrame, cases: pd.DataFrame, store: ResponseStore, study: str, jobs: Path) -> None:
    """Triage stores no manifest, and a user may clear `history/`, so the ledger is kept apart from both."""
    root = find_kedro_project(jobs) or find_kedro_project(Path.cwd())  # a study may keep its jobs anywhere
    if root is None or cases.empty:
        return
    rows = cases[["task", "case_id", "patient_id", "image_id", "image"]]
    rows = rows.merge(manifest[["task", "case_id", "key"]].drop_duplicates(), how="left")
    if cases["label"].isna().all():  # new cases come from another table than the audit's, with ids of its own
        rows = rows.assign(task=TRIAGE)
    place = store.folder.absolute()
    rows.attrs = {STAMP: {"store": (place.relative_to(root) if place.is_relative_to(root) else place).as_posix()}}
    name = digest(content_digest(rows), rows.attrs)  # so that a run with the same requests adds no file
    TableDataset((root / STUDIES / study / LEDGER / f"{name}.parquet").as_posix()).save(rows)
    if keys := manifest["key"].unique().tolist():
        try:
            claim(store.folder, root, study, keys)
        except OSError as error:  # a store that is only read
            logger.warning(
                "%s cannot note that this study uses it (%s), so another project could delete its replies",
                store.folder,
                error.strerror,
            )
