"""Graphs beyond Argo's limits on tasks, templates and parameters."""

import pytest
from support import manifest_of

from sugarflow import Workflow, WorkflowError, each, loop, merge, op, otherwise, when, workflow


@op
def add(a: int, b: int) -> int:
    return a + b


@op
def total(numbers: list[int]) -> int:
    return sum(numbers)


@op
def text(number: int) -> str:
    return str(number)


@op
def join(texts: list[str]) -> str:
    return " ".join(texts)


def layers(count, width, step=add):
    layer, everything = list(range(width)), []
    for _ in range(count // width):
        layer = [step(layer[at], layer[(at + 1) % width]) for at in range(width)]
        everything += layer
    return everything


def check_limits(spec):
    assert len(spec["templates"]) <= 200
    for template in spec["templates"]:
        assert len(template.get("dag", {}).get("tasks", ())) <= 200
        assert len(template.get("inputs", {}).get("parameters", ())) <= 500


@pytest.mark.slow
def test_1000_steps_keep_their_order_and_data_flow(backend):
    """Four fifths lie in a branch that is not taken, to spare the cluster their pods."""
    with Workflow("thousand") as wf:
        with when(wf.input("all", bool, default=backend.is_local or not backend.has_a_pod_a_step)):
            wf.output("rest", total(layers(790, 10)))
        with otherwise():
            wf.output("rest", -1)
        wf.output("sum", total(layers(210, 70)))
    check_limits(manifest_of(wf)["spec"])
    run = backend.run(wf)
    assert run.outputs["sum"] == sum(layers(210, 70, add.fn))
    assert run.outputs["rest"] == (-1 if backend.has_a_pod_a_step else sum(layers(790, 10, add.fn)))
    assert len(run.steps) == 1002


def adder(amount):
    @op
    def plus(number: int) -> int:
        return number + amount

    return plus


@workflow
def pair(a: int, b: int) -> int:
    return add(add(a, b), 1)


def test_more_ops_and_sub_workflows_than_argo_has_templates(backend):
    with Workflow("many-templates") as wf:
        with when(wf.input("all", bool, default=not backend.has_a_pod_a_step)):
            wf.output("rest", total([adder(at)(pair(at, 1)) for at in range(210)]))
        with otherwise():
            wf.output("rest", -1)
        wf.output("some", adder(5)(adder(7)(pair(1, 2))))
    check_limits(manifest_of(wf)["spec"])
    run = backend.run(wf)
    assert run.outputs["some"] == 16
    assert run.outputs["rest"] == (-1 if backend.has_a_pod_a_step else sum(2 * at + 2 for at in range(210)))
    assert run.steps["pair-211/add-2"].status == "Succeeded"


def test_a_step_may_read_hundreds_of_values(unfused):
    with Workflow("wide") as wf:
        texts = [text(0), text(1)]
        wf.output("result", join([texts[at % 2] for at in range(250)]))
    assert unfused.run(wf).result == " ".join("01" * 125)


def test_a_graph_that_cannot_be_stored_is_refused_before_anything_is_sent():
    with Workflow("too-large") as wf:
        layers(4000, 10)
    with pytest.raises(WorkflowError, match=r"4000 steps .* at most 1024.*\.map\(\).*fuse=True"):
        wf.submit()


def test_loops_that_nest_too_deep_are_refused():
    def repeated(body):
        return lambda start: loop(body, start, until=lambda n: n > 0, limit=1000)

    with Workflow("too-deep") as wf:
        repeated(repeated(lambda n: add(n, 1)))(0)
    with pytest.raises(WorkflowError, match=r"can nest \d+ deep, and Argo stops at 100"):
        wf.to_yaml()


def test_a_long_line_of_loops_is_checked():
    """Each reads the one before in two ways, so following every way would never end."""

    def repeated(before):
        return loop(lambda state: (add(state[0], 1), before), (before, 0), until=lambda state: state[0] > 0, limit=2)

    with Workflow("many-loops") as wf:
        value = 0
        for _ in range(1200):
            value = repeated(value)[1]
        wf.output("result", value)
    wf.validate()


def test_a_long_line_of_workflows_without_steps_runs():
    @workflow
    def next_number(number: int) -> int:
        return number + 1

    with Workflow("counting") as wf:
        value = add(0, 0)
        for _ in range(1200):
            value = next_number(value)
        wf.output("result", add(value, 0))
    assert wf.run().result == 1200


def test_a_long_sum_adds_from_the_left_as_python_does():
    with Workflow("long-sum") as inner:
        one = add(1, 0)
        inner.output("result", add(0, 0) + sum([one * 0.1] * 9000, start=one * 1e16) - 1e16)
    with Workflow("outer") as wf:
        wf.output("result", inner())
    assert wf.run().result == 0


def directly(compute, value):
    return compute(value)


def in_a_workflow(compute, value):
    @workflow
    def inner(number: int) -> int:
        return compute(number)

    return inner(value)


def in_a_block(compute, value):
    with Workflow("inner") as inner:
        inner.output("result", compute(inner.input("number", int)))
    return inner(value)


def in_a_merge(compute, value):
    with when(add(1, 1) > 2):
        other = add(1, 2)
    return merge(other, default=compute(value))


def in_an_each(compute, value):
    return each(compute, [value])[0]


@pytest.mark.parametrize("apply", [directly, in_a_workflow, in_a_block, in_a_merge, in_an_each])
@pytest.mark.parametrize(
    ("compute", "times", "fault"),
    [
        (lambda root: (root + 1000 // root) // 2, 30, "has over 200,000 parts, written out"),
        (lambda number: 1 - number, 600, "is over 100 deep"),
    ],
    ids=["doubles", "deepens"],
)
def test_an_expression_that_keeps_growing_is_refused(apply, compute, times, fault):
    with Workflow("growing") as wf:
        value = add(1, 1)
        for _ in range(times):
            value = apply(compute, value)
        add(value, 1)
    with pytest.raises(WorkflowError, match=rf"expression {fault}\. Compute it in an op"):
        wf.validate()


def test_an_expression_too_large_for_a_pod_is_refused_unless_fused(backend):
    with Workflow("squares") as wf:
        value = add(1, 0)
        for _ in range(13):
            value = value * value
        wf.output("result", add(value, 1))
    with pytest.raises(WorkflowError, match=r"step 'add-2' reads is over 128 KiB.*fuse=True"):
        wf.to_yaml()
    assert backend.run(wf.options(fuse=True)).result == 2


def switch(branches):
    with Workflow("switch") as wf:
        choice, values = wf.input("choice", int), []
        for at in range(branches):
            with when(choice == at):
                values.append(add(at, 1))
        with otherwise():
            values.append(add(-1, 0))
        wf.output("result", text(merge(*values)))
    return wf


def test_a_merge_may_choose_among_400_branches_and_no_more():
    assert [switch(400).run({"choice": choice}).result for choice in (0, 399, 400)] == ["1", "400", "-1"]
    for branches in (401, 1200):
        with pytest.raises(WorkflowError, match=r"merge\(\) chooses among over 400 branches.*Choose in an op"):
            switch(branches).validate()
