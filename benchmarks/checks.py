"""What a job must have printed for its time to count."""

import json
import re
import subprocess
from collections.abc import Callable

from environments import HERE, program
from measuring import JobFailed

Check = Callable[[str], None]


def result_is(expected: int) -> Check:
    """Scripts print the number last, and the command line prints an object of outputs."""

    def check(output: str) -> None:
        try:
            value = json.loads(output.splitlines()[-1])
        except IndexError, ValueError:
            raise JobFailed(f"no result in {output[-200:]!r}") from None
        _compare("result", value.get("result") if isinstance(value, dict) else value, expected)

    return check


def map_result(size: int) -> Check:
    return result_is(sum(range(1, size + 1)))


def manifest_has(steps: int) -> Check:
    def check(output: str) -> None:
        # In another process, because the Python that runs the benchmarks may lack PyYAML.
        command = [program("sugarflow"), HERE / "count_steps.py"]
        counted = subprocess.run(command, input=output, capture_output=True, text=True)
        if counted.returncode:
            raise JobFailed(f"not a manifest\n{counted.stderr[-500:]}")
        _compare("number of steps", int(counted.stdout), steps)

    return check


def graph_has(steps: int) -> Check:
    return lambda output: _compare("number of steps", len(set(re.findall(r"\badd(?:-\d+)?\b", output))), steps)


def status_has(*items: int) -> Check:
    """How many items of each mapped op have succeeded."""
    return lambda output: _compare("number of items", tuple(map(int, re.findall(r"(\d+) of \d+ succ", output))), items)


def _compare(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise JobFailed(f"the {what} is {found!r}, not {expected}")
