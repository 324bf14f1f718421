"""Running a job as a whole process, for its time or its peak memory."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

TIME_LIMIT = 1800
failures: list[str] = []


class JobFailed(Exception):
    pass


@dataclass
class Job:
    command: list[str | Path]
    size: int = 0
    check: Callable[[str], None] | None = None  # Gets standard output, and raises JobFailed.
    variables: dict[str, str] = field(default_factory=dict)
    of_a_run: list[str | Path] | None = None  # Runs first, untimed. The command gets the name of the run.
    limit: float = TIME_LIMIT  # Seconds, after which it is killed and counts as failed.


def seconds(job: Job) -> float:
    with _running(job) as (process, started):
        process.wait()
        return time.perf_counter() - started


def peak_megabytes(job: Job) -> float:
    """The largest sum of proportional set sizes over the process tree, so that shared pages count once.

    Sampling takes processor time, so these runs are never the timed ones.
    """
    peak = 0
    with _running(job) as (process, _):
        while process.poll() is None:
            peak = max(peak, sum(map(_proportional_bytes, _tree(process.pid))))
            time.sleep(0.01)
    return peak / 1e6


def medians(
    title: str, jobs: Mapping[str, Job], repeats: int, measure: Callable[[Job], float] = seconds
) -> dict[str, float | None]:
    """Each job's median, or None if it failed. The jobs take turns, so that drift affects them alike."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name in list(samples):
            print(f"{title}: {name}", file=sys.stderr)
            try:
                samples[name].append(measure(jobs[name]))
            except JobFailed as error:
                record_failure(f"{title}: {name}", error)
                del samples[name]
    return {name: statistics.median(samples[name]) if name in samples else None for name in jobs}


def record_failure(title: str, error: JobFailed) -> None:
    print(f"{title} failed: {error}", file=sys.stderr)
    failures.append(title)


@contextmanager
def _running(job: Job) -> Iterator[tuple[subprocess.Popen, float]]:
    # The caller's settings could lead to other code than the installed, or to another cluster than KUBECONFIG's.
    ignored = ("PYTHON", "SUGARFLOW_", "DFLOW_", "ARGO_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    if "KUBECONFIG" in variables:  # The job runs in another folder.
        variables["KUBECONFIG"] = os.pathsep.join(map(os.path.abspath, variables["KUBECONFIG"].split(os.pathsep)))
    # dflow and KFP start their steps with the `python3` on PATH.
    variables["PATH"] = os.pathsep.join([str(Path(job.command[0]).parent), os.environ["PATH"]])
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        variables.update({"TMPDIR": folder, "SIZE": str(job.size), **job.variables})
        command = job.command
        if job.of_a_run:
            subprocess.run(job.of_a_run, cwd=folder, env=variables, capture_output=True, check=True)
            command = [*command, *os.listdir(Path(folder, ".sugarflow/runs"))]
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        # wait(timeout) polls, which would round the times up.
        deadline = threading.Timer(job.limit, _kill, [process])
        deadline.start()
        try:
            yield process, started
        finally:
            deadline.cancel()
            _kill(process)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise JobFailed(f"exit code {process.returncode}\n{errors.read()[-1500:]}")
        if job.check:
            job.check(output.read())


def _kill(process: subprocess.Popen) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _tree(root: int) -> list[int]:
    children = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It has just ended.
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(pid))
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    return tree


def _proportional_bytes(pid: int) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0
