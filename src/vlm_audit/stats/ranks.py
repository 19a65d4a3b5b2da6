"""AUROC and correlation."""

import numpy as np
import pandas as pd

from vlm_audit.stats.calibration import is_nearly_constant
from vlm_audit.stats.estimate import Estimate, blank
from vlm_audit.stats.rates import Z
from vlm_audit.stats.resampling import Patients, Sampled, Statistic, too_few_on_a_side

MANY = 30  # patients in the rarer class, below which a percentile interval for AUROC covers too seldom


def area_under_roc(score: np.ndarray, positive: np.ndarray, patients: Patients) -> Statistic:
    distinct, level = np.unique(score, return_inverse=True)
    ones, zeros = (patients.sums_by(level, len(distinct), side) for side in (positive, ~positive))

    def area(weights: np.ndarray) -> np.ndarray:
        above, below = weights @ ones, weights @ zeros
        wins = (above * (below.cumsum(axis=1) - below / 2)).sum(axis=1)
        return wins / above.sum(axis=1) / below.sum(axis=1)

    return area


def auroc(score: np.ndarray, positive: np.ndarray, patients: Patients, if_one_class: str = "one class") -> Estimate:
    """The chance that a positive case scores above a negative one, a tie counting half."""
    return sampled_auroc(score, positive, patients, if_one_class)[0]


def sampled_auroc(
    score: np.ndarray, positive: np.ndarray, patients: Patients, if_one_class: str = "one class"
) -> tuple[Estimate, Sampled | None]:
    if positive.all() or not positive.any():
        return blank(if_one_class), None
    area, sides = area_under_roc(score, positive, patients), (patients[positive], patients[~positive])
    if bare := too_few_on_a_side(area, patients, sides):
        return bare, None
    sampled = patients.sampled(area)
    estimate = sampled.estimate().within(0, 1)
    sizes = [side.effective for side in sides]
    if min(sizes) < MANY or estimate.low == estimate.high or is_nearly_constant(score):  # resamples are too alike
        estimate = estimate.spanning(*newcombe(estimate.value, *sizes))
    return estimate, sampled


def auroc_difference(first: tuple[Estimate, Sampled | None], second: tuple[Estimate, Sampled | None]) -> Estimate:
    """The percentile interval also holds the one that combines each side's own (MOVER; Zou and Donner, 2008)."""
    (a, of_a), (b, of_b) = first, second
    if of_a is None or of_b is None:
        return Estimate(a.value - b.value).noting(a.note, b.note)
    shared = np.nan_to_num(pd.DataFrame({"a": of_a.up, "b": of_b.up}).corr().iloc[0, 1])
    below, above = (
        np.sqrt(max(x**2 + y**2 - 2 * shared * x * y, 0))
        for x, y in ((a.value - a.low, b.high - b.value), (a.high - a.value, b.value - b.low))
    )
    estimate = (of_a - of_b).estimate()
    return estimate.spanning(estimate.value - below, estimate.value + above).within(-1, 1)


def newcombe(value: float, positives: float, negatives: float) -> tuple[float, float]:
    """The score interval for an AUROC (Newcombe, 2006), to the nearest 0.0001."""
    area = np.append(np.linspace(0, 1, 10_001), value)
    shared = ((positives + negatives) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
    plausible = area[(area - value) ** 2 <= Z**2 * area * (1 - area) * (1 + shared) / (positives * negatives)]
    return float(plausible.min()), float(plausible.max())


def rank_correlation(first: np.ndarray, second: np.ndarray, patients: Patients) -> Estimate:
    """Spearman's, with the ranks held fixed in the resamples."""
    if is_nearly_constant(first) or is_nearly_constant(second) or len(first) < 2:
        return blank("one of the two is nearly constant")
    return correlation(pd.Series(first).rank().to_numpy(), pd.Series(second).rank().to_numpy(), patients)


def correlation(first: np.ndarray, second: np.ndarray, patients: Patients) -> Estimate:
    """Pearson's. The percentile interval also holds Fisher's, for variables with few values off their commonest."""
    x, y = ((values - values.mean()) / values.std() for values in (first, second))
    sums = np.stack([patients.sums(term) for term in (np.ones(len(x)), x, y, x * x, y * y, x * y)], axis=1)

    def coefficient(weights: np.ndarray) -> np.ndarray:
        n, sx, sy, xx, yy, xy = (weights @ sums).T
        spreads = np.array([xx - sx * sx / n, yy - sy * sy / n])
        return np.where(spreads.min(axis=0) > 1e-9, (xy - sx * sy / n) / np.sqrt(spreads.prod(axis=0)), np.nan)

    (estimate,) = patients.percentiles(lambda weights: coefficient(weights).clip(-1, 1))
    centre, half = np.arctanh(estimate.value * (1 - 1e-12)), Z / np.sqrt(max(patients.effective - 3, 1))
    return estimate.spanning(np.tanh(centre - half), np.tanh(centre + half))
