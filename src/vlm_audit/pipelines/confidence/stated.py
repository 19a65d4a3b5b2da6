"""Reading the number in a reply to "How confident are you, from 0 to 100?"."""

import re

from vlm_audit.backends.types import Completion
from vlm_audit.pipelines.confidence.answers import after_reasoning

_NUMBER = r"(?:\d+(?:[.,]\d+)?|\.\d+)"
_TO = r"\s*(?:-|\u2013|\u2014|to|and|or)\s*"
_OUR_SCALE = re.compile(rf"(?<![\d.])[01]%?{_TO}100(?!\d)%?", re.I)
_RANGE = re.compile(rf"{_NUMBER}%?{_TO}{_NUMBER}|\bnot\s+{_NUMBER}|(?:[<>]|\bthan)\s*{_NUMBER}", re.I)
_VALUE = re.compile(
    rf"(?<![\w.,-])(?P<number>{_NUMBER})(?!\w|[.,]\d)"
    rf"(?:\s*(?P<percent>%|percent\b)|\s*(?:/|out of)\s*(?P<top>\d+)"
    # A bare number before most words counts something else: "3 cm", "2 nodules".
    r"|(?![ \t]*-?[ \t]*(?!(?:confident|certain|sure|because|since|as|based|on)\b)[a-z]))",
    re.I,
)


def read_confidence(reply: Completion) -> float | None:
    """From 0 to 1. None unless the reply gives exactly one value, on a scale that is clear."""
    text = after_reasoning(reply.text)
    if text is None or reply.finish == "refusal":
        return None
    if reply.finish == "length":  # the last number may be incomplete
        text = re.sub(r"[\d.,/\s-]*$", "", text)
    text = _OUR_SCALE.sub(" ", text)
    if _RANGE.search(text) or re.match(r"\s*1[.)]\s+\w", text):  # the latter opens a numbered list
        return None
    values = {_share(match) for match in _VALUE.finditer(text)}
    return values.pop() if len(values) == 1 else None


def _share(match: re.Match[str]) -> float | None:
    number = float(match["number"].replace(",", "."))
    if match["top"]:
        top = int(match["top"])
    elif match["percent"] or match["number"].isdigit() or number > 1:
        top = 100
    elif number < 1:
        top = 1
    else:  # a bare 1.0 could be certainty or 1%
        return None
    return round(number / top, 12) if 0 < top >= number else None
