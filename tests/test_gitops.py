"""Rendered files in a repository, deployed templates, schedules and webhooks."""

import json
import os
import urllib.request
from datetime import datetime
from pathlib import Path
from typing import TypedDict
from zoneinfo import ZoneInfo

import pytest
import yaml
from support import PATIENCE, applied, command, eventually, kubectl, sugarflow, tool, unique, write

from sugarflow import Workflow, existing_template

FLOW = """
    import enum
    from dataclasses import dataclass
    from datetime import date
    from pathlib import Path
    from sugarflow import Schedule, Webhook, op, workflow

    class Tone(enum.Enum):
        LOUD = "loud"
        QUIET = "quiet"

    @dataclass
    class Extra:
        file: Path

    @op
    def say(text: str, tone: Tone, day: date, counts: list[int], extra: Extra | None) -> str:
        said = f"{text} {day} {sum(counts)} {extra and extra.file.read_text()}"
        return said.upper() if tone is Tone.LOUD else said

    @workflow(name="NAME", SETTINGS)
    def flow(
        text: str = "hi", tone: Tone = Tone.QUIET, day: date = date(2020, 1, 1),
        counts: list[int] = [], extra: Extra | None = None
    ) -> str:
        return say(text, tone, day, counts, extra)
"""


def flow_file(name, settings="", path="flows/flow.py"):
    return write(path, FLOW.replace("NAME", name).replace("SETTINGS", settings))


def kinds(text):
    return [(it["kind"], it["metadata"].get("name")) for it in yaml.safe_load_all(text)]


def test_each_kind():
    path = flow_file("job", 'schedule="0 3 * * mon-fri"')
    assert kinds(sugarflow("render", path).stdout) == [("WorkflowTemplate", "job"), ("CronWorkflow", "job")]
    assert kinds(sugarflow("render", path, "--kind", "Workflow").stdout) == [("Workflow", None)]
    assert kinds(sugarflow("render", path, "--kind", "ClusterWorkflowTemplate").stdout)[0] == (
        "ClusterWorkflowTemplate",
        "job",
    )
    [cron] = yaml.safe_load_all(sugarflow("render", path, "--kind", "CronWorkflow").stdout)
    assert (cron["spec"]["schedules"], cron["spec"]["workflowSpec"]["entrypoint"]) == (["0 3 * * 1-5"], "main")
    assert "needs a schedule" in sugarflow("render", flow_file("job"), "--kind", "CronWorkflow", code=2).stderr


def test_a_folder_of_files_stays_current_and_loses_nothing_of_the_users():
    flow_file("first"), flow_file("second", 'schedule="@daily"', "flows/inner/other.py")
    write("flows/script.py", "raise SystemExit('not a workflow, so never imported')")
    mine = write("out/mine.yaml", "kind: ConfigMap\n")
    assert "+kind: WorkflowTemplate" in sugarflow("render", "flows", "-o", "out", "--check", code=1).stdout
    sugarflow("render", "flows", "-o", "out")
    rendered = ["first.workflowtemplate.yaml", "second.cronworkflow.yaml", "second.workflowtemplate.yaml"]
    assert yaml.safe_load(Path("out/kustomization.yaml").read_text())["resources"] == rendered
    assert "up to date" in sugarflow("render", "flows/flow.py", "-o", "out").stderr
    for path in Path("out").glob("*.yaml"):  # As Git checks them out on Windows.
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    sugarflow("render", "flows", "-o", "out", "--check")

    flow_file("renamed")
    Path("flows/inner/other.py").unlink()
    assert "-  name: first" in sugarflow("render", "flows", "-o", "out", "--check", code=1).stdout
    sugarflow("render", "flows", "-o", "out")
    assert sorted(os.listdir("out")) == ["kustomization.yaml", "mine.yaml", "renamed.workflowtemplate.yaml"]
    assert "was not written by sugarflow" in sugarflow("render", "flows", "-o", mine, code=2).stderr
    assert mine.read_text() == "kind: ConfigMap\n"


def test_helm_output_survives_helm():
    path = flow_file("job", 'webhook=Webhook("push")')
    write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n")
    sugarflow("render", path, "-o", "chart/templates", "--helm")
    templated = command(tool("helm"), "template", "chart", env={**os.environ, "KUBECONFIG": os.devnull}).stdout
    by_kind = [
        {it["kind"]: it for it in yaml.safe_load_all(text)} for text in (templated, sugarflow("render", path).stdout)
    ]
    assert by_kind[0] == by_kind[1]


