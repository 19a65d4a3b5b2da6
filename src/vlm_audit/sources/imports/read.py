"""Reading a table of predictions made elsewhere into rows of `predictions`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from vlm_audit import schemas
from vlm_audit.errors import listing, suggestion
from vlm_audit.files import digest
from vlm_audit.schemas import ANSWERS, GROUP, MISSING, ORIGINAL
from vlm_audit.sources.clusters import clusters
from vlm_audit.sources.imports.answers import (
    as_options,
    classified,
    given_answers,
    given_correctness,
    is_unanswered,
    options_of,
    positive_of,
)
from vlm_audit.sources.imports.columns import Columns
from vlm_audit.sources.imports.scores import refuse_probability_as_confidence, shares_of
from vlm_audit.sources.imports.settings import ROLES, Import
from vlm_audit.sources.tables import Table, heading, read_table
from vlm_audit.sources.values import canonical, ids, unify

_KEY = ["model", "task", "case_id", "view"]


def read_predictions(spec: Import) -> pd.DataFrame:
    expected = [spec.columns.get(role, role) for role in [*ROLES, *spec.groups]]
    table = read_table(spec.path, [*expected, *spec.columns.values()], spec.sheet, spec.encoding)
    for column in spec.columns.values():
        table.text(column)
    cases = _cases(Columns(table, spec))
    tasks = [
        _scored(Columns(table.only(cases["task"] == task), spec), rows.assign(cluster=clusters(rows)))
        for task, rows in cases.groupby("task")
    ]
    return schemas.stacked(schemas.PREDICTIONS, (rows for task in tasks for rows in task))


def _cases(columns: Columns) -> pd.DataFrame:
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
        rows["lesion_area"] = table.areas(columns["lesion_area"])
    if "question" in columns:
        rows["prompt_id"] = columns["question"].map(lambda question: digest(question)[:12])
    return rows.assign(deployment_prevalence=spec.prevalence)


def _per_case(table: Table, rows: pd.DataFrame, values: pd.Series) -> pd.Series:
    """A fact of a case may be given on any of its rows, but must not differ between them."""
    first = values.groupby([rows["task"], rows["case_id"]]).transform("first")
    table.refuse(values.notna() & (values != first), values, "differs from an earlier row of the same case.")
    return first


def _scored(columns: Columns, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One task's rows, for the answers alone and then for each signal."""
    table, spec, signals = columns.table, columns.spec, columns.signals()
    for name in set(spec.scale) - set(signals) if isinstance(spec.scale, dict) else ():
        table.fail(f'`scale` names "{name}", which is not a signal here. {suggestion(name, signals)}')
    scores = {signal: shares_of(columns, signal, role, rows["model"]) for signal, role in signals.items()}
    answers = {signal: f"answer_{signal}" for signal in signals if f"answer_{signal}" in columns}

    if "label" in columns and ("answer" in columns or "probability" in columns or answers):
        label = columns["label"].replace("", None)
        options = options_of(columns, ["answer", *answers.values()])
        rows["label"] = _per_case(table, rows, as_options(table, label, options, "List it under `options`."))
        table.refuse(rows["label"].isna(), columns["label"], "is blank. Remove cases that have no label.")
        rows["positive"] = positive = positive_of(columns, options)
        given = {signal: given_answers(columns, role, options) for signal, role in answers.items()}
        if "probability" in scores:
            given["probability"] = classified(columns, scores["probability"], options, positive)
            scores["probability"] = np.maximum(scores["probability"], 1 - scores["probability"]).round(12)
        if "answer" in columns or len(given) != 1 or set(signals) - set(given):
            given[ANSWERS] = given_answers(columns, "answer", options)
        outcomes = {
            signal: {"answer": answer, "correct": schemas.correctness(answer, rows["label"])}
            for signal, answer in given.items()
        }
        outcomes.setdefault(ANSWERS, next(iter(outcomes.values())))
        if "correct" in columns:
            differs = (given_correctness(columns) != outcomes[ANSWERS]["correct"]).fillna(False)
            remedy = "Remove the label column to use yours, or remove yours."
            table.refuse(differs, columns["correct"], f"is not what label and answer give. {remedy}")
    elif "correct" in columns and "probability" not in columns:
        correct = given_correctness(columns)
        outcomes = {ANSWERS: {"correct": correct}}
        if "answer" in columns:  # scored elsewhere, but the answers still tell whether a view changed them
            answer = unify(columns["answer"]).mask(is_unanswered(columns, "answer"))
            outcomes[ANSWERS] = {"answer": answer, "correct": correct.mask(answer.isna())}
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
            refuse_probability_as_confidence(table, scored, signals[signal])
            # In a table of several models, each has only the signals that it filled in.
            used = scores[signal].notna().groupby(rows["model"]).transform("any")
            scored = scored[used] if used.any() else scored
        yield scored
