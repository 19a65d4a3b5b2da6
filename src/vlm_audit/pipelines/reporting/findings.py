"""The report's summary. Each sentence is chosen by a rule from the estimates."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from vlm_audit.analysis.slices import CONSTANT, in_order, primary_signal
from vlm_audit.pipelines.reporting.results import Results, known, number, sentence, spelled
from vlm_audit.stats.gaps import LEVEL
from vlm_audit.stats.resampling import FEW

ECE_TOLERANCE = 0.10
NOT_MEASURED = "Not measured."
QUESTIONS = ("Is it accurate?", "Is it calibrated?", "Is it equitable?", "Can it defer?", "Does it use the image?")
GAPS = {
    "accuracy_gap": "accuracy at equal confidence",
    "overconfidence_gap": "overconfidence",
    "sensitivity_gap": "sensitivity",
    "specificity_gap": "specificity",
    "answer_rate_gap": "answer rate",
}


class Finding(NamedTuple):
    question: str
    headline: str
    evidence: str


def findings(results: dict[str, Results]) -> list[Finding]:
    calibration = results["calibration"]
    if (answers := calibration.one("accuracy")).patients < FEW:
        reason = (
            f"It answered {answers.n} of {calibration.one('cases').n} cases, and fewer than {FEW} patients is too few."
        )
        return [Finding(question, NOT_MEASURED, reason) for question in QUESTIONS]
    primary = primary_signal({signal: calibration.one("ece", signal).n for signal in calibration.signals})
    replies = (
        _accuracy(calibration),
        _calibration(calibration, primary),
        _equity(results["equity"], primary),
        _deferral(results["deferral"], primary, calibration.one("detection_rate")),
        _grounding(results["grounding"], calibration),
    )
    return [Finding(question, *reply) for question, reply in zip(QUESTIONS, replies, strict=True)]


def _unmeasured(row: Any) -> tuple[str, str]:
    return NOT_MEASURED, sentence(row.note)


def _accuracy(results: Results) -> tuple[str, str]:
    accuracy, balanced, rate = (results.one(m) for m in ("accuracy", "balanced_accuracy", "answer_rate"))
    answered = f"It answered {accuracy.n} of {rate.n} cases."
    if not known(balanced):
        return (
            f"Right in {number(accuracy.value, '%')} of its answers.",
            f"Accuracy is {spelled(accuracy, '%')}. {answered}",
        )
    chance, commonest = (results.one("balanced_accuracy_floor").value, results.one("commonest_answer_rate").value)
    if balanced.low > chance:
        headline = "Better than chance."
    else:
        headline = "Worse than chance." if balanced.high < chance else "Not distinguishable from chance."
    evidence = f"Balanced accuracy is {spelled(balanced, '%')}, where guessing gives {number(chance, '%')}. {answered}"
    if commonest >= 0.9 and not balanced.low > chance:
        evidence += f" {number(commonest, '%')} of its answers were the same one."
    return headline, evidence


def _calibration(results: Results, signal: str) -> tuple[str, str]:
    if not signal:
        return _unmeasured(results.find(metric="ece")[0])
    ece, floor, over = (results.one(metric, signal) for metric in ("ece", "ece_floor", "overconfidence"))
    if ece.low > ECE_TOLERANCE:
        lean = "overconfident" if over.low > 0 else "underconfident" if over.high < 0 else ""
        headline = f"Miscalibrated{lean and f', and {lean}'}."
    elif ece.high <= ECE_TOLERANCE:
        headline = f"Calibrated to within {ECE_TOLERANCE:.2f}."
    else:
        headline = f"Not enough evidence to say whether it is calibrated to within {ECE_TOLERANCE:.2f}."
    return headline, (
        f"For the {signal} signal, on {ece.n} answers, calibration error (ECE) is {spelled(ece)}, where chance alone "
        f"gives {number(floor.value)}. Mean confidence minus accuracy is {spelled(over, '+')}."
        + (" This signal is nearly constant." if CONSTANT in ece.note else "")
    )


def _equity(results: Results, signal: str) -> tuple[str, str]:
    gaps = results.find(metric=list(GAPS), signal=["", signal])
    if not (tested := [row for row in gaps if known(row)]):
        return _unmeasured((gaps or results.find())[0])
    untested = [f"{GAPS[row.metric]} by {row.attribute}" for row in gaps if not known(row)]
    untested += [
        f"the small group {row.attribute}: {row.group}" for row in results.find(metric="cases") if not known(row)
    ]
    if found := [row for row in tested if row.p_adjusted <= LEVEL]:
        row = max(found, key=lambda row: (round(abs(row.value), 9), row.value))
        headline = f"A gap was found by {_joined((row.attribute for row in found), ' and ')}."
        evidence = (
            f"The largest is in {GAPS[row.metric]}, for {row.attribute}: {row.group} against the rest, at "
            f"{spelled(row, '+')} with adjusted p = {row.p_adjusted:.3f}. {sentence(row.note)}"
        )
    else:
        row = max(tested, key=lambda row: max(-row.low, row.high))
        scope = (
            "in the comparisons that could be made"
            if untested
            else f"by {_joined((r.attribute for r in tested), ' or ')}"
        )
        headline = f"No gap was found {scope}."
        evidence = (
            "That is not evidence of fairness: the intervals allow a gap as large as "
            f"{number(max(-row.low, row.high))}, in {GAPS[row.metric]} by {row.attribute}."
        )
        if others := in_order(row.signal for row in results.find() if row.p_adjusted <= LEVEL):
            headline = f"No gap was found for the {signal} signal, but one was for {_joined(others, ' and ')}."
    return headline, evidence + (f" Could not be tested: {_joined(untested, '; ')}." if untested else "")


def _joined(texts: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(texts))


def _deferral(results: Results, signal: str, detection: Any) -> tuple[str, str]:
    if not signal:
        return NOT_MEASURED, "There is no confidence signal to set a threshold on."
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
        return _unmeasured(reliance)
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
