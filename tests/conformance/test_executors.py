"""Ops that run somewhere else: on a real Slurm, on a real Ray, and through executors that users write."""

import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from executor_servers import Servers, skip_unless_installed
from support import PATIENCE, LocalBackend, eventually, kubectl, write

from sugarflow import (
    Dispatcher,
    Executor,
    Ray,
    Retry,
    RunFailed,
    Secret,
    TransientError,
    Workflow,
    catch,
    context,
    op,
)

pytestmark = pytest.mark.xdist_group("executors")

IMAGE, PORT_FOR_PODS, KEY = "sugarflow-executors:test", 8901, "/secrets/ssh-key"


class SlurmWithPid(Dispatcher):
    def run(self, job):
        print(f"{context().step} waits in process {os.getpid()}")
        super().run(job)


class RayWithPid(Ray):
    def run(self, job):
        print(f"{context().step} waits in process {os.getpid()}")
        super().run(job)


@pytest.fixture(scope="module")
def servers():
    skip_unless_installed()
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(prefix="sf") as folder, Servers(folder) as started:
        yield started


@pytest.fixture
def places(unfused, servers, monkeypatch):
    """The settings that send an op to each server. Both see this machine's files, which the tests use as signals."""
    for name in [name for name in os.environ if name.startswith(("RAY_", "SSH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEST_SSH_KEY", servers.key.read_text())
    monkeypatch.setenv("TEST_RAY_TOKEN", servers.token)
    secret, host, port = f"executors-{os.urandom(4).hex()}", "127.0.0.1", 0
    with ExitStack() as stack:
        if not unfused.is_local:
            host, port = os.environ["TEST_HOST_FROM_PODS"], PORT_FOR_PODS
            keys = [f"--from-file=key={servers.key}", f"--from-literal=token={servers.token}"]
            kubectl("create", "secret", "generic", secret, *keys)
            stack.callback(kubectl, "delete", "secret", secret)
            lock = stack.enter_context(Path(tempfile.gettempdir(), f"sugarflow-test-port-{port}.lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        port = stack.enter_context(servers.listening(port))
        common = {"python": sys.executable, "poll": 1}
        login = {"port": port, "user": "root", "key_file": KEY, "host_key": servers.host_key()}
        slurm = SlurmWithPid(host, folder=str(servers.jobs), queue="short", **login, **common)
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": Secret(secret, "token", "TEST_RAY_TOKEN")}
        yield {
            "slurm": {"image": IMAGE, "executor": slurm, "volumes": {KEY: Secret(secret, "key", "TEST_SSH_KEY")}},
            "ray": {"image": IMAGE, "executor": RayWithPid(f"http://{host}:{port}", **common), "env": token},
        }


class Report(NamedTuple):
    copy: Path
    numbers: list[int]
    where: str
    attempts: str


class BusyError(ConnectionError): ...


@op(retry=Retry(1, on=ConnectionError), env={"GREETING": "h\u00e9 {{there}}"})
def work(folder: Path, notes: str) -> Report:
    with open(notes, "a") as file:
        file.write(str(context().attempt))
    if context().attempt == 1:
        raise BusyError("not now")
    print(os.environ["GREETING"])
    where = "slurm" if "SLURM_JOB_ID" in os.environ else "ray" if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else ""
    return Report(folder, list(range(30_000)), where, Path(notes).read_text())


@op
def linger(notes: str) -> int:
    with open(notes, "a") as file:
        file.write("started\n")
    with open(notes) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Held until this process ends.
        while not os.path.exists(notes + ".enough"):
            time.sleep(0.1)
    return context().attempt


def is_running(notes):
    if not notes.exists():
        return False
    with notes.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_outputs_logs_errors_and_timeouts_come_back(unfused, places, servers, tmp_path):
    folder = write("data/.gitignore", "*\n").parent
    (folder / "noise").write_bytes(noise := os.urandom(200_000))
    with Workflow("elsewhere") as wf:
        for name, settings in places.items():
            wf.output(name, work.options(name=name, **settings)(folder, str(tmp_path / name)))
            slow = catch(linger).options(name=f"slow-{name}", timeout=2, **settings)
            wf.output(f"slow-{name}", slow(str(tmp_path / f"slow-{name}")))
    run = unfused.run(wf)
    for name in places:
        report, logs = run.outputs[name], run.logs(name)
        assert (report.where, report.attempts, report.numbers) == (name, "12", list(range(30_000)))
        assert (report.copy / "noise").read_bytes() == noise
        assert "h\u00e9 {{there}}" in logs
        assert re.search(r'test_executors.py", line \d+, in work\n(.*\n)*.*BusyError: not now', logs)
        assert logs.count("Submitted") == 2
        assert len(logs) < len(noise)  # The result that Ray sends in its log is not shown.
        assert run.outputs[f"slow-{name}"].failure.error_type == "TimeoutError"
        assert not is_running(tmp_path / f"slow-{name}")
    assert list(servers.jobs.iterdir()) == []


def test_a_retry_attaches_to_the_job_and_a_stop_cancels_it(unfused, places, servers, tmp_path):
    with Workflow("attached") as wf:
        for name, settings in places.items():
            timed = {"timeout": PATIENCE} if name == "ray" else {}  # A pod runs a timed op in a second process.
            linger.options(name=name, retry=Retry(2, on=TransientError), **timed, **settings)(str(tmp_path / name))
    run = unfused.start(wf)
    eventually(lambda: all(is_running(tmp_path / name) and "Submitted" in run.logs(name) for name in places))
    if unfused.is_local:
        for pid in re.findall(r"waits in process (\d+)", run.logs()):
            os.kill(int(pid), signal.SIGKILL)
    else:
        kubectl("delete", "pod", "-l", f"workflows.argoproj.io/workflow={run.name}", "--wait=false")
    eventually(lambda: run.logs().count("Attached to") == len(places))
    assert all(is_running(tmp_path / name) for name in places)
    # Argo stops a pod that it still takes for pending by deleting it, which cancels nothing.
    eventually(lambda: unfused.is_local or [pod["phase"] for pod in unfused.pods(run)].count("Running") == len(places))
    run.stop()
    with pytest.raises(RunFailed):
        run.wait(PATIENCE)
    eventually(lambda: not any(is_running(tmp_path / name) for name in places))
    assert [(tmp_path / name).read_text() for name in places] == ["started\n"] * len(places)
    eventually(lambda: not servers.slurm("squeue", "-h") and not list(servers.jobs.iterdir()))


@op
def square_on_ray(numbers: list[int]) -> list[int]:
    import ray

    return ray.get([ray.remote(square).remote(number) for number in numbers])


def square(number):
    return number * number


@pytest.mark.parametrize("unfused", ["local"], indirect=True)
def test_a_resume_collects_what_ended_meanwhile_and_a_lost_job_is_submitted_anew(unfused, places, servers, tmp_path):
    with Workflow("resumed") as wf:
        for name, settings in places.items():
            wf.output(name, linger.options(name=name, **settings)(str(tmp_path / name)))
    run = unfused.start(wf)
    eventually(lambda: all(is_running(tmp_path / name) and "Submitted" in run.logs(name) for name in places))
    for pid in re.findall(r"waits in process (\d+)", run.logs()):
        os.kill(int(pid), signal.SIGKILL)
    with pytest.raises(RunFailed):
        run.wait(PATIENCE)
    for name in places:
        (tmp_path / f"{name}.enough").touch()
    eventually(lambda: not servers.slurm("squeue", "-h"))
    assert dict(wf.run(resume=run.name).outputs) == dict.fromkeys(places, 1)
    assert [(tmp_path / name).read_text() for name in places] == ["started\n"] * len(places)

    with Workflow("cancelled") as wf:
        retried = linger.options(retry=Retry(1, on=TransientError), **places["slurm"])
        wf.output("attempt", retried(str(tmp_path / "lost")))
        wf.output("squares", square_on_ray.options(**places["ray"])([2, 3]))
    run = unfused.start(wf)
    eventually(lambda: is_running(tmp_path / "lost"))
    servers.slurm("scancel", "--name=linger")
    eventually(lambda: (tmp_path / "lost").read_text().count("started") == 2)
    (tmp_path / "lost.enough").touch()
    assert dict(run.wait(PATIENCE).outputs) == {"attempt": 2, "squares": [4, 9]}
    assert "CANCELLED" in run.logs("linger")


@pytest.mark.parametrize("unfused", ["local"], indirect=True)
def test_a_host_must_be_known(unfused, places, servers, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    slurm = places["slurm"]["executor"]
    right = " ".join(servers.host_key().split()[:2])
    with Workflow("hosts", env={"MARK": "!"}) as wf:
        wf.output("result", catch(shout).options(**places["slurm"])("a"))
    for slurm.host_key in (None, servers.key.with_suffix(".pub").read_text()):
        assert wf.run().result.failure.message.endswith(f'host_key="{right}"')
    slurm.host_key = None
    write(".ssh/known_hosts", f"[127.0.0.1]:{slurm.port} {right}\n")
    assert wf.run().result.value == "A!"


class Subprocess(Executor):
    def __init__(self, **env):
        self.env = env

    def run(self, job):
        for path in Path(job.folder).rglob("*"):
            assert path.is_dir() or os.environ.get("TOKEN", "no token at all").encode() not in path.read_bytes()
        subprocess.run(job.command, cwd=job.folder, env={"PATH": os.environ["PATH"], **self.env}, check=True)


class Forgetful(Executor):
    def run(self, job): ...


@op
def shout(text: str) -> str:
    if not text:
        os._exit(3)
    return text.upper() + os.environ["MARK"] + os.environ.get("TOKEN", "")


def test_an_executor_of_a_few_lines(backend):
    with Workflow("own", executor=Subprocess(MARK="!")) as wf:
        wf.output("words", catch(shout).options(batch=3).map(["a", "", "b"]))
        wf.output("other", shout.options(executor=Subprocess(MARK="?"))("c"))
        wf.output("nothing", catch(shout).options(executor=Forgetful())("d"))
    outputs = backend.run(wf).outputs
    assert [it.value if it.ok else it.failure.error_type for it in outputs["words"]] == ["A!", "Crash", "B!"]
    assert outputs["other"] == "C?"
    assert "Forgetful ended without leaving" in outputs["nothing"].failure.message


@op(checkpoint=True, retry=1)
def train() -> str:
    saved = context().checkpoint / "epoch"
    if not saved.exists():
        saved.write_text("first")
        raise RuntimeError("interrupted")
    return saved.read_text()


def test_checkpoints_travel_and_secrets_do_not(monkeypatch):
    monkeypatch.setenv("TOKEN", os.urandom(8).hex())
    with Workflow("private", executor=Subprocess(MARK="!"), env={"TOKEN": Secret("api", "token")}) as wf:
        wf.output("word", shout("a"))
        wf.output("epoch", train())
    assert dict(wf.run().outputs) == {"word": "A!", "epoch": "first"}


def test_the_ops_module_is_imported_only_on_the_far_side(tmp_path, monkeypatch):
    write(
        "flow.py",
        """
        import os
        import subprocess
        from sugarflow import Executor, op

        SIDE = os.environ["SIDE"]

        class There(Executor):
            def run(self, job):
                subprocess.run(job.command, cwd=job.folder, env=dict(os.environ, SIDE="far"))

        @op(executor=There())
        def side() -> str:
            return SIDE
        """,
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SIDE", "laptop")
    import flow

    del sys.modules["flow"], os.environ["SIDE"]
    monkeypatch.setitem(sys.modules, "flow", flow)
    with Workflow("sides") as wf:
        wf.output("result", flow.side())
    assert wf.run().result == "far"


def test_dispatcher_without_ssh_or_a_scheduler(tmp_path):
    pytest.importorskip("dpdispatcher")
    shell = Dispatcher(scheduler="Shell", folder=str(tmp_path / "jobs"), python=sys.executable, poll=0.2)
    with Workflow("shell", executor=shell, env={"MARK": "!"}) as wf:
        linger.options(after=shout("a"))(str(tmp_path / "notes"))
    run = LocalBackend().start(wf)
    eventually(lambda: is_running(tmp_path / "notes"))
    run.stop()
    with pytest.raises(RunFailed):
        run.wait(PATIENCE)
    eventually(lambda: not is_running(tmp_path / "notes"))
    assert run.steps["shout"].status == "Succeeded"
    assert list((tmp_path / "jobs").iterdir()) == []


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Dispatcher("login", user="me", folder="/jobs", ssh={"password": "x"}), "SSH_PASSWORD"),
        (lambda: Dispatcher("login", folder="/jobs"), "user="),
        (lambda: Dispatcher(folder="jobs"), "absolute"),
        (lambda: Ray("ray://head:10001"), "dashboard"),
        (lambda: Ray("http://head:8265", runtime_env={"working_dir": "."}), "include="),
    ],
)
def test_bad_settings_are_refused_at_once(make, advice):
    with pytest.raises(ValueError, match=advice):
        make()
