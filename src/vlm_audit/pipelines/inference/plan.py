"""The protocol: which requests are made for each case."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

import pandas as pd
from PIL.Image import Image

from vlm_audit.backends.types import Picture, Request
from vlm_audit.errors import AuditError
from vlm_audit.files import digest
from vlm_audit.schemas import ORIGINAL, PARAPHRASE, REVERSED, TEXT_ONLY
from vlm_audit.sources.images import decode
from vlm_audit.study import Model, Protocol, Task, TransformersModel

FORCED_PREFIX = "Answer:"


class Planned(NamedTuple):
    view: str
    role: str
    request: Request
    options: str  # the [label, wording] pairs in the order shown, as JSON
    prompt_id: str  # the same however a case's options are shuffled


def plan(
    cases: pd.DataFrame, model: Model, tasks: dict[str, Task], protocol: Protocol, seed: int
) -> Iterator[tuple[str, str, Planned]]:
    """The task, the case's id and each of its requests."""
    for name, rows in cases.groupby("task", sort=False):
        task = tasks[name]
        folder = task.source.folder()
        for case in rows.itertuples():
            image = Picture(case.image_id, partial(_load, folder / case.image, task.max_side, case.image_id))
            for planned in _requests(image, _order(task, case.case_id, seed), task, model, protocol, seed):
                yield name, case.case_id, planned


def _load(path: Path, max_side: int, expected: str) -> Image:
    decoded = decode(path, max_side)
    if decoded.digest != expected:
        raise AuditError(f"{path} has changed since data_prep read it. Run the study again from data_prep.")
    return decoded.image


def _order(task: Task, case_id: str, seed: int) -> list[tuple[str, str]]:
    options = task.lettered
    return sorted(options, key=lambda option: digest(seed, case_id, option[0])) if task.shuffle_options else options


def _requests(
    image: Picture, options: list[tuple[str, str]], task: Task, model: Model, protocol: Protocol, seed: int
) -> Iterator[Planned]:
    local = isinstance(model, TransformersModel)
    watch = (*ascii_uppercase[: len(options)], *task.options.values())

    def asking(view: str, question: str, step: int = 1) -> Planned:
        text = task.prompt(question, [wording for _, wording in options[::step]])
        request = Request(text, image, task.prompts.system, max_tokens=model.max_tokens, watch=watch)
        unshuffled = task.prompt(question, [wording for _, wording in task.lettered[::step]])
        return Planned(view, "answer", request, json.dumps(options[::step]), digest(request.system, unshuffled)[:12])

    original = asking(ORIGINAL, task.question)
    answer = replace(original.request, states=protocol.states and local)
    bare = replace(original.request, watch=())
    yield original._replace(request=answer)
    if task.same_turn:
        yield original._replace(role="stated", request=answer)
    elif protocol.stated:
        yield original._replace(role="stated", request=replace(bare, text=task.prompts.confidence, parent=answer))
    for temperature in dict.fromkeys(protocol.temperatures) if protocol.samples else ():
        sampled = replace(bare, temperature=temperature, samples=protocol.samples, seed=seed)
        yield original._replace(role="samples", request=sampled)
    for number, paraphrase in enumerate(task.paraphrases, 1):
        yield asking(f"{PARAPHRASE}{number}", paraphrase)
    if protocol.reversed_options and not task.fixes_the_order:
        yield asking(REVERSED, task.question, step=-1)
    if protocol.text_only:
        blind = replace(original.request, image=None)
        yield original._replace(view=TEXT_ONLY, request=blind)
        if local:  # for a model that declines to answer without an image
            yield original._replace(view=TEXT_ONLY, role="forced", request=replace(blind, prefill=FORCED_PREFIX))
