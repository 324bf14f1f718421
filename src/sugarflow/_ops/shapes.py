"""Reasoning about shapes: what fits where, and what a part of a value is."""

from __future__ import annotations

from collections.abc import Iterator

from .._runtime.data import Shape, class_name
from .._runtime.values import ANY, FAILURE, STREAMS
from .modules import Address

UNKNOWN: Shape = ["unknown"]  # Follows a mistake that is already reported. Fits everywhere.
NOTHING: Shape = ["Never"]  # The items of an empty list.
_OPEN = ("Any", "unknown", "Never", "recursive", "field")
_JSON = ("str", "int", "float", "bool", "None", "list", "dict", "TypedDict", "union", "Literal", "Any", "unknown")
_WIDER = {"bool": ("int", "float"), "int": ("float",), "datetime": ("date",)}


def members(shape: Shape) -> list[Shape]:
    return shape[1:] if shape[0] == "union" else [shape]


def union(*shapes: Shape) -> Shape:
    distinct: list[Shape] = []
    for member in (member for shape in shapes for member in members(shape)):
        if member in (ANY, UNKNOWN):
            return member
        if member != NOTHING and member not in distinct:
            distinct.append(member)
    return ["union", *distinct] if len(distinct) > 1 else distinct[0] if distinct else NOTHING


def without_none(shape: Shape) -> Shape:
    return shape if shape == ["None"] else union(*(member for member in members(shape) if member != ["None"]))


def parts(shape: Shape) -> Iterator[Shape]:
    """The shape and all those inside it."""
    yield shape
    if shape[0] in ("record", "TypedDict"):
        inner = list(shape[2].values())
    else:
        inner = [] if shape[0] == "Literal" else [part for part in shape[1:] if isinstance(part, list)]
    for part in inner:
        yield from parts(part)


def holds_files(shape: Shape) -> bool:
    return any(part[0] == "Path" for part in parts(shape))


def is_json(shape: Shape) -> bool:
    """Whether its values are plain JSON, which other programs can read and write."""
    return all(part[0] in _JSON for part in parts(shape))


def classes_in(shape: Shape) -> list[type]:
    """The classes that decoding needs. A TypedDict arrives as a plain dict."""
    named = [part[1] for part in parts(shape) if part[0] != "TypedDict" and part[1:] and type(part[1]) is Address]
    return [address.cls for address in named if address.cls.__module__ != "builtins"]


def fields_of(shape: Shape) -> dict[str, Shape] | None:
    if shape[0] == "Outcome":
        return {"ok": ["bool"], "value": shape[1], "failure": union(FAILURE, ["None"])}
    if shape[0] in ("record", "TypedDict"):
        return {name: _unrolled(field, shape) for name, field in shape[2].items()}
    return None


def _unrolled(shape: Shape, outer: Shape) -> Shape:
    """A field's shape, made able to stand without the record that it may refer back to."""
    if shape[0] == "recursive" and shape[1] == outer[1]:
        return outer
    if shape[0] in ("record", "TypedDict"):
        return [*shape[:2], {name: _unrolled(field, outer) for name, field in shape[2].items()}, *shape[3:]]
    return [_unrolled(part, outer) if isinstance(part, list) else part for part in shape]


def splits_into_fields(shape: Shape) -> bool:
    """Whether each field of such a result is an output of its own."""
    if shape[0] == "TypedDict":
        return not shape[3] and all(isinstance(name, str) and not name.startswith("@") for name in shape[2])
    return bool(shape[0] == "record" and not hasattr(getattr(shape[1], "cls", None), "model_fields"))


def is_named_tuple(shape: Shape) -> bool:
    return bool(shape[0] == "record" and issubclass(getattr(shape[1], "cls", tuple), tuple))


def item_of(shape: Shape) -> Shape | None:
    """What a map over such a value gives its op, or None if it is not a list."""
    items: list[Shape] = []
    for kind, *rest in members(shape):
        if kind not in ("list", "tuple", "tuple...", *STREAMS, *_OPEN):
            return None
        items += [[kind]] if kind in _OPEN else rest
    return union(*items)


def accepts(target: Shape, source: Shape) -> bool:
    """Whether every value of `source` can be decoded as `target`, as far as can be known before the run."""
    kind, given = target[0], source[0]
    if target == source or given in _OPEN or kind in _OPEN[1:]:
        return True
    if "NestedDict" in (kind, given) or kind == given == "Path":
        return holds_files(target) == holds_files(source) or source == ["None"] or NOTHING in source
    if given == "union" and source[-1][2:3] == ["pickle"] and ANY in parts(source):  # A BigParameter.
        return accepts(target, union(*source[1:-1]))
    if kind == "Any":
        return not any(part[0] in ("record", "Enum", "Outcome", "object") for part in parts(source))
    if given == "union":
        return all(accepts(target, member) for member in source[1:])
    if given == "Literal" and len(source) > 2:
        return all(accepts(target, ["Literal", option]) for option in source[1:])
    if kind == "union":
        return any(accepts(member, source) for member in target[1:])
    if given == "Literal":
        return source[1] in target[1:] if kind == given else accepts(target, [type(source[1]).__name__])
    if kind == "Literal":
        return any(type(option).__name__ == given for option in target[1:])
    if kind in ("list", *STREAMS) and given in ("list", *STREAMS):
        return accepts(target[1], source[1])
    if (kind in STREAMS and given in ("tuple", "tuple...", "set", "frozenset")) or (kind, given) == (
        "tuple...",
        "tuple",
    ):
        return all(accepts(target[1], item) for item in source[1:])
    if (kind, given) == ("tuple", "tuple..."):
        return all(accepts(item, source[1]) for item in target[1:])
    if (kind, given) == ("dict", "TypedDict"):
        return accepts(target[1], ["str"]) and all(accepts(target[2], field) for field in source[2].values())
    if (kind, given) == ("TypedDict", "dict"):
        return accepts(["str"], source[1])
    if kind != given:
        return kind in _WIDER.get(given, ())
    if kind == "object":
        return target[2] == source[2] and (source[1].cls is object or issubclass(source[1].cls, target[1].cls))
    if kind in ("record", "Enum") and class_name(target[1]) != class_name(source[1]):
        return False
    if kind in ("record", "TypedDict"):
        return not field_faults(target, source)
    if kind == "Enum":
        return True
    return len(target) == len(source) and all(map(accepts, target[1:], source[1:], strict=True))


def field_faults(target: Shape, source: Shape) -> list[str]:
    """Why one record does not fit another, field by field."""
    from .._runtime.data import describe

    needed = [name for name in target[2] if target[0] == "record" or name not in target[3]]
    return [
        *(f"it lacks {name!r}" for name in needed if name not in source[2]),
        *(f"its {name!r} would be lost" for name in source[2] if name not in target[2]),
        *(
            f"its {name!r} is {describe(field)}, not {describe(target[2][name])}"
            for name, field in source[2].items()
            if name in target[2] and not accepts(target[2][name], field)
        ),
    ]


def common(first: Shape, second: Shape) -> Shape | None:
    """The shape that holds both, if they are alike. None may stand beside anything."""
    if UNKNOWN in (first, second):
        return UNKNOWN
    if ["None"] in (first, second):
        return union(first, second)
    one, other = without_none(first), without_none(second)
    wider = [a for a, b in ((one, other), (other, one)) if accepts(a, b)]
    if not wider:
        return None
    if len(wider) == 2 and one != other and NOTHING not in (*parts(one), *parts(other)):
        return union(first, second)
    best = min(wider, key=lambda shape: NOTHING in parts(shape))
    return union(best, *[["None"]] * (one != first or other != second))
