"""Fan-out: `.map`, `each`, `argo_range` and `successes`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._lengths import known_length
from .._ops.building import GLOBAL_CONTEXT, Builder, Template
from .._ops.definition import Definition
from .._ops.shapes import UNKNOWN, accepts, item_of, members, union
from .._runtime.data import Shape, describe
from .._runtime.expressions import variables_in
from .._runtime.plan import Expr
from .calls import invoke, label_of, signature_of, take_order
from .exprs import NONE, TRUE, comprehension, failure, part_of, substitute
from .nodes import Call, Map, Require, Scope, Variable, has_steps
from .refs import Ref, derived, lift, mistake

_OF_THE_MAP = ("name", "after", "batch", "parallelism")


def map_template(builder: Builder, template: Template, lists: Sequence[Any], fixed: Mapping[str, Any]) -> Ref:
    node, signature = Map(label_of(template), direct=True), signature_of(template)

    def split(ours: bool) -> Template:
        layers = [({k: v for k, v in given.items() if (k in _OF_THE_MAP) == ours}, at) for given, at in template.layers]
        return template._replace(layers=tuple(layers))

    node.template = split(True)
    take_order(node, template)
    expected = [signature.inputs[name] for name in signature.ordered]
    result = _fan_out(
        builder, node, lambda *items: invoke(node.inner, split(False), items, fixed).result, lists, expected
    )
    call = node.inner.nodes[0] if node.inner.nodes else None
    if template.catch and isinstance(call, Call):
        _limit_failures(builder.scope, node, call, template.catch)
    return result


def map_function(builder: Builder, fn: Callable[..., Any], lists: Sequence[Any], settings: Mapping[str, Any]) -> Ref:
    name = getattr(fn, "__name__", "")
    node = Map(name if name.isidentifier() else "each", direct=False)
    node.template = Template(None).with_settings(settings)
    signature = Definition(fn).signature if hasattr(fn, "__code__") else None
    expected = [signature.inputs[name] for name in signature.ordered] if signature else []
    return _fan_out(builder, node, fn, lists, expected)


def _fan_out(builder: Builder, node: Map, fn: Callable[..., Any], lists: Sequence[Any], expected: list[Shape]) -> Ref:
    builder.scope.add(node)
    if not lists:
        node.report(f"{node.label} is mapped over nothing. Pass the lists by position; keywords stay fixed.")
        return Ref(NONE, UNKNOWN, node=node)
    items = []
    leading: dict[Variable, Expr] = {}
    for at, given in enumerate(lists):
        known = len(node.sources)
        items.append(_items(node, given, expected[at] if at < len(expected) and expected[at] != UNKNOWN else None))
        leading.update(list(node.sources.items())[known : known + 1])
    node.sources = {**leading, **node.sources}
    lengths = {length for source in leading.values() if (length := known_length(source)) is not None}
    if len(lengths) > 1:
        node.report(f"The lists of a map must be equally long, but their lengths are {sorted(lengths)}.")
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        node.returned = returned = lift(fn(*items), None, f"What {node.label} returns")
    shape = UNKNOWN if UNKNOWN in (returned._shape, *(item._shape for item in items)) else ["list", returned._shape]
    if not has_steps(node):
        return Ref(comprehension(node.sources, returned._expr, checked=len(leading)), shape, [node], "each()", node)
    made = [variable for variable in variables_in(returned._expr) if _is_inside(variable, node.inner)]
    node.gather = {Variable(node, variable.field, ["list", variable.shape]): variable for variable in made}
    rows = {**{variable: ["var", gathered] for gathered, variable in node.gather.items()}, **node.sources}
    return Ref(comprehension(rows, returned._expr), shape, [node], f"{node.label}.map()", node)


def _is_inside(variable: Variable, scope: Scope) -> bool:
    return bool(variable.node and variable.node.scope and scope in variable.node.scope.chain())


def _items(node: Map, given: Any, expected: Shape | None) -> Ref:
    """Add a list to the map's sources, and give the reference to its item."""
    if not isinstance(given, (Ref, str, bytes, dict, set, frozenset)) and hasattr(given, "__iter__"):
        given = argo_range(given.start, given.stop, given.step) if type(given) is range else list(given)
    source = lift(given, ["list", expected] if expected and type(given) is list else None, f"The list for {node.label}")
    node.lists.append(source)
    shape, expr = item_of(source._shape), source._expr
    if shape is None:
        maybe = item_of(union(*(member for member in members(source._shape) if member != ["None"])))
        advice = (
            "It may be None: give a list in that case too." if maybe else "Pass a list, or argo_range(n) for a count."
        )
        node.report(
            f"{node.label} is mapped over {source._label}, which is {describe(source._shape)}, not a list. {advice}"
        )
        shape = UNKNOWN
    if expr[0] == "each" and expr[3] == TRUE:  # Read its own lists, so that each item loads only its own part.
        fresh = {name: Variable(node, name.field, name.shape) for name in expr[1]}
        node.sources.update(zip(fresh.values(), expr[4:], strict=True))
        item = substitute(expr[2], {name: ["var", variable] for name, variable in fresh.items()})
    else:
        item = ["var", Variable(node, "item", shape)]
        node.sources[item[1]] = expr
    return Ref(item, shape, [node.inner], f"an item of {source._label}")


