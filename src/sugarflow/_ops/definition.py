"""The function or class behind an op or a workflow. What only building needs is loaded when it starts."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING, Any

from .._errors import Place, here

if TYPE_CHECKING:
    from .signatures import Signature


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
        from .signatures import read_signature

        return read_signature(self)

    @cached_property
    def gives_a_value(self) -> bool:
        """Whether the function yields, or has a `return` of anything but None."""
        from dis import get_instructions
        from itertools import pairwise

        steps = get_instructions(self.inner) if inspect.isfunction(self.inner) else iter(())
        returned = [last for last, it in pairwise(steps) if it.opname == "RETURN_VALUE"]
        return self.yields or any("_CONST" not in it.opname or it.argval is not None for it in returned)

    @property
    def yields(self) -> bool:
        return inspect.isgeneratorfunction(self.target) or inspect.isasyncgenfunction(self.target)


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
