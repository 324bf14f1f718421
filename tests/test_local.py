"""What is particular to runs on this machine."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import eventually, python, statuses, sugarflow, write

from sugarflow import RunFailed, Workflow, attach, op, when, workflow


@op
def meet(me: str, other: str) -> int:
    Path(me).touch()
    while not Path(other).exists():
        time.sleep(0.01)
    return os.getpid()


@op
def add(a: int, b: int = 1) -> int:
    return a + b


def test_independent_steps_run_side_by_side_in_other_processes(tmp_path):
    one, other = str(tmp_path / "one"), str(tmp_path / "other")
    with Workflow(timeout=60) as wf:
        wf.output("result", [meet(one, other), meet(other, one)])
    assert len({*wf.run().result, os.getpid()}) == 3


def test_inline_runs_in_this_process_and_leaves_it_as_it_was(tmp_path):
    seen = []

    @op
    def look() -> None:
        seen.append((os.getpid(), os.listdir()))
        os.environ["LEFT_BEHIND"] = "yes"

    with Workflow() as wf:
        look()
    wf.run(inline=True)
    assert seen == [(os.getpid(), [])]
    assert (Path.cwd(), os.environ.get("LEFT_BEHIND")) == (tmp_path, None)


def test_each_attempt_is_recorded_with_its_digests(tmp_path, monkeypatch):
    monkeypatch.delenv("SUGARFLOW_HOME")
    with Workflow("kept") as wf:
        wf.output("sum", add(add(1), 2))
    run = wf.run()
    folder = tmp_path / ".sugarflow" / "runs" / run.name
    summary = json.loads((folder / "run.json").read_text())
    records = [json.loads(line) for line in (folder / "attempts.jsonl").read_text().splitlines()]
    first, second = (record for record in records if record["status"] == "Succeeded")
    assert (summary["format"], summary["status"], summary["version"]) == (1, "Succeeded", first["version"])
    assert (first["step"], first["attempt"], first["outputs"], list(second["inputs"])) == (
        "add",
        1,
        {"result": 2},
        ["a", "b"],
    )
    assert first["code"] == second["code"]
    assert first["identity"] != second["identity"]
    assert dict(attach(run.name).outputs) == {"sum": 4}


@op
def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_crash_fails_that_step_and_not_the_runner():
    with Workflow() as wf:
        die()
        add(add(1))
    with pytest.raises(RunFailed, match="killed by signal 9") as caught:
        wf.run()
    assert statuses(caught.value.run) == {"die": "Failed", "add": "Succeeded", "add-2": "Succeeded"}


def test_target_runs_only_what_a_value_needs():
    @workflow
    def both(a: int) -> tuple[int, int]:
        return add(a), add(a, 10)

    with Workflow() as wf:
        first = add(1)
        pair = both(first)
        with when(first > 0):
            die()
        add(pair[1])
    run = wf.run(target=pair[0] * 2)
    assert (run.result, sorted(run.steps)) == (6, ["add", "both/add"])


SLEEPER = """
    import os, subprocess, sys, time
    from pathlib import Path
    from sugarflow import Workflow, op

    @op
    def sleep(report: str) -> None:
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path(report).write_text(f"{os.getppid()} {os.getpid()} {child.pid}\\n")
        time.sleep(600)

    with Workflow() as wf:
        sleep(os.path.abspath("pids"))
    wf.run()
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("how", [[], ["-m", "sugarflow", "run"]], ids=["python", "command"])
def test_ending_the_runner_leaves_no_process(how, number):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    runner = subprocess.Popen([sys.executable, *how, write("sleeper.py", SLEEPER)], preexec_fn=hear_ctrl_c)
    pids = eventually(lambda: Path("pids").exists() and Path("pids").read_text()).split()
    runner.send_signal(number)
    assert runner.wait() in (130, -number)
    assert eventually(lambda: not any(map(is_running, pids)), 60)
    if number == signal.SIGINT:
        assert json.loads(sugarflow("list", "--local", "--json").stdout)[0]["status"] == "Failed"


def test_cancelling_arun_stops_the_run(tmp_path):
    with Workflow() as wf:
        meet(str(tmp_path / "started"), "never")

    async def main():
        task = asyncio.create_task(wf.arun())
        await asyncio.to_thread(eventually, Path("started").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    [name] = os.listdir(".sugarflow/runs")
    assert attach(name).steps["meet"].failure.error_type == "Stopped"


@op
def count_up(stop: int) -> Iterator[int]:
    yield from range(stop)


@op
def total(numbers: Iterator[int]) -> int:
    return sum(numbers)


def test_a_map_of_100_000_items():
    with Workflow() as wf:
        wf.output("result", total(add.map(count_up(100_000))))
    assert wf.run().result == 100_000 * 100_001 // 2


def test_steps_run_without_fork():
    write("nofork/sitecustomize.py", "import os\ndel os.fork, os.killpg, os.setpgid\n")
    flow = write(
        "flow.py",
        """
        import os, time
        from sugarflow import catch, op, workflow

        SEEN = []

        @op(timeout=2)
        def step(x: int) -> int:
            assert not hasattr(os, "fork")
            SEEN.append(x)
            time.sleep(600 * (x == 1))
            return len(SEEN) if x else os._exit(3)

        @workflow
        def flow() -> list[object]:
            return [step(step(2) + 1), catch(step)(0).failure.error_type, catch(step)(1).failure.error_type]

        print(flow())
        """,
    )
    paths = os.pathsep.join(filter(None, [os.path.abspath("nofork"), os.environ.get("PYTHONPATH")]))
    assert python(flow, env={**os.environ, "PYTHONPATH": paths}).stdout == "[1, 'Crash', 'TimeoutError']\n"


PUBLISHING = """
    from sugarflow import *

    @op
    def report(by: int, data: Path) -> Path:
        command("cp", data, "report")
        Path("report").write_text(str(1 / by))
        return Path("report")

    @workflow
    def flow(data: Path, by: int = 0) -> str:
        return publish(report(by, data), "s3://lake/report", {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
"""


def test_a_resumed_trial_keeps_its_redirects_and_a_missing_folder_or_file_is_refused():
    write("flow.py", "\n    from pathlib import Path" + PUBLISHING)
    trial = ["run", "flow.py", "--redirect", "s3://lake=lake", "-p"]
    assert "no folder" in sugarflow(*trial, "data=flow.py", code=2).stderr
    Path("lake").mkdir()
    assert "command line  The input 'data'" in sugarflow(*trial, "data=absent", code=2).stderr
    assert "ZeroDivisionError" in sugarflow(*trial, "data=flow.py", code=1).stderr
    sugarflow("resume", *os.listdir(".sugarflow/runs"), "-p", "by=2")
    assert Path("lake/report").read_text() == "0.5"
