"""The report's summary. Each sentence is chosen by a rule from the estimates."""

from math import isnan
from typing import Any, NamedTuple

from vlm_audit.analysis.slices import CONSTANT, in_order
from vlm_audit.pipelines.reporting.results import Results, known, number, spelled

LEVEL = 0.05
ECE_TOLERANCE = 0.10
NOT_MEASURED = "Not measured."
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
    primary = next((signal for signal in calibration.signals if known(calibration.one("ece", signal))), "")
    return [
        Finding("Is it accurate?", *_accuracy(calibration)),
        Finding("Is it calibrated?", *_calibration(calibration, primary)),
        Finding("Is it equitable?", *_equity(results["equity"], primary)),
        Finding("Can it defer?", *_deferral(results["deferral"], primary)),
        Finding("Does it use the image?", *_grounding(results["grounding"])),
    ]


def _unmeasured(row: Any) -> tuple[str, str]:
    return NOT_MEASURED, f"{row.note[:1].upper()}{row.note[1:]}."


def _accuracy(results: Results) -> tuple[str, str]:
    accuracy, balanced, rate = (results.one(m) for m in ("accuracy", "balanced_accuracy", "answer_rate"))
    if not known(accuracy):
        return _unmeasured(accuracy)
    answered = f"It answered {accuracy.n} of {rate.n} cases."
    if not known(balanced):
        return (
            f"Right in {number(accuracy.value, '%')} of its answers.",
            f"Accuracy is {spelled(accuracy, '%')}. {answered}",
        )
    chance, commonest = (results.one("balanced_accuracy_floor").value, results.one("commonest_answer_rate").value)
    if isnan(balanced.low):
        headline = "Too few patients to compare it with chance."
    elif balanced.low > chance:
        headline = "Better than chance."
    else:
        headline = "Worse than chance." if balanced.high < chance else "Not distinguishable from chance."
    evidence = f"Balanced accuracy is {spelled(balanced, '%')}, where guessing gives {number(chance, '%')}. {answered}"
    if commonest >= 0.9:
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
    attributes = " or ".join(dict.fromkeys(row.attribute for row in tested))
    if found := [row for row in tested if row.p_adjusted <= LEVEL]:
        row = max(found, key=lambda row: (round(abs(row.value), 9), row.value))
        return f"A gap was found by {' and '.join(dict.fromkeys(row.attribute for row in found))}.", (
            f"The largest is in {GAPS[row.metric]}, for {row.attribute} {row.group} against the rest: "
            f"{spelled(row, '+')}, adjusted p = {row.p_adjusted:.3f}."
            + (" It is explained by case mix." if "case mix" in row.note else "")
        )
    least, most = (number(pick(row.detectable_gap for row in tested)) for pick in (min, max))
    evidence = (
        "That is not evidence of fairness. The smallest gap that this sample would reliably show is "
        f"{least} to {most}, depending on the measure."
    )
    if others := in_order(row.signal for row in results.find() if row.p_adjusted <= LEVEL):
        evidence += f" A gap was found for other signals: {', '.join(others)}."
    return f"No gap was found by {attributes}" + (
        f" in the answers or the {signal} signal." if signal else "."
    ), evidence


def _deferral(results: Results, signal: str) -> tuple[str, str]:
    if not signal:
        return NOT_MEASURED, "There is no confidence signal to set a threshold on."
    budgets = results.distinct("at")
    budget = min(budgets, key=lambda budget: abs(budget - 0.10))
    row, baseline = results.one("coverage", signal, at=budget), results.one("answer_only_coverage", at=budget)
    limit = f"{100 * budget:g}%"
    if row.value == 0:
        headline = f"No threshold keeps its error within {limit}."
    else:
        headline = f"In this sample, it could answer {number(row.value, '%')} of cases within {limit} error."
    evidence = (
        f"Coverage with the {signal} signal is {spelled(row, '%')}, and {number(baseline.value, '%')} with no "
        "confidence at all. The threshold is chosen on these same cases, so it is no guarantee for new patients."
    )
    for prevalence in results.distinct("prevalence"):
        if known(deployed := results.one("coverage", signal, at=budget, prevalence=prevalence)):
            evidence += f" At the declared prevalence of {100 * prevalence:g}%, coverage is {spelled(deployed, '%')}."
    return headline, evidence


def _grounding(results: Results) -> tuple[str, str]:
    reliance, dangerous, order = (results.one(m) for m in ("image_reliance_rate", "dangerous", "order_flip_rate"))
    if not known(reliance):
        return _unmeasured(reliance)
    if reliance.value == 0:
        headline, evidence = "Every answer is the one it gives with no image.", []
    else:
        headline = f"{number(1 - reliance.value, '%')} of its answers are the same with no image."
        evidence = ["That the rest change does not show that the image was read correctly."]
    if known(dangerous):
        lacking = int(results.one("count_no_quadrant").value)
        evidence.append(
            f"Of {dangerous.n} cases{f' ({lacking} more lack an answer to some wording)' if lacking else ''}, "
            f"{spelled(dangerous, '%')} are Dangerous: stable under rewording, and the same with no image. "
            f"A perfect reader would score {number(results.one('dangerous_floor').value, '%')}."
        )
    if known(order):
        evidence.append(f"Reversing the order of the options changes {number(order.value, '%')} of its answers.")
    return headline, " ".join(evidence)
