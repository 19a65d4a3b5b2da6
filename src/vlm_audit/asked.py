"""What each case is asked: its task's question and options, or else its own."""

import json
from collections.abc import Iterator

import pandas as pd

from vlm_audit.study import Task

Options = tuple[tuple[str, str], ...]  # label and wording. With none, the answer is open


def questions_of(task: Task, cases: pd.DataFrame) -> Iterator[tuple[str, Options]]:
    lettered = tuple(task.lettered)
    for question, options in zip(cases["question"], cases["options"], strict=True):
        yield task.question or question, lettered or tuple(map(tuple, json.loads(options)))
