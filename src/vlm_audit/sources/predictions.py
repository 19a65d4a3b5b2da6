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
from vlm_audit.sources.values import canonical, match_option, truth, unify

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

    facts = {role: unify(columns[role]) for role in ("patient_id", "image_id", "population") if role in columns}
    facts |= spec.grouped(table, {name: columns[name] for name in spec.groups})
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
    scores = {signal: _shares(columns, signal, role) for signal, role in signals.items()}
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
    elif "correct" in columns and "probability" not in columns:
        correct = columns["correct"].map(truth).astype("boolean")
        table.refuse(correct.isna() & (columns["correct"] != ""), columns["correct"], "is not true or false.")
        outcomes = {ANSWERS: {"correct": correct}}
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


def _options(columns: _Columns, answer_roles: list[str]) -> list[str]:
    """The values that labels and answers may take."""
    spec = columns.spec
    if spec.options:
        return spec.options
    options: list[str] = []

    def extend(values: pd.Series, most: float) -> None:
        for value in unify(values[values != ""]).value_counts().sort_index().sort_values(ascending=False).index:
            if len(options) < most and match_option(value, [*options, *spec.unanswered]) is None:
                options.append(value)

    # With a positive label, a third value would silently count as negative, so it must be declared.
    if spec.positive:
        extend(columns["label"][columns["label"].map(canonical) == canonical(spec.positive)], 1)
    extend(columns["label"], 2 if spec.positive else np.inf)
    labels = len(options)
    if spec.positive:
        extend(pd.Series([spec.positive]), 2)
    for role in filter(columns.__contains__, answer_roles):
        extend(columns[role], np.inf if labels > 2 else 2)  # open questions have answers that no label has
    if labels > 2 and "answer" in columns:
        labelled = [match_option(answer, options[:labels]) for answer in columns["answer"].unique() if answer]
        if labelled and not any(labelled):
            columns.table.fail(f"no answer is one of the labels ({listing(options[:labels])}). Code them alike.")
    return options


def _as_options(table: Table, text: pd.Series, options: list[str], remedy: str) -> pd.Series:
    exact = {canonical(option): option for option in options}
    meanings = {value: exact.get(canonical(value)) or match_option(value, options) for value in text.dropna().unique()}
    matched = text.map(meanings).astype("str")
    table.refuse(text.notna() & matched.isna(), text, f"is not one of {listing(options)}. {remedy}")
    return matched


def _answers(columns: _Columns, role: str, options: list[str]) -> pd.Series:
    text = columns[role]
    blank = text.map(canonical).isin(["", *map(canonical, columns.spec.unanswered)])
    return _as_options(columns.table, text.mask(blank), options, "List it under `unanswered` or `options`.")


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


def _shares(columns: _Columns, signal: str, role: str) -> pd.Series:
    table, text, scale = columns.table, columns[role], columns.spec.scale
    top = scale.get(signal, 1) if isinstance(scale, dict) else scale
    numbers, percent = table.numbers(text.str.removesuffix("%").str.strip()), text.str.endswith("%")
    shares = (numbers / np.where(percent, 100, top)).round(12)
    remedy = "For values from 0 to 100, set `scale: 100` on the import."
    table.refuse(shares.notna() & ~shares.between(0, 1), text, f"is outside 0 to {top:g}. {remedy}")
    plain = numbers[~percent].dropna()
    if top != 1 and plain.max() <= 1 and (plain % 1).any():
        table.fail(f"{text.name} lies within 0 to 1, but `scale` is {top:g}. Remove it, or give one by signal.")
    return shares


def _refuse_probability_as_confidence(table: Table, scored: pd.DataFrame, role: str) -> None:
    if "answer" not in scored:
        return
    for _, rows in scored.dropna(subset="confidence").groupby("model"):
        spans = rows.groupby("answer")["confidence"].agg(["min", "max"]).sort_values(["min", "max"]).to_numpy()
        if len(spans) == 2 and spans[0, 0] < 0.5 and spans[0, 1] <= 0.5 <= spans[1, 0]:
            table.fail(
                f"{role} is below 0.5 for one answer and above it for the other, so it looks like the "
                "probability of one label and not confidence in the answer given. Name it `probability`."
            )
