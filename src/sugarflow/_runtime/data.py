"""Data: a value as JSON, in which a key that starts with "@" tags what JSON lacks. See docs/architecture.md."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any, List

Data = Any
Shape = List[Any]  # An annotation as plain data, such as ["list", ["int"]].

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def dumps(data: Data) -> str:
    # For anything but text, `json` first builds an encoder, which takes twenty times as long as writing an int.
    return str(data) if type(data) is int else _encode(data)


def digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def tag_of(data: Data) -> str:
    """The tag of `data`, or "" if it is plain JSON."""
    if type(data) is dict:
        for key in data:
            return key if key[:1] == "@" else ""
    return ""


def dict_of(pairs: list[list[Data]]) -> Data:
    if all(type(key) is str and key[:1] != "@" for key, _ in pairs):
        return dict(pairs)
    return {"@dict": pairs}


def describe(shape: Shape) -> str:
    """The annotation that a shape stands for."""
    kind, *rest = shape
    if kind == "union":
        return " | ".join(map(describe, rest))
    if kind == "Path":
        return "Artifact(str)" if rest else kind
    if kind == "object" and rest[1] == "pickle":
        return f"Pickled[{class_name(rest[0])}]"
    if kind == "field":
        return f"{class_name(rest[0])}.{rest[1]}"
    if kind == "Literal":
        return f"Literal[{', '.join(map(repr, rest))}]"
    if kind in ("record", "TypedDict") and not rest[0]:
        return "{" + ", ".join(f"{key!r}: {describe(field)}" for key, field in rest[1].items()) + "}"
    if kind in ("record", "TypedDict", "Enum", "recursive", "object"):
        return class_name(rest[0])
    if kind == "tuple...":
        return f"tuple[{describe(rest[0])}, ...]"
    return f"{kind}[{', '.join(map(describe, rest))}]" if rest else str(kind)


def class_name(address: str) -> str:
    """The bare name in an address such as "package.module:Outer.Inner"."""
    return address.rpartition(":")[2].rpartition(".")[2]
