"""What manifests/ grants is enough to run a workflow in a new namespace, and little more."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from sugarflow._cluster.api import connect
from sugarflow._cluster.settings import Cluster
from sugarflow._cluster.store import NoStore, open_store

pytestmark = pytest.mark.cluster

MANIFESTS = Path(__file__).parent.parent / "manifests"


def kubectl(*arguments, stdin=None):
    command = ["kubectl", "--kubeconfig", os.environ["KUBECONFIG"], *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def prepared_namespace(*, minio=True):
    """Apply the manifests to a new namespace, and yield a Cluster for an account with only the submitter's role."""
    name = f"manifests-{secrets.token_hex(4)}"
    kubectl("create", "namespace", name)
    try:
        kubectl("-n", name, "apply", "-k", MANIFESTS)
        if minio:
            start_minio(name)
        kubectl("-n", name, "create", "serviceaccount", "alice")
        binding = ["--role", "sugarflow-submitter", "--serviceaccount", f"{name}:alice"]
        kubectl("-n", name, "create", "rolebinding", "alice", *binding)
        token = kubectl("-n", name, "create", "token", "alice")
        yield Cluster(kubeconfig=os.environ["KUBECONFIG"], namespace=name, token=token)
    finally:
        kubectl("delete", "namespace", name, "--wait=false")


def start_minio(namespace):
    keys = ["--from-literal=accesskey=sugarflow", f"--from-literal=secretkey={secrets.token_hex(16)}"]
    kubectl("-n", namespace, "create", "secret", "generic", "sugarflow-artifacts", *keys)
    objects = {each["kind"]: each for each in yaml.safe_load_all(kubectl("kustomize", MANIFESTS / "minio"))}

    # The test cluster cannot pull images, so the binary comes from where its own MinIO has it.
    model = json.loads(kubectl("-n", "argo", "get", "pod", "minio", "-o", "json"))["spec"]
    if tools := next((volume for volume in model["volumes"] if "hostPath" in volume), None):
        pod = objects["StatefulSet"]["spec"]["template"]["spec"]
        pod["volumes"].append(tools)
        container = pod["containers"][0]
        container["image"] = model["containers"][0]["image"]
        container["volumeMounts"].append({"name": tools["name"], "mountPath": "/tools", "readOnly": True})
        container["env"].append({"name": "PATH", "value": "/tools:/usr/bin:/bin"})

    # Its DNS does not learn new Services either.
    service = json.dumps(objects.pop("Service"))
    address = kubectl("-n", namespace, "apply", "-f", "-", "-o", "jsonpath={.spec.clusterIP}", stdin=service)
    data = objects["ConfigMap"]["data"]
    data["minio"] = data["minio"].replace("sugarflow-minio:", f"{address}:")
    kubectl("-n", namespace, "apply", "-f", "-", stdin=yaml.safe_dump_all(objects.values()))
    kubectl("-n", namespace, "rollout", "status", "statefulset/sugarflow-minio", "--timeout=90s")


def shouting_workflow():
    template = {
        "name": "shout",
        "inputs": {"artifacts": [{"name": "in", "path": "/tmp/in", "s3": {"key": "in"}}]},
        "outputs": {"artifacts": [{"name": "out", "path": "/tmp/out", "s3": {"key": "out"}, "archive": {"none": {}}}]},
        "container": {
            "image": "busybox:1.35",
            "command": ["sh", "-c", "mkdir /tmp/out; tr a-z A-Z < /tmp/in/text | tee /tmp/out/text"],
        },
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"generateName": "shout-"},
        "spec": {"entrypoint": "shout", "templates": [template]},
    }


def test_a_submitter_runs_a_workflow_with_files(tmp_path):
    (tmp_path / "text").write_text("hello\n")
    with prepared_namespace() as cluster:
        api = connect(cluster)
        with open_store(api) as store:
            store.upload("in", {"text": tmp_path / "text"})
        name = api.create(shouting_workflow())["metadata"]["name"]
        *_, run = api.watch(name)
        assert run["status"]["phase"] == "Succeeded", run["status"].get("message")
        assert list(api.logs(run, name)) == ["HELLO"]
        with open_store(api, run) as store:
            store.download("out", tmp_path / "out")
        assert (tmp_path / "out/text").read_text() == "HELLO\n"

        server = Cluster(server=os.environ["TEST_ARGO_SERVER"], token=cluster.token, namespace=cluster.namespace)
        assert list(connect(server).logs(run, name)) == ["HELLO"]

        # The manifest's own short host name leads to the same store.
        kubectl("-n", cluster.namespace, "apply", "-f", MANIFESTS / "minio/repository.yaml")
        with open_store(api) as store:
            store.download("out", tmp_path / "again")
        assert (tmp_path / "again/text").read_text() == "HELLO\n"


def test_a_submitter_sees_only_the_repository_and_is_told_when_there_is_none():
    with prepared_namespace(minio=False) as cluster:
        api = connect(cluster)
        assert api.exists("serviceaccounts", "sugarflow") is True
        assert api.exists("secrets", "sugarflow-artifacts") is False
        assert api.exists("secrets", "another") is None
        assert api.exists("configmaps", "another") is None
        with pytest.raises(NoStore, match="manifests/minio"), open_store(api):
            pass
