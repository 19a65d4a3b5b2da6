"""How many cases the model could answer within an error budget, deferring the least confident."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from vlm_audit import schemas
from vlm_audit.analysis.slices import Row, Slice, audits
from vlm_audit.stats.estimate import blank
from vlm_audit.stats.rates import proportion
from vlm_audit.stats.selective import Sweep, answer_only_coverage, best_coverage
from vlm_audit.study import Deferral, Resampling

IN_SAMPLE = "chosen in sample, so optimistic for new patients"
CURVE_POINTS = 200


def estimate_deferral(
    predictions: pd.DataFrame, seed: int, resampling: Resampling, settings: Deferral
) -> tuple[pd.DataFrame, pd.DataFrame]:
    estimates: list[Row] = []
    curves: list[Row] = []
    budgets = sorted(set(settings.budgets))
    for audit in audits(predictions, seed, resampling.draws):
        estimates += _without_confidence(audit.answers, budgets)
        for signal in audit.signals.values():
            if len(signal.scored):
                estimates += _with_confidence(signal, budgets)
                curves += _risk_coverage(signal)
            else:
                estimates += [signal.row("coverage", blank(signal.why_unscored), budget) for budget in budgets]
    return schemas.table(schemas.ESTIMATES, estimates), schemas.table(schemas.CURVES, curves)


def _without_confidence(answers: Slice, budgets: list[float]) -> Iterator[Row]:
    codes, options = pd.factorize(answers.cases["answer"], sort=True)
    if not 0 < len(options) <= schemas.MAX_OPTIONS:  # only accepting every answer can be scored
        codes = np.where(answers.cases["correct"].notna(), 0, -1)
    estimates = answer_only_coverage(codes, ~answers.correct, answers.patients, budgets)
    for budget, estimate in zip(budgets, estimates, strict=True):
        yield answers.row("answer_only_coverage", estimate.noting(IN_SAMPLE), budget)


def _with_confidence(signal: Slice, budgets: list[float]) -> Iterator[Row]:
    notes = signal.scored.notes
    sweep = Sweep(signal.confidence, ~signal.correct, signal.patients)
    for budget, estimate in zip(budgets, best_coverage([sweep], budgets), strict=True):
        yield signal.row("coverage", estimate.noting(IN_SAMPLE, *notes), budget)
    reach = "" if len(signal.scored) == len(signal) else "the curve stops short of full coverage, which lowers the area"
    for metric, estimate in zip(("aurc", "augrc"), sweep.areas(), strict=True):
        yield signal.row(metric, estimate.noting(reach, *notes))

    prevalence, positive = signal.cases["deployment_prevalence"].iloc[0], signal.is_positive("label")
    if np.isnan(prevalence):
        return
    if positive.all() or not positive.any():
        reweighted = [blank("reweighting needs positive and negative cases")] * len(budgets)
    else:
        classes = [(positive, prevalence), (~positive, 1 - prevalence)]
        sweep = Sweep(signal.confidence, ~signal.correct, signal.patients, classes)
        reweighted = [estimate.noting(IN_SAMPLE, *notes) for estimate in best_coverage([sweep], budgets)]
    for budget, estimate in zip(budgets, reweighted, strict=True):
        yield signal.row("coverage", estimate, budget, prevalence)


def _risk_coverage(signal: Slice) -> Iterator[Row]:
    """The error among accepted cases against their share of all cases. `at` is the threshold."""
    scored = signal.scored
    ranked = np.sort(scored.confidence)
    steps = np.linspace(0, len(ranked) - 1, min(len(ranked), CURVE_POINTS)).round().astype(int)
    for threshold in np.unique(ranked[steps])[::-1]:
        keep = scored.confidence >= threshold
        patients = scored.patients[keep]
        point = scored.point(
            "risk_coverage", threshold, keep.sum() / len(signal), proportion(~scored.correct[keep], patients)
        )
        yield point | {"n": int(keep.sum()), "patients": patients.count}
