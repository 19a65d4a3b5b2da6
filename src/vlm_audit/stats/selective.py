"""Risk and coverage when a case is accepted if its score reaches a threshold. Ties are never split."""

from collections.abc import Sequence

import numpy as np

from vlm_audit.stats.estimate import Estimate
from vlm_audit.stats.rates import Z, wilson
from vlm_audit.stats.resampling import Patients

_SLACK = 1e-12


class Sweep:
    """Every threshold at once, from the strictest. A case whose score is NaN is never accepted.

    Given each case's class and each class's share, cases are reweighted to those shares.
    """

    def __init__(
        self,
        score: np.ndarray,
        wrong: np.ndarray,
        patients: Patients,
        classes: Sequence[tuple[np.ndarray, float]] | None = None,
    ) -> None:
        eligible = ~np.isnan(score)
        self.patients = patients
        thresholds = np.unique(score[eligible])[::-1]
        level = np.where(eligible, np.searchsorted(-thresholds, -score), 0)
        levels = max(len(thresholds), 1)
        self._classes = [
            (
                share,
                patients.sums(member),
                patients.sums_by(level, levels, member & eligible),
                patients.sums_by(level, levels, member & eligible & wrong),
            )
            for member, share in classes or [(np.ones(len(score), bool), 1.0)]
        ]

    def curve(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Resamples by thresholds: the share of all cases that are accepted, and that are accepted and wrong."""
        accepted = erred = np.zeros(1)
        for share, sizes, cases, errors in self._classes:
            scale = share / (weights @ sizes)[:, None]
            accepted = accepted + scale * (weights @ cases).cumsum(axis=1)
            erred = erred + scale * (weights @ errors).cumsum(axis=1)
        return accepted, erred

    def largest(self, weights: np.ndarray, budgets: Sequence[float]) -> np.ndarray:
        accepted, erred = self.curve(weights)
        # Multiplying keeps the NaN of a resample that misses a class.
        return np.stack([(accepted * (erred <= (b + _SLACK) * accepted)).max(axis=1) for b in budgets], axis=1)

    def assured(self, budget: float) -> float:
        """The most cases accepted with the upper bound of their error, not just its estimate, within budget."""
        accepted, erred = (row[0] for row in self.curve(np.ones((1, self.patients.count))))
        weights = sum(share * sizes / sizes.sum() for share, sizes, *_ in self._classes)
        size = accepted / np.sum(np.square(weights))
        # Wilson's upper bound is within the budget exactly when the score test rejects the budget.
        sure = (budget * accepted - erred) * np.sqrt(size) >= Z * accepted * np.sqrt(budget * (1 - budget))
        return float(accepted[sure].max(initial=0))

    def areas(self) -> list[Estimate]:
        """AURC and AUGRC, by trapezoids. Risk starts flat, and generalised risk at 0."""

        def both(weights: np.ndarray) -> np.ndarray:
            accepted, erred = self.curve(weights)
            risk = erred / accepted
            first = np.take_along_axis(risk, (accepted > 0).argmax(axis=1)[:, None], axis=1)
            x = np.pad(accepted, ((0, 0), (1, 0)))
            risk = np.concatenate([first, np.where(accepted > 0, risk, first)], axis=1)
            return np.stack([np.trapezoid(risk, x), np.trapezoid(np.pad(erred, ((0, 0), (1, 0))), x)], axis=1)

        return [area.widened(self.patients.margin).within(0, 1) for area in self.patients.percentiles(both)]


def best_coverage(sweeps: Sequence[Sweep], budgets: Sequence[float]) -> list[Estimate]:
    """The most cases that any threshold accepts within each error budget.

    Each resample chooses its threshold anew, and so is as optimistic as the estimate. The interval
    therefore reaches down to what is assured. It also holds Wilson's, since resamples collapse at 0 and 1.
    """
    patients = sweeps[0].patients
    estimates = patients.percentiles(lambda w: np.max([sweep.largest(w, budgets) for sweep in sweeps], axis=0))
    results = []
    for budget, estimate in zip(budgets, estimates, strict=True):
        low, high = wilson(min(estimate.value, 1), patients.effective)
        results.append(estimate.spanning(min(low, max(s.assured(budget) for s in sweeps)), high).within(0, 1))
    return results


def answer_only_coverage(
    answer: np.ndarray, wrong: np.ndarray, patients: Patients, budgets: Sequence[float]
) -> list[Estimate]:
    """With no confidence at all: the best of accepting one answer, or every answer. -1 is no answer."""
    rules = [answer >= 0, *(answer == code for code in np.unique(answer[answer >= 0]))]
    return best_coverage([Sweep(np.where(rule, 1.0, np.nan), wrong, patients) for rule in rules], budgets)
