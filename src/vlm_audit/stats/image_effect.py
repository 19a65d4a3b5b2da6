"""Whether answers follow the label among cases that were asked the same thing. Only the image can make them."""

import numpy as np
from scipy.sparse import csr_array

from vlm_audit.stats.estimate import Estimate, blank
from vlm_audit.stats.gaps import Null, largest_p
from vlm_audit.stats.resampling import Patients, too_few_on_a_side


def comparable(label: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """The cases whose stratum has another label too."""
    strata, counts = np.unique(np.unique(np.stack([stratum, label]), axis=1)[0], return_counts=True)
    return np.isin(stratum, strata[counts > 1])


def image_effect(label: np.ndarray, answer: np.ndarray, stratum: np.ndarray, patients: Patients) -> Estimate:
    """P(answer = a | label = a) - P(answer = a | label is not a) within a case's stratum, averaged over cases.

    Labels and answers are codes from one list, and every case is `comparable`. For two options and one
    stratum, this is sensitivity + specificity - 1.
    """
    if not len(label):
        return blank("no two answered cases have the same question and different labels")
    stratum, width = np.unique(stratum, return_inverse=True)[1], max(label.max(), answer.max()) + 1
    cells, cell = np.unique(stratum * width + label, return_inverse=True)
    # The cell that each answer names, or -1 where it is no label of the stratum.
    named = np.searchsorted(cells, stratum * width + answer).clip(max=len(cells) - 1)
    named[cells[named] != stratum * width + answer] = -1
    right, of_cell = named == cell, cells // width
    strata = csr_array((np.ones(len(cells)), (np.arange(len(cells)), of_cell)))
    sizes, hits = (patients.sums_by(cell, len(cells), values) for values in (np.ones(len(cell)), right))
    strays = patients.sums_by(named.clip(0), len(cells), ~right & (named >= 0))

    def effect(weights: np.ndarray) -> np.ndarray:
        own = weights @ sizes
        others = (own @ strata)[:, of_cell] - own
        gains = weights @ hits - own * (weights @ strays) / np.maximum(others, 1)
        return (gains * (others > 0)).sum(axis=1) / (own * (others > 0)).sum(axis=1)

    counts = np.bincount(cell)
    by_size = np.lexsort((counts, of_cell))
    commonest = by_size[np.append(np.diff(of_cell[by_size]) > 0, True)]
    sides = [patients[np.isin(cell, commonest, invert=rare)] for rare in (False, True)]
    if bare := too_few_on_a_side(effect, patients, sides):
        return bare
    odds = counts / (np.bincount(stratum)[of_cell] - counts)
    permuted = largest_p([_between_patients(cell, named, np.append(odds, 0), stratum, patients)], patients)
    sampled = patients.sampled(lambda weights: effect(weights).round(12) + 0.0)
    # Where each question has other patients, permutations miss that a patient's answers to several are alike.
    resampled = (1 + (np.abs(sampled.up) >= abs(sampled.value)).sum()) / (1 + patients.draws)
    # Resamples collapse when the few cases of a rare label all get one answer, so the margin counts those.
    estimate = sampled.estimate().widened(max(side.margin for side in sides)).within(-1, 1)
    return estimate._replace(p=max(permuted, float(resampled)))


def _between_patients(
    cell: np.ndarray, named: np.ndarray, odds: np.ndarray, stratum: np.ndarray, patients: Patients
) -> Null:
    """Within a stratum, each patient takes another's answers, which are repeated if they are too few.

    Every stratum uses one order of the patients, so that their answers to several questions move together.
    """
    _, unit, sizes = np.unique(stratum * patients.count + patients.codes, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng([patients.seed, 1]).random(len(unit)), unit))
    cell, named, unit, starts = cell[order], named[order], unit[order], sizes.cumsum() - sizes
    place, firsts = np.arange(len(unit)) - starts[unit], order[starts]

    def statistic(answers: np.ndarray) -> np.ndarray:
        return np.where(answers == cell, 1, -odds[answers]).sum(axis=-1)

    def draw(random: np.random.Generator, size: int) -> np.ndarray:
        ranks = random.random((size, patients.count))[:, patients.codes[firsts]]
        donor = np.argsort(stratum[firsts] + ranks, axis=1)[:, unit]
        return statistic(named[starts[donor] + place % sizes[donor]])

    return Null(float(statistic(named)), draw)
