"""Jobs that no peer runs. Usage: SIZE=n sugarflow run at_scale.py:WORKFLOW"""

import os
from collections.abc import Iterator
from pathlib import Path

from sugarflow import argo_range, each, loop, merge, op, otherwise, when, workflow

SIZE = int(os.environ["SIZE"])
MEGABYTE = 1_000_000


@op
def increment(value: int) -> int:
    return value + 1


@op
def write_files(count: int) -> list[Path]:
    paths = [Path(f"{number}.txt") for number in range(count)]
    for number, path in enumerate(paths, 1):
        path.write_text(str(number))
    return paths


@op
def write_folder(count: int) -> Path:
    folder = Path("numbers")
    folder.mkdir()
    for number in range(1, count + 1):
        (folder / f"{number}.txt").write_text(str(number))
    return folder


@op
def negate_file(path: Path) -> Path:
    negated = Path("negated.txt")
    negated.write_text(str(-int(path.read_text())))
    return negated


@op
def sum_files(paths: list[Path]) -> int:
    return sum(int(path.read_text()) for path in paths)


@op
def sum_folder(folder: Path) -> int:
    return sum(int(path.read_text()) for path in folder.iterdir())


@op
def write_large(megabytes: int) -> Path:
    path, block = Path("large.bin"), os.urandom(MEGABYTE)
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(block)
    return path


@op
def count_megabytes(path: Path) -> int:
    with path.open("rb") as file:
        return sum(map(len, iter(lambda: file.read(MEGABYTE), b""))) // MEGABYTE


@op
def produce(count: int) -> Iterator[int]:
    yield from range(1, count + 1)


@op
def consume(values: Iterator[int]) -> int:
    return sum(values)


@workflow
def map_over_files() -> int:
    return -sum_files(negate_file.map(write_files(SIZE)))


@workflow
def chain_of_files() -> int:
    path = write_files(1)[0]
    for _ in range(SIZE // 2):
        path = negate_file(negate_file(path))
    return sum_files([path]) * SIZE


@workflow
def branches_and_loops() -> int:
    value = increment(0)
    for _ in range(SIZE):
        with when(value > 1):
            larger = loop(increment, value, until=lambda it: it > 0, limit=2)
        with otherwise():
            smaller = increment(value)
        value = increment(merge(larger, smaller))
    return value


@workflow
def count_up() -> int:
    return loop(increment, 0, until=lambda value: value >= SIZE, limit=SIZE)


@workflow
def files_in_folder() -> int:
    return sum_folder(write_folder(SIZE))


@workflow
def files_in_list() -> int:
    return sum_files(write_files(SIZE))


@workflow
def large_file() -> int:
    return count_megabytes(write_large(SIZE))


@workflow
def stream() -> int:
    return consume(produce(SIZE))


def around(inner):
    @workflow
    def level(value: int) -> int:
        return inner(increment(value))

    return level


@workflow
def nesting() -> int:
    outermost = increment
    for _ in range(SIZE - 1):
        outermost = around(outermost)
    return outermost(0)


@workflow(name=os.environ.get("WORKFLOW_NAME"))
def mostly_skipped() -> None:
    """Five of Argo's nodes for each item, and few pods. The second image keeps the items from sharing a pod."""

    def item(number: int) -> None:
        with when(number < 5):
            increment.options(image="python:3.11")(increment(increment(number)))

    each(item, argo_range(SIZE // 5))
