"""Accuracy of the answers, and calibration of each signal, over all cases."""

import pandas as pd

from vlm_audit import schemas
from vlm_audit.analysis.measures import answer_measures, reliability, signal_measures
from vlm_audit.analysis.slices import Row, audits
from vlm_audit.stats.estimate import blank
from vlm_audit.study import Calibration, Resampling


def estimate_calibration(
    predictions: pd.DataFrame, seed: int, resampling: Resampling, settings: Calibration
) -> tuple[pd.DataFrame, pd.DataFrame]:
    estimates: list[Row] = []
    curves: list[Row] = []
    for audit in audits(predictions, seed, resampling.draws):
        estimates += answer_measures(audit.answers)
        if not audit.signals:
            estimates.append(audit.answers.row("ece", blank("the predictions have no confidence column")))
        for signal in audit.signals.values():
            estimates += signal_measures(signal, settings.bins)
            curves += reliability(signal, settings.bins)
    return schemas.table(schemas.ESTIMATES, estimates), schemas.table(schemas.CURVES, curves)