def test_a_manifest_that_needs_a_local_file_says_so():
    write("data.txt", "data")
    path = flow_file("job")
    path.write_text(path.read_text().replace("counts, extra)\n", 'counts, Extra(Path("data.txt")))\n'))
    assert "job is not self-contained: it needs data.txt in the artifact store" in sugarflow("render", path).stderr


def runs_of(name):
    return kubectl(
        "get", "workflows", "-l", f"sugarflow/workflow={name}", "-o", "jsonpath={.items[*].metadata.name}"
    ).split()


@pytest.mark.parametrize("kind", ["WorkflowTemplate", "ClusterWorkflowTemplate"])
def test_a_template_works_with_no_sugarflow_client(cluster, kind):
    name = unique("plain")
    sugarflow("render", flow_file(name), "-o", "out", "--kind", kind)
    assert "no linting errors" in command(tool("argo"), "lint", "--offline", f"out/{name}.{kind.lower()}.yaml").stdout
    reference = {"name": name, "template": "main", "clusterScope": kind.startswith("Cluster")}
    call = {
        "name": "call",
        "templateRef": reference,
        "arguments": {"parameters": [{"name": "text", "value": "by hand"}]},
    }
    outputs = {"parameters": [{"name": "said", "valueFrom": {"parameter": "{{steps.call.outputs.parameters.result}}"}}]}
    spec = {"entrypoint": "own", "templates": [{"name": "own", "steps": [[call]], "outputs": outputs}]}
    caller = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}, "spec": spec}
    with applied(*yaml.safe_load_all(kubectl("kustomize", "out")), caller):
        assert kubectl("apply", "-k", "out").endswith("unchanged")
        options = ["-p", "tone=loud", "-p", "day=2024-02-29", "-p", "counts=[1, 2]", "-o", "name"]
        started = command(tool("argo"), "submit", "--from", f"{kind.lower()}/{name}", *options).stdout.strip()
        run = cluster.adopt(started).wait(PATIENCE)
        assert (run.result, list(run.steps)) == ("HI 2024-02-29 3 NONE", ["say"])
        assert "outputs" not in cluster.status(run)  # It has no need of a lent runtime.
        by_hand = cluster.adopt(name).wait(PATIENCE)
        assert (
            cluster.status(by_hand)["nodes"][name]["outputs"]["parameters"][0]["value"] == "by hand 2020-01-01 0 None"
        )


MANY = """
    from pathlib import Path
    from sugarflow import context, op, when, workflow

    def maker(number):
        @op(env={"NUMBER": str(number)})
        def unused(text: str) -> int:
            return number
        return unused

    @op
    def save(text: str) -> Path:
        Path("note").write_text(text)
        return Path("note")

    @op
    def load(note: Path) -> str:
        return note.read_text()

    @op
    def key() -> str:
        return context().idempotency_key

    @workflow(name="NAME")
    def flow(text: str, all: bool = False) -> {"text": str, "key": str}:
        with when(all):
            for number in range(40):
                maker(number)(text)
        return {"text": load(save(text)), "key": key()}
"""


def test_calls_of_a_template_of_many_ops_share_its_runtime_and_nothing_else(cluster):
    name, texts = unique("many"), ["first", "second", "third"]
    rendered = sugarflow("render", write("flow.py", MANY.replace("NAME", name)), "--kind", "WorkflowTemplate").stdout
    call = {
        "name": "call",
        "templateRef": {"name": name, "template": "main"},
        "arguments": {"parameters": [{"name": "text", "value": "{{item}}"}]},
        "withItems": texts[:2],
    }
    spec = {"entrypoint": "own", "templates": [{"name": "own", "steps": [[call]]}]}
    caller = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}, "spec": spec}

    class Said(TypedDict):
        text: str

    @existing_template(name, "main")
    def called(text: str) -> Said: ...

    with Workflow("caller") as wf:  # Its own runtime has no module for files.
        wf.output("text", called(texts[2])["text"])
    with applied(*yaml.safe_load_all(rendered), caller):
        ours = cluster.start(wf)
        by_hand = cluster.adopt(name).wait(PATIENCE)
        nodes = cluster.status(by_hand)["nodes"].values()
        assert ours.wait(PATIENCE).outputs["text"] == "third"
    assert list(ours.steps) == ["called"]
    assert sorted(path.partition("/")[2] for path in by_hand.steps) == sorted(["key", "load", "save"] * 2)
    calls = sorted((node for node in nodes if "templateRef" in node), key=lambda node: node["name"])
    outputs = [{it["name"]: it["value"] for it in node["outputs"]["parameters"]} for node in calls]
    assert [it["text"] for it in outputs] == texts[:2]
    assert outputs[0]["key"] != outputs[1]["key"]
    assert len([node for node in nodes if node["type"] == "Pod"]) == 6
    assert len([node for node in nodes if "bz2" in json.dumps(node)]) == 1


