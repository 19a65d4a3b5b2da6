"""Can a threshold on its confidence decide which cases go to a clinician?"""

from math import isnan
from typing import Any

from vlm_audit.pipelines.reporting.results import Results, known
from vlm_audit.pipelines.reporting.verdicts.finding import TOO_FEW, Finding, Number, unjudged
from vlm_audit.pipelines.reporting.wording import as_set, percent, sentence, spelled
from vlm_audit.schemas import NO, UNDECIDED, YES
from vlm_audit.stats.resampling import FEW


def can_defer(results: Results, least: float, missed: float) -> Finding:
    (threshold,) = results.find(metric="policy_threshold")
    hope: Any = next(iter(results.find(metric="policy_coverage_in_sample")), None)
    if hope is None or hope.patients < FEW:
        return unjudged(TOO_FEW if hope else threshold.note, _in_sample(results, threshold.signal, threshold.at))
    if isnan(hope.prevalence):
        return Finding(NO, f"No confidence threshold can help, since {threshold.note}.", _best(hope, least))

    terms = f"at most {as_set(threshold.at)} of its answers wrong and {as_set(missed)} of positive cases missed"
    setting = f"at a prevalence of {as_set(hope.prevalence)}"
    if known(threshold):
        coverage = results.one("policy_coverage", threshold.signal, prevalence=hope.prevalence)
        share, number = percent(coverage.value, least), Number("cases that the policy answers", coverage, least)
        evidence = [
            f"Answering only when its {threshold.signal} confidence is at least {threshold.value:.12g} is certified "
            f"to keep error within {as_set(threshold.at)} at a prevalence of {as_set(hope.prevalence)}, and missed "
            f"positives within {as_set(missed)}. It would answer {spelled(coverage, '%')} of cases there."
        ]
        if coverage.value >= least:
            text = f"A certified confidence threshold lets it answer {share} of cases {setting}, with {terms}."
            return Finding(YES, text, number, evidence)
        text = f"The confidence threshold that could be certified lets it answer only {share} of cases {setting}."
        return Finding(NO if hope.value < least else UNDECIDED, text, number, evidence)

    share = percent(hope.value, least)
    evidence = [
        f"In this sample, reweighted to a prevalence of {as_set(hope.prevalence)}, the best threshold on its "
        f"{threshold.signal} confidence answers {share} of cases with {terms}.",
        sentence(threshold.note),
    ]
    if hope.value < least:
        text = (
            f"In this sample, no confidence threshold lets it answer even {as_set(least)} of cases "
            "without too many errors or missed positives."
        )
        return Finding(NO, text, _best(hope, least), evidence)
    text = f"A threshold would have let it answer {share} of these cases, but is not shown to hold for new patients."
    return Finding(UNDECIDED, text, _best(hope, least), evidence)


def _best(hope: Any, least: float) -> Number:
    return Number("cases answered at best, in this sample", hope, least)


def _in_sample(results: Results, signal: str, budget: float) -> str:
    if not known(own := results.one("coverage", signal, at=budget)):
        return ""
    alone = results.one("answer_only_coverage", at=budget)
    return (
        f"In this sample, which is no guarantee, the best threshold answers {spelled(own, '%')} of cases within "
        f"{as_set(budget)} error, and the answer alone {percent(alone.value)}."
    )
