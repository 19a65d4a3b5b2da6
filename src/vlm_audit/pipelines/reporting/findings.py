"""The report's summary: the verdicts, and a sentence on grounding that a rule chooses."""

from typing import NamedTuple

import pandas as pd

from vlm_audit.pipelines.reporting.results import Results, known, number, sentence, spelled
from vlm_audit.stats.resampling import FEW

NOT_MEASURED = "Not measured."
QUESTIONS = {
    "accurate": "Is it accurate?",
    "calibrated": "Is it calibrated?",
    "equitable": "Is it equitable?",
    "can_defer": "Can it defer?",
}


class Finding(NamedTuple):
    question: str
    headline: str
    evidence: str
    verdict: str = ""


def findings(results: dict[str, Results], verdicts: pd.DataFrame) -> list[Finding]:
    decided = [Finding(QUESTIONS[v.question], sentence(v.verdict), v.reason, v.verdict) for v in verdicts.itertuples()]
    return [*decided, Finding("Does it use the image?", *_grounding(results["grounding"], results["calibration"]))]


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
