"""Fan-out and streams."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import TypedDict

import pytest

from sugarflow import Workflow, argo_range, context, each, merge, op, otherwise, when, workflow


@op
def numbers(count: int) -> list[int]:
    return list(range(count))


@op
def times(x: int, factor: int = 2) -> int:
    return x * factor


@op
def total(values: Iterable[int]) -> int:
    return sum(values)


def test_lists_of_any_origin_and_length(backend):
    with Workflow("lists") as wf:
        given, count = wf.input("given", list[int]), wf.input("count", int)
        made = numbers(count)
        wf.output("given", times.map(given))
        wf.output("literal", times.map([2**70], factor=-1))
        wf.output("empty", times.map(numbers(0)))
        wf.output("nothing", each(lambda x: times(times(x)), []))
        wf.output("zipped", times.map(times.map(made), argo_range(count)))
        wf.output("sliced", times.map(made[1:]))
        wf.output("pure", total(each(lambda x, y: x * 10 + y, given, made)))
    assert dict(backend.run(wf, {"given": [5, 4, 3], "count": 3}).outputs) == {
        "given": [10, 8, 6],
        "literal": [-(2**70)],
        "empty": [],
        "nothing": [],
        "zipped": [0, 2, 8],
        "sliced": [2, 4],
        "pure": 123,
    }


def test_lists_of_unequal_length_fail_the_run(backend):
    with Workflow("unequal") as wf:
        times.map(numbers(0), [1, 2])
    error = backend.fail(wf)
    assert (error.step, error.failures[0].error_type) == ("times", "ValueError")
    assert "equally long, but their lengths are [0, 2]" in str(error)


class Part(TypedDict):
    size: int
    file: Path


@op
def make_files(count: int) -> list[Path]:
    for at in range(count):
        Path(f"{at}.txt").write_text(f"file {at}")
    return [Path(f"{at}.txt") for at in range(count)]


def texts_in_the_pod():
    return sorted(path.read_text() for path in Path("/sugarflow").glob("in-*/**/*.txt"))


@op
def shout(file: Path) -> Part:
    Path("out.txt").write_text(file.read_text().upper())
    return {"size": len(texts_in_the_pod()), "file": Path("out.txt")}


@op
def join(files: list[Path]) -> str:
    return "|".join(file.read_text() for file in files)


def test_files_come_back_in_order_and_a_pod_loads_only_its_own(backend):
    def twice(file):
        return shout(shout(file)["file"])

    with Workflow("files") as wf:
        files = make_files(12)
        parts = shout.map(files)
        again = shout.map(each(lambda part: part["file"], parts))
        wf.output("parts", again)
        wf.output("joined", join(each(lambda part: part.file, again)))
        wf.output("sizes", each(lambda part: part["size"], parts))
        wf.output("stepwise", each(twice, make_files(2)))
    run = backend.run(wf)
    expected = [f"FILE {at}" for at in range(12)]
    assert [(part["file"].name, part["file"].read_text()) for part in run.outputs["parts"]] == [
        ("out.txt", text) for text in expected
    ]
    assert run.outputs["joined"] == "|".join(expected)
    assert [part["file"].read_text() for part in run.outputs["stepwise"]] == expected[:2]
    if backend.has_a_pod_a_step:
        assert run.outputs["sizes"] == [1] * 12
        assert [part["size"] for part in (*run.outputs["parts"], *run.outputs["stepwise"])] == [1] * 14
        assert len(backend.pods(run)) == len(run.steps)


@op
def label(row: int, column: int, prefix: str) -> Path:
    Path("cell.txt").write_text(f"{prefix}{row}{column}")
    return Path("cell.txt")


@workflow
def row_of(row: int, prefix: str) -> list[Path]:
    return each(lambda column: label(row, column, prefix), argo_range(row))


def test_maps_nest_and_use_outer_values(backend):
    with Workflow("nested") as wf:
        prefix = join([label(0, 0, "p")])
        wf.output("cells", row_of.map(numbers(3), prefix=prefix))
        wf.output("doubled", each(lambda row: times.map(row), wf.input("rows", list[list[int]])))
    run = backend.run(wf, {"rows": [[1, 2], [], [2**70]]})
    assert [[cell.read_text() for cell in row] for row in run.outputs["cells"]] == [[], ["p0010"], ["p0020", "p0021"]]
    assert run.outputs["doubled"] == [[2, 4], [], [2**71]]
    assert {"row_of/2/each/1/label", "each/0/times/1"} < set(run.steps)


@op(retry=2)
def flaky(x: int) -> Path:
    Path("out").mkdir()
    Path("out", f"attempt-{context().attempt}").touch()
    if context().attempt <= x:
        raise ValueError("not yet")
    return Path("out")


@pytest.mark.parametrize("batch", [None, 2])
def test_a_retried_item_counts_once_and_leaves_nothing(backend, batch):
    with Workflow("retried") as wf:
        wf.output("result", flaky.options(batch=batch).map([1, 0, 2]))
    run = backend.run(wf)
    assert [os.listdir(folder) for folder in run.result] == [["attempt-2"], ["attempt-1"], ["attempt-3"]]
    assert {path: step.attempts for path, step in run.steps.items()} == {"flaky/0": 2, "flaky/1": 1, "flaky/2": 3}


@op
def page(x: int) -> str:
    return f"{x:04}" * 512


@op
def pages_are_whole(pages: list[str]) -> bool:
    return pages == [f"{x:04}" * 512 for x in range(len(pages))]


@pytest.mark.slow
def test_200_items_of_2_kb_gather_whole(backend):
    with Workflow("pages") as wf:
        pages = page.options(parallelism=12).map(argo_range(200))
        wf.output("whole", pages_are_whole(pages))
        wf.output("pages", pages)
    run = backend.run(wf)
    assert run.outputs["whole"]
    assert run.outputs["pages"] == [page(x) for x in range(200)]
    assert not backend.has_a_pod_a_step or len(backend.pods(run)) == 201


def signed(x):
    with when(x % 2 == 0):
        even = times(x)
    with otherwise():
        odd = times(x, -1)
    return merge(even, odd)


def test_batches_give_the_same_results_from_fewer_pods(backend):
    with Workflow("batches") as wf:
        wf.output("sum", total(times.options(batch=25_000).map(numbers(50_000))))
        wf.output("signed", each(signed, numbers(7), batch=4))
        wf.output("files", each(lambda part: part["file"], shout.options(batch=3).map(make_files(5))))
    run = backend.run(wf)
    assert run.outputs["sum"] == 49_999 * 50_000
    assert run.outputs["signed"] == [0, -1, 4, -3, 8, -5, 12]
    assert [file.read_text() for file in run.outputs["files"]] == [f"FILE {at}" for at in range(5)]
    assert [run.steps[path].status for path in ("times/49999", "signed/5/times", "signed/5/times-2")] == [
        "Succeeded",
        "Skipped",
        "Succeeded",
    ]
    assert run.steps["times/777"].outputs["result"] == 1554
    assert not backend.has_a_pod_a_step or len(backend.pods(run)) == 4 + 2 + 2 + 2


def test_parallelism_limits_the_items_that_run_at_once(backend):
    @op
    def nap(x: int) -> None:
        import time

        time.sleep(0.3)

    with Workflow("one-by-one") as wf:
        nap.options(parallelism=1).map([1, 2, 3])
    steps = sorted(backend.run(wf).steps.values(), key=lambda step: step.started)
    assert len(steps) == 3
    assert all(earlier.finished <= later.started for earlier, later in pairwise(steps))


@op
def count_up(stop: int) -> Iterator[int]:
    yield from range(stop)


@op
async def squares(values: Iterator[int]) -> AsyncIterator[int]:
    for value in values:
        yield value * value


@op
def two_passes(values: Iterable[int]) -> tuple[int, int]:
    return sum(values), max(values, default=-1)


@op
def one_file_again_and_again() -> Iterator[Path]:
    for text in "abc":
        Path("same.txt").write_text(text)
        yield Path("same.txt")


def test_streams_are_read_lazily_passed_on_and_mapped(backend):
    with Workflow("streams") as wf:
        stream = squares(count_up(20_000))
        wf.output("passes", two_passes(stream))
        wf.output("batched", total(times.options(batch=10_000).map(stream)))
        wf.output("mapped", times.map(count_up(3)))
        wf.output("empty", two_passes(count_up(0)))
        wf.output("stream", count_up(4))
        wf.output("files", join(one_file_again_and_again()))
    outputs = backend.run(wf).outputs
    expected = sum(x * x for x in range(20_000))
    assert (outputs["passes"], outputs["batched"]) == ((expected, 19_999**2), 2 * expected)
    assert (outputs["mapped"], outputs["empty"], outputs["files"]) == ([0, 2, 4], (0, -1), "a|b|c")
    assert list(outputs["stream"]) == [0, 1, 2, 3]
