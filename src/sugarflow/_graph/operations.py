"""The shape that an operation on references gives, or why Python would refuse it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from .._errors import suggest
from .._ops.shapes import NOTHING, UNKNOWN, fields_of, is_named_tuple, members, union, without_none
from .._runtime import scalars
from .._runtime.data import Shape, describe
from .._runtime.values import ANY, STREAMS
from .literals import inferred

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SEQUENCES = ("list", "tuple...", *STREAMS)
_DATE = dict.fromkeys(("year", "month", "day"), "int")
_TIME = dict.fromkeys(("hour", "minute", "second", "microsecond"), "int")
_ATTRIBUTES = {
    "Path": dict.fromkeys(("name", "stem", "suffix"), "str"),
    "date": _DATE,
    "time": _TIME,
    "datetime": {**_DATE, **_TIME},
    "timedelta": dict.fromkeys(("days", "seconds", "microseconds"), "int"),
    "Enum": {"name": "str", "value": "Any"},
}
_SAMPLES: dict[str, Any] = {
    "None": None,
    "bool": True,
    "int": 3,
    "float": 1.5,
    "str": "a",
    "bytes": b"a",
    "Literal": None,
    "list": [],
    "Iterator": [],
    "tuple": (),
    "tuple...": (),
    "set": set(),
    "frozenset": frozenset(),
    "dict": {},
    "TypedDict": {},
}
_ENCODED = {
    "date": "2000-01-01",
    "datetime": "2000-01-01",
    "time": "01:00",
    "timedelta": [1],
    "Decimal": "2",
    "UUID": "1" * 32,
}


class Refused(Exception):
    """The text follows a description of the reference."""


def _sample(shape: Shape) -> Any:
    kind = shape[0]
    if kind in _ENCODED:
        return scalars.decode({"@" + kind: _ENCODED[kind]}, kind)
    if kind == "Literal":
        return _SAMPLES[type(shape[1]).__name__]
    return _SAMPLES.get(kind, object())


def applied(symbol: str, function: Any, *operands: Shape) -> Shape:
    """Found by trying the operation on a sample of each type. An operand that may be None is taken not to be."""
    from itertools import product

    if UNKNOWN in operands:
        return UNKNOWN
    if ANY in operands or symbol in ("==", "!="):
        return ["bool"] if symbol in COMPARISONS else ANY
    results = []
    for choice in product(*(members(without_none(operand)) for operand in operands)):
        samples = list(map(_sample, choice))
        if symbol == "%" and isinstance(samples[0], (str, bytes)):
            samples[1] = ()
        with suppress(TypeError):
            result = inferred(function(*samples))
            results.append(_with_items(result, choice) if NOTHING in result or result == ["tuple"] else result)
    if not results:
        others = "".join(f" with {describe(other)}" for other in operands[1:])
        raise Refused(f"cannot take `{symbol}`{others}" + ". Do that inside an op" * (operands[0] == ["Path"]))
    return union(*results)


def _with_items(empty: Shape, operands: tuple[Shape, ...]) -> Shape:
    if empty[0] == "dict":
        if all(operand[0] == "TypedDict" for operand in operands):
            return ["TypedDict", "", {**operands[0][2], **operands[1][2]}, []]
        return ["dict", ANY, ANY]
    items = union(*(item for operand in operands if operand[0] != "Literal" for item in operand[1:]))
    return ["tuple..." if empty[0] == "tuple" else empty[0], items]


def attribute(shape: Shape, name: str) -> Shape:
    if shape in (ANY, UNKNOWN):
        return shape
    known: dict[str, list[Shape]] = {}
    for member in members(shape):
        offered = fields_of(member) or {key: [kind] for key, kind in _ATTRIBUTES.get(member[0], {}).items()}
        if member[0] == "Enum":
            offered["value"] = union(*(inferred(option.value) for option in member[1].cls))
        for key, field in offered.items():
            known.setdefault(key, []).append(field)
    if name not in known:
        advice = suggest(name, known) if known else "Do that inside an op."
        advice = "A call gives its result itself, so leave out `.result`." if name == "result" else advice
        advice = f"Read `.value.{name}`." if shape[0] == "Outcome" and name in (fields_of(shape[1]) or ()) else advice
        raise Refused(f"has no field {name!r}. {advice}")
    return union(*known[name])


def item(shape: Shape, key: Shape, constant: Any) -> Shape:
    """`constant` is the key, if that is a literal str or int."""
    if shape in (ANY, UNKNOWN) or key == UNKNOWN:
        return UNKNOWN if UNKNOWN in (shape, key) else ANY
    found = []
    by_number = all(member[0] in ("int", "bool", "Any") for member in members(key))
    for member in members(shape):
        kind, fields = member[0], fields_of(member)
        if kind == "dict":
            found.append(member[2])
        elif fields is not None and type(constant) is str:
            return attribute(shape, constant)
        elif kind == "TypedDict" and constant is None:
            found += member[2].values()
        elif by_number and kind in (*_SEQUENCES, "str", "bytes"):
            found.append(member[1] if kind in _SEQUENCES else ["str" if kind == "str" else "int"])
        elif by_number and kind == "tuple":
            if constant is not None and not 1 - len(member) <= constant < len(member) - 1:
                raise Refused(f"has no item {constant}.")
            found += member[1:] if constant is None else [member[1:][constant]]
    if not found:
        raise Refused(f"cannot be indexed by {describe(key) if constant is None else repr(constant)}.")
    return union(*found)


def sliced(shape: Shape) -> Shape:
    if shape[0] == "tuple" or is_named_tuple(shape):
        return ["tuple...", union(*shape[1:]) if shape[0] == "tuple" else ANY]
    if not any(member[0] in (*_SEQUENCES, "str", "bytes", "Any", "unknown") for member in members(shape)):
        raise Refused("cannot be sliced.")
    return without_none(shape)
