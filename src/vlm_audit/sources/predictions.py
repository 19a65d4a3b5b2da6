"""Reading a table of predictions made elsewhere into rows of `predictions`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vlm_audit import schemas
from vlm_audit.errors import listing, suggestion
from vlm_audit.files import digest
from vlm_audit.schemas import ANSWERS, GROUP, MISSING, ORIGINAL
from vlm_audit.sources.clusters import clusters
from vlm_audit.sources.imports import ROLES, Import
from vlm_audit.sources.tables import Table, heading, read_table
from vlm_audit.sources.values import NO_VALUE, canonical, ids, match_option, spelling_key, truth, unify

_KEY = ["model", "task", "case_id", "view"]


def read_predictions(spec: Import) -> pd.DataFrame:
    expected = [spec.columns.get(role, role) for role in [*ROLES, *spec.groups]]
    table = read_table(spec.path, [*expected, *spec.columns.values()], spec.sheet, spec.encoding)
    for column in spec.columns.values():
        table.text(column)
    cases = _cases(_Columns(table, spec))
    tasks = [
        _scored(_Columns(table.only(cases["task"] == task), spec), rows.assign(cluster=clusters(rows)))
        for task, rows in cases.groupby("task")
    ]
    return schemas.stacked(schemas.PREDICTIONS, (rows for task in tasks for rows in task))


@dataclass
class _Columns:
    """A table's columns by their roles."""

    table: Table
    spec: Import

    def __contains__(self, role: str) -> bool:
        return self.table.has(self.spec.columns.get(role, role))

    def __getitem__(self, role: str) -> pd.Series:
        return self.table.text(self.spec.columns.get(role, role))

    def signals(self) -> dict[str, str]:
        """Each signal's column role."""
        mapped = set(map(heading, self.spec.columns.values()))
        roles = [*self.spec.columns, *(name for name in map(heading, self.table.header) if name not in mapped)]
        named = {role.removeprefix("confidence_"): role for role in roles if role.startswith("confidence_")}
        if "confidence" in self and "stated" in named:
            self.table.fail("confidence and confidence_stated are the same signal. Rename one.")
        plain = {"stated": "confidence", "probability": "probability"}
        return {signal: role for signal, role in plain.items() if role in self} | named


def _cases(columns: _Columns) -> pd.DataFrame:
    """Each row's key, and the facts of its case."""
    table, spec = columns.table, columns.spec
    rows = pd.DataFrame({"case_id": columns["case_id"], "view": ORIGINAL})
    table.refuse(rows["case_id"] == "", columns["case_id"], "is blank.")
    for role, given, default in (("model", spec.model, spec.path.name.split(".")[0]), ("task", spec.task, "imported")):
        if role in columns:
            table.refuse(columns[role] == "", columns[role], "is blank.")
            if given and columns[role].map(canonical).nunique() > 1:
                table.fail(f"it has several {role}s, so remove `{role}` from the import's settings.")
        rows[role] = given or (unify(columns[role]) if role in columns else default)
    if "view" in columns:
        rows["view"] = columns["view"].map(heading).replace("", ORIGINAL)
        remedy = "If it is something else, such as a radiographic view, rename the column."
        problem = f"is not original, text_only, reversed or paraphrase_<k>. {remedy}"
        table.refuse(~rows["view"].str.match(schemas.VIEW), columns["view"], problem)
    table.refuse(rows.duplicated(_KEY), columns["case_id"], "appears twice for one model, task and view.")
    has_original = (rows["view"] == ORIGINAL).groupby([rows[key] for key in _KEY[:3]]).transform("any")
    table.refuse(~has_original, columns["case_id"], "has no row for the original view.")

    facts = {role: ids(columns[role]) for role in ("patient_id", "image_id") if role in columns}
    facts |= spec.grouped(table, {name: columns[name] for name in spec.groups}, rows.assign(**facts))
    if "population" in columns:
        facts["population"] = unify(columns["population"])
    for name, values in facts.items():
        rows[name] = _per_case(table, rows, values.mask(values.isin(["", MISSING])))
        if name.startswith(GROUP):
            rows[name] = rows[name].fillna(MISSING)
    if "lesion_area" in columns:
        rows["lesion_area"] = table.numbers(columns["lesion_area"], large=True)
        table.refuse(rows["lesion_area"] < 0, columns["lesion_area"], "is negative.")
    if "question" in columns:
        rows["prompt_id"] = columns["question"].map(lambda question: digest(question)[:12])
    return rows.assign(deployment_prevalence=spec.prevalence)


