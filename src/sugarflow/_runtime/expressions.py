"""Expressions over data: `[operation, *operands]`. They mean what Python means, and never run users' code."""

from __future__ import annotations

import operator
import os
import re
from functools import reduce
from typing import Any, Callable, Dict, Iterator

from .blobs import Blobs
from .data import Data, Shape, dict_of, digest, dumps, tag_of
from .plan import Expr, pod_count, share
from .protocol import BUCKET_SIZE
from .values import ANY, Decoder, Encoder

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "inert": lambda text: _inert(text),
    "neg": operator.neg,
    "abs": abs,
    "not": operator.not_,
    "range": lambda *bounds: list(range(*bounds)),
    "slice": lambda items, *bounds: items[slice(*bounds)],
    "format": lambda value, conversion, spec: format(
        {"r": repr, "s": str, "a": ascii}.get(conversion, _same)(value), spec
    ),
}


class LimitError(Exception):
    """A loop or a map went past a limit that the workflow set."""


class Variables(Dict[str, Data]):
    """The variables of a run, an item or a turn. Those of a branch that was not taken are None."""

    __slots__ = ("index", "outer")

    def __init__(self, outer: Variables | None = None, index: tuple[int, ...] = ()) -> None:
        self.outer, self.index = outer, index

    def __missing__(self, name: str) -> Data:
        return None if self.outer is None else self.outer[name]


def _inert(text: str) -> str:
    if re.search(r"[{][{]|[$]([($]|[^\0-~])|[\0-\x08\x0b\x0e-\x1f\x7f]", text):
        raise ValueError(
            f"Argo would change the text {text[:80]!r} on its way to an existing template. Pass it in a file"
        )
    return text


def _same(value: object) -> object:
    return value


