"""What an op takes from the functions around it: nested definitions as source, and plain values."""

from __future__ import annotations

import builtins
import enum
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GenericAlias, ModuleType
from typing import Any

from .._ops.annotations import field_names
from .._runtime import scalars
from .._runtime.code import ENCLOSING
from .._runtime.values import MAX_DEPTH
from .secrets import secret_in


class NotPlain(Exception):
    """The text says what the value is, and what to do instead."""


def cells_of(target: Any) -> dict[str, Any]:
    """The closure of a function, or those of a class's methods."""
    found = {}
    for function in vars(target).values() if isinstance(target, type) else [target]:
        function = getattr(function, "__func__", getattr(function, "fget", function))
        function = inspect.unwrap(function) if inspect.isfunction(function) else function
        for name, cell in (
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            if inspect.isfunction(function)
            else ()
        ):
            with suppress(ValueError):  # Not set yet.
                found[name] = cell.cell_contents
    found.pop("__class__", None)
    return found


def source_for(value: Any, name_of: Callable[[Any], str], depth: int = 0) -> str:
    """An expression that makes an equal value. `name_of` ships a function, class or module and names it."""

    def inner(part: Any) -> str:
        return source_for(part, name_of, depth + 1)

    cls = type(value)
    if depth > MAX_DEPTH:
        raise NotPlain("contains itself. Pass it as an input")
    if isinstance(value, (str, bytes, os.PathLike)) and (secret := secret_in(os.fsdecode(value))):
        raise NotPlain(f"holds {secret}, which must not reach a manifest. Read it inside the op")
    if cls in (type(None), bool, int, str, bytes, range) or value is ...:
        return hex(value) if cls is int and value.bit_length() > 1000 else ascii(value)
    if cls is float:
        return repr(value) if value - value == 0 else f"float('{value}')"
    if cls in (list, tuple, set, frozenset):
        items = sorted(map(inner, value)) if cls in (set, frozenset) else list(map(inner, value))
        return f"[{', '.join(items)}]" if cls is list else f"{cls.__name__}([{', '.join(items)}])"
    if cls is dict:
        return "{" + ", ".join(f"{inner(key)}: {inner(part)}" for key, part in value.items()) + "}"
    if isinstance(value, os.PathLike):
        return f"__import__('pathlib').Path({os.fspath(value)!a})"
    if kind := scalars.kind_of(value):
        return (
            f"__import__('sugarflow._runtime.scalars', fromlist='*').decode({scalars.encode(value, kind)!a}, {kind!r})"
        )
    if isinstance(value, enum.Enum):
        return f"{name_of(cls)}({inner(value.value)})"
    if cls is GenericAlias:
        return f"{inner(value.__origin__)}[{', '.join(map(inner, value.__args__))}]"
    if isinstance(value, (type, ModuleType)) or inspect.isroutine(value) or hasattr(value, "__wrapped__"):
        plain = getattr(value, "__name__", "")
        return plain if getattr(builtins, plain, None) is value else name_of(value)
    if isinstance(value, tuple) and field_names(cls) is not None:
        return f"{name_of(cls)}({', '.join(map(inner, value))})"
    if hasattr(cls, "model_construct"):
        state = inner(value.__getstate__())
        return f"(lambda it: it.__setstate__({state}) or it)(object.__new__({name_of(cls)}))"
    if field_names(cls) is not None or hasattr(value, "_made_with"):
        return _instance(value, name_of, inner)
    raise NotPlain(
        f"is a {cls.__name__}, and only plain values are captured. Make it inside the op, or pass it as an input"
    )


def _instance(value: Any, name_of: Callable[[Any], str], inner: Callable[[Any], str]) -> str:
    names = [
        *(field_names(type(value)) or ()),
        *(name for name in getattr(value, "__dict__", ()) if name != "_made_with"),
    ]
    try:
        state = inner({name: getattr(value, name) for name in names})
    except NotPlain:
        if not hasattr(value, "_made_with"):
            raise
        args, kwargs = value._made_with
        return f"{name_of(type(value))}(*{inner(list(args))}, **{inner(kwargs)})"
    restore = "[object.__setattr__(it, *field) for field in state.items()] * 0 or it"
    return f"(lambda it, state: {restore})(object.__new__({name_of(type(value))}), {state})"


class Enclosure:
    """The function that a module gains, in which nested definitions find what they had around them."""

    def __init__(self) -> None:
        self.bound: dict[str, Any] = {}
        self.definitions: list[tuple[int, str]] = []
        self.early: dict[str, str] = {}
        self.late: dict[str, str] = {}  # These use the nested definitions.

    def pieces(self) -> list[tuple[int, str]]:
        if not self.bound:
            return []
        definitions = sorted(self.definitions)
        header = f"def {ENCLOSING}({_joined(self.early, '{}={}', ', ')}):\n"
        footer = _joined(self.late, "    {} = {}\n", "") + "    return locals()\n"
        return [(definitions[0][0] - 1 if definitions else 0, header), *definitions, (0, footer)]


def _joined(sources: Mapping[str, str], pattern: str, separator: str) -> str:
    return separator.join(pattern.format(*pair) for pair in sources.items())
