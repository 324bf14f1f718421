"""What a workflow's own methods add to its graph: inputs, outputs and steps made elsewhere."""

from __future__ import annotations

import re
from typing import Any

from .._errors import Place, here
from .._ops.annotations import Uncarriable, shape_of
from .._ops.building import Misuse
from .._ops.shapes import UNKNOWN
from .._runtime.data import Shape
from .._runtime.markers import NO_DEFAULT
from .nodes import Graph, Scope, Variable
from .refs import Ref, lift


def add_step(graph: Graph, scope: Scope, step: object) -> None:
    node = lift(step)._node
    if node is None:
        raise Misuse.here(f"add() takes a Step, not {step!r}.")
    if node.scope is None:
        scope.add(node)
    elif node.scope.chain()[-1] is not graph.root:
        _report(graph, f"The step {node.label}() is in another workflow. Make a new Step for this one.")


def declare_input(graph: Graph, name: str, annotation: Any, default: object) -> Ref:
    try:
        shape = shape_of(annotation)
    except Uncarriable as error:
        _report(graph, f"The input {name!r} {error}.")
        shape = UNKNOWN
    if name in graph.inputs:
        _report(graph, f"The input {name!r} is declared twice. Keep the first reference.")
    else:
        _check_name(graph, "input", name)
    if default is not NO_DEFAULT:
        graph.defaults[name] = lift(default, shape, f"The default of the input {name!r}")
        if graph.defaults[name]._expr[0] not in ("lit", "local", "problem"):
            _report(graph, f"The default of the input {name!r} is a reference. Give a plain value.")
    return add_input(graph, name, shape, here())


def add_input(graph: Graph, name: str, shape: Shape, place: Place) -> Ref:
    graph.places[name] = place
    graph.inputs[name] = Ref(["var", Variable(None, name, shape)], shape, [graph.root], f"the input {name!r}")
    return graph.inputs[name]


def declare_output(graph: Graph, scope: Scope, name: str, value: object) -> None:
    _check_name(graph, "output", name)
    graph.outputs.append((name, lift(value, None, f"The output {name!r}"), scope, here()))


def _check_name(graph: Graph, kind: str, name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[^\W\d][-\w]{0,62}", name)):
        _report(graph, f"The {kind} {name!r} is not a name. Use up to 63 letters, digits, `-` and `_`.")


def _report(graph: Graph, message: str) -> None:
    graph.problems.append(here().problem(message))
