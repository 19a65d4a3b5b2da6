"""Drawing a subset that depends on the seed and the case ids alone, not on the order of the rows."""

import numpy as np
import pandas as pd

from vlm_audit.errors import AuditError, listing
from vlm_audit.files import digest
from vlm_audit.schemas import GROUP
from vlm_audit.study import Subset


def draw_subset(cases: pd.DataFrame, subset: Subset, positive: str | None, seed: int) -> pd.DataFrame:
    if subset.size is None:
        if unknown := sorted(set(subset.cases or ()) - set(cases["case_id"])):
            raise AuditError(f"subset.cases lists ids that the source lacks: {listing(unknown)}.")
        return cases[cases["case_id"].isin(subset.cases)]
    if subset.prevalence is None:
        return _stratified(cases, subset.size, seed, "cases")
    is_positive, wanted = cases["label"] == positive, round(subset.size * subset.prevalence)
    return pd.concat(
        [
            _stratified(cases[is_positive], wanted, seed, "positive cases"),
            _stratified(cases[~is_positive], subset.size - wanted, seed, "negative cases"),
        ]
    )


def _stratified(cases: pd.DataFrame, size: int, seed: int, what: str) -> pd.DataFrame:
    if size > len(cases):
        raise AuditError(f"`subset` asks for {size} {what}, but there are {len(cases)}. Lower it, or set it to null.")
    shuffled = cases.iloc[np.argsort([digest(seed, case_id) for case_id in cases["case_id"]])]
    strata = shuffled.groupby(["label", *sorted(name for name in cases if name.startswith(GROUP))])
    if size < strata.ngroups:
        raise AuditError(f"`subset` needs at least {strata.ngroups} {what}, one for each label in each group.")
    quotas = allocate(strata.size().to_numpy(), size)
    return shuffled[strata.cumcount() < quotas[strata.ngroup()]]


def allocate(counts: np.ndarray, size: int) -> np.ndarray:
    """Quotas in proportion to the counts, at least one each, that add up to `size`."""
    ideal = counts * size / counts.sum()
    quotas = np.maximum(np.floor(ideal).astype(int), 1)
    while quotas.sum() < size:
        quotas[np.argmax(ideal - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmin(np.where(quotas > 1, ideal - quotas, np.inf))] -= 1
    return quotas
