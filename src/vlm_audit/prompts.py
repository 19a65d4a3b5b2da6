"""A task's templates, and what a pasted prompt must agree with."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Self

from pydantic import PositiveInt, field_validator, model_validator

from vlm_audit.fields import Settings

_RANGE = re.compile(r"(?<![\d.])[01](?:\.0)?%?\s*(?:\([^)]*\)\s*)?(?:-|\u2013|to|and)\s*(\d+)|\bout of (\d+)", re.I)
# "A) ...", "(a) ...", "A. ...", "'A' for ...", and a letter that opens a line
_LETTERED = re.compile(
    r"""(?<![\w'])["'(*]*(?:([A-Z])["'*]*(?:\s*[:)=,\u2013]|\.\s|\s+(?:-|for|if|means)\s)|([a-z])[:)])|^([A-Z])\s""",
    re.M,
)


class Prompts(Settings):
    system: str = ""
    answer: str = "{question}\n{options}\nAnswer with the letter of one option."
    option: str = "{letter}. {wording}"
    unsure: str = "If you cannot tell, answer UNSURE."
    confidence: str = "How confident are you that your answer is correct, from 0 to 100? Reply with one number."
    same_turn: str = 'Then, on a new line, write "Confidence:" and how sure you are of that answer, from 0 to 100.'
    scale: PositiveInt = 100

    @field_validator("option")
    @classmethod
    def _shows_the_wording(cls, template: str) -> str:
        if "{wording}" not in template:
            raise ValueError("the template needs {wording}")
        return template

    @model_validator(mode="after")
    def _has_no_unknown_slot(self) -> Self:
        for name, text in self.model_dump(exclude={"scale"}).items():
            known = {"answer": ("{question}", "{options}"), "option": ("{letter}", "{wording}")}.get(name, ())
            for slot in set(re.findall(r"\{\w+\}", text)) - set(known):
                raise ValueError(f"nothing fills {slot} in `{name}`. It takes {' and '.join(known) or 'no slots'}")
        return self

    def asking(self, question: str, wordings: Sequence[str]) -> str:
        lines = (
            _filled(self.option, letter=letter, wording=wording)
            for letter, wording in zip(ascii_uppercase, wordings, strict=False)
        )
        return _filled(self.answer, question=question, options="\n".join(lines))

    def check_scale(self, request: str) -> None:
        """A 9 out of 10 must not be read as 9%."""
        tops = {int(to or out_of) for to, out_of in _RANGE.findall(request)}
        if tops and self.scale not in tops:
            raise ValueError(f"the prompt asks for a confidence up to {max(tops)}, so set `prompts.scale` to that")

    def letters(self, question: str, wordings: Sequence[str]) -> dict[str, str | None]:
        """The option that the prompt's own text puts after each letter. None where it is no option's wording."""
        text = f"{self.system}\n{_filled(self.answer, question=question, options='')}"
        marks = [mark for mark in _LETTERED.finditer(text) if _letter(mark) in ascii_uppercase[: len(wordings)]]
        longest_first = "|".join(map(re.escape, sorted(wordings, key=len, reverse=True)))
        found: dict[str, str | None] = {}
        for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
            item = re.split(r"\n|\.\s", text[mark.end() : end].strip())[0]
            named = re.search(rf"(?<![\w-])(?<!not )(?:{longest_first})(?!\w)", item, re.I)
            found[_letter(mark)] = named[0] if named else found.get(_letter(mark))
        # "Q: ... A:" is no list, and "reply (A) or (B)" may only point at the one that {options} makes.
        return {} if len(found) < 2 or ("{options}" in self.answer and not any(found.values())) else found


def _letter(mark: re.Match[str]) -> str:
    return "".join(filter(None, mark.groups())).upper()


def _filled(template: str, **slots: str) -> str:
    # Not str.format: other braces in a user's template, such as a JSON example, are text.
    return re.sub(r"\{(\w+)\}", lambda slot: slots.get(slot[1], slot[0]), template)
