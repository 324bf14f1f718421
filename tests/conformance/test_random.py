"""Seeded random workflows of all the constructs, each compared with the same program in plain Python."""

import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import pytest
from manifest_rules import check_outputs_exist
from support import PATIENCE, LocalBackend, manifest_of

from sugarflow import (
    Workflow,
    argo_range,
    catch,
    cleanup,
    context,
    each,
    loop,
    merge,
    op,
    otherwise,
    successes,
    when,
    workflow,
)


class Parts(TypedDict):
    low: int
    items: list[int]


@op
def add(a: int, b: int) -> int:
    return a + b


@op(retry=1)
def flaky(a: int) -> int:
    if context().run and context().attempt == 1 and a % 2:
        raise OSError("once")
    return a * 2**40


@op
def picky(a: int) -> int:
    if a % 3 == 0:
        raise ValueError(a)
    return -a


@op
def split(a: int) -> Parts:
    return {"low": a % 5, "items": [a + at for at in range(a % 3)]}


@op
def stream(items: list[int]) -> Iterator[int]:
    yield from reversed(items)


@op
def weigh(items: list[int]) -> int:
    return sum(at * item for at, item in enumerate(items, 1))


@op
def write(a: int) -> Path:
    Path("out.txt").write_text(str(a))
    return Path("out.txt")


@op
def read(files: list[Path]) -> list[int]:
    return [int(file.read_text()) for file in files]


class Program:
    """Makes the same random choices whichever subclass gives them meaning. Kinds are "int", "list" and "file"."""

    def value(self, seed, kind, depth, known):
        rng = random.Random(seed)
        seeds = [rng.random() for _ in range(4)]

        def part(at, kind="int", *more):
            return self.value(seeds[at], kind, depth - 1, [*known, *more])

        def fresh(at, *more):  # A value that is made inside the block.
            number = part(at, "int", *more) + 1
            return number if kind == "int" else self.write(number) if kind == "file" else split(number)["items"]

        def condition():
            number, limit = part(3), rng.randint(-2, 4)
            return rng.choice([lambda: number > limit, lambda: number % 2 == 0, lambda: number != known[0]])()

        if depth <= 0:
            number = rng.choice(known)
            return number if kind == "int" else self.write(number) if kind == "file" else [number, rng.randint(-9, 9)]
        batch = rng.choice([{}, {}, {"batch": 2}])
        choices = [
            lambda: self.branch(condition(), lambda: fresh(0), lambda: fresh(1)),
            lambda: self.branch(condition(), lambda: fresh(0), None, part(1, kind)),
            lambda: self.loop(lambda n: fresh(0, n), part(1, kind), rng.randint(1, 2)),
            lambda: self.nested(lambda n: part(0, kind, n), part(1)),
            lambda: self.guarded(lambda: part(0, kind), known[0]),
        ]
        choices += {
            "int": [
                lambda: add(part(0), part(1)),
                lambda: (part(0) * rng.randint(-3, 3) - part(1)) // 2,
                lambda: flaky(part(0)),
                lambda: split(part(0))["low"],
                lambda: weigh(part(0, "list")),
                lambda: weigh(part(0, "list")),
                lambda: weigh(self.read([part(0, "file")])),
                lambda: self.caught(part(0), known[0]),
            ],
            "list": [
                lambda: add.options(**batch).map(part(0, "list"), b=part(1)),
                lambda: each(lambda n: part(0, "int", n), self.as_list(part(1, "list")), **batch),
                lambda: self.read(each(lambda n: part(0, "file", n), self.as_list(part(1, "list")), **batch)),
                lambda: each(lambda n: weigh(part(0, "list", n)), argo_range(part(1) % 3)),
                lambda: successes(catch(picky).options(**batch).map(part(0, "list"))),
                lambda: flaky.map(stream(part(0, "list"))),
                lambda: each(lambda parts: parts["low"], split.map(part(0, "list"))),
            ],
            "file": [lambda: self.write(part(0))],
        }[kind]
        return rng.choice(choices)()

    def as_list(self, items):
        return items


class InPython(Program):
    def write(self, number):
        return str(number)

    def read(self, files):
        return list(map(int, files))

    def branch(self, condition, then, other, default=None):
        return then() if condition else other() if other else default

    def loop(self, body, value, turns):
        for turn in range(turns):
            value = body(turn)
        return value

    def nested(self, body, number):
        return body(number)

    def guarded(self, body, _):
        return body()

    def caught(self, number, default):
        return default if number % 3 == 0 else -number


class AsWorkflow(Program):
    write, read = staticmethod(write), staticmethod(read)

    def branch(self, condition, then, other, default=None):
        with when(condition):
            first = then()
        if not other:
            return merge(first, default=default)
        with otherwise():
            second = other()
        return merge(first, second)

    def loop(self, body, value, turns):
        final = loop(lambda state: (state[0] + 1, body(state[0])), (0, value), until=lambda s: s[0] == turns, limit=3)
        return final[1]

    def nested(self, body, number):
        def inner(n: int):
            return body(n)

        return workflow(inner)(number)

    def guarded(self, body, number):
        with cleanup(add, number, 0):
            return body()

    def caught(self, number, default):
        outcome = catch(picky)(number)
        with when(outcome.ok):
            value = outcome.value
        return merge(value, default=default)


def case(seed):
    """The workflow, its input, and what plain Python gives."""
    start = random.Random(seed).randint(-6, 6)
    with Workflow(f"random-{seed}") as wf:
        number = add(wf.input("start", int), 0)
        wf.output("result", AsWorkflow().value(seed, "list", 3, [number]))
    return wf, {"start": start}, InPython().value(seed, "list", 3, [start])


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_here_and_as_manifests(first):
    for seed in range(first, first + 50):
        wf, inputs, expected = case(seed)
        assert (seed, LocalBackend().run(wf, inputs).result) == (seed, expected)
        check_outputs_exist(manifest_of(wf)["spec"])


SEEDS = range(*map(int, os.environ.get("TEST_RANDOM_SEEDS", "0:6").split(":")))


@pytest.mark.slow
@pytest.mark.parametrize("first", SEEDS[::3])
def test_on_every_back_end(backend, first):
    cases = [case(seed) for seed in range(first, first + 3)]
    runs = [backend.start(wf, inputs) for wf, inputs, _ in cases]
    assert [run.wait(PATIENCE).result for run in runs] == [expected for *_, expected in cases]
