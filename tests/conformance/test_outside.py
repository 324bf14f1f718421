"""Commands, existing templates, approvals and services."""

import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal, TypedDict

import pytest
from support import PATIENCE, applied, eventually, statuses, sugarflow, unique, write

from sugarflow import (
    Cluster,
    SugarflowError,
    Workflow,
    WorkflowError,
    approval,
    attach,
    catch,
    command,
    existing_template,
    fmt,
    merge,
    op,
    service,
    shell,
    when,
)

HOSTILE = "; rm -rf . && echo $(id) `id` '\" {{workflow.name}}\n"


@op(command_image="busybox:1.35", env={"GREETING": "hi"})
def sort(text: Path, word: str) -> {"sorted": Path, "said": str, "python": bool}:  # noqa: F821
    command("sort", "-r", text, stdout="sorted.txt")
    said = command("printf", "%s", word) + shell('echo note >&2; printf "%s" "$GREETING$word"', word=word)
    return {"sorted": Path("sorted.txt"), "said": said, "python": bool(shell("command -v python3 || true"))}


@op(command_image="busybox:1.35")
def fail(program: str) -> str:
    return command(program)


def test_commands_run_in_an_image_without_python_and_arguments_stay_data(backend):
    with Workflow("commands") as wf:
        wf.output("sorted", sort(write("lines.txt", "a\nb\n"), HOSTILE))
        wf.output("failures", catch(fail).options(batch=2).map(["false", "no-such-program"]))
    run = backend.run(wf)
    found = run.outputs["sorted"]
    assert (found["sorted"].read_text(), found["said"], found["python"]) == (
        "b\na\n",
        f"{HOSTILE}hi{HOSTILE}",
        backend.is_local,
    )
    assert run.logs("sort") == "note\n"
    messages = [outcome.failure.message for outcome in run.outputs["failures"]]
    assert messages[0] == "false ended with exit code 1."
    assert "exit code 127. It was not found" in messages[1]


class Shouted(TypedDict):
    size: int
    loud_text: str
    copy: Path


def shouting_template(name):
    script = (
        'printf "%s" "$1" | tr a-z A-Z >/tmp/loud; echo $(($2 * $(wc -c </tmp/in))) >/tmp/size; '
        "cat /tmp/in /tmp/in >/tmp/copy"
    )
    arguments = ["sh", "{{inputs.parameters.the-text}}", "{{inputs.parameters.times}}"]
    shout = {
        "name": "shout",
        "inputs": {
            "parameters": [{"name": "the-text"}, {"name": "times"}],
            "artifacts": [{"name": "data", "path": "/tmp/in"}],
        },
        "container": {"image": "busybox:1.35", "command": ["sh", "-c", script], "args": arguments},
        "outputs": {
            "parameters": [
                {"name": "loud-text", "valueFrom": {"path": "/tmp/loud"}},
                {"name": "size", "valueFrom": {"path": "/tmp/size"}},
            ],
            "artifacts": [{"name": "copy", "path": "/tmp/copy"}],
        },
    }
    twice = {
        "name": "twice",
        "inputs": {"parameters": [{"name": "text"}]},
        "container": {
            "image": "busybox:1.35",
            "command": ["echo", "{{inputs.parameters.text}}", "{{inputs.parameters.text}}"],
        },
    }
    alone = {
        "name": "alone",
        "containerSet": {"containers": [{"name": "a", **twice["container"], "command": ["true"]}]},
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "WorkflowTemplate",
        "metadata": {"name": name},
        "spec": {"templates": [shout, twice, alone]},
    }


def test_an_existing_template_is_an_op(unfused):
    name = unique("tools")

    @existing_template(name, "shout", names={"text": "the-text", "loud_text": "loud-text"})
    def shout(text: str, times: int, data: Path) -> Shouted:
        Path("copy").write_text(data.read_text() * 2)
        return {"size": times * data.stat().st_size, "loud_text": text.upper(), "copy": Path("copy")}

    @existing_template(name, "twice")
    def twice(text: str) -> str:
        return f"{text} {text}"

    @existing_template(name, "alone")
    def without_main() -> None: ...

    with Workflow("existing") as wf:
        without_main()
        shouted = shout(wf.input("text", str), 2, write("data.txt", "abc"))
        wf.output("shouted", shouted)
        wf.output("twice", twice.map([fmt("{}!", shouted["size"] + 1)]))
    with nullcontext() if unfused.is_local else applied(shouting_template(name)):
        run = unfused.run(wf, {"text": 'it\'s "5" é'})
        assert unfused.is_local or "Argo would change the text" in str(unfused.fail(wf, {"text": "{{=1+1}}"}))
    assert {**run.outputs["shouted"], "copy": run.outputs["shouted"]["copy"].read_text()} == {
        "size": 6,
        "loud_text": 'IT\'S "5" É' if unfused.is_local else 'IT\'S "5" é',
        "copy": "abcabc",
    }
    assert run.outputs["twice"] == ["7! 7!"]
    assert statuses(run) == dict.fromkeys(("without_main", "shout", "twice/0"), "Succeeded")


