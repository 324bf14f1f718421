"""Filling the inputs that a step lacks from the steps that `>>` put before it."""

from __future__ import annotations

from .._errors import Problem
from .._ops.shapes import UNKNOWN, accepts, fields_of, splits_into_fields
from .._runtime.data import describe
from .exprs import part_of
from .nodes import Invocation
from .refs import Ref


def filled(node: Invocation, problems: list[Problem]) -> dict[str, Ref]:
    """The node's arguments, with those that wiring supplies."""
    args, inputs = dict(node.args), node.signature.inputs
    lacking = [name for name in inputs if name not in args and name not in node.signature.defaults]
    if not lacking:
        return args
    earlier = [step for step in {id(step): step for step in node.wired}.values() if step._shape != ["None"]]
    used: set[tuple[int, str]] = set()
    for name in lacking:
        offers = [(step, name) for step in earlier if name in _fields(step)]
        offers = offers or [(step, "") for step in earlier if step._node and step._node.label == name]
        if len(offers) > 1:
            names = " and ".join(step._label for step, _ in offers)
            problems.append(node.place.problem(f"{node.label}() could take {name!r} from {names}. Pass it by name."))
            return args
        for step, field in offers:
            args[name] = _fields(step)[field] if field else step
            used.add((id(step), field))
    lacking = [name for name in lacking if name not in args]
    wholes = [step for step in earlier if not any(owner == id(step) for owner, _ in used)]
    pieces = [
        piece
        for step in earlier
        for field, piece in (_fields(step) or {"": step}).items()
        if (id(step), field) not in used and (id(step), "") not in used
    ]
    choices = [choice for choice in (wholes, pieces) if len(choice) == len(lacking)]
    fitting = [
        choice
        for choice in choices
        if all(accepts(inputs[n], ref._shape) for n, ref in zip(lacking, choice, strict=True))
    ]
    if choices:  # If the types disagree, the check of the arguments says how.
        args.update(zip(lacking, (fitting or choices)[0], strict=True))
    elif lacking and UNKNOWN not in (step._shape for step in earlier):
        needs = ", ".join(f"{name}: {describe(inputs[name])}" if inputs[name] != UNKNOWN else name for name in lacking)
        offered = ", ".join(f"{piece._label}: {describe(piece._shape)}" for piece in pieces)
        cause = f", and `>>` cannot match that with {offered}" if offered else ""
        advice = "Pass it in the call." if len(lacking) == 1 else "Pass them in the call."
        problems.append(node.place.problem(f"{node.label}() lacks its input {needs}{cause}. {advice}"))
    return args


def _fields(step: Ref) -> dict[str, Ref]:
    fields = (fields_of(step._shape) or {}) if splits_into_fields(step._shape) else {}
    return {
        name: Ref(part_of("get", step._expr, ["lit", name]), shape, step._homes, f"{step._label}.{name}")
        for name, shape in fields.items()
    }
