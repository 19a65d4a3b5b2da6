"""Reading which option a reply chose. What is unclear is `unparsed`, never guessed."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import NamedTuple

from vlm_audit.backends.types import Completion

_GAP = r"[\s:(\[\"'-]*"
_CLAUSE_END = r"[ \t]*(?:$|[\n.,;:!)\]\"]|\(|[-\u2013\u2014] )"
_DECLARES = re.compile(rf"\b(?:answer|choice)(?: is| would be|[\"']?\s*:){_GAP}(?:option\b{_GAP})?$", re.I)
_OPENS = re.compile(rf"{_GAP}(?:(?:the |my )?(?:final |correct )?(?:answer|option)(?: is)?{_GAP})*", re.I)
_INTRODUCES = re.compile(
    rf"(?:[\n.,;:(]|\b(?:is|so|be|option|answer|therefore|thus|hence|choose|select|pick|say)){_GAP}$", re.I
)
_NEGATES = re.compile(
    r"\b(?:not|no|non|nor|neither|never|without|unlikely|less likely|whether|if|rather than|instead of|against"
    r"|rul\w+ out|exclud\w+|absen\w+|incorrect|wrong|cannot)\b|n't\b",
    re.I,
)
_REFUSES = re.compile(
    r"\b(?:(?:I|we)(?:'m| am| are)? (?:can't|cannot|can not|unable|not able|won't|will not|(?:do not|don't) see an"
    r"(?:y)? image)(?! be (?:\w+ )?(?:sure|certain))|I(?:'m| am) sorry|as an AI|no image)\b",
    re.I,
)
_HEDGES = re.compile(r"no (?:idea|way|doubt|answer|opinion|comment|information)\b", re.I)


class Reading(NamedTuple):
    status: str
    option: int | None = None  # its place in the order shown
    offset: int = 0  # of the answer in the reply's text
    by_letter: bool = False


class _Mention(NamedTuple):
    start: int
    end: int
    option: int
    by_letter: bool


def after_reasoning(text: str) -> str | None:
    """The text with reasoning and markup blanked, so that offsets hold. None if the reasoning never ends."""
    trace, end, rest = text.rpartition("</think>")
    if "<think>" in rest:
        return None
    visible = " " * len(trace + end) + rest.replace("\u2019", "'")
    return re.sub(r"</?answer>|<\|\w+\|>|\\boxed|[*`{}$#]", lambda markup: " " * len(markup[0]), visible)


@lru_cache(maxsize=4096)
def read_answer(reply: Completion, wordings: tuple[str, ...], allow_unsure: bool = False) -> Reading:
    if reply.finish == "refusal":
        return Reading("refused")
    if (text := after_reasoning(reply.text)) is None:
        return Reading("truncated")
    cut = reply.finish == "length"
    mentions = sorted(_mentions(text, wordings))
    unsure = allow_unsure and re.search(r"\bunsure\b", text, re.I)
    chosen = None if unsure and not _sure_despite(unsure, mentions) else _choice(text, mentions, cut)
    refusal = _REFUSES.search(text)
    if chosen and not (refusal and _is_part_of(refusal, chosen, text)):
        return Reading("answered", chosen.option, chosen.start, chosen.by_letter)
    if unsure and not cut and not any(mention.by_letter for mention in mentions):
        return Reading("abstained")
    return Reading("refused" if refusal else "truncated" if cut else "unparsed")


def _sure_despite(unsure: re.Match[str], mentions: list[_Mention]) -> bool:
    """'A, though I am unsure' is an answer. 'UNSURE, perhaps A' is not."""
    return bool(mentions) and mentions[0].start < unsure.start() and not unsure[0].isupper()


def _mentions(text: str, wordings: Sequence[str]) -> Iterator[_Mention]:
    taken: list[range] = []
    for option, wording in sorted(enumerate(wordings), key=lambda pair: -len(pair[1])):
        pattern = r"\s+".join(map(re.escape, wording.rstrip(".").split()))
        for match in re.finditer(rf"(?<![\w'])(?<!\d\.){pattern}(?![\w']|-\w|\.\d)", text, re.I):
            if not any(match.start() in span for span in taken) and _is_wording(text, match):
                taken.append(range(*match.span()))
                yield _Mention(*match.span(), option, False)
    letters = ascii_uppercase[: len(wordings)]
    for match in re.finditer(rf"(?<![\w'])[{letters}](?![\w']|-\w|\.\w)", text, re.I):
        option = letters.index(match[0].upper())
        if not any(match.start() in span for span in taken) and _is_letter(text, match, wordings[option]):
            yield _Mention(*match.span(), option, True)


def _is_wording(text: str, match: re.Match[str]) -> bool:
    """Yes and no are ordinary words too: 'there is no effusion' does not choose the option No."""
    if match[0].lower() not in ("yes", "no"):
        return True
    before, after = text[: match.start()], text[match.end() :]
    if _HEDGES.match(text, match.start()):
        return False
    follows_letter = re.search(r"\b[A-Z][.):]\s*$", before)
    return bool(_OPENS.fullmatch(before) or _DECLARES.search(before) or follows_letter or re.match(_CLAUSE_END, after))


def _is_letter(text: str, match: re.Match[str], wording: str) -> bool:
    """So are letters: 'A dark lesion', 'hepatitis B', 'Kerley B lines'."""
    before, after = text[: match.start()], text[match.end() :]
    opens, ends = _OPENS.fullmatch(before), re.match(_CLAUSE_END, after)
    if match[0].islower():
        return bool((opens or _DECLARES.search(before)) and ends)
    goes_on = rf"\s+(?:because|since|as|is (?:the )?(?:correct|answer)|{re.escape(wording)}\W*$)|\s*(?:or\b|and\b|/)"
    alternative = re.search(r"(?:\bor|\band|/)[\s(]*$", before)
    return bool((opens or alternative or _INTRODUCES.search(before)) and (ends or re.match(goes_on, after, re.I)))


def _choice(text: str, mentions: list[_Mention], cut: bool) -> _Mention | None:
    """A declared answer settles it; else the letters; else the wordings. Those that count must agree."""
    declared = [m for m in mentions if _DECLARES.search(text[: m.start])]
    opening = [m for m in mentions if _OPENS.fullmatch(text[: m.start]) and re.match(_CLAUSE_END, text[m.end :])]
    affirmed = [m for m in mentions if m in declared or m in opening or not _is_negated(text, m)]
    counted = declared or [m for m in affirmed if m.by_letter or m in opening] or affirmed
    if len({m.option for m in counted}) != 1:
        return None
    chosen = counted[0]
    rivals = [m for m in mentions if m.option != chosen.option]
    if any(_contradicts(text, m, rival) for m in counted for rival in rivals):
        return None
    if chosen in opening and any(rival.by_letter and rival in affirmed for rival in rivals):
        return None
    if re.search(r"(?:\bor|/)[\s(]*$", text[: chosen.start]) or re.match(r"\)?\s*(?:or\b|/)", text[chosen.end :]):
        return None
    # A reply that was cut off counts only if it opened with its answer, and went on from there.
    return None if cut and not (_OPENS.fullmatch(text[: chosen.start]) and text[chosen.end :]) else chosen


def _contradicts(text: str, answer: _Mention, rival: _Mention) -> bool:
    """'A. No' and 'yes and no' do. In 'Benign. Malignant lesions look different', a new sentence starts."""
    between = text[answer.end : rival.start]
    if rival.start < answer.end or not re.fullmatch(r"[\s.,:()\[\]/-]*(?:(?:or|and)\b[\s(]*)?", between):
        return False
    return answer.by_letter or "." not in between or bool(re.match(_CLAUSE_END, text[rival.end :]))


def _is_negated(text: str, mention: _Mention) -> bool:
    before = re.split(r"[\n.,;:]|\bbut\b", text[: mention.start])[-1]
    after = re.split(r"[\n.,;:]|\b(?:with|without|and|but|because|since|as|rather)\b", text[mention.end :])[0]
    opens_with_no = text[mention.start : mention.end].lower() == "no" and not before.strip()
    return bool(_NEGATES.search(before) or (_NEGATES.search(after) and not opens_with_no))


def _is_part_of(refusal: re.Match[str], chosen: _Mention, text: str) -> bool:
    """Beside a refusal, an answer stands only if it is declared, or opens the reply as a sentence of its own."""
    if _DECLARES.search(text[: chosen.start]) and not refusal.start() <= chosen.start < refusal.end():
        return False
    opens = _OPENS.fullmatch(text[: chosen.start])
    return not (
        opens and chosen.end <= refusal.start() and (chosen.by_letter or "." in text[chosen.end : refusal.start()])
    )
