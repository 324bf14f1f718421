"""Under strict mypy and strict pyright, right wiring is clean and wrong wiring is flagged."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, python, write

WIRING = """
    from collections.abc import AsyncIterator, Iterator
    from pathlib import Path
    from typing import TypedDict

    from typing import assert_type

    from sugarflow import OP, Op, Outcome, Retry, Run, Workflow, catch, cleanup, each, loop, op, successes, workflow

    class Trained(TypedDict):
        score: float
        model: Path

    @op(cpu=2, retry=Retry(2, backoff="1s"))
    def train(rate: float, epochs: int = 1) -> Trained: ...

    @OP.function
    async def fetch(url: str) -> int: ...

    @op
    async def ticks() -> AsyncIterator[int]:
        yield 1

    @op
    def show(score: float) -> str: ...

    def twice(step: Op[[str], int]) -> int:
        return step("a") + step.options(name="again")("b")

    @workflow(image="python:3.12-slim")
    def sweep(rates: list[float]) -> list[str]:
        return each(lambda trained: show(trained["score"]), train.map(rates, epochs=3))

    with Workflow() as wf:
        assert_type(wf.input("rates", list[float], default=[0.1]), list[float])
        assert_type(twice(fetch), int)
        assert_type(ticks(), Iterator[int])
        assert_type(train.map([0.1], [2]), list[Trained])
        assert_type(sweep.options(fuse=True).map([[0.1]]), list[list[str]])
        assert_type(catch(fetch)("a"), Outcome[int])
        assert_type(successes(catch(fetch).map(["a"])), list[int])
        assert_type(loop(str.upper, "", until=bool, limit=2), str)
        with cleanup(show, 1.0):
            train(rat=0.1)  # wrong
            train("fast")  # wrong
            train(0.1)["scroe"]  # wrong
            train()  # wrong
            train.map(["fast"])  # wrong
            train.map([0.1], epochs="3")  # wrong
            sweep.map([0.1])  # wrong
            show(catch(fetch)("a"))  # wrong
            train.options(memroy="1Gi")  # wrong
        with cleanup(show, "high"):  # wrong
            sweep(["fast"])  # wrong

    @op(cpus=2)  # wrong
    def other() -> None: ...

    Workflow(retries=3)  # wrong
    assert_type(sweep.submit({"rates": [0.1]}).wait(), Run[list[str]])
    assert_type(sweep([0.1]), list[str])
""".replace(": ...\n", ":\n        raise NotImplementedError\n")


def mypy(files):
    output = python("-m", "mypy", "--strict", "--cache-dir", "cache", *files, code=None).stdout
    return {(Path(file).name, int(line)) for file, line in re.findall(r"(?m)^(.+?):(\d+): error", output)}, output


def pyright(files):
    write("pyrightconfig.json", json.dumps({"typeCheckingMode": "strict", "extraPaths": [str(ROOT / "src")]}))
    output = python("-m", "pyright", "--pythonpath", sys.executable, "--outputjson", *files, code=None).stdout
    found = json.loads(output)["generalDiagnostics"]
    return {(Path(it["file"]).name, it["range"]["start"]["line"] + 1) for it in found}, [it["message"] for it in found]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_examples_are_clean_and_each_mistake_is_flagged(checker):
    examples = [path for path in (ROOT / "examples").glob("*.py") if "Artifact(" not in path.read_text()]
    assert not [path for path in examples if re.search("type: ignore|pyright:", path.read_text())]
    wiring = write("wiring.py", WIRING)
    flagged, output = checker([wiring, *(shutil.copy(path, ".") for path in examples)])
    lines = wiring.read_text().splitlines()
    # Checkers blame a bad decorator on either of its lines.
    flagged = {
        (file, line - lines[line - 1].startswith("def other") if file == wiring.name else line)
        for file, line in flagged
    }
    assert flagged == {(wiring.name, at) for at, line in enumerate(lines, 1) if line.endswith("# wrong")}, output
