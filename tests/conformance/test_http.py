"""The http() step."""

import json
import threading
import time
from email.utils import formatdate
from pathlib import Path
from typing import TypedDict

import pytest
from outside_servers import secret_with, serving
from support import ROOT, run_file

from sugarflow import HttpResponse, RunFailed, Secret, TransientError, Workflow, WorkflowError, fmt, http, op
from sugarflow._runtime.web import send

HOSTILE = "{{workflow.name}} $(HOME) \u00e9&=#"


class Item(TypedDict):
    id: int


class Page(TypedDict):
    items: list[Item]
    next: Item | None


@op
def summary(response: HttpResponse) -> str:
    assert isinstance(response, HttpResponse)
    return f"{response.status} {response.text} {response.json} {response.headers['x-why']}"


def test_requests_are_sent_retried_and_typed(backend, monkeypatch):
    def order(request):
        busy = [(429, {"Retry-After": "1"}, ""), (502, {}, "")]
        return busy[request.count - 1] if request.count < 3 else (201, {}, json.loads(request.body))

    routes = {
        "order": order,
        "page": lambda _: (200, {}, {"items": [{"id": 1, "new": 0}], "next": {"id": 2, "new": 0}, "more": True}),
        "gone": lambda _: (404, {"X-Why": "moved"}, "gone"),
    }
    with secret_with(backend, monkeypatch, "api-key", "API_KEY", "s3cret") as name, serving(routes, backend) as server:
        key = Secret(name, "api-key")
        with Workflow() as wf:
            text = wf.input("text", str)
            page = http(f"{server.url}/page", params={"q": text, "n": [1, 2]}, returns=Page, name="page")
            url, headers = fmt("{}/order/{}", server.url, page["items"][0]["id"]), {"X-Key": key, "X-Plain": "yes"}
            made = http(url, json={"note": [text]}, headers=headers, bearer=key, env={"UNUSED": "1"})
            wf.output("all", [page, made.status, made.json, summary(http(f"{server.url}/gone", accept=[404]))])
        assert "s3cret" not in wf.to_yaml()
        run = backend.run(wf, {"text": HOSTILE})
    page = {"items": [{"id": 1}], "next": {"id": 2}}
    assert run.outputs["all"] == [page, 201, {"note": [HOSTILE]}, "404 gone None moved"]
    [read], orders = server.seen("/page"), server.seen("/order/1")
    assert (read.method, read.query["q"], "authorization" in read.headers) == ("GET", HOSTILE, False)
    sent = [(it.method, *map(it.headers.get, ("authorization", "x-key", "x-plain", "content-type"))) for it in orders]
    assert sent == [("POST", "Bearer s3cret", "s3cret", "yes", "application/json")] * 3
    assert len({it.headers["idempotency-key"] for it in orders} - {read.headers["idempotency-key"]}) == 1


def test_a_refusal_fails_at_once_and_shows_the_answer_but_no_secret(monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret\n")
    with serving({"no": lambda it: (401, {}, f"bad {it.headers['authorization']}")}) as server:
        with Workflow() as wf:
            http(f"{server.url}/no", bearer=Secret("api", "token"))
        with pytest.raises(RunFailed, match=r"answered with 401: bad Bearer \*\*\*"):
            wf.run()
    assert len(server.requests) == 1


def test_a_resume_reads_again_but_does_not_write_again():
    routes = {"ok": lambda _: (200, {}, ""), "late": lambda it: (400 if it.count == 1 else 200, {}, "")}
    with serving(routes) as server:
        with Workflow() as wf:
            steps = [http(f"{server.url}/ok/read"), http(f"{server.url}/ok/write", text="x")]
            http(f"{server.url}/late", method="put", after=steps)
        with pytest.raises(RunFailed) as caught:
            wf.run()
        wf.run(resume=caught.value.run.name)
    assert (len(server.seen("/ok/read")), len(server.seen("/ok/write"))) == (2, 1)
    first, second = server.seen("/late")
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]


def test_retry_after_is_honoured_as_seconds_or_a_date(monkeypatch):
    waits, told = [], ["40", formatdate(1_000_090, usegmt=True), "86400"]
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    routes = {"busy": lambda it: (503, {"Retry-After": told[it.count - 1]}, "")}
    with serving(routes) as server, pytest.raises(TransientError, match="told to wait 86400 s"):
        send("GET", f"{server.url}/busy")
    assert waits == [40, 90]


def test_a_silent_server_times_out():
    done = threading.Event()
    with serving({"silent": lambda _: (done.wait(), (200, {}, ""))[1]}) as server:
        with Workflow() as wf:
            http(f"{server.url}/silent", request_timeout=0.1, request_retries=0)
        with pytest.raises(RunFailed, match="timed out"):
            wf.run()
        done.set()


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("example.com", {}, "starts with http://"),
        ("https://me:word@example.com", {}, "holds no password"),
        ("https://example.com", {"json": 1, "text": "1"}, "one body"),
        ("https://example.com", {"method": "FETCH"}, "one of GET"),
        ("https://example.com", {"bearer": "plain"}, "bearer= as a Secret"),
        ("https://example.com", {"returns": Path}, "cannot read JSON as"),
        ("https://example.com", {"request_timeout": 0}, "longer than zero"),
        ("https://example.com", {"retyr": 1}, "no setting 'retyr'"),
    ],
)
def test_mistakes_are_found_before_the_run(url, options, cause):
    with pytest.raises(WorkflowError, match=cause):
        with Workflow() as wf:
            http(url, **options)
        wf.validate()


def test_the_question_answering_example_uses_only_what_the_caller_may_read(unfused, monkeypatch):
    completion = {"id": "1", "choices": [{"index": 0, "message": {"role": "assistant", "content": "28 days."}}]}
    routes = {
        "handbook": lambda _: (200, {}, (ROOT / "examples" / "handbook.json").read_bytes()),
        "v1": lambda _: (200, {}, completion),
    }
    with (
        secret_with(unfused, monkeypatch, "api-key", "OPENAI_API_KEY", "s3cret") as name,
        serving(routes, unfused) as server,
    ):
        monkeypatch.setenv("LLM_SECRET", name)
        inputs = ["-p", f"documents={server.url}/handbook", "-p", f"endpoint={server.url}/v1"]
        outputs = run_file(unfused, ROOT / "examples" / "question_answering.py", *inputs)
    [asked] = server.seen("/v1/chat/completions")
    assert outputs["answer"] == "28 days."
    assert [it["source"] for it in outputs["sources"]] == ["leave.md", "travel.md"]
    assert outputs["sources"][0]["score"] > outputs["sources"][1]["score"]
    assert asked.headers["authorization"] == "Bearer s3cret"
    assert b"[leave.md] Staff get 28" in asked.body
    assert b"Directors" not in asked.body
