"""Whether confidence goes with being right, or only with which answer was given."""

import numpy as np

from vlm_audit.stats.estimate import Estimate, blank
from vlm_audit.stats.ranks import correlation
from vlm_audit.stats.resampling import Patients

TERMS = ("covariance", "answer_term", "within_term")


def decomposition(confidence: np.ndarray, correct: np.ndarray, yes: np.ndarray, patients: Patients) -> list[Estimate]:
    """Cov(c, z), its part between the two answers, and its part within them."""
    centred = confidence - confidence.mean()
    terms = (np.ones(len(yes)), centred, correct, centred * correct)
    sums = np.stack([patients.sums(term * side) for term in terms for side in (yes, ~yes)], axis=1)

    def parts(weights: np.ndarray) -> np.ndarray:
        n, c, z, cz = (weights @ sums).T.reshape(4, 2, -1)
        mean_c, mean_z, total = c / np.maximum(n, 1), z / np.maximum(n, 1), n.sum(axis=0)
        whole = cz.sum(axis=0) / total - c.sum(axis=0) * z.sum(axis=0) / total**2
        between = n.prod(axis=0) / total**2 * (mean_c[0] - mean_c[1]) * (mean_z[0] - mean_z[1])
        return np.stack([whole, between, (cz - c * mean_z).sum(axis=0) / total], axis=1).round(15) + 0.0

    # An error that the sample lacks would move a covariance by about one deviation of the confidence.
    margin = patients.margin * float(centred.std())
    return [estimate.widened(margin).within(-0.25, 0.25) for estimate in patients.percentiles(parts)]


def with_correctness(confidence: np.ndarray, correct: np.ndarray, patients: Patients) -> Estimate:
    """Pearson's correlation."""
    if correct.all() or not correct.any():
        return blank("the answers are all right or all wrong")
    if np.ptp(confidence) == 0:
        return blank("the signal is constant")
    return correlation(confidence, correct.astype(float), patients)
