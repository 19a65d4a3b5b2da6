"""Which settings a server takes, as its refusals show. A refused request costs nothing."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from vlm_audit.backends.types import TOP_TOKENS, Request

FEWER_TOKENS = 5  # the most that some servers list
# Left alone, vLLM takes a checkpoint's own (top_k is 1 for Qwen2.5-VL), and llama-server cuts off the tail.
_NEUTRAL = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
# `transformers serve` has those in a field of its own, and without it ignores the temperature of most checkpoints.
_CONFIG = "generation_config"
_EXTRAS = {*_NEUTRAL, _CONFIG}


@dataclass(frozen=True)
class Dialect:
    """A request tries changes on a copy of its own. Others take it up only once it has worked."""

    is_openai: bool
    logprobs: bool
    extra_body: Mapping[str, Any]
    refused: frozenset[str] = frozenset()
    refused_temperatures: frozenset[float] = frozenset()
    wants_new_limit: bool = False
    top_tokens: int = TOP_TOKENS
    most: int = 1 << 30  # samples in one call
    doubted: bool = False  # a refusal has named nothing

    def body(self, request: Request, drawn: int) -> tuple[dict[str, Any], set[str]]:
        """The settings of the next call for a request, and the names of those that must be left out."""
        # OpenAI's newer models refuse max_tokens, and some other servers ignore its successor.
        limit = "max_completion_tokens" if self.is_openai or self.wants_new_limit else "max_tokens"
        body: dict[str, Any] = {limit: request.max_tokens, "temperature": request.temperature}
        if not self.is_openai:
            config = {"do_sample": bool(request.temperature), "repetition_penalty": 1.0}
            body |= _NEUTRAL if request.temperature else {"repetition_penalty": 1}
            body[_CONFIG] = json.dumps(config | ({"top_k": 0} if request.temperature else {}))
        if request.temperature:
            count = min(request.samples - drawn, self.most)
            body |= {"n": count, "top_p": 1, "seed": request.sample_seed(drawn)}
        if request.watch and self.logprobs:
            body |= {"logprobs": True, "top_logprobs": self.top_tokens}
        left_out = body.keys() & self.refused
        left_out |= {"temperature"} if request.temperature in self.refused_temperatures else set()
        kept = {name: value for name, value in body.items() if name not in left_out} | dict(self.extra_body)
        unmet = left_out - {_CONFIG, "top_logprobs", "n", *self.extra_body}
        return {name: value for name, value in kept.items() if value is not None}, unmet

    def after_refusal(self, body: Mapping[str, Any], reason: str) -> "Dialect | None":
        """What to try next, if anything is left."""
        return self._told(body, reason) or self._guessing(body)

    def taken_up(self, start: "Dialect", known: "Dialect") -> "Dialect":
        """What is known, which other requests may have added to, with what this one has learned since its start."""
        if (learned := replace(self, doubted=False)) == start:
            return known
        return replace(
            learned,
            refused=self.refused | known.refused,
            refused_temperatures=self.refused_temperatures | known.refused_temperatures,
        )

    def _told(self, body: Mapping[str, Any], reason: str) -> "Dialect | None":
        """With the change that a refusal of this body asks for, if it names a setting of ours."""
        ours = body.keys() - self.extra_body.keys()
        named = {name for name in ours if re.search(rf"(?<![a-z_\\]){name}(?![a-z_])", reason, re.I)}
        if optional := named & {*_EXTRAS, "seed", "top_p"}:
            return replace(self, refused=self.refused | optional)
        if "max_tokens" in ours and "max_completion_tokens" in reason:
            return replace(self, wants_new_limit=True)
        if "logprobs" in ours and re.search(r"log.?prob", reason, re.I):
            if self.top_tokens > FEWER_TOKENS:
                return replace(self, top_tokens=FEWER_TOKENS)
            return replace(self, refused=self.refused | {"logprobs", "top_logprobs"})
        if "temperature" in named:
            return replace(self, refused_temperatures=self.refused_temperatures | {body["temperature"]})
        if "n" in named:
            return replace(self, most=body["n"] // 2) if body["n"] > 1 else replace(self, refused=self.refused | {"n"})
        return None

    def _guessing(self, body: Mapping[str, Any]) -> "Dialect | None":
        """With the next change to try, where a refusal names nothing."""
        if not self.doubted:  # the same again first, so that a stray refusal changes no setting
            return replace(self, doubted=True)
        if body.get("n", 1) > 1:  # llama-server's cap is its count of slots
            return replace(self, most=body["n"] // 2)
        if (body.keys() - self.extra_body.keys()) & _EXTRAS:
            return replace(self, refused=self.refused | _EXTRAS, most=Dialect.most)
        return None
