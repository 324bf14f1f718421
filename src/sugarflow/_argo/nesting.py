"""Reshaping steps to fit Argo's limits on the tasks of a DAG and on the templates of a workflow."""

from __future__ import annotations

from .._runtime.expressions import leaves
from .steps import Fan, Nest, Pod, Repeat, Step, walk

MAX_TASKS = 200
_PER_PART = 190  # A loop's DAG adds a task of its own.
_MAX_INPUTS = 400


def reshaped(steps: list[Step], *, flatten: bool) -> list[Step]:
    """With `flatten`, sub-workflows lose their own DAGs, and so their templates."""
    steps = _flattened(steps) if flatten else steps
    for step in steps:
        if isinstance(step, (Nest, Fan, Repeat)) and step.steps:
            step.steps = reshaped(step.steps, flatten=flatten)
    while len(steps) > _PER_PART and len(parts := _in_parts(steps)) < len(steps):
        steps = parts
    return steps


def _flattened(steps: list[Step]) -> list[Step]:
    flat: list[Step] = []
    ends: dict[Step, list[Step]] = {}
    for step in steps:
        step.needs = [end for need in step.needs for end in ends[need]]
        if not isinstance(step, Nest) or step.condition or step.cleanup or step.service or step.settings or step.late:
            flat.append(step)
            ends[step] = [step]
            continue
        inner = _flattened(step.steps)
        needed = {need for child in inner for need in child.needs}
        for child in inner:
            child.address, child.needs = step.address + child.address, child.needs or step.needs
        flat += inner
        ends[step] = [child for child in inner if child not in needed]
    return flat


def _in_parts(steps: list[Step]) -> list[Step]:
    """Steps of the same depth go together, so that few wait for a part that they have no need of."""
    depth: dict[Step, int] = {}
    for step in steps:
        depth[step] = 1 + max([0, *map(depth.__getitem__, step.needs)])
    groups: list[list[Step]] = [[]]
    inputs: set[str] = set()
    for step in sorted(steps, key=depth.__getitem__):
        reads = {leaf[1] for it in walk([step]) for expr in it.reads() for leaf in leaves(expr) if leaf[0] == "var"}
        if groups[-1] and (len(groups[-1]) == _PER_PART or len(inputs) + len(reads - inputs) > _MAX_INPUTS):
            groups.append([])
            inputs = set()
        groups[-1].append(step)
        inputs |= reads
    parts = [Nest(f"part-{at}", "", group, {}) if len(group) > 1 else group[0] for at, group in enumerate(groups, 1)]
    part_of = {step: part for part, group in zip(parts, groups, strict=True) for step in group}
    for part, group in zip(parts, groups, strict=True):
        outside = list(
            dict.fromkeys(part_of[need] for step in group for need in step.needs if part_of[need] is not part)
        )
        for step in group:
            step.needs = [need for need in step.needs if part_of[need] is part]
        part.needs = outside
    return parts


def pods_at_least(steps: list[Step]) -> int:
    """How many pods a run may start, leaving out what is known only at run time."""
    total = 0
    for step in steps:
        items = min(step.count[1], MAX_TASKS) if isinstance(step, Fan) and step.count[0] == "lit" else 1
        inner = (step.steps or step.inner()) if isinstance(step, Fan) else step.inner()
        total += isinstance(step, Pod) or items * pods_at_least(inner)
    return total


def room_for_services(steps: list[Step], parallelism: int) -> int:
    """How many services can be open at once. Argo counts them as running pods, so a map of them gets a limit."""
    total = 0
    for step in steps:
        inner = room_for_services(step.inner(), parallelism)
        if inner and isinstance(step, Fan):
            step.settings = {"parallelism": parallelism, **step.settings}
            inner *= step.settings["parallelism"]
        total += inner + bool(isinstance(step, Nest) and step.service)
    return total
