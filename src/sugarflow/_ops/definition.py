"""What an op or a workflow function declares: its signature, read when first needed."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from .._errors import Place, Problem, here
from .._runtime.data import Shape
from .._runtime.markers import with_defaults
from .._runtime.values import STREAMS
from .annotations import Uncarriable, evaluated, shape_of
from .shapes import UNKNOWN

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")


class Signature(NamedTuple):
    inputs: dict[str, Shape]
    defaults: dict[str, Any]
    ordered: list[str]  # The inputs that may be given by position.
    positional: list[str]  # Those that must be.
    result: Shape | None  # None if the function has no return annotation.
    annotations: dict[str, Any]
    problems: list[Problem]


class Definition:
    """`target` is a function, or a class or instance in class form."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.is_class = hasattr(target, "get_input_sign")
        self.owner = target if not self.is_class or isinstance(target, type) else type(target)
        self.name: str = getattr(self.owner, "__name__", type(target).__name__)
        self.inner = inspect.unwrap(self.owner)
        code = getattr(self.inner, "__code__", None)
        self.place = Place(code.co_filename, code.co_firstlineno) if code else vars(self.owner).get("_place", here())
        linecache.checkcache(self.place.file)
        self.lines = linecache.getlines(self.place.file)  # As imported, whatever happens to the file later.
        self.enclosing = vars(self.owner).get("_enclosing") or enclosing_names(self.inner)

    def __deepcopy__(self, memo: object) -> Definition:
        return self

    @cached_property
    def signature(self) -> Signature:
        module = sys.modules.get(self.inner.__module__)
        names: Any = ChainMap(self.enclosing, getattr(self.inner, "__globals__", None) or vars(module))  # type: ignore[arg-type]
        found = Signature({}, {}, [], [], None, {}, [])
        read = self._read_class if self.is_class else self._read_function
        read(found)
        for name, annotation in found.annotations.items():
            try:
                found.annotations[name] = annotation = evaluated(annotation, names)
                shape = shape_of(annotation, names)
            except Uncarriable as error:
                what = "The result" if name == "return" else f"The parameter {name!r}"
                found.problems.append(self.place.problem(f"{what} of {self.name}() {error}."))
                shape = UNKNOWN
            if name == "return":
                found = found._replace(result=self._checked_result(shape, found.problems))
                continue
            found.inputs[name] = shape
            for default in with_defaults({name: annotation}, {}).values():
                found.defaults.setdefault(name, default)
        return found

    @cached_property
    def gives_a_value(self) -> bool:
        """Whether the function yields, or has a `return` of anything but None."""
        from dis import get_instructions
        from itertools import pairwise

        steps = get_instructions(self.inner) if inspect.isfunction(self.inner) else iter(())
        returned = [
            it if it.opname == "RETURN_CONST" else last for last, it in pairwise(steps) if it.opname in _RETURNS
        ]
        return self.yields or any("_CONST" not in it.opname or it.argval is not None for it in returned)

    @property
    def yields(self) -> bool:
        return inspect.isgeneratorfunction(self.target) or inspect.isasyncgenfunction(self.target)

    def _read_class(self, found: Signature) -> None:
        inputs = self.target.get_input_sign()
        found.annotations.update({**inputs, "return": dict(self.target.get_output_sign())})
        found.inputs.update(dict.fromkeys(inputs, UNKNOWN))
        found.ordered.extend(inputs)

    def _read_function(self, found: Signature) -> None:
        signature = inspect.signature(self.target)
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                message = f"{self.name}() takes {parameter}, but every input needs a name. Take a list or a dict."
                found.problems.append(self.place.problem(message))
                found.inputs["*"] = UNKNOWN
                continue
            found.inputs[name] = UNKNOWN
            if parameter.annotation is parameter.empty:
                message = f"The parameter {name!r} of {self.name}() has no type. Annotate it, such as `{name}: int`."
                found.problems.append(self.place.problem(message))
            else:
                found.annotations[name] = parameter.annotation
            if parameter.default is not parameter.empty:
                found.defaults[name] = parameter.default
            found.ordered.extend([name] * (parameter.kind != parameter.KEYWORD_ONLY))
            found.positional.extend([name] * (parameter.kind == parameter.POSITIONAL_ONLY))
        if signature.return_annotation is not signature.empty:
            found.annotations["return"] = signature.return_annotation

    def _checked_result(self, shape: Shape, problems: list[Problem]) -> Shape:
        if self.yields and shape[0] not in (*STREAMS, "unknown"):
            problems.append(self.place.problem(f"{self.name}() yields, so annotate its result as Iterator[...]."))
            return UNKNOWN
        return shape


def enclosing_names(target: Callable[..., Any]) -> Mapping[str, Any]:
    """The variables of the functions around a definition. Annotations and defaults use them without a closure."""
    wanted = getattr(target, "__qualname__", "").split(".<locals>.")[:-1]
    names: dict[str, Any] = {}
    frame = sys._getframe(1) if wanted else None
    inner: CodeType | None = None
    while frame and wanted:
        code = frame.f_code
        if code.co_name == wanted[-1].rpartition(".")[2] and (inner is None or inner in code.co_consts):
            names, inner = {**frame.f_locals, **names}, code
            wanted.pop()
        frame = frame.f_back
    return names
