"""CCG-AUC (Xie et al.): whether confidence falls when a swap of the image turns a right answer wrong.

A case's partners have its question, another image and another label. Sums over them are sums over all cases
of the question, less those with its label or its image, so no pair is ever listed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vlm_audit.stats.calibration import is_nearly_constant
from vlm_audit.stats.estimate import Estimate, blank
from vlm_audit.stats.ranks import MANY, newcombe
from vlm_audit.stats.resampling import Patients, Statistic, too_few_on_a_side


class Decisive(NamedTuple):
    auc: Estimate
    before: np.ndarray  # the cases that start a decisive pair
    after: np.ndarray  # and those that end one


@dataclass(frozen=True)
class Swaps:
    """The arrays are integer codes, one for each case."""

    question: np.ndarray
    label: np.ndarray
    image: np.ndarray
    patients: Patients

    def has_partner(self) -> np.ndarray:
        return self.patients.observed(self._count(None, None)) > 0

    def decisive_rate(self, right: np.ndarray, wrong: np.ndarray) -> Estimate:
        """Of the pairs that start right, the share that end wrong."""
        if not (first := right & self.has_partner()).any():
            return blank("no case with a partner was answered rightly")
        kinds, share = self._kinds(first)
        ends_wrong, partners = self._count(kinds, wrong), self._count(kinds, None)

        def rate(weights: np.ndarray) -> np.ndarray:
            each = share(weights)
            return (each * ends_wrong(weights)).sum(axis=1) / (each * partners(weights)).sum(axis=1)

        second = self.patients.observed(self._count(None, first)) > 0
        sides = self.patients[first], self.patients[second]
        return self._estimate(rate, sides).widened(max(side.margin for side in sides)).within(0, 1)

    def auc(self, right: np.ndarray, wrong: np.ndarray, confidence: np.ndarray, *alike: np.ndarray) -> Decisive:
        """Over the decisive pairs with both confidences, and with the same values of anything in `alike`."""
        right, wrong = right & ~np.isnan(confidence), wrong & ~np.isnan(confidence)
        before, after = right.copy(), wrong.copy()
        before[right] = self.patients.observed(self._count(right, wrong, *alike)) > 0
        after[wrong] = self.patients.observed(self._count(wrong, right, *alike)) > 0
        if not before.any():
            return Decisive(blank("no pair is decisive: right before the swap, and wrong after"), before, after)
        rank = np.unique(np.nan_to_num(confidence), return_inverse=True)[1]
        kinds, share = self._kinds(before, rank, *alike)
        pairs, falls = self._count(kinds, after, *alike), self._count(kinds, after, *alike, rank=rank)

        def area(weights: np.ndarray) -> np.ndarray:
            each = share(weights)
            return (each * falls(weights)).sum(axis=1) / (each * pairs(weights)).sum(axis=1)

        estimate, own = self._estimate(area, (self.patients[before], self.patients[after])), np.zeros(len(before))
        # The few cases of a rare label are the partners of all the rest, and so carry much of the weight.
        own[before] = 1 / self.patients.observed(self._count(before, None))
        counts = self._count(before, after, *alike), self._count(after, own, *alike)
        carried = own[before] * self.patients.observed(counts[0]), self.patients.observed(counts[1])
        loads = [self.patients[side].sums(load) for side, load in zip((before, after), carried, strict=True)]
        sizes = [load.sum() ** 2 / (load @ load) for load in loads]
        if min(sizes) < MANY or estimate.low == estimate.high or is_nearly_constant(confidence[before | after]):
            estimate = estimate.spanning(*newcombe(estimate.value, *sizes))  # resamples are too alike
        return Decisive(estimate.within(0, 1), before, after)

    def _estimate(self, statistic: Statistic, sides: tuple[Patients, Patients]) -> Estimate:
        return too_few_on_a_side(statistic, self.patients, sides) or self.patients.percentiles(statistic)[0]

    def _kinds(self, first: np.ndarray, *alike: np.ndarray) -> tuple[np.ndarray, Statistic]:
        """One of each kind of first case, and the weight of that kind's pairs.

        Cases of a kind have the same partners. A pair weighs its first case, over all of that one's partners.
        """
        key = _joint(self.question, self.label, *alike, *[self.image] * self._repeats_an_image)
        _, starts, kind = np.unique(key[first], return_index=True, return_inverse=True)
        chosen, column = np.zeros(len(first), bool), np.zeros(len(first), int)
        chosen[np.flatnonzero(first)[starts]], column[first] = True, np.argsort(np.argsort(starts))[kind]
        sizes, partners = self.patients.sums_by(column, len(starts), first), self._count(chosen, None)
        return chosen, lambda weights: weights @ sizes / np.maximum(partners(weights), 1)

    @cached_property
    def _repeats_an_image(self) -> bool:
        """Under one question, with two labels. Otherwise another label is another image."""
        return bool(_joint(self.question, self.image, self.label).max() > _joint(self.question, self.image).max())

    def _count(
        self, first: np.ndarray | None, second: np.ndarray | None, *alike: np.ndarray, rank: np.ndarray | None = None
    ) -> Statistic:
        """The weight of each first case's partners among the second, which may be weighted. None is every case.

        With a `rank`, only of those that rank below it, a tie counting half.
        """
        everyone, terms = np.ones(len(self.label), bool), []
        first, second = (everyone if side is None else side for side in (first, second))
        place, width = (0, 1) if rank is None else (rank, rank.max() + 1)
        for sign, key in self._terms(*alike):
            levels, level = np.unique(key * width + place, return_inverse=True)
            sums = self.patients.sums_by(level, len(levels), second)
            terms.append((sign, sums, level[first], np.searchsorted(levels, key[first] * width)))

        def count(weights: np.ndarray) -> np.ndarray:
            total = np.zeros((len(weights), first.sum()), order="F")
            for sign, sums, own, start in terms:
                at = weights @ sums
                if rank is None:
                    total += sign * at[:, own]
                else:
                    below = at.cumsum(axis=1) - at
                    total += sign * (below[:, own] - below[:, start] + at[:, own] / 2)
            return total

        return count

    def _terms(self, *alike: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The sign and the key of each sum in the inclusion and exclusion."""
        terms = [(1, []), (-1, [self.label]), (-1, [self.image]), (1, [self.label, self.image])]
        for sign, shared in terms[: 4 if self._repeats_an_image else 2]:
            yield sign, _joint(self.question, *alike, *shared)


def _joint(key: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for codes in others:
        key = np.unique(key * (codes.max() + 1) + codes, return_inverse=True)[1]
    return key
