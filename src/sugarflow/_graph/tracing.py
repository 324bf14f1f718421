"""A workflow's graph from its function, and one workflow inside another."""

from __future__ import annotations

import inspect
from typing import Any

from .._errors import Place
from .._ops.building import GLOBAL_CONTEXT, Misuse
from .._ops.definition import Definition
from .._ops.shapes import UNKNOWN, fields_of, splits_into_fields
from .._ops.signatures import Signature
from .._runtime.data import describe
from .._runtime.values import ANY
from .branches import merged
from .builder import Building
from .calls import composed
from .checks import misfit
from .declaring import add_input
from .exprs import NONE, part_of
from .identity import tests_for_none
from .nodes import Graph, Invocation, Scope, SubWorkflow, Variable, walk
from .refs import Ref, lift, mistake


def traced(workflow: Any, definition: Definition) -> Graph:
    graph, signature = Graph(), definition.signature
    graph.problems += signature.problems
    for name, shape in signature.inputs.items():
        add_input(graph, name, shape, definition.place)
    for name, default in signature.defaults.items():
        graph.defaults[name] = _at(definition.place, lift(default, signature.inputs[name], f"The default of {name!r}"))
    result = _call(workflow, definition, graph.root, graph.inputs)
    graph.result = shape = result._shape
    if splits_into_fields(shape):
        fields = (fields_of(shape) or {}).items()
        outputs = {
            name: Ref(part_of("get", result._expr, ["lit", name]), it, result._homes, result._label)
            for name, it in fields
        }
    else:
        outputs = {} if shape == ["None"] else {"result": result}
    graph.outputs = [(name, ref, graph.root, definition.place) for name, ref in outputs.items()]
    return graph


def _at(place: Place, ref: Ref) -> Ref:
    return mistake(ref._expr[1].message, place) if ref._expr[0] == "problem" else ref


def _call(workflow: Any, definition: Definition, scope: Scope, args: dict[str, Ref]) -> Ref:
    signature, values = definition.signature, {name: ref for name, ref in args.items() if name != "*"}
    if inspect.iscoroutinefunction(definition.target) or inspect.isgeneratorfunction(definition.target):
        raise Misuse([definition.place.problem(f"{definition.name}() only wires steps, so write it as a plain `def`.")])
    if tested := tests_for_none(definition):
        raise Misuse(tested)
    with GLOBAL_CONTEXT.using(Building(workflow, scope)):
        returned = definition.target(*[values.pop(name) for name in signature.positional], **values)
        result = lift(returned, signature.result, f"What {definition.name}() returns")
    if result is not returned:
        result = _at(definition.place, result)
    if signature.result in (None, ANY, UNKNOWN):
        return result
    if fault := misfit(signature.result, result._shape, result._label):
        return mistake(f"{definition.name}() must return {describe(signature.result)}{fault}", definition.place)
    return Ref(result._expr, signature.result, result._homes, result._label)


def _parameters(node: SubWorkflow, defaults: dict[str, Ref]) -> dict[str, Ref]:
    """What a sub-workflow's inputs stand for in this call."""
    found = {}
    for name, shape in node.signature.inputs.items():
        given = node.args.get(name, defaults.get(name))
        if given is None:
            node.parameters[name] = Variable(node, name, shape)
            given = Ref(["var", node.parameters[name]], shape)
        node.args.update({name: given} if name in defaults else {})
        found[name] = Ref(given._expr, given._shape if shape == ANY else shape, [node.inner], f"the input {name!r}")
    return found


def nest_function(workflow: Any, definition: Definition, node: SubWorkflow) -> Ref:
    around = [level.owner for level in node.inner.chain()[1:] if isinstance(level.owner, SubWorkflow)]
    if sum(other.template.source is node.template.source for other in around) > 10:
        raise Misuse.here(f"{definition.name}() calls itself, so its graph has no end. Use loop() to repeat steps.")
    signature = node.signature
    defaults = {
        name: lift(value, signature.inputs[name], f"The default of {name!r}")
        for name, value in signature.defaults.items()
    }
    return _call(GLOBAL_CONTEXT.current_workflow or workflow, definition, node.inner, _parameters(node, defaults))


def signature_of_graph(graph: Graph) -> Signature:
    shapes = {name: ref._shape for name, ref in graph.inputs.items()}
    return Signature(shapes, dict(graph.defaults), list(shapes), [], None, {}, graph.problems)


def nest_graph(graph: Graph, node: SubWorkflow) -> Ref:
    """Copy a workflow that was built in a block, with the call's arguments in the place of its inputs."""
    from copy import deepcopy

    given = _parameters(node, graph.defaults)
    known: dict[int, Any] = {
        id(graph.root): node.inner,
        **{id(ref._expr): given[name]._expr for name, ref in graph.inputs.items()},
    }
    known.update({id(it.signature): it.signature for it in walk(graph.root) if isinstance(it, Invocation)})
    node.inner.nodes, outputs = deepcopy((graph.root.nodes, graph.outputs), known)
    named = {}
    for name in dict.fromkeys(name for name, *_ in outputs):
        refs = [Ref(ref._expr, ref._shape, [*ref._homes, scope]) for other, ref, scope, _ in outputs if other == name]
        named[name] = refs[0] if len(refs) == 1 else merged(refs, None, node.inner, f"the output {name!r}")
    if list(named) in ([], ["result"]):
        return named.get("result", Ref(NONE, ["None"]))
    shape = ["TypedDict", "", {name: ref._shape for name, ref in named.items()}, []]
    return Ref(
        composed(shape, {name: ref._expr for name, ref in named.items()}),
        shape,
        [it for ref in named.values() for it in ref._homes],
    )
