"""Ops, the three ways to wire them, and what a run says about them."""

import asyncio
import json
import math
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest
from support import statuses

from sugarflow import (
    OP,
    OPIO,
    Artifact,
    OPIOSign,
    Parameter,
    PythonOPTemplate,
    Step,
    Workflow,
    context,
    op,
    upload_artifact,
    workflow,
)

if TYPE_CHECKING:
    from fractions import Fraction


@op
def greet(name: str) -> str:
    print("greeting", name)
    print("to stderr", file=sys.stderr)
    return f"Hello, {name}!"


def test_block_form(backend):
    with Workflow() as wf:
        name = wf.input("name", str, default="world")
        wf.output("greeting", greet(name))
    run = backend.run(wf)
    assert (run.status, dict(run.outputs)) == ("Succeeded", {"greeting": "Hello, world!"})
    assert run.name.startswith("test-steps-")
    assert sorted(run.logs().splitlines()) == ["[greet] greeting world", "[greet] to stderr"]
    assert sorted(run.logs("greet", follow=True)) == ["greeting world", "to stderr"]
    step = run.steps["greet"]
    assert (step.status, step.attempts, dict(step.outputs)) == ("Succeeded", 1, {"result": "Hello, world!"})
    assert step.started <= step.finished


@OP.function
def duplicate(msg: str, num: int, foo: Artifact(Path)) -> {"msg": str, "bar": Artifact(Path)}:  # noqa: F821
    Path("bar.txt").write_text(foo.read_text() * num)
    return {"msg": msg * num, "bar": Path("bar.txt")}


class Measure(OP):
    @classmethod
    def get_input_sign(cls):
        return OPIOSign(
            {"text": Artifact(Path), "unit": Parameter(str, default="bytes"), "more": Artifact(Path, optional=True)}
        )

    @classmethod
    def get_output_sign(cls):
        return OPIOSign({"size": str, "version": list})

    @OP.exec_sign_check
    def execute(self, op_in: OPIO) -> OPIO:
        size = f"{op_in['text'].stat().st_size} {op_in['unit']} {op_in['more']}"
        return OPIO({"size": size, "version": list(sys.version_info[:2])})


@pytest.mark.parametrize("image", ["python:3.11", "python:3.8-slim"])
def test_explicit_form(backend, image):
    Path("foo.txt").write_text("Hi")
    with Workflow(name="python-sugar") as wf:
        step = Step(
            name="step",
            template=PythonOPTemplate(duplicate, image=image),
            parameters={"msg": "Hello", "num": 3},
            artifacts={"foo": upload_artifact("foo.txt")},
        )
    measure = Step("measure", PythonOPTemplate(Measure, image=image), artifacts={"text": step.outputs.artifacts["bar"]})
    wf.add(measure)
    wf.add([step, measure])
    wf.output("msg", step.outputs.parameters["msg"])
    wf.output("bar", step.outputs.artifacts["bar"])
    wf.output("measured", measure)
    run = backend.run(wf)
    assert (run.outputs["msg"], run.outputs["bar"].read_text()) == ("Hello" * 3, "HiHiHi")
    assert run.outputs["measured"]["size"] == "6 bytes None"
    assert backend.is_local or ".".join(map(str, run.outputs["measured"]["version"])) in image
    assert statuses(run) == {"step": "Succeeded", "measure": "Succeeded"}


def halved(number: int | Fraction) -> int:
    return number // 2


@op(image="python:3.11")
def grow(size: int) -> Tree:
    return Tree([Tree([])] * halved(size))


@dataclass
class Tree:
    branches: list[Tree]


def test_annotations_are_deferred_in_an_older_image_too(unfused):
    with Workflow("deferred") as wf:
        wf.output("result", grow(4))
    assert unfused.run(wf).result == Tree([Tree([]), Tree([])])


FACTOR = 3
SEEN = []


@dataclass
class Circle:
    radius: float

    def __post_init__(self):
        self.radius *= FACTOR


class Measures(NamedTuple):
    area: float
    text: str


def area_of(circle):
    return math.pi * circle.radius**2


@op
async def draw(radius: float, /, *, label: str = "circle") -> Circle:
    await asyncio.sleep(0)
    SEEN.append(label)
    os.environ["LEAK"] = label
    Path("left-behind").touch()
    os.chdir("/")
    return Circle(radius)


@op
def measure(circle: Circle) -> Measures:
    return Measures(round(area_of(circle), 2), json.dumps([SEEN, os.environ.get("LEAK"), os.listdir()]))