@op
def note(text: str) -> str:
    return text


def waiting_for(run, step):
    return eventually(lambda: f"sugarflow approve {run.name} {step}" in sugarflow("status", run.name).stderr)


def test_an_approval_waits_for_a_typed_value(unfused):
    with Workflow("approvals") as wf:
        with when(approval(fmt("Ship {}?", note("v2")), name="ship")):
            shipped = note(approval("Where to?", Literal["eu", "us"], name="region"))
        wf.output("result", [merge(shipped, default="no"), approval("Why?", str, name="why")])
    run = unfused.start(wf)
    waiting_for(run, "ship")
    assert "Name the step to approve" in sugarflow("approve", run.name, code=2).stderr
    sugarflow("approve", run.name, "ship")
    waiting_for(run, "region")
    with pytest.raises(SugarflowError, match=r"is str 'asia', not Literal\['eu', 'us'\]"):
        run.approve("asia", step="region")
    sugarflow("approve", run.name, "region", "--value", "eu")
    server = (
        None
        if unfused.is_local
        else Cluster(server=os.environ["TEST_ARGO_SERVER"], token=os.environ["TEST_ARGO_TOKEN"], namespace="argo")
    )
    attach(run.name, cluster=server).approve(HOSTILE, step="why")
    assert run.wait(PATIENCE).result == ["eu", HOSTILE]
    with pytest.raises(WorkflowError, match=r"approval\(\) cannot share the pod .* it is an approval"):
        wf.submit(fuse=True)


def test_a_local_approval_asks_at_the_terminal():
    flow = """
        from sugarflow import approval, op, workflow

        @op
        def double(n: int) -> int:
            return 2 * n

        @workflow
        def flow() -> int:
            return double(approval("How many?", int))
    """
    ours, theirs = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "sugarflow", "run", write("flow.py", flow)],
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.write(ours, b"many\n21\n")
    output, errors = process.communicate()
    assert output == "42\n"
    assert errors.count("How many? (int)") == 2
    assert "The answer is 'many', not int" in errors


@op
def serve(text: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    HTTPServer((os.environ.get("BIND", ""), int(os.environ["PORT"])), Handler).serve_forever()


@op
def get(host: str, port: int) -> tuple[str, str, int]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{host}:{port}/") as reply:
        return reply.read().decode(), host, port


def test_a_service_is_ready_before_its_block_and_gone_after(unfused):
    listing = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1"] if unfused.is_local else []
    script = 'echo plain >index.html; exec "$@" $PORT' if listing else "echo plain >index.html; exec httpd -f -p $PORT"
    with Workflow("services", parallelism=1, env={"BIND": "127.0.0.1"} if unfused.is_local else {}) as wf:
        with service(serve, note("from an op")) as server:
            wf.output("op", get(server.host, server.port))
        with service(["sh", "-c", script, "sh", *listing], image="busybox:1.35") as server:
            wf.output("command", get(server.host, server.port))
    run = unfused.run(wf)
    assert [run.outputs[name][0] for name in ("op", "command")] == ["from an op", "plain\n"]
    assert set(statuses(run).items()) == {(path, "Succeeded") for path in ("note", "serve", "get", "service", "get-2")}
    with socket.socket() as probe:
        assert not unfused.is_local or probe.connect_ex(run.outputs["op"][1:]) != 0


def test_a_service_that_ends_at_once_fails_the_run(unfused):
    with Workflow("no-service") as wf, service(fail.options(command_image=None), "false") as server:
        get(server.host, server.port)
    assert unfused.fail(wf).run.steps.keys() <= {"fail", "get"}
