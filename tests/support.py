"""What tests share: the back ends, and ways to run the command line and other tools."""

import base64
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from manifest_rules import check_outputs_exist

from sugarflow import Cluster, RunFailed, attach
from sugarflow._cluster.api import connect

ROOT = Path(__file__).parent.parent
HAS_CLUSTER = "TEST_ARGO_SERVER" in os.environ
PATIENCE = 1800


class Backend:
    def __enter__(self):
        return self

    def __exit__(self, *error): ...

    def run(self, workflow, inputs=None, **options):
        """A run that has succeeded."""
        return self.start(workflow, inputs, **options).wait(PATIENCE)

    def fail(self, workflow, inputs=None, **options):
        """The error of a run that has failed."""
        with pytest.raises(RunFailed) as caught:
            self.run(workflow, inputs, **options)
        return caught.value


class LocalBackend(Backend):
    is_local, has_a_pod_a_step = True, False

    def run(self, workflow, inputs=None, **options):
        return workflow.run(inputs, **options)

    def start(self, workflow, inputs=None):
        runs = Path(os.environ["SUGARFLOW_HOME"], "runs")
        before = set(runs.glob("*/run.json"))

        def run():
            with suppress(RunFailed):
                workflow.run(inputs)

        threading.Thread(target=run, daemon=True).start()
        return attach(eventually(lambda: set(runs.glob("*/run.json")) - before).pop().parent.name)


class ClusterBackend(Backend):
    is_local = False

    def __init__(self, *, fuse):
        self.fuse, self.has_a_pod_a_step, self.started = fuse, not fuse, []

    def __exit__(self, *error):
        for name, cluster in self.started if not os.environ.get("TEST_KEEP_RUNS") else ():
            connect(cluster).delete(name)

    def start(self, workflow, inputs=None, *, cluster=None, **options):
        run = workflow.submit(inputs, cluster=cluster, fuse=self.fuse, **options)
        self.started.append((run.name, cluster))
        check_outputs_exist(connect(cluster).get(run.name)["spec"])
        return run

    def adopt(self, name, cluster=None):
        """A run that something else started, to be deleted with the others."""
        self.started.append((name, cluster))
        return attach(name, cluster=cluster or Cluster())

    def store(self):
        from obstore.store import S3Store

        keys = json.loads(kubectl("get", "secret", "minio", "-o", "json"))["data"]
        access, secret = (base64.b64decode(keys[name]).decode() for name in ("accesskey", "secretkey"))
        options = {"endpoint": os.environ["TEST_S3_ENDPOINT"], "access_key_id": access, "secret_access_key": secret}
        return S3Store("artifacts", client_options={"allow_http": True}, **options)

    def status(self, run):
        return connect(dict(self.started)[run.name]).get(run.name)["status"]

    def pods(self, run):
        return [node for node in self.status(run)["nodes"].values() if node["type"] == "Pod"]


def statuses(run):
    return {path: step.status for path, step in run.steps.items()}


def eventually(look, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5 if HAS_CLUSTER else 0.05)
    return found


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def command(*arguments, code=0, stdin=None, **options):
    done = subprocess.run(list(map(str, arguments)), input=stdin, capture_output=True, encoding="utf-8", **options)
    assert code is None or done.returncode == code, done.stdout + done.stderr
    return done


def python(*arguments, **options):
    return command(sys.executable, *arguments, **options)


def sugarflow(*arguments, **options):
    return python("-m", "sugarflow", *arguments, **options)


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def kubectl(*arguments, **options):
    return command(tool("kubectl"), *arguments, **options).stdout.strip()


def run_file(backend, target, *arguments, **options):
    """The outputs of a workflow in a file, run through the command line."""
    how = ["run"] if backend.is_local else ["submit", "--wait", *["--fuse"] * backend.fuse]
    done = sugarflow(*how, target, "--json", *arguments, code=None, **options)
    names = [line.split()[1] for line in done.stderr.splitlines() if line.startswith("Run ") and line.count(" ") == 1]
    for name in names if not backend.is_local else ():
        backend.adopt(name)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def applied(*objects):
    """Kubernetes objects that exist for the length of a test."""
    text = yaml.safe_dump_all(objects)
    kubectl("apply", "-f", "-", stdin=text)
    try:
        yield
    finally:
        kubectl("delete", "--wait=false", "--ignore-not-found", "-f", "-", stdin=text)


def unique(name):
    return f"{name}-{os.urandom(4).hex()}"


def manifest_of(workflow):
    return yaml.load(workflow.to_yaml(), yaml.CSafeLoader)