def _per_case(table: Table, rows: pd.DataFrame, values: pd.Series) -> pd.Series:
    """A fact of a case may be given on any of its rows, but must not differ between them."""
    first = values.groupby([rows["task"], rows["case_id"]]).transform("first")
    table.refuse(values.notna() & (values != first), values, "differs from an earlier row of the same case.")
    return first


def _scored(columns: _Columns, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One task's rows, for the answers alone and then for each signal."""
    table, spec, signals = columns.table, columns.spec, columns.signals()
    for name in set(spec.scale) - set(signals) if isinstance(spec.scale, dict) else ():
        table.fail(f'`scale` names "{name}", which is not a signal here. {suggestion(name, signals)}')
    scores = {signal: _shares(columns, signal, role, rows["model"]) for signal, role in signals.items()}
    answers = {signal: f"answer_{signal}" for signal in signals if f"answer_{signal}" in columns}

    if "label" in columns and ("answer" in columns or "probability" in columns or answers):
        label = columns["label"].replace("", None)
        options = _options(columns, ["answer", *answers.values()])
        rows["label"] = _per_case(table, rows, _as_options(table, label, options, "List it under `options`."))
        table.refuse(rows["label"].isna(), columns["label"], "is blank. Remove cases that have no label.")
        rows["positive"] = positive = _positive(columns, options)
        given = {signal: _answers(columns, role, options) for signal, role in answers.items()}
        if "probability" in scores:
            given["probability"] = _classified(columns, scores["probability"], options, positive)
            scores["probability"] = np.maximum(scores["probability"], 1 - scores["probability"]).round(12)
        if "answer" in columns or len(given) != 1 or set(signals) - set(given):
            given[ANSWERS] = _answers(columns, "answer", options)
        outcomes = {
            signal: {"answer": answer, "correct": (answer == rows["label"]).astype("boolean").mask(answer.isna())}
            for signal, answer in given.items()
        }
        outcomes.setdefault(ANSWERS, next(iter(outcomes.values())))
        if "correct" in columns:
            differs = (_correct(columns) != outcomes[ANSWERS]["correct"]).fillna(False)
            remedy = "Remove the label column to use yours, or remove yours."
            table.refuse(differs, columns["correct"], f"is not what label and answer give. {remedy}")
    elif "correct" in columns and "probability" not in columns:
        outcomes = {ANSWERS: {"correct": _correct(columns)}}
        if "answer" in columns:  # scored elsewhere, but the answers still tell whether a view changed them
            answer = unify(columns["answer"]).mask(_is_unanswered(columns, "answer"))
            outcomes[ANSWERS] = {"answer": answer, "correct": _correct(columns).mask(answer.isna())}
    else:
        table.fail(
            "it needs the columns label and answer, label and probability, or correct. It has "
            f"{listing(table.header)}. Name yours under the import's `columns`."
        )

    for signal in [ANSWERS, *signals]:
        scored = rows.assign(signal=signal, **outcomes.get(signal, outcomes[ANSWERS]))
        answered = scored["correct"].notna()
        scored["status"] = np.where(answered, "answered", "unanswered")
        if signal:
            scored["confidence"] = scores[signal].where(answered)
            scored["note"] = scored["confidence"].isna().map({True: "the imported value is blank"})
            _refuse_probability_as_confidence(table, scored, signals[signal])
            # In a table of several models, each has only the signals that it filled in.
            used = scores[signal].notna().groupby(rows["model"]).transform("any")
            scored = scored[used] if used.any() else scored
        yield scored


def _correct(columns: _Columns) -> pd.Series:
    text = columns["correct"]
    correct = text.map(truth).astype("boolean")
    columns.table.refuse(correct.isna() & ~text.str.casefold().isin(NO_VALUE), text, "is not true or false.")
    return correct


def _options(columns: _Columns, answer_roles: list[str]) -> list[str]:
    """The values that labels and answers may take. A stray one must not pass as a class, or a wrong answer."""
    spec, table = columns.spec, columns.table
    if spec.options:
        return spec.options
    labels = _distinct([], columns["label"])
    given = [columns[role][~_is_unanswered(columns, role)] for role in answer_roles if role in columns]
    everything = _distinct(labels, *given)
    many_questions = "question" in columns and columns["question"].nunique() > 1 and len(labels) > 2
    if not spec.positive and (spec.open_answers or many_questions or len(labels) > schemas.MAX_OPTIONS):
        return everything
    if len(labels) > 2:
        answered = {match_option(answer, labels) for answer in _distinct([], *given)}
        yes_and_no = {True, False} <= set(map(truth, labels))
        if spec.positive or (yes_and_no and any(truth(label) is None for label in set(labels) - answered)):
            stray = columns["label"].map(canonical) == canonical(
                min(labels[::-1], key=lambda label: truth(label) is not None)
            )
            problem = (
                f"is one of {len(labels)} labels ({listing(labels)}). If all are meant, list them under `options`."
            )
            table.refuse(stray, columns["label"], problem)
    if len(labels) == 1:  # the other class is then known only from `positive`, or from the answers
        others = _distinct(labels, pd.Series([spec.positive or ""]), *given)[1:]
        return labels + [other for other in others if (truth(other) is None) == (truth(labels[0]) is None)][:1]
    return labels


def _distinct(known: list[str], *columns: pd.Series) -> list[str]:
    """`known`, then the columns' other values, the commonest first."""
    found = {spelling_key(value): value for value in known}
    for values in columns:
        counts = unify(values[values != ""]).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        for value in counts.index:
            found.setdefault(spelling_key(value), value)
    return list(found.values())


def _is_unanswered(columns: _Columns, role: str) -> pd.Series:
    return columns[role].map(canonical).isin(["", *map(canonical, columns.spec.unanswered)])


def _as_options(table: Table, text: pd.Series, options: list[str], remedy: str) -> pd.Series:
    exact = {canonical(option): option for option in options}
    meanings = {value: exact.get(canonical(value)) or match_option(value, options) for value in text.dropna().unique()}
    matched = text.map(meanings).astype("str")
    table.refuse(text.notna() & matched.isna(), text, f"is not one of {listing(options)}. {remedy}")
    return matched


def _answers(columns: _Columns, role: str, options: list[str]) -> pd.Series:
    remedy = "List it under `unanswered` or `options`, or set `open_answers: true`."
    return _as_options(columns.table, columns[role].mask(_is_unanswered(columns, role)), options, remedy)


def _positive(columns: _Columns, options: list[str]) -> str | None:
    wanted = columns.spec.positive
    positive = wanted and match_option(wanted, options)
    if wanted and not positive:
        columns.table.fail(f'`positive` is "{wanted}", but the labels are {listing(options)}.')
    return positive


def _classified(columns: _Columns, probability: pd.Series, options: list[str], positive: str | None) -> pd.Series:
    if positive is None or len(options) != 2:
        columns.table.fail("a probability needs `positive` and exactly two labels, which `options` can list.")
    negative = next(option for option in options if option != positive)
    return (probability >= 0.5).map({True: positive, False: negative}).mask(probability.isna())


def _shares(columns: _Columns, signal: str, role: str, models: pd.Series) -> pd.Series:
    table, text, scale = columns.table, columns[role], columns.spec.scale
    top = scale.get(signal, 1) if isinstance(scale, dict) else scale
    numbers, percent = table.numbers(text.str.removesuffix("%").str.strip()), text.str.endswith("%")
    shares = (numbers / np.where(percent, 100, top)).round(12)
    remedy = "For values from 0 to 100, set `scale: 100` on the import."
    table.refuse(shares.notna() & ~shares.between(0, 1), text, f"is outside 0 to {top:g}. {remedy}")
    for model, plain in numbers[~percent].dropna().groupby(models):
        if top != 1 and plain.max() <= 1 and (plain % 1).any():
            table.fail(
                f"{text.name} lies within 0 to 1 for {model}, but `scale` is {top:g}. Give a scale by signal, or "
                "import that model by itself."
            )
    return shares


def _refuse_probability_as_confidence(table: Table, scored: pd.DataFrame, role: str) -> None:
    if "answer" not in scored:
        return
    for _, rows in scored.dropna(subset="confidence").groupby("model"):
        spans = rows.groupby("answer")["confidence"].agg(["min", "max"]).sort_values(["min", "max"]).to_numpy()
        if len(spans) != 2 or spans[0, 0] >= 0.5:
            continue
        # A few stated values may fall apart by answer innocently. Many different ones do not.
        at_half, elsewhere = spans[0, 1] <= 0.5 <= spans[1, 0], spans[0, 1] < spans[1, 0]
        if at_half or (elsewhere and rows.groupby("answer")["confidence"].nunique().min() >= 5):
            table.fail(
                f"{role} is low for one answer and high for the other, so it looks like the probability "
                "of one label and not confidence in the answer given. Name it `probability`."
            )
