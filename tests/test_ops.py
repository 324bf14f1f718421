"""Ops outside a workflow, and the context that makes them steps."""

from __future__ import annotations

import asyncio
import inspect
import pickle
import threading
from pathlib import Path
from typing import TypedDict

import pytest
from support import python

import sugarflow
from sugarflow import (
    GLOBAL_CONTEXT,
    OP,
    OPIO,
    Artifact,
    OPIOSign,
    Parameter,
    Workflow,
    catch,
    context,
    each,
    fmt,
    op,
    successes,
    workflow,
)


class Counted(TypedDict):
    words: int
    report: Path


@op
def count(text: Artifact(Path), least: int = 1) -> Counted:
    """Count words."""
    return {"words": sum(len(word) >= least for word in text.read_text().split()), "report": text}


@OP.function
async def double(x: int) -> int:
    return 2 * x


@op(retry=1)
def add(a: int, b: int = 1) -> int:
    return a + b


@op
def calls_another(a: int) -> int:
    return add(a) + add.fn(a)


def test_the_decorator_makes_a_registered_subclass():
    assert OP.function is op
    assert issubclass(count, OP)
    assert OP.subclass["count"] is count
    assert (count.__name__, count.__doc__, count.__module__) == ("count", "Count words.", __name__)
    assert list(inspect.signature(count).parameters) == ["text", "least"]
    assert pickle.loads(pickle.dumps(count)) is count
    assert count.get_input_sign() == {"text": Artifact(Path), "least": Parameter(int, default=1)}
    assert count.get_output_sign() == {"words": int, "report": Path}
    assert double.get_output_sign() == {"result": int}


def test_execute_takes_and_gives_named_values():
    Path("text").write_text("a bb")
    assert count.execute(OPIO(text=Path("text"), least=2)) == {"words": 1, "report": Path("text")}
    assert double.execute(OPIO(x=2)) == {"result": 4}
    with pytest.raises(TypeError, match=r"double's input\['x'\] is str '2', not int"):
        double.execute(OPIO(x="2"))


def test_outside_a_workflow_everything_is_plain_python():
    assert (add(1), add.options(cpu=2)(1, 2), asyncio.run(double(2))) == (2, 3, 4)
    assert add.map([1, 2], b=10) == each(lambda a: add(a, 10), [1, 2]) == [11, 12]
    assert successes(catch(add).map([1, "x"])) == [2]
    assert fmt("{} rows", 3) == "3 rows"
    assert context().attempt == 1


@pytest.mark.parametrize("inline", [False, True])
def test_an_op_in_another_ops_body_is_the_plain_function(inline):
    with Workflow() as wf:
        wf.output("result", calls_another(1))
        run = wf.run(inline=inline)
    assert (run.result, list(run.steps)) == (4, ["calls_another"])


class Halve(OP):
    @classmethod
    def get_input_sign(cls):
        return OPIOSign({"x": int, "by": Parameter(int, default=2)})

    @classmethod
    def get_output_sign(cls):
        return OPIOSign({"half": int})

    @OP.exec_sign_check
    def execute(self, op_in):
        return OPIO({"half": op_in["x"] // op_in["by"] if op_in["x"] % 2 == 0 else op_in["x"] / 2})


def test_the_class_form():
    assert isinstance(Halve(), Halve)
    assert Halve().execute(OPIO(x=4)) == op(Halve)(4) == {"half": 2}
    for given, message in [({}, "lacks 'x'"), ({"x": 2, "y": 1}, "has 'y'"), ({"x": 3}, r"output\['half'\] is float")]:
        with pytest.raises(TypeError, match=message):
            Halve().execute(OPIO(given))


def test_threads_do_not_mix_their_workflows():
    meeting, built = threading.Barrier(4), {}

    def build(number):
        with Workflow(f"thread-{number}") as built[number]:
            for _ in range(number + 1):
                meeting.wait() if _ == 0 else None
                add(number)

    threads = [threading.Thread(target=build, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [[step.outputs["result"] for step in built[n].run().steps.values()] for n in range(4)] == [
        [n + 1] * (n + 1) for n in range(4)
    ]


def test_asyncio_tasks_do_not_mix_their_workflows():
    async def build_and_run(number):
        with Workflow() as wf:
            await asyncio.sleep(0)
            first = add(number)
            await asyncio.sleep(0)
            wf.output("result", add(first))
            assert GLOBAL_CONTEXT.current_workflow is wf
        return (await wf.arun()).result

    async def main():
        return await asyncio.gather(*map(build_and_run, range(3)))

    assert asyncio.run(main()) == [2, 3, 4]


def test_an_exception_in_the_block_leaves_no_context():
    with pytest.raises(KeyError), Workflow():
        assert GLOBAL_CONTEXT.in_context
        raise KeyError
    assert not GLOBAL_CONTEXT.in_context
    assert add(1) == 2


def test_a_workflow_function_is_traced_once_when_first_needed():
    traces = []

    @workflow
    def plus_two(a: int) -> int:
        traces.append(a)
        return add(add(a))

    assert traces == []
    assert (plus_two(1), plus_two(a=2), plus_two.name) == (3, 4, "plus-two")
    assert len(traces) == 1


def test_the_public_names():
    assert sorted(sugarflow.__all__) == dir(sugarflow)
    assert all(hasattr(sugarflow, name) for name in sugarflow.__all__)


def test_importing_loads_no_heavy_library():
    script = "import sugarflow, sys; print(*sys.modules)"
    assert not {"yaml", "kubernetes", "obstore", "rich", "click", "asyncio"} & set(python("-c", script).stdout.split())
