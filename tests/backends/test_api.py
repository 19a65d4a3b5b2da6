"""The OpenAI backend, through the real SDK, against a server on loopback."""

from dataclasses import replace

import pytest
from PIL import Image

from tests.server import choice, completion, image_of, reader
from vlm_audit.backends.api import OpenAIBackend
from vlm_audit.backends.hosts import api_key, host_of, is_loopback
from vlm_audit.backends.types import Picture, Request
from vlm_audit.errors import AuditError

IMAGE = Image.new("RGB", (8, 6), (200, 10, 30))
ANSWER = Request("A. Yes\nB. No", Picture("bright", lambda: IMAGE), "Be brief.", watch=("A", "B"))
SAMPLED = replace(ANSWER, temperature=0.5, samples=5, watch=())
FOLLOW_UP = replace(ANSWER, text="How confident?", parent=ANSWER, watch=())


def ask(server, *requests, said=None, **settings):
    backend = OpenAIBackend("reader", server.url, **settings)
    return dict(pair for batch in backend.run(requests, said or {}) for pair in batch)


def failure(status, message="no", code=None):
    return status, {"error": {"message": message, "code": code}}


def test_the_image_comes_first_and_a_follow_up_repeats_the_conversation(server):
    replies = ask(server, FOLLOW_UP, ANSWER)
    first, second = server.bodies
    assert image_of(first).tobytes() == IMAGE.tobytes()
    assert (first["temperature"], first["top_logprobs"]) == (0, 20)
    assert second["messages"] == [
        *first["messages"],
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "How confident?"},
    ]
    assert [text for text, _ in replies[ANSWER].tokens[0].candidates] == ["A", "B", "I"]


def test_a_follow_up_uses_its_stored_parent(server):
    ask(server, FOLLOW_UP, said={ANSWER: "B"})
    assert [body["messages"][2]["content"] for body in server.bodies] == ["B"]


@pytest.mark.parametrize(
    "answer",
    [lambda body: reader({**body, "n": 1}), lambda body: failure(400) if body["n"] > 2 else reader(body)],
    ids=["ignored", "capped"],
)
def test_samples_are_topped_up_with_new_seeds(server, answer):
    server.answer = answer
    assert len(ask(server, SAMPLED)[SAMPLED].completions) == 5
    assert len({body["seed"] for body in server.bodies}) == 5


@pytest.mark.parametrize("status", [429, 500])
def test_a_transient_failure_is_retried_and_never_becomes_a_reply(server, status):
    server.answer = lambda body: failure(status) if len(server.bodies) < 3 else reader(body)
    assert ask(server, ANSWER)[ANSWER].completions[0].text == "A"
    server.answer = lambda body: failure(status) if body.get("logprobs") else reader(body)
    assert list(ask(server, ANSWER, FOLLOW_UP, SAMPLED, retries=1)) == [SAMPLED]


def test_a_server_that_keeps_failing_stops_the_run(server):
    server.answer = lambda body: failure(503)
    with pytest.raises(AuditError, match="keep failing"):
        ask(server, *(replace(ANSWER, text=str(n)) for n in range(100)), retries=0)
    assert len(server.bodies) < 20


@pytest.mark.parametrize(("status", "code"), [(401, None), (404, None), (429, "insufficient_quota"), (307, None)])
def test_a_lasting_failure_stops_with_the_reason_and_without_the_key(server, monkeypatch, status, code):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    server.answer = lambda body: failure(status, "sk-secret is no good", code)
    with pytest.raises(AuditError, match=r"\[key\] is no good"):
        ask(server, ANSWER, SAMPLED, api_key_env="MY_KEY", concurrency=1, retries=0)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (completion([choice(None, finish="length")]), ("", "length")),
        (completion([choice(None, finish="content_filter")]), ("", "refusal")),
        (completion([{**choice(None), "message": {"content": None, "refusal": "No."}}]), ("No.", "refusal")),
        (failure(400, code="content_filter"), ("", "refusal")),
    ],
)
def test_a_refusal_or_an_empty_reply_is_a_reply(server, answer, expected):
    server.answer = lambda body: answer
    assert ask(server, ANSWER)[ANSWER].completions == [expected]


def test_nothing_meant_for_openai_goes_to_another_server(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret\nAuthorization: secret")
    monkeypatch.setenv("MY_KEY", "mine")
    ask(server, ANSWER)
    ask(server, ANSWER, api_key_env="MY_KEY")
    assert "secret" not in str(server.headers)
    assert [headers.get("authorization") for headers in server.headers] == [None, "Bearer mine"]
    assert api_key("api.openai.com", None) == "secret"
    with pytest.raises(AuditError, match="goes only to"):
        api_key("127.0.0.1", "OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("url", "expected"),
    [("http://LOCALHOST:1/v1", True), ("http://[::1]/v1", True), ("http://127.0.0.1.example/v1", False)],
)
def test_loopback_is_told_from_names_that_look_like_it(url, expected):
    assert is_loopback(host_of(url)) is expected
