"""The protocol: which requests are made for each case."""

import json
import re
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

    @property
    def prompt_id(self) -> str:
        return digest(self.request.system, (self.request.parent or self.request).text)[:12]


def plan(
    cases: pd.DataFrame, model: Model, tasks: dict[str, Task], protocol: Protocol, seed: int
) -> Iterator[tuple[str, str, Planned]]:
    """The task, the case's id and each of its requests."""
    for name, rows in cases.groupby("task", sort=False):
        task = tasks[name]
        folder = task.source.folder()
        for case in rows.itertuples():
            image = Picture(case.image_id, partial(_load, folder / case.image, task.max_side, case.image_id))
            for planned in _requests(image, task, model, protocol, seed):
                yield name, case.case_id, planned


def _load(path: Path, max_side: int, expected: str) -> Image:
    decoded = decode(path, max_side)
    if decoded.digest != expected:
        raise AuditError(f"{path} has changed since data_prep read it. Run the study again from data_prep.")
    return decoded.image


def _requests(image: Picture, task: Task, model: Model, protocol: Protocol, seed: int) -> Iterator[Planned]:
    options, local = list(task.options.items()), isinstance(model, TransformersModel)
    watch = (*ascii_uppercase[: len(options)], *task.options.values())

    def asking(view: str, question: str, shown: list[tuple[str, str]]) -> Planned:
        text = _prompt(task, question, [wording for _, wording in shown])
        request = Request(text, image, task.prompts.system, max_tokens=model.max_tokens, watch=watch)
        return Planned(view, "answer", request, json.dumps(shown))

    original = asking(ORIGINAL, task.question, options)
    answer = replace(original.request, states=protocol.states and local)
    bare = replace(original.request, watch=())
    yield original._replace(request=answer)
    if protocol.stated:
        yield original._replace(role="stated", request=replace(bare, text=task.prompts.confidence, parent=answer))
    for temperature in dict.fromkeys(protocol.temperatures) if protocol.samples else ():
        sampled = replace(bare, temperature=temperature, samples=protocol.samples, seed=seed)
        yield original._replace(role="samples", request=sampled)
    for number, paraphrase in enumerate(task.paraphrases, 1):
        yield asking(f"{PARAPHRASE}{number}", paraphrase, options)
    if protocol.reversed_options:
        yield asking(REVERSED, task.question, options[::-1])
    if protocol.text_only:
        blind = replace(original.request, image=None)
        yield original._replace(view=TEXT_ONLY, request=blind)
        if local:  # for a model that declines to answer without an image
            yield original._replace(view=TEXT_ONLY, role="forced", request=replace(blind, prefill=FORCED_PREFIX))


def _prompt(task: Task, question: str, wordings: list[str]) -> str:
    lines = "\n".join(f"{letter}. {wording}" for letter, wording in zip(ascii_uppercase, wordings, strict=False))
    slots = {"{question}": question, "{options}": lines}
    # Not str.format: other braces in a user's template, such as a JSON example, are text.
    text = re.sub(r"\{question\}|\{options\}", lambda slot: slots[slot[0]], task.prompts.answer)
    return f"{text}\n{task.prompts.unsure}" if task.allow_unsure else text
