"""What manifests/ grants is enough to run a workflow in a new namespace, and little more."""

import json
import os
import secrets
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from support import ROOT, kubectl

from sugarflow import Cluster, attach, op, workflow
from sugarflow._cluster.api import connect
from sugarflow._cluster.store import NoStore, open_store

pytestmark = pytest.mark.cluster

MANIFESTS = ROOT / "manifests"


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


@op
def shout(text: Path) -> Path:
    Path("loud").write_text(text.read_text().upper())
    print("done")
    return Path("loud")


@workflow(service_account="sugarflow")
def shouting(text: Path) -> Path:
    return shout(text)


def test_a_submitter_runs_a_workflow_with_files(tmp_path):
    (tmp_path / "text").write_text("hello\n")
    with prepared_namespace() as cluster:
        run = shouting.submit({"text": tmp_path / "text"}, cluster=cluster)
        assert (run.result.read_text(), run.logs("shout")) == ("HELLO\n", "done\n")

        server = Cluster(server=os.environ["TEST_ARGO_SERVER"], token=cluster.token, namespace=cluster.namespace)
        assert attach(run.name, cluster=server).logs("shout") == "done\n"

        # The manifest's own short host name leads to the same store.
        kubectl("-n", cluster.namespace, "apply", "-f", MANIFESTS / "minio/repository.yaml")
        with open_store(connect(cluster)) as store:
            store.upload("again", {"text": tmp_path / "text"})
            store.download("again", tmp_path / "again")
        assert (tmp_path / "again/text").read_text() == "hello\n"


def test_a_submitter_sees_only_the_repository_and_is_told_when_there_is_none():
    with prepared_namespace(minio=False) as cluster:
        api = connect(cluster)
        assert api.exists("serviceaccounts", "sugarflow") is True
        assert api.exists("secrets", "sugarflow-artifacts") is False
        assert api.exists("secrets", "another") is None
        assert api.exists("configmaps", "another") is None
        with pytest.raises(NoStore, match="manifests/minio"), open_store(api):
            pass
