"""Calibration's measures for each group, and the gaps between groups."""

from collections.abc import Iterator

import pandas as pd

from vlm_audit import schemas
from vlm_audit.analysis.measures import answer_measures, reliability, signal_measures
from vlm_audit.analysis.slices import Row, Slice, audits
from vlm_audit.pipelines.equity.comparisons import TOO_FEW_GROUPS, comparable, compare_groups
from vlm_audit.stats.estimate import blank
from vlm_audit.stats.gaps import ece_spread
from vlm_audit.study import Calibration, Resampling


def estimate_equity(
    predictions: pd.DataFrame, seed: int, resampling: Resampling, settings: Calibration
) -> tuple[pd.DataFrame, pd.DataFrame]:
    estimates: list[Row] = []
    curves: list[Row] = []
    for audit in audits(predictions, seed, resampling.draws):
        attributes = schemas.attributes(audit.answers.cases)
        if not attributes:
            estimates.append(audit.answers.row("ece_gap", blank("no groups are named")))
        for attribute in attributes:
            for group in audit.answers.groups(attribute):
                estimates += answer_measures(group)
            for signal in audit.signals.values():
                for group in signal.groups(attribute):
                    estimates += signal_measures(group, settings.bins)
                    curves += reliability(group, settings.bins)
                estimates += _spread(signal, attribute, settings.bins)
        estimates += compare_groups(audit)
    return schemas.table(schemas.ESTIMATES, estimates), schemas.table(schemas.CURVES, curves)


def _spread(signal: Slice, attribute: str, bins: int) -> Iterator[Row]:
    names = comparable(signal.scored, attribute)
    cases = signal.scored.among(attribute, names)
    if len(names) < 2:
        reason = blank(TOO_FEW_GROUPS if len(signal.scored) else signal.why_unscored)
        spread = dict.fromkeys(("ece_gap", "ece_gap_floor", "ece_ratio"), reason)
    else:
        groups = cases.cases[schemas.GROUP + attribute].to_numpy(str)
        spread = ece_spread(cases.confidence, cases.correct, groups, cases.patients, bins)
    for metric, estimate in spread.items():
        yield cases.row(metric, estimate)
