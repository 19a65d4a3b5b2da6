"""The backend for OpenAI-compatible chat servers."""

import base64
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import openai

from vlm_audit.backends.hosts import OPENAI_HOST, api_key, host_of, is_loopback
from vlm_audit.backends.types import (
    TOP_TOKENS,
    Answered,
    Completion,
    Identity,
    Picture,
    Reply,
    Request,
    Token,
    by_image,
)
from vlm_audit.errors import AuditError

logger = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 8
_ABSENT = -9999  # OpenAI's log-probability for a token outside its top k
_FILTERS = {"content_filter", "content_policy_violation"}
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}


class _TransientError(Exception):
    """The SDK's retries are used up. Nothing is stored, so the next run asks again."""


@dataclass
class OpenAIBackend:
    model: str
    base_url: str
    api_key_env: str | None = None
    revision: str | None = None
    logprobs: bool = True
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int = 4
    retries: int = 4
    timeout: float = 120

    def __post_init__(self) -> None:
        self._one_at_a_time = False
        self._data_url = lru_cache(2 * self.concurrency)(_data_url)

    @cached_property
    def identity(self) -> Identity:
        settings = {"url": self.base_url.rstrip("/"), "logprobs": self.logprobs, "body": dict(self.extra_body)}
        return Identity("@".join(filter(None, [self.model, self.revision])), settings=settings)

    def check(self, requests: Sequence[Request]) -> None:
        api_key(self._host, self.api_key_env)

    def run(self, requests: Sequence[Request], said: Mapping[Request, str]) -> Iterator[Answered]:
        texts, failures = dict(said), 0
        follow_ups: dict[Request | None, list[Request]] = {}
        for request in (request for group in by_image(requests) for request in group):
            follow_ups.setdefault(None if request.parent in said else request.parent, []).append(request)
        waiting = iter(follow_ups.get(None, ()))
        running: dict[Future[Reply], Request] = {}
        with self._client() as client, ThreadPoolExecutor(self.concurrency) as pool:
            ready: list[Request] = []
            fatal: AuditError | None = None
            while True:
                if not fatal:  # after a fatal error, only collect what is already paid for
                    ready += islice(waiting, max(0, self.concurrency - len(running) - len(ready)))
                    running |= {pool.submit(self._ask, client, r, r.turns(texts)): r for r in ready}
                if not running:
                    break
                ready, answered = [], []
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    request = running.pop(future)
                    try:
                        reply = future.result()
                    except _TransientError as error:
                        failures += 1
                        if failures == 1:
                            logger.warning("A request to %s failed: %s", self._host, error)
                        if failures >= FAILURES_IN_A_ROW:
                            fatal = AuditError(f"Requests to {self.base_url} keep failing: {error}")
                    except AuditError as error:
                        fatal = error
                    else:
                        failures, texts[request] = 0, reply.completions[0].text
                        ready += follow_ups.get(request, ())
                        answered.append((request, reply))
                yield answered
        if fatal:
            raise fatal

    @property
    def _host(self) -> str:
        return host_of(self.base_url)

    def _client(self) -> openai.OpenAI:
        key = api_key(self._host, self.api_key_env)

        def keep_own_headers(request: Any) -> None:
            # The SDK adds the organisation, project and custom headers that the environment holds for OpenAI.
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
            if key:
                request.headers["Authorization"] = f"Bearer {key}"

        # A redirect, or a proxy in front of loopback, would take images to a host that nobody allowed.
        http = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not is_loopback(self._host),
            event_hooks={"request": [] if self._host == OPENAI_HOST else [keep_own_headers]},
        )
        return openai.OpenAI(
            base_url=self.base_url,
            api_key=key or "none",
            max_retries=self.retries,
            timeout=self.timeout,
            http_client=http,
        )

    def _ask(self, client: openai.OpenAI, request: Request, turns: list[tuple[str, str]]) -> Reply:
        messages = _messages(turns, self._data_url(request.image) if request.image else None)
        reply = Reply([], censored=True)
        while (missing := request.samples - len(reply.completions)) > 0:
            count = 1 if self._one_at_a_time else missing
            options = self._options(request, count, len(reply.completions))
            try:
                response = client.chat.completions.create(model=self.model, messages=messages, **options)
            except openai.APIError as error:
                if error.code in _FILTERS:
                    reply.completions += [Completion("", "refusal")] * missing
                elif isinstance(error, openai.BadRequestError) and count > 1:
                    self._one_at_a_time = True  # some servers cap `n`
                else:
                    raise self._explained(error, client.api_key) from None
            else:
                _extend(reply, response, missing)
        return reply

    def _options(self, request: Request, count: int, drawn: int) -> dict[str, Any]:
        # OpenAI's newer models refuse max_tokens, and some other servers ignore its successor.
        limit = "max_completion_tokens" if self._host == OPENAI_HOST else "max_tokens"
        options = {limit: request.max_tokens, "temperature": request.temperature, "extra_body": self.extra_body}
        if request.temperature:
            options |= {"n": count, "top_p": 1, "seed": (int(request.digest, 16) + drawn) % 2**31}
        if request.watch and self.logprobs:
            options |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        return options

    def _explained(self, error: openai.APIError, key: str) -> Exception:
        reason = str(error).replace(key, "[key]") if key != "none" else str(error)
        status = getattr(error, "status_code", None)
        if error.code != "insufficient_quota" and (status is None or status in (408, 409, 429) or status >= 500):
            return _TransientError(reason[:300])
        hint = " Set `logprobs: false` on this model." if self.logprobs and "logprobs" in reason else ""
        return AuditError(f"{self.base_url} refused a request for {self.model}: {reason[:300]}{hint}")


def _messages(turns: list[tuple[str, str]], image_url: str | None) -> list[Any]:
    messages: list[dict[str, Any]] = [{"role": role, "content": text} for role, text in turns]
    if image_url:
        first = next(message for message in messages if message["role"] == "user")
        picture = {"type": "image_url", "image_url": {"url": image_url}}
        first["content"] = [picture, {"type": "text", "text": first["content"]}]
    return messages


def _data_url(image: Picture) -> str:
    png = io.BytesIO()
    image.load().save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _extend(reply: Reply, response: Any, most: int) -> None:
    if not getattr(response, "choices", None):
        raise _TransientError("the server's reply is not a chat completion")
    reply.served_by = response.model or ""
    if response.usage:
        reply.input_tokens = (reply.input_tokens or 0) + (response.usage.prompt_tokens or 0)
        reply.output_tokens = (reply.output_tokens or 0) + (response.usage.completion_tokens or 0)
    for choice in response.choices[:most]:
        if choice.finish_reason in ("error", "abort"):
            raise _TransientError(f"the server ended its reply with {choice.finish_reason}")
        text, refusal = getattr(choice.message, "content", None), getattr(choice.message, "refusal", None)
        if refusal or choice.finish_reason in _FILTERS:
            reply.completions.append(Completion(refusal or text or "", "refusal"))
        else:
            reply.completions.append(Completion(text or "", "length" if choice.finish_reason == "length" else "stop"))
    if logprobs := response.choices[0].logprobs:
        reply.tokens = [_token(entry) for entry in logprobs.content or ()]


def _token(entry: Any) -> Token:
    listed = [(top.token, top.logprob) for top in entry.top_logprobs or () if top.logprob is not None]
    return Token(entry.token, entry.logprob, [(text, logprob) for text, logprob in listed if logprob > _ABSENT])
