"""Python values as expressions. A literal is copied when it is used, and may hold references."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from .._home import temporary_folder
from .._ops.annotations import Uncarriable, field_names, shape_of
from .._ops.building import Wirable
from .._ops.codecs import use_objects
from .._ops.modules import live_class
from .._ops.shapes import NOTHING, fields_of, members, union
from .._runtime import scalars
from .._runtime.api import Outcome
from .._runtime.data import Data, Shape
from .._runtime.plan import Expr
from .._runtime.values import ANY, MAX_DEPTH, Encoder, Mismatch

_PLAIN: dict[type, Shape] = {type(None): ["None"], bool: ["bool"], int: ["int"], float: ["float"], str: ["str"]}
_MAX_KEYS = 50


def literal(name: str, value: object, shape: Shape) -> Expr:
    """Raises Mismatch. A file is only named here: it is read when the workflow is run, rendered or submitted."""
    files = []

    def local(path: str) -> Data:
        files.append(path)
        return {"@local": os.path.abspath(path)}

    data = Encoder(live_class, local, folder=_folder_for_objects).named(name, value, shape)
    return ["local" if files else "lit", data]


@cache
def _folder_for_objects() -> str:
    use_objects()
    return temporary_folder()


def with_files(data: Data, put: Callable[[str], Data]) -> Data:
    """The data of a "local" expression, with what `put` gives in the place of each path."""
    if type(data) is dict:
        return put(data["@local"]) if "@local" in data else {key: with_files(part, put) for key, part in data.items()}
    return [with_files(part, put) for part in data] if type(data) is list else data


def parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    """The (key, part) pairs of a container or record."""
    if isinstance(value, dict):
        yield from value.items()
    elif not isinstance(value, type) and (names := field_names(type(value))) is not None:
        yield from ((name, getattr(value, name)) for name in names)
    elif isinstance(value, (list, tuple, set, frozenset)):
        yield from enumerate(value)


def holds_references(value: object, above: tuple[int, ...] = ()) -> bool:
    if type(value) in _PLAIN or len(above) > MAX_DEPTH or id(value) in above:
        return False
    if isinstance(value, Wirable) and not isinstance(value, list):
        return True
    above += (id(value),)
    return any(holds_references(key, above) or holds_references(part, above) for key, part in parts_of(value))


def inferred(value: Any, depth: int = 0) -> Shape:
    """The shape of a value that no annotation describes. Raises Mismatch."""
    if type(value) in _PLAIN:
        return _PLAIN[type(value)]
    if depth > MAX_DEPTH:
        raise Mismatch(f"is nested more than {MAX_DEPTH} deep, or contains itself")
    if hasattr(value, "dtype") and not getattr(value, "shape", True):
        return ANY
    if isinstance(value, os.PathLike):
        return ["Path"]
    if kind := scalars.kind_of(value):
        return [kind]
    if isinstance(value, Outcome):
        return ["Outcome", inferred(value.value) if value.ok else NOTHING]
    if (
        isinstance(value, enum.Enum)
        or field_names(type(value)) is not None
        or not isinstance(value, (dict, list, tuple, set, frozenset))
    ):
        try:
            return shape_of(type(value))
        except Uncarriable as error:
            raise Mismatch(str(error)) from None
    keys = [inferred(key, depth + 1) for key in value] if isinstance(value, dict) else []
    return container_shape(value, keys, [inferred(part, depth + 1) for _, part in parts_of(value)])


def container_shape(value: Any, keys: list[Shape], parts: list[Shape]) -> Shape:
    if isinstance(value, dict):
        if 0 < len(value) <= _MAX_KEYS and all(type(key) is str for key in value):
            return ["TypedDict", "", dict(zip(value, parts, strict=True)), []]
        return ["dict", _few(keys), _few(parts)]
    if isinstance(value, tuple):
        return ["tuple", *parts] if len(parts) <= _MAX_KEYS else ["tuple...", _few(parts)]
    return ["list" if isinstance(value, list) else "set" if isinstance(value, set) else "frozenset", _few(parts)]


def _few(shapes: list[Shape]) -> Shape:
    """Their union. Dicts of many different keys count as one kind of dict."""
    distinct = list({repr(shape): shape for shape in shapes}.values())
    dicts = [shape for shape in distinct if shape[0] == "TypedDict"]
    if len(dicts) > 8:
        distinct = [shape for shape in distinct if shape[0] != "TypedDict"]
        distinct.append(["dict", ["str"], _few([field for shape in dicts for field in shape[2].values()])])
    return union(*distinct) if len(distinct) < 32 else ANY


def expected_part(shape: Shape | None, value: Any, key: Any) -> Shape | None:
    """What an annotation expects at `key` of a container, where that is clear."""
    found = []
    for member in members(shape) if shape else ():
        if (fields := fields_of(member)) is not None:
            found += [fields[key]] if type(key) is str and key in fields else []
        elif member[0] == "dict":
            found += [member[2]] * isinstance(value, dict)
        elif member[0] == "tuple":
            found += member[1:][key : key + 1] if isinstance(value, tuple) and type(key) is int else []
        elif member[0] in ("list", "tuple...", "Iterator", "Iterable") and not isinstance(value, dict):
            found.append(member[1])
    return union(*found) if found else None
