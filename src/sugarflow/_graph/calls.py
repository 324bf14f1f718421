"""Calling an op or a workflow while a workflow is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .._errors import closest, suggest
from .._ops.building import Template, steps_in
from .._ops.definition import Definition
from .._ops.shapes import UNKNOWN, fields_of, splits_into_fields
from .._ops.signatures import Signature
from .._runtime.data import Shape, class_name
from .._runtime.plan import Expr
from .._runtime.values import FAILURE
from .exprs import NONE, failure
from .nodes import Call, Invocation, Node, Scope, SubWorkflow, Variable
from .refs import Ref, lift


class Nestable(Protocol):
    """A workflow, as the source of a template."""

    name: str

    def _signature(self) -> Signature: ...
    def _nest(self, node: SubWorkflow) -> Ref: ...


def signature_of(template: Template) -> Signature:
    source: Definition | Nestable = template.source
    return source.signature if isinstance(source, Definition) else source._signature()


def label_of(template: Template) -> str:
    return str(getattr(template.source, "__name__", template.source.name))


def invoke(scope: Scope | None, template: Template, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
    """The node for a call. Without a scope it waits to be added."""
    kind = Call if isinstance(template.source, Definition) else SubWorkflow
    node = kind(label_of(template), template, signature_of(template))
    if scope:
        scope.add(node)
    _bind(node, args, kwargs)
    take_order(node, template)
    if isinstance(node, Call):
        node.result = _result_of(node)
        return node
    if template.catch is not None:
        node.report(f"catch() takes an op, but {node.label} is a workflow. Catch the ops inside it.")
    node.returned = returned = template.source._nest(node)
    shape = returned._shape if template.catch is None else UNKNOWN
    node.result = Ref(returned._expr, shape, [node], f"{node.label}()", node)
    return node


def take_order(node: Node, template: Template) -> None:
    for settings, _ in template.layers:
        if settings.get("after") is not None:
            node.after += steps_in(settings["after"])


def _bind(node: Invocation, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    signature, name = node.signature, f"{node.label}()"
    if "*" in signature.inputs:  # Reported where it is defined.
        node.args = {key: Ref(NONE, UNKNOWN) for key in signature.inputs}
        return
    given = dict(zip(signature.ordered, args, strict=False))
    if len(args) > len(signature.ordered):
        rest = [key for key in signature.inputs if key not in signature.ordered and key not in kwargs]
        advice = f"Pass {', '.join(rest)} by name." if rest else "Remove the extra ones."
        node.report(f"{name} takes {len(signature.ordered)} inputs by position, but got {len(args)}. {advice}")
        given.update(dict.fromkeys(rest, Ref(NONE, UNKNOWN)))
    for key, value in kwargs.items():
        if key in given:
            node.report(f"{name} got its input {key!r} twice. Give it by position or by name.")
        elif key in signature.inputs:
            given[key] = value
        else:
            _unknown_input(node, key, [other for other in signature.inputs if other not in (*given, *kwargs)], given)
    for key, value in given.items():
        node.args[key] = lift(value, signature.inputs[key], f"The input {key!r} of {name}")
    if node.problems:  # What is missing is then most likely the same mistake.
        lacking = [key for key in signature.inputs if key not in given and key not in signature.defaults]
        node.args.update({key: Ref(NONE, UNKNOWN) for key in lacking[:1] if len(kwargs) + len(args) > len(given)})


def _unknown_input(node: Invocation, key: str, free: list[str], given: dict[str, Any]) -> None:
    from .._ops.settings import Settings

    match = closest(key, free)
    advice = f"Settings go in {node.label}.options({key}=...)." if key in Settings.__annotations__ and not match else ""
    node.report(
        f"{node.label}() has no input {key!r}. {advice or suggest(key, [match] if match else node.signature.inputs)}"
    )
    if match:
        given[match] = Ref(NONE, UNKNOWN)


def composed(shape: Shape, parts: Mapping[str, Expr]) -> Expr:
    """The expression for a record or TypedDict, from those for its fields."""
    pairs = [side for name, expr in parts.items() for side in (["lit", name], expr)]
    return ["dict", *pairs] if shape[0] == "TypedDict" else ["record", ["lit", class_name(shape[1])], *pairs]


def _result_of(node: Call) -> Ref:
    shape = node.signature.result or ["None"]
    if splits_into_fields(shape):
        node.outputs = {name: Variable(node, name, field) for name, field in (fields_of(shape) or {}).items()}
        expr = composed(shape, {name: ["var", variable] for name, variable in node.outputs.items()})
    elif shape == ["None"]:
        expr = NONE
    else:
        node.outputs = {"result": Variable(node, "result", shape)}
        expr = ["var", node.outputs["result"]]
    if node.signature.result is None and node.template.source.gives_a_value:
        message = f"{node.label}() returns a value, but has no return annotation. Add one, such as `-> int`."
        node.problems.append(node.template.source.place.problem(message))
        shape = UNKNOWN
    if node.template.catch is not None:
        node.catch = [Variable(node, "sf-ok", ["bool"]), Variable(node, "sf-failure", ["union", FAILURE, ["None"]])]
        ok, why = (["var", variable] for variable in node.catch)
        missing = failure("ValueError", f"{node.label}() failed, so its Outcome has no value. Test `.ok` first")
        expr = ["outcome", ok, ["if", ok, expr, missing], why]
        shape = ["Outcome", shape]
    return Ref(expr, shape, [node], f"{node.label}()", node)
