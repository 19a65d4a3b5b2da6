"""A pasted prompt is sent as it is, and never read against the wrong letters or scale."""

import pytest
from pydantic import ValidationError

from tests.project import TASK
from vlm_audit.study import Task

SKIN = {**TASK, "paraphrases": [], "options": {"benign": "Benign", "malignant": "Malignant"}, "positive": "malignant"}
PASTED = [
    "Classify this lesion.\nA) Benign\nB) Malignant\nRespond with only A or B.\n",
    "Is it malignant? (a) benign (b) malignant",
    "Reply 'A' for benign or 'B' for malignant.",
    "A: the lesion is benign (not malignant). B: the lesion is malignant.",
    "A benign\nB malignant",
]


@pytest.mark.parametrize("text", PASTED)
def test_a_pasted_prompt_must_letter_the_options_as_the_task_does(text):
    task = Task(**SKIN, prompts={"answer": text})
    assert (task.prompts.asking(task.question, [*task.options.values()]), task.fixes_the_order) == (text, True)
    swapped = {**SKIN, "options": dict(reversed(SKIN["options"].items()))}
    for prompts in ({"answer": text}, {"system": text}):
        with pytest.raises(ValidationError, match=r'A is "Malignant" in `options`, but .[Bb]enign. in the prompt'):
            Task(**swapped, prompts=prompts)


@pytest.mark.parametrize(
    "text", ["Q: {question}\n{options}\nA:", "{question} {options} Reply (A) or (B).", '{question} {options} {"a": 1}']
)
def test_a_template_that_only_mentions_letters_can_still_be_reversed(text):
    assert not Task(**SKIN, prompts={"answer": text}).fixes_the_order


def test_options_take_a_template_of_their_own():
    prompts = Task(**SKIN, prompts={"answer": "{question} {options}", "option": "({letter}) {wording}"}).prompts
    assert prompts.asking("Which {options}?", ["x", "y"]) == "Which {options}? (A) x\n(B) y"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"prompts": {"answer": "A) harmless\nB) cancer"}}, 'A is "Benign" in `options`, but not in the prompt'),
        ({"prompts": {"answer": PASTED[0]}, "paraphrases": ["Is it?"]}, "set `paraphrases: \\[\\]`"),
        ({"prompts": {"answer": PASTED[0]}, "shuffle_options": True}, "to shuffle"),
        ({"prompts": {"answer": "{Question} {options}"}}, "nothing fills {Question}"),
        ({"prompts": {"confidence": "You said {prediction}. How sure?"}}, "nothing fills {prediction}"),
        ({"prompts": {"confidence": "How sure, from 1 (a guess) to 10?"}}, "up to 10, so set `prompts.scale`"),
        ({"prompts": {"confidence": "Give a probability between 0.0 and 1.0"}}, "up to 1, so set"),
        ({"prompts": {"scale": 10}}, "up to 100"),
    ],
)
def test_a_prompt_that_would_be_misread_is_an_error(settings, expected):
    with pytest.raises(ValidationError, match=expected):
        Task(**{**SKIN, **settings})
