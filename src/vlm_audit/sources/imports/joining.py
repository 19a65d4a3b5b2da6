"""Joining an import to the cases of one of the study's tasks."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from vlm_audit import schemas
from vlm_audit.errors import listing
from vlm_audit.schemas import ORIGINAL
from vlm_audit.sources.finder import without_suffix
from vlm_audit.sources.imports.columns import Columns
from vlm_audit.sources.imports.settings import Import
from vlm_audit.sources.values import match_option


class TaskCases(NamedTuple):
    cases: pd.DataFrame
    options: list[str]
    positive: str | None
    prevalence: float | None

    @property
    def facts(self) -> pd.DataFrame:
        facts = self.cases.drop(columns=["task", "image", "burned_in"]).set_index("case_id")
        return facts.assign(deployment_prevalence=self.prevalence)


def join(
    columns: Columns, keys: pd.DataFrame, task: TaskCases, spec: Import
) -> tuple[Columns, pd.DataFrame, dict[str, int]]:
    """The rows that are among the task's cases, with the facts of those cases, and the count of the rest."""
    table, name = columns.table, keys["task"].iloc[0]
    for setting in _clashes(spec, task):
        table.fail(f"it is joined to the task {name}, so set `{setting}` there and not on the import.")
    known = set(task.cases["case_id"])
    matched = _matched(keys["case_id"], known)
    found = matched.notna()
    rows = keys.assign(case_id=matched)[found]
    table.refuse(rows.duplicated(), columns["case_id"], "names the same case as an earlier row.")
    flow = {}
    for model, ids in matched[keys["view"] == ORIGINAL].groupby(keys["model"]):
        absent, strangers = known - set(ids), keys["case_id"][ids.index[ids.isna()]]
        if absent == known:
            table.fail(
                f"no case_id of {model} is a case of {name}. It has {listing(strangers, 2)}, and the task has "
                f"{listing(sorted(known), 2)}. To audit it by itself, give the import another `task`."
            )
        if absent and not spec.absent:
            others = f" {len(strangers)} of its ids are not cases: {listing(strangers, 2)}." if len(strangers) else ""
            table.fail(
                f"{model} has no row for {len(absent)} of the {len(known)} cases of {name}: "
                f"{listing(sorted(absent), 2)}.{others} Set `absent: unanswered` on the import if it was asked "
                "them, or `absent: left_out` if not."
            )
        flow[f"{model}: imported rows that are not among the cases"] = len(strangers)
        flow[f"{model}: cases with no imported row, {str(spec.absent).replace('_', ' ')}"] = len(absent)
    settings = columns.spec.model_copy(update={"options": task.options, "positive": task.positive})
    return Columns(table.only(found), settings), rows.join(task.facts, on="case_id"), flow


def unanswered(scored: pd.DataFrame, task: TaskCases) -> Iterator[pd.DataFrame]:
    """Rows for the cases that one signal's rows leave out."""
    for _, rows in scored[scored["view"] == ORIGINAL].groupby("model"):
        shared = rows.iloc[0].filter(["model", "task", "view", "signal", "positive"])
        yield task.facts.drop(index=rows["case_id"]).reset_index().assign(**shared, status="unanswered")


def _clashes(spec: Import, task: TaskCases) -> Iterator[str]:
    """The import's settings that the task would override."""
    differ = {
        "groups": set(spec.groups) - set(schemas.attributes(task.cases)),
        "cuts": spec.cuts,
        "recode": spec.recode,
        "positive": spec.positive and match_option(spec.positive, task.options) != task.positive,
        "prevalence": spec.prevalence not in (None, task.prevalence),
    }
    return filter(differ.get, differ)


def _matched(ids: pd.Series, cases: set[str]) -> pd.Series:
    """Each id's case: the one with that id, or else the only one whose path ends so, with any image suffix."""

    def parts(name: str) -> list[str]:
        return re.split(r"[\\/]", without_suffix(name).casefold())

    endings = [("_".join(path[start:]), case) for case in cases for path in [parts(case)] for start in range(len(path))]
    counts = Counter(ending for ending, _ in endings)
    only = {ending: case for ending, case in endings if counts[ending] == 1}
    exact = cases & set(ids)
    only = {ending: case for ending, case in only.items() if case not in exact}
    return ids.map({name: name if name in cases else only.get("_".join(parts(name))) for name in ids.unique()})
