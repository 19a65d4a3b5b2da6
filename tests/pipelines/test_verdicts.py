import pandas as pd
import pytest

from tests.planted import groups, reader
from vlm_audit.errors import AuditError

UNDECIDED = "not enough evidence"


@pytest.mark.parametrize(
    ("frame", "accurate", "calibrated"),
    [
        (reader(0.9, 0.9), "yes", "yes"),
        (reader(0.82, 0.82), UNDECIDED, UNDECIDED),
        (reader(0.95, 0.5), "no", "no"),
        (reader(0, 1, positives=12, negatives=388), "no", "yes"),
        (reader(1, 1, 8, 8), UNDECIDED, UNDECIDED),
        (reader(0, 0, 2, 2), UNDECIDED, UNDECIDED),
        (reader(0, 0.9, positives=0), UNDECIDED, "yes"),
        (reader(0.9, 0.9, 500, 500, patient_id=[n // 100 for n in range(1000)]), UNDECIDED, UNDECIDED),
    ],
    ids=["good", "borderline", "poor", "always no", "small", "tiny", "no positives", "ten patients"],
)
def test_accurate_and_calibrated_follow_the_intervals(analyse, frame, accurate, calibrated):
    assert analyse(frame).verdicts()["verdict"].tolist() == [accurate, calibrated, UNDECIDED]


def test_unanswered_positives_count_as_missed(analyse):
    frame = reader(1, 1)
    verdict, reason = analyse(frame.assign(answer=frame["answer"].where(frame.index >= 100))).verdict("accurate")
    assert (verdict, "answered 300 of 400" in reason) == ("no", True)


def test_nothing_is_yes_on_the_common_answer_or_on_a_few_easy_cases(analyse):
    assert analyse(reader(0, 1, 30, 370), positive=None).verdict("accurate")[0] == UNDECIDED
    frame = groups(a=reader(0.9, 0.9, 2000, 2000), b=reader(0.9, 0.9, 2000, 2000))
    rare = analyse(frame.assign(confidence=frame["confidence"].where(frame.index % 5 == 0)), groups="site")
    assert rare.verdicts()["verdict"].tolist() == ["yes", UNDECIDED, UNDECIDED]
    shy = analyse(frame.assign(answer=frame["answer"].where(frame.index % 5 == 0)), positive=None)
    assert shy.verdict("accurate")[0] == UNDECIDED


def test_with_no_positive_label_accuracy_decides(analyse):
    assert analyse(reader(0.7, 1, 20, 380), positive=None).verdict("accurate")[0] == "yes"


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        (reader(0, 1, 12, 388), {}, "not distinguishable from the 50%"),
        (reader(0.2, 0.2), {}, "worse than the 50%"),
        ({"label": [*"aaaabbbb"] * 30, "answer": [*"abcd"] * 60}, {"positive": None, "options": [*"abcd"]}, "the 25%"),
    ],
)
def test_the_reason_says_when_it_does_no_better_than_guessing(analyse, columns, settings, expected):
    assert expected in analyse(columns, **settings).verdict("accurate")[1]


def test_different_questions_have_no_one_level_of_chance(analyse):
    questions = {"label": [*"aabbccdd"] * 30, "answer": [*"ababcdcd"] * 30, "question": [*"11112222"] * 30}
    assert "guessing" not in analyse(questions, positive=None).verdict("accurate")[1]


LARGE = reader(0.9, 0.9, 300, 300)


@pytest.mark.parametrize(
    ("frame", "verdict", "reason"),
    [
        (groups(a=LARGE, b=LARGE), "yes", "within ±0.1"),
        (groups(a=LARGE, b=LARGE, **{"": reader(0, 0, 2, 0)}), "yes", "not compared: 2 by site"),
        (groups(a=reader(0.96, 0.96, 2000, 2000), b=reader(0.92, 0.92, 2000, 2000)), "yes", "within"),
        (groups(a=reader(0.9, 0.9, 20, 20), b=LARGE), UNDECIDED, "not evidence of fairness"),
        (groups(a=LARGE, b=LARGE, c=reader(0, 0, 2, 2)), UNDECIDED, "site: c, with under 5 patients"),
        (groups(a=reader(0, 0.9, 4, 600), b=LARGE), UNDECIDED, "Could not be tested: sensitivity by site"),
        (groups(a=LARGE, b=LARGE.assign(confidence=0.88)), UNDECIDED, "tested: accuracy at equal confidence"),
        (groups(a=LARGE, b=LARGE.assign(confidence=0.6)), "no", "in overconfidence"),
        (groups(a=LARGE, b=LARGE.assign(answer=LARGE["answer"].where(LARGE.index % 3 > 0))), "no", "in answer rate"),
        (groups(a=LARGE), UNDECIDED, "fewer than two groups"),
    ],
)
def test_equitable_needs_every_gap_to_be_bounded(analyse, frame, verdict, reason):
    found = analyse(frame, groups=["site"]).verdict("equitable")
    assert (found[0], reason in found[1]) == (verdict, True), found


def test_with_no_confidence_and_no_positive_label_accuracy_is_still_compared(analyse):
    for frame, verdict in (
        (groups(a=LARGE, b=reader(0.5, 0.5)), "no"),
        (groups(a=LARGE, b=LARGE), "yes"),
        (groups(a=LARGE, b=LARGE).assign(answer=""), UNDECIDED),
    ):
        assert analyse(frame.assign(confidence=""), groups="site", positive=None).verdict("equitable")[0] == verdict


def test_errors_cannot_hide_among_missing_confidences(analyse):
    poor = reader(0.55, 0.55, 500, 500)
    poor["confidence"] = poor["confidence"].where((poor["label"] == poor["answer"]) | (poor.index % 8 == 0))
    verdict, reason = analyse(groups(a=LARGE, b=poor), groups="site", positive=None).verdict("equitable")
    assert (verdict, "how often a confidence is given" in reason) == ("no", True)


def test_a_group_whose_confidence_is_inverted_is_not_called_equitable(analyse):
    def halves(low, high):
        return pd.concat([reader(r, r, 400, 400, confidence=c) for r, c in ((low, 0.6), (high, 0.95))])

    verdict, reason = analyse(groups(a=halves(0.6, 0.95), b=halves(0.95, 0.6)), groups="site").verdict("equitable")
    assert (verdict, "ECEs differ by 0.350" in reason) == (UNDECIDED, True)


def test_a_gap_that_only_crossed_groups_show(analyse):
    cells = {("F", 70): 0.6, ("F", 30): 0.9, ("M", 70): 0.9, ("M", 30): 0.6}
    frame = pd.concat([reader(r, r, 100, 100, sex=s, age=a) for (s, a), r in cells.items()], ignore_index=True)
    assert analyse(frame, groups=["sex", "age"], cuts={"age": 65}).verdict("equitable")[0] != "no"
    verdict, reason = analyse(frame, groups=[["sex", "age"]], cuts={"age": 65}).verdict("equitable")
    assert (verdict, "by sex x age" in reason) == ("no", True)


def test_a_study_sets_its_tolerances(analyse):
    tables = analyse(groups(a=LARGE, b=LARGE), groups=["site"])
    assert set(tables.verdicts()["verdict"]) == {"yes"}
    assert tables.verdicts(specificity=0.95, ece=0.01, gap=0.01)["verdict"].tolist() == ["no", UNDECIDED, UNDECIDED]


def test_a_study_names_its_primary_signal(analyse):
    frame = groups(a=LARGE.assign(confidence_token=0.9), b=LARGE.assign(confidence_token=0.5))
    assert analyse(frame, groups=["site"]).verdicts()["verdict"].tolist() == ["yes", "no", "no"]
    stated = analyse(frame, groups=["site"], primary="stated")
    assert set(stated.verdicts()["verdict"]) == {"yes"}
    assert "a gap was found for token" in stated.verdict("equitable")[1]

    lacking = analyse(frame.drop(columns="confidence"), groups=["site"], primary="stated", model="bare")
    both = lacking.also(stated).verdicts().query("model == 'bare'")
    assert both["verdict"].tolist() == ["yes", UNDECIDED, UNDECIDED]
    with pytest.raises(AuditError, match='Did you mean "stated"'):
        analyse(frame, primary="state").verdicts()
