"""Import, render and run on this machine, against the fastest peer. Hera has no local mode."""

from collections.abc import Iterator

from checks import Check, manifest_has, map_result, result_is
from environments import JOBS, command_line, program, script
from measuring import Job, medians, peak_megabytes
from tables import WAYS, duration, memory, print_table, ratio, verdict

TOOLS = ("sugarflow", "hera", "dflow", "kfp")
REPEATS = 5
MEMORY_TARGET = 300
TIME_LIMIT = 60  # KFP's local map sometimes spins for ever.
POOL = "ProcessPoolExecutor"
IMPORTS = {
    "sugarflow": "from sugarflow import op, workflow",
    "hera": "from hera.workflows import DAG, Workflow, script",
    "dflow": "from dflow import Step, Workflow; from dflow.python import OP, PythonOPTemplate",
    "kfp": "from kfp.dsl import component, pipeline",
}


def report(quick: bool, repeats: int) -> None:
    imports = {
        "Python" if tool == "sugarflow" else tool: Job([program(tool), "-c", statement])
        for tool, statement in IMPORTS.items()
    }
    medians("warm the disk cache", imports, 1)
    rows = [*_compared("import", imports, 10, repeats)]
    for size in [20] if quick else [20, 200, 2000]:
        jobs = _jobs("render", "layers", size, manifest_has(size), "hera", "dflow", "kfp")
        rows += _compared(f"render layers of {size:,}", jobs, 5, repeats)

    size = 3 if quick else 20
    rows += _compared(
        f"local chain of {size}", _jobs("run", "chain", size, result_is(size), "dflow", "kfp"), 10, repeats
    )
    size = 4 if quick else 100
    jobs = _jobs("run", "fan_out", size, map_result(size), "dflow", "kfp")
    rows += _compared(f"local map of {size}", jobs, 10, repeats)

    size = 1000 if quick else 100_000
    title, jobs = f"local map of {size:,}", _jobs("run", "fan_out", size, map_result(size))
    jobs[POOL] = Job([program("sugarflow"), JOBS / "with_process_pool.py"], size, map_result(size))
    rows += _compared(title, jobs, 2, repeats)
    print_table(["Job", "Peers, fastest first", "From", "sugarflow", "Speed-up", "Target", "Met"], rows)

    peaks = medians(f"{title}, memory", jobs, 1, peak_megabytes)
    target = f"under {MEMORY_TARGET} MB"
    print_table(
        ["Peak memory of all processes", POOL, "From", "sugarflow", "Target", "Met"],
        [
            [title, memory(peaks[POOL]), way, memory(peak), target, verdict(peak and peak < MEMORY_TARGET)]
            for way, peak in peaks.items()
            if way in WAYS
        ],
    )


def _jobs(action: str, workflow: str, size: int, check: Check, *peers: str) -> dict[str, Job]:
    commands = {
        "Python": script("sugarflow", action, workflow),
        "command line": command_line(action, workflow, *(["--json"] if action == "run" else [])),
        **{peer: script(peer, action, workflow) for peer in peers},
    }
    return {name: Job(command, size, check, limit=TIME_LIMIT) for name, command in commands.items()}


def _compared(title: str, jobs: dict[str, Job], target: float, repeats: int) -> Iterator[list[str]]:
    times = medians(title, jobs, repeats)
    peers = sorted((name for name in times if name not in WAYS), key=lambda name: times[name] or float("inf"))
    listed, fastest = ", ".join(f"{name} {duration(times[name])}" for name in peers), times[peers[0]]
    for way, ours in times.items():
        if way in WAYS:
            met = ours and fastest and fastest / ours >= target
            yield [title, listed, way, duration(ours), ratio(fastest, ours), f"{target}x", verdict(met)]