def test_ops_use_their_module_and_leave_nothing_for_others(backend):
    @workflow
    def circles(radius: float) -> Measures:
        return measure(draw(radius))

    assert backend.run(circles, {"radius": 1}).result == Measures(28.27, "[[], null, []]")


@op
def where(_: int = 0) -> {"run": str, "step": str, "attempt": int, "key": str}:  # noqa: F821
    seen = []
    thread = threading.Thread(target=lambda: seen.append(context()))
    thread.start()
    thread.join()
    return dict(zip(("run", "step", "attempt", "key"), seen[0], strict=False))


def test_context_names_each_call_and_item(backend):
    with Workflow("context") as wf:
        wf.output(
            "result", [where(), where(), where.options(name="named")(), *(where.map([0, 0])[at] for at in (0, 1))]
        )
    run = backend.run(wf)
    assert [found["step"] for found in run.result] == ["where", "where-2", "named", "where-3/0", "where-4/1"]
    assert {(found["run"], found["attempt"]) for found in run.result} == {(run.name, 1)}
    assert len({found["key"] for found in run.result}) == 5


def divide(a, b):
    return a / b


@op
def broken(n: int) -> float:
    return divide(n, 0)


@op
def add(a: float, b: float = 1) -> float:
    return a + b


def test_a_failure_has_the_users_traceback_and_stops_only_what_depends_on_it(backend):
    with Workflow("broken") as wf:
        add(broken(1))
        add(add(1))
    error = backend.fail(wf)
    line = divide.__code__.co_firstlineno + 1
    assert (error.step, error.run.status) == ("broken", "Failed")
    assert f'File "{__file__}", line {line}, in divide' in error.traceback
    assert "return a / b" in error.traceback
    assert "_runtime" not in error.traceback
    assert "ZeroDivisionError: division by zero" in str(error)
    assert statuses(error.run) == {"broken": "Failed", "add": "Skipped", "add-2": "Succeeded", "add-3": "Succeeded"}


@op
def load() -> list[int]:
    return [3, 1, 2]


@op
def clean(rows: list[int], lowest: int = 0) -> {"rows": list[int], "dropped": int}:  # noqa: F821
    return {"rows": sorted(row for row in rows if row >= lowest), "dropped": sum(row < lowest for row in rows)}


@op
def train(rows: list[int]) -> float:
    return sum(rows) / len(rows)


@workflow
def profile(rows: list[int]) -> str:
    return greet(describe(rows))


@op
def describe(rows: list[int]) -> str:
    return str(rows)


@op
def report(score: float, text: str) -> str:
    return f"{score} {text}"


def test_arrows_wire_a_whole_pipeline(backend):
    with Workflow("arrows") as wf:
        wf.output("result", load >> clean(lowest=2) >> [train, profile] >> report)
        last = add(1) << report
    run = backend.run(wf)
    assert run.result == "2.5 Hello, [2, 3]!"
    assert sorted(run.steps) == ["add", "clean", "load", "profile/describe", "profile/greet", "report", "train"]
    assert run.steps["add"].started >= run.steps["report"].finished
    assert "report" in repr(last)


@op
def mode() -> str:
    return os.environ["MODE"]


def twice(some_op, value):
    return some_op(some_op(value))


@workflow(env={"MODE": "own"})
def scaled(x: float, step: float = 10) -> {"value": float, "mode": str}:  # noqa: F821
    return {"value": add(twice(add, x), step), "mode": mode()}


def test_sub_workflows_take_their_own_arguments_and_settings(backend):
    with Workflow("block") as block:
        block.output("sum", add(block.input("a", float), block.input("b", float, default=100)))
    with Workflow("outer", env={"MODE": "outer"}) as wf:
        first = scaled(1)
        wf.output("first", first)
        wf.output("second", scaled.options(env={"MODE": "call"}, name="again")(first["value"], step=0.5))
        wf.output("outer", mode())
        wf.output(
            "copies",
            [block(a=first["value"])["sum"], Step("explicit", block, {"a": 1, "b": 2}).outputs.parameters["sum"]],
        )
    run = backend.run(wf)
    assert dict(run.outputs) == {
        "first": {"value": 13, "mode": "own"},
        "second": {"value": 15.5, "mode": "call"},
        "outer": "outer",
        "copies": [113, 3],
    }
    assert {"scaled/add-3", "again/mode", "block/add", "explicit/add"} < set(run.steps)