@pytest.fixture
def deployed(cluster):
    name = unique("deployed")
    yield name
    kubectl("delete", "workflowtemplates,cronworkflows,workfloweventbindings", name, "--ignore-not-found")
    for run in runs_of(name):
        cluster.adopt(run)


@pytest.mark.parametrize("way", ["kubernetes", "server"])
def test_deploy_and_submit_from(deployed, way, monkeypatch):
    options = ["--server", os.environ["TEST_ARGO_SERVER"], "-n", "argo"] * (way == "server")
    monkeypatch.setenv("ARGO_TOKEN", os.environ["TEST_ARGO_ADMIN_TOKEN"])
    path = flow_file(deployed, 'schedule=Schedule("@yearly", paused=True)')
    results = [sugarflow("deploy", path, *options).stdout.split()[2::3] for _ in range(2)]
    path.write_text(path.read_text().replace('"hi"', '"changed"'))
    results.append(sugarflow("deploy", path, *options).stdout.split()[2::3])
    assert results == [["created"] * 2, ["unchanged"] * 2, ["changed", "unchanged"]]
    path.unlink()
    extra = ["-p", f'extra={{"file": "{write("note.txt", "note")}"}}'] * (way == "kubernetes")
    done = sugarflow("submit", "--from", deployed, "-p", "tone=loud", *extra, "--wait", "--json", *options)
    assert json.loads(done.stdout) == {"result": f"CHANGED 2020-01-01 0 {'NOTE' if extra else 'NONE'}"}
    assert "Did you mean 'loud'?" in sugarflow("submit", "--from", deployed, "-p", "tone=lod", *options, code=2).stderr


@pytest.mark.slow
def test_a_schedule_fires_with_its_time_as_an_input(cluster, deployed):
    zone = "Pacific/Kiritimati"
    sugarflow("deploy", flow_file(deployed, f'schedule=Schedule("* * * * *", timezone="{zone}", time_input="day")'))
    name = eventually(lambda: runs_of(deployed))[0]
    planned = datetime.fromtimestamp(int(name.rpartition("-")[2]), ZoneInfo(zone)).date()
    assert cluster.adopt(name).wait(PATIENCE).result == f"hi {planned} 0 None"


def test_a_webhook_starts_a_run_and_its_payload_stays_data(cluster, deployed):
    sugarflow("deploy", flow_file(deployed, f'webhook=Webhook("{deployed}", inputs={{"text": "commit.message"}})'))
    text = '{{=1+1}} {{workflow.name}} $$ "é🙂"\n'

    def post(payload):
        before = set(runs_of(deployed))
        headers = {"Authorization": os.environ["TEST_ARGO_ADMIN_TOKEN"], "Content-Type": "application/json"}
        url = f"{os.environ['TEST_ARGO_SERVER']}/api/v1/events/argo/{deployed}"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, json.dumps(payload).encode(), headers)
        )
        return cluster.adopt(eventually(lambda: set(runs_of(deployed)) - before, 60).pop())

    good = post({"commit": {"message": text}, "day": "2024-02-29", "counts": [1, 2**53 - 2**50], "tone": "quiet"})
    rounded = post({"counts": [2**63 + 1]})
    assert good.wait(PATIENCE).result == f"{text} 2024-02-29 {2**53 - 2**50 + 1} None"
    assert "send large integers as text" in sugarflow("status", rounded.name, "--watch", code=1).stderr
