"""Settings, as the pod and the op see them."""

import json
import os
import tempfile
import time
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from support import PATIENCE, ROOT, applied, eventually, kubectl, sugarflow, unique, write

from sugarflow import (
    Cluster,
    ClusterError,
    Secret,
    Semaphore,
    SugarflowError,
    Volume,
    Workflow,
    catch,
    context,
    op,
)

TOKEN = "s3cr3t-" + "v4lue"


def kubernetes(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


@op
def look(names: list[str], files: list[str]) -> list[str]:
    paths = [context().volume(file.partition(":")[0]) / file.partition(":")[2] for file in files]
    return [text[::-1] for text in (*(os.environ[name] for name in names), *(path.read_text() for path in paths))]


@op
def put(mounts: list[str]) -> None:
    for mount in mounts:
        (context().volume(mount) / "note").write_text(mount)


@op
def leak() -> None:
    raise ValueError(f"bad token {os.environ['TOKEN']}")


def test_env_secrets_and_volumes(backend, monkeypatch):
    name, hostile = unique("settings"), "{{workflow.name}} $$ $(HOME) $é"
    monkeypatch.setenv("TOKEN", TOKEN)
    write("config/greeting", "hello")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Mi"}}}
    objects = [
        kubernetes("Secret", name, stringData={"token": TOKEN}),
        kubernetes("ConfigMap", name, data={"greeting": "hello"}),
        kubernetes("PersistentVolumeClaim", name, spec=claim),
    ]
    volumes = {
        "/secrets/token": Secret(name, "token"),
        "/config": Volume.config_map(name, local="config"),
        "/claim": Volume.claim(name),
        "/run-data": Volume.for_run("shared", "10Mi"),
        "/scratch": Volume.empty("10Mi"),
        "/dev/shm": Volume.memory(),
    }
    env = {"PLAIN": "workflow", "HOSTILE": hostile, "TOKEN": Secret(name, "token")}
    with Workflow("settings", env=env, volumes=volumes) as wf:
        written = put(["/claim", "/run-data", "/scratch", "/dev/shm"])
        files = ["/secrets/token:", "/config:greeting", "/claim:note", "/run-data:note"]
        wf.output("seen", look.options(env={"PLAIN": "call"}, after=written)(list(env), files))
        wf.output("leaked", catch(leak)().failure.message)
    with nullcontext() if backend.is_local else applied(*objects):
        run = backend.run(wf)
    assert [text[::-1] for text in run.outputs["seen"]] == [
        "call",
        hostile,
        TOKEN,
        TOKEN,
        "hello",
        "/claim",
        "/run-data",
    ]
    assert run.outputs["leaked"] == "bad token ***"
    kept = [path.read_text() for path in Path(".sugarflow").rglob("*") if path.is_file()]
    assert TOKEN not in "".join(
        [wf.to_yaml(), run.logs(), *kept, "" if backend.is_local else json.dumps(backend.status(run))]
    )


def test_a_local_run_names_the_secrets_that_it_lacks_and_the_settings_that_it_ignores(capsys, monkeypatch):
    with Workflow(image="python:3.12-slim", env={"NOT_SET": Secret("api", "key")}) as wf:
        put.options(memory="1Gi")([])
        put.options(memory="2Gi", cpu=1)([])
    with pytest.raises(SugarflowError, match=r"Set NOT_SET \(key 'key' of the Secret 'api'\)"):
        wf.run()
    monkeypatch.setenv("NOT_SET", "now")
    wf.run()
    assert capsys.readouterr().err == "A local run ignores these settings: image, memory.\n"


@op
def nap(_: int) -> str:
    time.sleep(0.2)
    return os.environ.get("CUDA_VISIBLE_DEVICES", "")


def one_at_a_time(run, prefix):
    steps = sorted((step for path, step in run.steps.items() if path.startswith(prefix)), key=lambda step: step.started)
    return len(steps) > 1 and all(earlier.finished <= later.started for earlier, later in pairwise(steps))


def test_a_local_run_starts_no_more_than_cpu_and_gpu_allow(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    with Workflow(parallelism=8) as wf:
        nap.options(name="cpu", cpu=os.cpu_count()).map([1, 2, 3])
        wf.output("result", nap.options(name="gpu", gpu=2).map([1, 2, 3]))
    run = wf.run()
    assert one_at_a_time(run, "cpu")
    assert one_at_a_time(run, "gpu")
    assert run.result == ["4,5"] * 3


@op
def choose(text: str) -> str:
    return text


def test_a_lock_name_may_come_from_a_step(unfused):
    with Workflow("locks") as wf:
        locked = nap.options(mutexes=choose(unique("lock")))
        locked(1), locked(2)
    assert one_at_a_time(unfused.run(wf), "nap")


@op(retry=1, memory=["64Mi", "128Mi"])
def hungry() -> None:
    if context().attempt == 1:
        os._exit(137)


def pods_of(run):
    pods = json.loads(kubectl("get", "pods", "-l", f"workflows.argoproj.io/workflow={run.name}", "-o", "json"))["items"]
    return {pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"].partition(".")[2]: pod for pod in pods}


def container(pod, name="main"):
    return next(it for it in pod["spec"]["containers"] if it["name"] == name)


def test_pod_settings_reach_the_pod(cluster):
    name = unique("pod")
    term = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
    settings = {
        "image_pull_policy": "Never",
        "image_pull_secrets": ["registry"],
        "ephemeral_storage": "100Mi",
        "node_selector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "service_account": "default",
        "security_context": {"runAsUser": 1234, "fsGroup": 99},
        "priority": name,
        "labels": {"team": "ml"},
        "annotations": {"note": "two words"},
        "sidecars": [{"name": "helper", "image": "busybox:1.35", "command": ["sleep", "600"]}],
        "semaphores": Semaphore(name, "places"),
        "argo": {
            "template": {"script": {"env": [{"name": "LIVE", "value": "{{workflow.name}}"}]}},
        },
    }
    with Workflow("pod-settings", deadline="20m", argo={"spec": {"priority": 3}}) as wf:
        image, memory = wf.input("image", str), choose("96Mi")
        wf.output(
            "live", look.options(image=image, memory=memory, cpu=wf.input("cpu", float), **settings)(["LIVE"], [])
        )
        hungry.options(argo={"task": {"when": "true"}, "template": {"podSpecPatch": "hostname: patched"}})()
    priority = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": 1,
        "preemptionPolicy": "Never",
    }
    with applied(priority, kubernetes("ConfigMap", name, data={"places": "1"})):
        run = cluster.run(wf, {"image": "python:3.11", "cpu": 0.1})
    pods = pods_of(run)
    pod, main = pods["look"], container(pods["look"])
    assert run.outputs["live"] == [run.name[::-1]]
    assert (main["image"], main["imagePullPolicy"], main["securityContext"]) == (
        "python:3.11",
        "Never",
        {"runAsUser": 1234},
    )
    assert (
        main["resources"]["requests"]
        == main["resources"]["limits"]
        == {"cpu": "100m", "memory": "96Mi", "ephemeral-storage": "100Mi"}
    )
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["note"]) == ("ml", "two words")
    spec = pod["spec"]
    assert (spec["affinity"], spec["nodeSelector"], spec["tolerations"][0]["key"]) == (
        settings["affinity"],
        settings["node_selector"],
        "spot",
    )
    assert (spec["priorityClassName"], spec["imagePullSecrets"], spec["securityContext"]) == (
        name,
        [{"name": "registry"}],
        {"fsGroup": 99},
    )
    assert container(pod, "helper")["image"] == "busybox:1.35"
    assert 0 < spec["activeDeadlineSeconds"] <= 1200
    assert [container(pods[f"hungry({at})"])["resources"]["limits"]["memory"] for at in (0, 1)] == ["64Mi", "128Mi"]
    assert pods["hungry(0)"]["spec"]["hostname"] == "patched"


def test_a_run_that_is_stuck_says_why(cluster, capsys):
    with Workflow("stuck") as wf:
        choose.options(gpu=1)("needs a GPU")
        choose.options(image="absent:1.0", image_pull_policy="Never")("no image")
        choose.options(env={"KEY": Secret("absent", "key")})("no secret")
    run = cluster.start(wf)
    causes = ("nvidia.com/gpu", "absent:1.0", 'secret "absent" not found')
    assert eventually(lambda: all(cause in sugarflow("status", run.name).stderr for cause in causes))
    with pytest.raises(TimeoutError):
        run.wait(15)
    said = capsys.readouterr().err
    assert [said.count(cause) > 0 for cause in causes] == [True] * 3


@op
def sleep() -> None:
    time.sleep(600)


def test_a_deadline_ends_the_run(unfused):
    with Workflow("deadline", deadline=2) as wf:
        sleep()
    assert unfused.fail(wf).run.steps["sleep"].status == "Failed"


@op
def copy(file: Path) -> Path:
    with tempfile.TemporaryDirectory():
        Path("copy.txt").write_text(f"{file.read_text()} {os.getuid()}")
    return Path("copy.txt")


@pytest.fixture
def namespace():
    """With only what manifests/ gives, under the restricted Pod Security level, and no artifact repository."""
    made = kubernetes("Namespace", unique("plain"))
    made["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    with applied(made):
        kubectl("-n", made["metadata"]["name"], "apply", "-k", ROOT / "manifests")
        yield Cluster(namespace=made["metadata"]["name"])


@op
def repeat(text: str, times: int) -> str:
    return text * times


@op
def lengths(first: str, others: list[str]) -> list[int]:
    return [len(first), *map(len, others)]


def small_values(**settings):
    with Workflow("small-values", **settings) as wf:
        wf.output("result", lengths(repeat(wf.input("text", str), 2), repeat.map(["a", "b", "c"], times=3000)))
    return wf


def test_small_values_need_no_artifact_repository_and_files_say_that_they_do(cluster, namespace):
    run = cluster.start(small_values(security_context="restricted"), {"text": "x" * 20_000}, cluster=namespace)
    with Workflow("files", security_context="restricted") as files:
        copy(write("note.txt", "note"))
    with pytest.raises(ClusterError, match=r"needs note\.txt in the artifact store.*no artifact repository"):
        cluster.start(files, cluster=namespace)
    with Workflow("large", security_context="restricted") as large:
        repeat("x", 500_000)
    assert "this namespace has no artifact repository" in str(cluster.fail(large, cluster=namespace))
    assert run.wait(PATIENCE).result == [40_000, 3000, 3000, 3000]


def test_small_values_run_for_a_user_who_may_not_read_the_store(cluster):
    user = Cluster(kubeconfig=os.environ["TEST_USER_KUBECONFIG"])
    run = cluster.run(small_values(), {"text": "x" * 20_000}, cluster=user)
    assert (run.result, run.logs(), len(run.steps)) == ([40_000, 3000, 3000, 3000], "", 5)


def test_files_pass_between_restricted_pods_and_go_with_the_run(cluster):
    account = unique("cleaner")
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": account}}
    rules = next(it for it in yaml.safe_load_all((ROOT / "manifests/pods.yaml").read_text()) if it["kind"] == "Role")[
        "rules"
    ]
    subjects = [{"kind": "ServiceAccount", "name": account}]
    binding = {
        **role,
        "kind": "RoleBinding",
        "subjects": subjects,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
    }
    settings = {
        "security_context": "restricted",
        "service_account": account,
        "delete_pods": "always",
        "delete_artifacts": "with_run",
    }
    with Workflow("tidy", **settings) as wf:
        wf.output("result", copy(copy(write("note.txt", "note"))))
    with applied(kubernetes("ServiceAccount", account), {**role, "rules": rules}, binding):
        run = cluster.run(wf)
        uid = kubectl("get", "workflow", run.name, "-o", "jsonpath={.metadata.uid}")
        assert run.result.read_text() == "note 1000 1000"
        assert eventually(lambda: not pods_of(run))
        assert len(cluster.store().list(f"sugarflow/{uid}").collect()) == 2
        kubectl("delete", "workflow", run.name)
    assert cluster.store().list(f"sugarflow/{uid}").collect() == []


def test_a_finished_run_can_delete_itself(cluster):
    with Workflow("brief", delete_run_after="1s") as wf:
        choose("x")
    run = cluster.run(wf)
    assert eventually(lambda: not kubectl("get", "workflow", run.name, "--ignore-not-found"))
