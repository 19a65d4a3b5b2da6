"""Reading a table of predictions made elsewhere into rows of `predictions`."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from vlm_audit import schemas
from vlm_audit.errors import AuditError, listing
from vlm_audit.schemas import ANSWERS, ORIGINAL, PARAPHRASE, REPORTED_BY
from vlm_audit.sources.imports import joining
from vlm_audit.sources.imports.cases import keys_of, with_facts
from vlm_audit.sources.imports.columns import Columns
from vlm_audit.sources.imports.democalib import read_democalib
from vlm_audit.sources.imports.scoring import scored_rows
from vlm_audit.sources.imports.settings import ROLES, Import
from vlm_audit.sources.scope import outside
from vlm_audit.sources.tables.read import read_table


def read_predictions(
    spec: Import, tasks: Mapping[str, joining.TaskCases] | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The predictions, and for those that name one of `tasks`, the counts of what did not match its cases."""
    whole = _columns(spec)
    keys, frames, flow = keys_of(whole), [], []
    filters = [whole.table.matching(whole[role], wanted, f"where.{role}") for role, wanted in spec.where.items()]
    if filters:
        keep = pd.concat(filters, axis=1).all(axis=1)
        if not keep.any():
            whole.table.fail("no row passes every filter of `where`.")
        for (model, name), count in keys[~keep & (keys["view"] == ORIGINAL)].groupby(REPORTED_BY).size().items():
            flow.append({"task": name, "step": f"{model}: imported rows that are filtered out", "cases": count})
        keys, whole = keys[keep], replace(whole, table=whole.table.only(keep))
    for name, rows in keys.groupby("task"):
        columns = replace(whole, table=whole.table.only(keys["task"] == name))
        if task := (tasks or {}).get(name):
            columns, rows, counts = joining.join(columns, rows, task, spec)
            flow += [{"task": name, "step": step, "cases": count} for step, count in counts.items() if count]
        else:
            rows = with_facts(columns, rows)
        for scored in scored_rows(columns, rows):
            frames += [
                scored,
                _unasked_paraphrases(scored),
                *(joining.unanswered(scored, task) if task and spec.absent == "unanswered" else ()),
            ]
    predictions = schemas.stacked(schemas.PREDICTIONS, (frame.assign(revision=spec.revision) for frame in frames))
    return predictions, schemas.table(schemas.COHORT, flow)


def _unasked_paraphrases(scored: pd.DataFrame) -> pd.DataFrame:
    """An unanswered row for each paraphrase that a case lacks, though other cases of its question have it."""
    own = scored[scored["signal"] == ANSWERS]
    originals, reworded = own[own["view"] == ORIGINAL], own[own["view"].str.startswith(PARAPHRASE)]
    if reworded.empty:
        return reworded
    asked, key = list(own.filter(["model", "prompt_id"])), ["model", "case_id"]
    views = reworded[[*key, "view"]].merge(originals[[*asked, "case_id"]], on=key)[[*asked, "view"]].drop_duplicates()
    begun = originals.merge(reworded[key].drop_duplicates()).drop(
        columns=["view", "answer", "correct"], errors="ignore"
    )
    expected = begun.merge(views, on=asked).merge(reworded[[*key, "view"]], how="left_anti")
    return expected.assign(status="unanswered")


def read_new_scores(
    spec: Import, task: str, options: list[str], positive: str | None, scope: Mapping[str, list[str]]
) -> pd.DataFrame:
    """Predictions of cases that have no label yet. No row is filtered, since each needs a decision."""
    if spec.where:
        raise AuditError("triage decides every row, so its `scores` take no `where`.")
    columns = _columns(spec)
    known = {
        "options": options or None,
        "positive": positive,
        "task": spec.task or (None if "task" in columns else task),
    }
    columns = replace(columns, spec=columns.spec.model_copy(update={**known, "groups": [], "breakdowns": []}), new=True)
    if "answer" not in columns and "probability" not in columns:
        columns.table.fail(f"it needs the column answer or probability. It has {listing(columns.table.header)}.")
    rows = with_facts(columns, keys_of(columns)).assign(label=None, revision=spec.revision)
    unlike = outside(scope, {name: columns[name] for name in scope if name in columns}.get, rows.index)
    scored = (
        own.assign(confidence=own["confidence"].where(unlike.isna()), note=unlike.fillna(own["note"]))
        if "note" in own
        else own
        for own in scored_rows(columns, rows)
    )
    return schemas.stacked(schemas.PREDICTIONS, scored)


def _columns(spec: Import) -> Columns:
    if spec.format == "democalib":
        table, spec = read_democalib(spec)
    else:
        expected = [spec.columns.get(role, role) for role in [*ROLES, *spec.attributes]]
        table = read_table(spec.path, [*expected, *spec.columns.values()], spec.sheet, spec.encoding)
    for column in spec.columns.values():
        table.text(column)
    return Columns(table, spec)