class _Opaque:
    """A file, record or enum member inside an expression, where its class may not exist."""

    def __init__(self, data: Data, evaluator: Evaluator) -> None:
        self.data, self.evaluator = data, evaluator

    def _parts(self) -> dict[str, Any]:
        return {key: self.evaluator.to_python(part) for key, part in self.data.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(tag_of(self.data))

    def __repr__(self) -> str:
        (tag, name), *fields = self._parts().items()
        if tag == "@record":
            return f"{name}({', '.join(f'{key}={part!r}' for key, part in fields)})"
        return f"{name}.{self.data['name']}" if tag == "@enum" else str(name[1])


class _Encoder(Encoder):
    def convert(self, value: Any, shape: Shape) -> Data:
        return value.data if isinstance(value, _Opaque) else super().convert(value, shape)


class Evaluator:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs

    def to_python(self, data: Data) -> Any:
        def opaque(data: Data) -> _Opaque:
            return _Opaque(data, self)

        return Decoder(_same, self.blobs, opaque, opaque).convert(data, ANY)

    def holds(self, expr: Expr, variables: Variables) -> bool:
        return bool(self.to_python(self.evaluate(expr, variables)))

    def evaluate(self, expr: Expr, variables: Variables) -> Data:
        kind = expr[0]
        if kind == "var":
            return variables[expr[1]]
        if kind == "lit":
            return expr[1]
        if kind == "if":
            return self.evaluate(expr[2] if self.holds(expr[1], variables) else expr[3], variables)
        if kind == "each":
            return list(self._each(expr, variables))
        if kind == "length":
            return self.zipped(expr[1:], variables)[0]
        parts = [self.evaluate(part, variables) for part in expr[1:]]
        if kind == "list":
            return parts
        if kind == "tuple":
            return {"@tuple": parts}
        if kind == "dict":
            return dict_of([parts[at : at + 2] for at in range(0, len(parts), 2)])
        if kind == "record":
            return {"@record": parts[0], **dict(zip(parts[1::2], parts[2::2]))}
        if kind == "remote":
            return {"@remote": self.blobs.load(parts[0]), "credentials": parts[1]}
        if kind == "buckets":
            spans = [
                share(pod, pod_count(len(parts[0]), parts[1]), len(parts[0]))
                for pod in range(pod_count(len(parts[0]), parts[1]))
            ]
            return "".join(digest(dumps(parts[0][start:stop]))[:BUCKET_SIZE] for start, stop in spans)
        if kind == "digest":
            return self.blobs.identity(parts)
        if kind in ("get", "attr"):
            return self._part(kind, self.blobs.load(parts[0]), parts[1])
        values = list(map(self.to_python, parts))
        if kind == "fail":
            raise (LimitError if values[0] == "LimitError" else ValueError)(values[1])
        result = reduce(OPERATORS[kind], values) if kind in OPERATORS else _FUNCTIONS[kind](*values)
        return _Encoder(_same, _same).convert(result, ANY)

    def zipped(
        self, sources: list[Expr], variables: Variables
    ) -> tuple[int, Callable[[int, int], Iterator[tuple[Data, ...]]]]:
        """The length that these lists share, and a way to read a slice of their rows."""
        lists = [self._sequence(source, variables) for source in sources]
        lengths = [len(items) if isinstance(items, range) else self.blobs.length(items) for items in lists]
        if len(set(lengths)) > 1:
            raise ValueError(f"the lists of a map must be equally long, but their lengths are {lengths}")

        def rows(start: int, stop: int) -> Iterator[tuple[Data, ...]]:
            return zip(
                *(xs[start:stop] if isinstance(xs, range) else self.blobs.items(xs, start, stop) for xs in lists)
            )

        return lengths[0], rows

    def _sequence(self, source: Expr, variables: Variables) -> list[Data] | range:
        if source[0] == "range":
            return range(*(self.to_python(self.evaluate(bound, variables)) for bound in source[1:]))
        data = self.blobs.load(self.evaluate(source, variables))
        items = data["@tuple"] if tag_of(data) == "@tuple" else data
        if type(items) is not list:
            raise TypeError(f"a map needs a list, but got {dumps(data)[:80]}")
        return items

    def _each(self, expr: Expr, variables: Variables) -> Iterator[Data]:
        _, names, body, keep, *sources = expr
        count, rows = self.zipped(sources, variables)
        inner = Variables(variables)
        for row in rows(0, count):
            inner.update(zip(names, row))
            if self.holds(keep, inner):
                yield self.evaluate(body, inner)

    def _part(self, kind: str, data: Data, key: Data) -> Data:
        tag = tag_of(data)
        if kind == "attr" and tag in ("@file", "@remote"):
            name = data[tag][1] if tag == "@file" else re.sub(r"^(http[^?#]*).*", r"\1", data[tag])
            name = name.rstrip("/").rpartition("/")[2]
            return dict(zip(("name", "stem", "suffix"), (name, *os.path.splitext(name))))[key]
        if type(key) is str and type(data) is dict and tag in ("", "@record", "@enum"):
            return data[key]
        if type(key) is int and type(data) is list:
            count = self.blobs.length(data)
            if not -count <= key < count:
                raise IndexError("list index out of range")
            return next(self.blobs.items(data, key % count))
        value, key = self.to_python(data), self.to_python(key)
        if kind == "attr" and key.startswith("_"):
            raise AttributeError(key)
        return _Encoder(_same, _same).convert(getattr(value, key) if kind == "attr" else value[key], ANY)


LEAVES = ("var", "lit", "local", "problem", "text")  # A plan has only the first two.


def operands(expr: Expr) -> list[Expr]:
    """The first part of an "each" names its items, and is no operand."""
    return [] if expr[0] in LEAVES else expr[2 if expr[0] == "each" else 1 :]


def leaves(expr: Expr) -> list[Expr]:
    """The free variables and literals of an expression, once for each place that they stand in."""
    if expr[0] in LEAVES:
        return [expr]
    found, pending = [], [expr]
    while pending:
        part = pending.pop()
        if part[0] in LEAVES:
            found.append(part)
        elif part[0] == "each":
            found += [it for it in leaves(["list", *operands(part)]) if it[0] != "var" or it[1] not in part[1]]
        else:
            pending += reversed(operands(part))
    return found


def variables_in(expr: Expr) -> list[Any]:
    """The free variables of an expression, in order of use."""
    return list({leaf[1]: None for leaf in leaves(expr) if leaf[0] == "var"})
