"""Reading what a function or a class in dflow's form takes and gives."""

from __future__ import annotations

import inspect
import sys
from annotationlib import Format
from collections import ChainMap
from typing import TYPE_CHECKING, Any

from .._errors import Problem
from .._runtime.data import Shape
from .._runtime.declaring import NamedTuple
from .._runtime.markers import with_defaults
from .._runtime.values import STREAMS
from .annotations import Uncarriable, evaluated, shape_of
from .shapes import UNKNOWN

if TYPE_CHECKING:
    from .definition import Definition


class Signature(NamedTuple):
    inputs: dict[str, Shape]
    defaults: dict[str, Any]
    ordered: list[str]  # The inputs that may be given by position.
    positional: list[str]  # Those that must be.
    result: Shape | None  # None if the function has no return annotation.
    annotations: dict[str, Any]
    problems: list[Problem]


def read_signature(definition: Definition) -> Signature:
    inner, place = definition.inner, definition.place
    scope = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    names: Any = ChainMap(dict(definition.enclosing), scope)
    found = _of_class(definition.target) if definition.is_class else _of_function(definition)
    for name, annotation in found.annotations.items():
        try:
            found.annotations[name] = annotation = evaluated(annotation, names)
            shape = shape_of(annotation, names)
        except Uncarriable as error:
            what = "The result" if name == "return" else f"The parameter {name!r}"
            found.problems.append(place.problem(f"{what} of {definition.name}() {error}."))
            shape = UNKNOWN
        if name != "return":
            found.inputs[name] = shape
            for default in with_defaults({name: annotation}, {}).values():
                found.defaults.setdefault(name, default)
        elif definition.yields and shape[0] not in (*STREAMS, "unknown"):
            message = f"{definition.name}() yields, so annotate its result as Iterator[...]."
            found.problems.append(place.problem(message))
            found = found._replace(result=UNKNOWN)
        else:
            found = found._replace(result=shape)
    return found


def _of_class(target: Any) -> Signature:
    inputs = target.get_input_sign()
    annotations = {**inputs, "return": dict(target.get_output_sign())}
    return Signature(dict.fromkeys(inputs, UNKNOWN), {}, list(inputs), [], None, annotations, [])


def _of_function(definition: Definition) -> Signature:
    found = Signature({}, {}, [], [], None, {}, [])
    signature = inspect.signature(definition.target, annotation_format=Format.FORWARDREF)
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            message = f"{definition.name}() takes {parameter}, but every input needs a name. Take a list or a dict."
            found.problems.append(definition.place.problem(message))
            found.inputs["*"] = UNKNOWN
            continue
        found.inputs[name] = UNKNOWN
        if parameter.annotation is parameter.empty:
            message = f"The parameter {name!r} of {definition.name}() has no type. Annotate it, such as `{name}: int`."
            found.problems.append(definition.place.problem(message))
        else:
            found.annotations[name] = parameter.annotation
        if parameter.default is not parameter.empty:
            found.defaults[name] = parameter.default
        found.ordered.extend([name] * (parameter.kind != parameter.KEYWORD_ONLY))
        found.positional.extend([name] * (parameter.kind == parameter.POSITIONAL_ONLY))
    if signature.return_annotation is not signature.empty:
        found.annotations["return"] = signature.return_annotation
    return found
