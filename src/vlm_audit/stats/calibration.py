"""Calibration error, the error that chance alone gives, and discrimination."""

import numpy as np

from vlm_audit.stats.estimate import Estimate, blank
from vlm_audit.stats.rates import Z
from vlm_audit.stats.resampling import FEW, Patients, without_interval

MANY = 30  # patients in the rarer class, below which a percentile interval for AUROC covers too seldom


def is_nearly_constant(confidence: np.ndarray) -> bool:
    """One stray value among hundreds of 90s lifts the standard deviation past .01, so the mode counts too."""
    commonest = np.unique(confidence, return_counts=True)[1].max(initial=0)
    return len(confidence) > 1 and bool(confidence.std() < 0.01 or commonest >= 0.99 * len(confidence))


def bin_of(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Equal bins [lo, hi), the last closed. Rounding first keeps a stated .3, .6 or .7 out of the bin below."""
    return np.minimum(np.floor(np.round(confidence * bins, 9)), bins - 1).astype(int)


def bin_residuals(confidence: np.ndarray, correct: np.ndarray, patients: Patients, bins: int) -> np.ndarray:
    """Patients by bins: the sum of correct - confidence."""
    return patients.sums_by(bin_of(confidence, bins), bins, correct - confidence).toarray()


def ece(confidence: np.ndarray, correct: np.ndarray, patients: Patients, bins: int = 10) -> Estimate:
    """The interval bounds the total error of the bins' signed gaps, so it can cover a true ECE of 0."""
    residuals, sizes = bin_residuals(confidence, correct, patients, bins), patients.sizes
    gaps = residuals.sum(axis=0) / len(correct)
    value = float(np.abs(gaps).sum())
    if patients.count < FEW:
        return without_interval(value)
    errors = patients.resampled(lambda w: np.abs(w @ residuals / (w @ sizes)[:, None] - gaps).sum(axis=1))
    half = float(np.percentile(errors, 95)) + patients.margin
    return Estimate(value, value - half, value + half).within(0, 1)


def ece_floor(confidence: np.ndarray, correct: np.ndarray, patients: Patients, bins: int = 10) -> Estimate:
    """The mean ECE of a perfectly calibrated model with these confidences and these patients."""
    random, level, count = np.random.default_rng(patients.seed), bin_of(confidence, bins), len(correct)
    ordered = np.sort(confidence)
    member = np.eye(bins)[np.sort(level)]
    totals = [
        np.abs(((random.random((size, count)) < ordered) - ordered) @ member).sum() for size in patients.blocks(count)
    ]
    floor = sum(totals)
    if patients.clustered:  # a patient's errors go together, which independent redraws miss
        residual = correct - confidence
        centres = np.bincount(level, residual, bins) / np.maximum(np.bincount(level, minlength=bins), 1)
        centred = patients.sums_by(level, bins, residual - centres[level]).toarray()
        flipped = [
            np.abs(random.choice([-1.0, 1.0], (size, patients.count)) @ centred).sum()
            for size in patients.blocks(patients.count)
        ]
        floor = max(floor, sum(flipped))
    return Estimate(float(floor) / patients.draws / count)


def auroc(score: np.ndarray, positive: np.ndarray, patients: Patients, if_one_class: str = "one class") -> Estimate:
    """The chance that a positive case scores above a negative one, a tie counting half."""
    if positive.all() or not positive.any():
        return blank(if_one_class)
    distinct, level = np.unique(score, return_inverse=True)
    ones, zeros = (patients.sums_by(level, len(distinct), side) for side in (positive, ~positive))

    def area(weights: np.ndarray) -> np.ndarray:
        above, below = weights @ ones, weights @ zeros
        wins = (above * (below.cumsum(axis=1) - below / 2)).sum(axis=1)
        return wins / above.sum(axis=1) / below.sum(axis=1)

    sides = patients[positive], patients[~positive]
    if (fewest := min(side.count for side in sides)) < FEW:
        return Estimate(float(patients.observed(area)), note=f"no interval: fewer than {FEW} patients on one side")
    (estimate,) = patients.percentiles(area)
    if fewest < MANY or estimate.low == estimate.high or is_nearly_constant(score):  # resamples are too alike
        return estimate.spanning(*_newcombe(estimate.value, *(side.effective for side in sides)))
    return estimate


def _newcombe(value: float, positives: float, negatives: float) -> tuple[float, float]:
    """The score interval for an AUROC (Newcombe, 2006), to the nearest 0.0001."""
    area = np.append(np.linspace(0, 1, 10_001), value)
    shared = ((positives + negatives) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
    plausible = area[(area - value) ** 2 <= Z**2 * area * (1 - area) * (1 + shared) / (positives * negatives)]
    return float(plausible.min()), float(plausible.max())
