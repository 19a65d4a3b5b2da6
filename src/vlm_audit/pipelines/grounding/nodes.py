"""The four quadrants of Sadanandan and Behzadan, and the controls that they are read against."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from vlm_audit import schemas
from vlm_audit.analysis.slices import Audit, Row, Slice, audits
from vlm_audit.schemas import PARAPHRASE, REVERSED, TEXT_ONLY
from vlm_audit.stats.estimate import Estimate
from vlm_audit.study import Resampling

# (consistent, image-reliant)
QUADRANTS = {"ideal": (True, True), "fragile": (False, True), "dangerous": (True, False), "worst": (False, False)}


def estimate_grounding(predictions: pd.DataFrame, seed: int, resampling: Resampling) -> pd.DataFrame:
    rows = [row for audit in audits(predictions, seed, resampling.draws) for row in _grounding(audit)]
    return schemas.table(schemas.ESTIMATES, rows)


def _grounding(audit: Audit) -> Iterator[Row]:
    views = {name: _agreement(audit, name) for name in (PARAPHRASE, TEXT_ONLY, REVERSED)}
    blind = audit.other_views[audit.other_views["view"] == TEXT_ONLY].set_index("case_id")
    answers = audit.answers
    answers = replace(
        answers, cases=answers.cases.assign(**views, blind=answers.cases["case_id"].map(blind["correct"]))
    )

    yield from _quadrants(answers, audit)
    for metric, view in (("image_reliance_rate", TEXT_ONLY), ("order_flip_rate", REVERSED)):
        both = answers.where(answers.cases[view].notna())
        yield both.rate(metric, ~both.cases[view], _why_none(audit, view))
    known = answers.where(answers.cases["blind"].notna())
    if (blind["note"].notna()).any():
        known = known.noting(blind["note"].dropna().iloc[0])
    yield known.rate("text_only_accuracy", known.cases["blind"], _why_none(audit, TEXT_ONLY))


def _agreement(audit: Audit, view: str) -> pd.Series:
    """Whether each case keeps its answer in all views of this kind. Null if any of those answers is lacking."""
    cases = audit.answers.cases
    others = audit.other_views[audit.other_views["view"].str.startswith(view)]
    original = others["case_id"].map(cases.set_index("case_id")["answer"]).astype("str")
    same = (others["answer"] == original).groupby(others["case_id"]).all()
    complete = (others["answer"].notna() & original.notna()).groupby(others["case_id"]).all()
    # An import may simply have no row for a paraphrase that other cases of the question were asked.
    asked = cases["case_id"].map(others["case_id"].value_counts())
    in_full = asked == asked.groupby(cases["prompt_id"].fillna("")).transform("max")
    return cases["case_id"].map(same[complete]).astype("boolean").where(in_full)


def _why_none(audit: Audit, *views: str) -> str:
    names = {PARAPHRASE: "paraphrases", TEXT_ONLY: "text-only view", REVERSED: "view with reversed options"}
    if absent := [names[view] for view in views if not audit.other_views["view"].str.startswith(view).any()]:
        return "the predictions have no " + " and no ".join(absent)
    if audit.answers.cases["answer"].isna().all() and len(audit.answers.answered):
        return "the predictions say whether an answer is correct, but not what it was"
    return "no case has an answer in the original view and in the " + " and the ".join(names[view] for view in views)


def _quadrants(answers: Slice, audit: Audit) -> Iterator[Row]:
    placed = answers.where(answers.cases[PARAPHRASE].notna() & answers.cases[TEXT_ONLY].notna())
    yield answers.row("count_no_quadrant", Estimate(len(answers) - len(placed)))
    consistent, reliant = placed.cases[PARAPHRASE].astype(bool), ~placed.cases[TEXT_ONLY].astype(bool)
    why = _why_none(audit, PARAPHRASE, TEXT_ONLY)
    for name, (is_consistent, is_reliant) in QUADRANTS.items():
        member = (consistent == is_consistent) & (reliant == is_reliant)
        yield placed.rate(name, member, why)
        if len(placed):
            quadrant = placed.part("quadrant", name, member)
            yield quadrant.rate("accuracy", quadrant.correct, "no case is in this quadrant")

    if len(placed):  # so that the flip rate is the sum of fragile and worst
        yield placed.rate("flip_rate", ~consistent)
    else:
        paraphrased = answers.where(answers.cases[PARAPHRASE].notna())
        yield paraphrased.rate("flip_rate", ~paraphrased.cases[PARAPHRASE], _why_none(audit, PARAPHRASE))
    steady = placed.where(consistent)
    yield steady.rate(
        "dangerous_among_consistent", ~reliant[consistent], "no case is consistent" if len(placed) else why
    )
    yield placed.rate("dangerous_floor", placed.cases["blind"], why)
