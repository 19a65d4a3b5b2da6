"""The report's summary: the verdicts, and sentences on deferral and grounding that a rule chooses."""

from typing import Any, NamedTuple

import pandas as pd

from vlm_audit.pipelines.reporting.results import Results, known, number, sentence, spelled
from vlm_audit.stats.resampling import FEW

NOT_MEASURED = "Not measured."


class Finding(NamedTuple):
    question: str
    headline: str
    evidence: str
    verdict: str = ""


def findings(results: dict[str, Results], verdicts: pd.DataFrame, signal: str) -> list[Finding]:
    calibration = results["calibration"]
    if (answers := calibration.one("accuracy")).patients < FEW:
        reason = (
            f"It answered {answers.n} of {calibration.one('cases').n} cases, and fewer than {FEW} patients is too few."
        )
        deferral = grounding = NOT_MEASURED, reason
    else:
        deferral = _deferral(results["deferral"], signal, calibration.one("detection_rate"))
        grounding = _grounding(results["grounding"], calibration)
    decided = [
        Finding(f"Is it {row.question}?", sentence(row.verdict), row.reason, row.verdict)
        for row in verdicts.itertuples()
    ]
    return [*decided, Finding("Can it defer?", *deferral), Finding("Does it use the image?", *grounding)]


def _deferral(results: Results, signal: str, detection: Any) -> tuple[str, str]:
    if not any(map(known, results.find(metric="coverage", signal=signal))):
        return NOT_MEASURED, f"There is no {signal or 'confidence'} signal to set a threshold on."
    budget = min(results.distinct("at"), key=lambda budget: abs(budget - 0.10))
    own, baseline = results.one("coverage", signal, at=budget), results.one("answer_only_coverage", at=budget)
    rows = [row for row in results.find(metric="coverage", signal=signal, at=budget) if known(row)]
    row, limit = rows[-1], f"{100 * budget:g}%"  # the one at the declared prevalence, if there is one
    where = "In this sample" if len(rows) == 1 else f"At the declared prevalence of {100 * row.prevalence:g}%"
    if row.value == 0:
        headline = f"{where}, no threshold on the {signal} signal keeps its error within {limit}."
    else:
        headline = f"{where}, it could answer {number(row.value, '%')} of cases within {limit} error"
        poor = known(detection) and detection.value < 0.5
        headline += f", but it misses {number(1 - detection.value, '%')} of the positive cases." if poor else "."
    evidence = (
        f"Coverage in this sample is {spelled(own, '%')} with the {signal} signal, and {number(baseline.value, '%')} "
        "with no confidence at all. Thresholds are chosen on these same cases, so are no guarantee for new patients."
    )
    return headline, evidence


def _grounding(results: Results, calibration: Results) -> tuple[str, str]:
    reliance, dangerous, order = (results.one(m) for m in ("image_reliance_rate", "dangerous", "order_flip_rate"))
    cases, balanced = calibration.one("cases").n, calibration.one("balanced_accuracy")
    if not known(reliance):
        return NOT_MEASURED, sentence(reliance.note)
    if reliance.patients < FEW or reliance.n < cases / 2:
        return NOT_MEASURED, f"Only {reliance.n} of {cases} cases have an answer both with and without the image."
    # A model can change every answer when shown an image, and still not read it.
    if known(balanced) and calibration.one("commonest_answer_rate").value == 1:
        headline = "It gives every image the same answer."
    elif known(balanced) and balanced.low <= calibration.one("balanced_accuracy_floor").value <= balanced.high:
        headline = "No sign that its answers follow what the image shows."
    else:
        headline = f"{number(1 - reliance.value, '%')} of its answers are the same with no image."
    evidence = [f"Omitting the image changes {spelled(reliance, '%')} of {reliance.n} answers."]
    if reliance.value:
        evidence.append("A change does not show that the image was read correctly.")
    if known(dangerous):
        evidence.append(
            f"Of the {dangerous.n} cases with an answer to every wording, {spelled(dangerous, '%')} are Dangerous: "
            "stable under rewording, and the same with no image. A perfect reader would score "
            f"{number(results.one('dangerous_floor').value, '%')}."
        )
    if known(order):
        evidence.append(f"Reversing the order of the options changes {number(order.value, '%')} of its answers.")
    return headline, " ".join(evidence)
