"""sugarflow alone, mostly from the command line, at a size and at ten times that. Linear growth is at most 10x."""

from collections.abc import Callable
from pathlib import Path

from checks import Check, graph_has, manifest_has, map_result, result_is, status_has
from environments import JOBS, command_line, program
from measuring import Job, medians, peak_megabytes
from tables import duration, memory, print_table, ratio

TOOLS = ("sugarflow",)
REPEATS = 3
AT_SCALE = "at_scale.py"
STATUS: list[str | Path] = [program("sugarflow", "sugarflow"), "status"]


def _run(workflow: str, file: str = AT_SCALE) -> list[str | Path]:
    return command_line("run", workflow, "--json", file=file)


def _validate(module: str, workflow: str) -> list[str | Path]:
    """From Python, since the command would report that these sizes do not fit Argo."""
    code = f"import sys; sys.path.insert(0, {str(JOBS)!r}); import {module}; {module}.{workflow}.validate()"
    return [program("sugarflow"), "-c", code]


# Title, command, the check for a size, the smaller size, and that size with --quick.
CASES: list[tuple[str, list[str | Path], Callable[[int], Check | None], int, int]] = [
    ("`validate()` of layers", _validate("with_sugarflow", "layers"), lambda size: None, 2000, 20),
    ("`validate()` of merged branches", _validate("at_scale", "branches_and_loops"), lambda size: None, 500, 5),
    ("graph layers", command_line("graph", "layers"), graph_has, 2000, 20),
    ("render layers", command_line("render", "layers"), manifest_has, 2000, 20),
    ("status of a map", STATUS, status_has, 5000, 20),
    ("chain", _run("chain", "with_sugarflow.py"), result_is, 20, 2),
    ("long chain", _run("chain", "with_sugarflow.py"), result_is, 200, 5),
    ("chain of files", _run("chain_of_files"), result_is, 20, 2),
    ("map", _run("fan_out", "with_sugarflow.py"), map_result, 100, 10),
    ("large map", _run("fan_out", "with_sugarflow.py"), map_result, 100_000, 200),
    ("map over files", _run("map_over_files"), map_result, 1000, 10),
    ("loop, turns", _run("count_up"), result_is, 100, 2),
    ("small files in a folder", _run("files_in_folder"), map_result, 1000, 10),
    ("small files in a list", _run("files_in_list"), map_result, 1000, 10),
    ("one file, MB", _run("large_file"), result_is, 100, 1),
    ("nested workflows, depth", _run("nesting"), result_is, 10, 2),
    ("stream, items", _run("stream"), map_result, 100_000, 100),
]


def report(quick: bool, repeats: int) -> None:
    rows = []
    for title, command, check, full_size, quick_size in CASES:
        smaller = quick_size if quick else full_size
        before = _run("fan_out", "with_sugarflow.py") if command is STATUS else None
        jobs = {f"{size:,}": Job(command, size, check(size), of_a_run=before) for size in (smaller, 10 * smaller)}
        times = medians(title, jobs, repeats)
        working = {name: job for name, job in jobs.items() if times[name]}
        peaks = dict.fromkeys(jobs) | medians(f"{title}, memory", working, 1, peak_megabytes)
        rows.append([title, " → ".join(jobs), *_growth(duration, *times.values()), *_growth(memory, *peaks.values())])
    print_table(["Job", "Size", "Time", "Growth", "Peak memory of all processes", "Growth"], rows)


def _growth(show: Callable[[float | None], str], before: float | None, after: float | None) -> list[str]:
    return [f"{show(before)} → {show(after)}", ratio(after, before)]