def _limit_failures(scope: Scope, node: Map, call: Call, limits: Mapping[str, Any]) -> None:
    oks = next(["var", gathered] for gathered, variable in node.gather.items() if variable is call.catch[0])
    ok = Variable(None, "ok", ["bool"])
    total, passed = ["length", oks], ["length", comprehension({ok: oks}, NONE, ["var", ok])]
    failed = ["-", total, passed]
    counts = [part for number in (failed, total) for part in (["lit", " of "], ["format", number, NONE, ["lit", ""]])]
    expr = NONE
    for name, limit in limits.items():
        too_many = (
            [">", failed, ["lit", limit]] if name == "max_failures" else ["<", ["/", passed, total], ["lit", limit]]
        )
        message = ["+", *counts[1:], ["lit", f" items of {node.label} failed, and {name} is {limit}"]]
        expr = ["if", ["if", total, too_many, NONE], failure("LimitError", message), expr]
    node.gate = Require(f"{node.label}-failures", expr)
    scope.add(node.gate)


def argo_range(*bounds: Any) -> Any:
    """Like `range`, as a list to map over. Its arguments may be references."""
    if not GLOBAL_CONTEXT.builder:
        return list(range(*bounds))
    given = [lift(bound, ["int"], "The argument of argo_range()") for bound in bounds]
    if not 1 <= len(given) <= 3 or not all(accepts(["int"], bound._shape) for bound in given):
        return mistake(
            f"argo_range() takes one to three ints, but got ({', '.join(describe(b._shape) for b in given)})."
        )
    if len(given) == 3 and (given[0]._expr, given[2]._expr) == (["lit", 0], ["lit", 1]):
        given = given[1:2]
    return derived(
        ["range", *(bound._expr for bound in given)], lambda: ["list", ["int"]], *given, label="argo_range()"
    )


def successes_of(outcomes: Any) -> Ref:
    source = lift(outcomes, None, "The argument of successes()")
    shape, expr = item_of(source._shape), source._expr
    if shape == UNKNOWN:
        return source
    if shape is None or any(member[0] != "Outcome" for member in members(shape)):
        return mistake(f"successes() takes the outcomes of catch(some_op).map(...), but got {describe(source._shape)}.")
    if expr[0] == "each" and expr[3] == TRUE:
        rows, item = dict(zip(expr[1], expr[4:], strict=True)), expr[2]
    else:
        item = ["var", Variable(None, "outcome", shape)]
        rows = {item[1]: expr}
    kept = comprehension(rows, part_of("attr", item, ["lit", "value"]), part_of("attr", item, ["lit", "ok"]))
    return derived(
        kept, lambda: ["list", union(*(member[1] for member in members(shape)))], source, label="successes()"
    )
