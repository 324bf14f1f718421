"""Kubernetes objects that live as long as a block."""

import json
import secrets

import pytest
from support import ROOT, eventually, kubectl, statuses

from sugarflow import Retry, RunFailed, Workflow, WorkflowError, op, resource

HOSTILE = "{{workflow.name}} $(HOME)\nkind: Secret"


@op
def echo(text: str) -> str:
    return text


def config_map(text, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}


def job(script, **metadata):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1.35", "command": script}]}
    spec = {"backoffLimit": 0, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


@pytest.fixture
def account(request):
    """The account of manifests/resources.yaml, under a name of its own."""
    name = f"resources-{secrets.token_hex(4)}"
    text = (ROOT / "manifests" / "resources.yaml").read_text().replace("sugarflow-resources", name)
    if not request.node.get_closest_marker("cluster"):
        yield name
        return
    kubectl("apply", "-f", "-", stdin=text)
    yield name
    kubectl("delete", "-f", "-", stdin=text)


def test_objects_are_created_awaited_and_removed(backend, account):
    labels = {"test": account}
    with Workflow(service_account=account) as wf:
        with resource(config_map(wf.input("text", str), labels=labels), local={}) as made:
            wf.output("map", made)
        done = {"status": {"succeeded": 1}}
        with resource(job(["true"], name=account, labels=labels), ready="Complete", local=done, name="job") as made:
            wf.output("succeeded", made["status"]["succeeded"])
            echo("reads nothing from it")
    run = backend.run(wf, {"text": HOSTILE})
    made = run.outputs["map"]
    assert (made["data"], run.outputs["succeeded"]) == ({"text": HOSTILE}, 1)
    assert made["metadata"]["name"].startswith("configmap-")
    assert run.steps["echo"].started >= run.steps["wait-job"].finished
    if not backend.is_local:
        assert [(it["kind"], it["name"]) for it in made["metadata"]["ownerReferences"]] == [("Workflow", run.name)]
        assert kubectl("get", "configmaps,jobs", "-l", f"test={account}", "-o", "name") == ""
        assert eventually(lambda: not kubectl("get", "pods", "-l", f"job-name={account}", "-o", "name"))


@pytest.mark.cluster
def test_an_object_that_fails_is_removed(cluster, account):
    with Workflow(service_account=account) as wf, resource(job(["false"], name=account), ready="Complete"):
        echo("never")
    error = cluster.fail(wf)
    assert f"the Job {account!r} has failed" in str(error)
    assert statuses(error.run).get("echo") != "Succeeded"
    assert kubectl("get", "job", account, "--ignore-not-found") == ""


@pytest.mark.cluster
def test_an_object_of_someone_else_is_left_alone(cluster, account):
    kubectl("create", "-f", "-", stdin=json.dumps(config_map("theirs", name=account)))
    try:
        with Workflow(service_account=account, retry=Retry(1)) as wf, resource(config_map("ours", name=account)):
            pass
        assert "exists already" in str(cluster.fail(wf))
        assert kubectl("get", "configmap", account, "-o", "jsonpath={.data.text}") == "theirs"
    finally:
        kubectl("delete", "configmap", account)


@pytest.mark.cluster
def test_an_account_without_the_right_is_told_what_to_do(cluster):
    with Workflow() as wf, resource(config_map("text")):
        pass
    assert "manifests/resources.yaml" in str(cluster.fail(wf))


def test_a_local_run_asks_for_a_stand_in():
    with Workflow() as wf, resource(config_map("text")):
        pass
    with pytest.raises(RunFailed, match=r"a local run creates no ConfigMap.*local="):
        wf.run()


def test_a_manifest_must_be_a_dict_with_a_kind():
    with pytest.raises(WorkflowError, match="apiVersion and kind"), Workflow(), resource("kind: Job"):
        pass
