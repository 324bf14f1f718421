"""Python values to data and back, checked against a shape."""

from __future__ import annotations

import os
import sys
from typing import Any, AsyncIterator, Callable, Iterable, Iterator

from . import scalars
from .api import Failure, Outcome
from .blobs import Blobs
from .data import Data, Shape, class_name, describe, dict_of, dumps, tag_of

ANY: Shape = ["Any"]
MAX_DEPTH = 100
STREAMS = ("Iterator", "Iterable", "AsyncIterator")
FAILURE: Shape = ["record", "sugarflow:Failure", {field: ["str"] for field in Failure._fields}]
_PLAIN = {type(None): "None", bool: "bool", int: "int", float: "float", str: "str"}
_TAGS = ("Literal", *_PLAIN.values())
_COLLECTIONS = {"list": list, "tuple...": tuple, "set": set, "frozenset": frozenset}
_ANY_OF_TYPE: dict[type, Shape] = {
    **{cls: [kind] for cls, kind in _PLAIN.items()},
    **{cls: [kind, ANY] for kind, cls in _COLLECTIONS.items()},
    dict: ["dict", ANY, ANY],
}
_ANY_OF_TAG: dict[str, Shape] = {
    **{"@" + kind: [kind] for kind in scalars.CLASSES},
    **{"@" + kind.rstrip("."): [kind, ANY] for kind in _COLLECTIONS},
    "@number": ["float"],
    "@dict": ["dict", ANY, ANY],
    "@file": ["Path"],
    "@remote": ["Path"],
}


class Mismatch(TypeError):
    """A value does not fit its annotation. `where` is the way to it, such as "['rows'][3]"."""

    def __init__(self, fault: str, *, deep: bool = False) -> None:
        self.fault, self.where, self.deep = fault, "", deep

    def __str__(self) -> str:
        return f"{self.where} {self.fault}"


def existing(path: str) -> str:
    if not os.path.exists(path):
        raise Mismatch(f"is the path {path}, which does not exist", deep=True)
    return path


def _unlike(value: object, shape: Shape) -> Mismatch:
    from reprlib import repr as short

    shown = "None" if value is None else f"{type(value).__name__} {short(value)}"
    return Mismatch(f"is {shown}, not {describe(shape)}")


class _Walk:
    """What encoding and decoding share: the way down, and the place of a fault."""

    def __init__(self, find_class: Callable[[str], Any]) -> None:
        self.find_class = find_class
        self.records: dict[str, Shape] = {}
        self.depth = 0

    def convert(self, value: Any, shape: Shape) -> Any:
        raise NotImplementedError

    def at(self, step: object, value: Any, shape: Shape) -> Any:
        """Convert the part of a value that lies at index or key `step`."""
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH:
                raise Mismatch(f"is nested more than {MAX_DEPTH} deep, or contains itself", deep=True)
            return self.convert(value, shape)
        except Mismatch as error:
            error.where, error.deep = f"[{step!r}]{error.where}"[:120], True
            raise
        finally:
            self.depth -= 1

    def named(self, name: str, value: Any, shape: Shape) -> Any:
        """Convert a whole value, which errors call `name`."""
        try:
            return self.convert(value, shape)
        except Mismatch as error:
            error.where = name + error.where
            raise

    def each(self, items: Iterable[Any], shape: Shape) -> Iterable[Any]:
        return (self.at(index, item, shape) for index, item in enumerate(items))

    def fields(self, given: dict[str, Any], shape: Shape) -> dict[str, Any]:
        self.records[shape[1]], declared = shape, shape[2]
        optional = shape[3] if shape[0] == "TypedDict" else ()
        for name in declared:
            if name not in given and name not in optional:
                raise Mismatch(f"lacks {name!r}, which {describe(shape)} declares", deep=True)
        for name in given:
            if name not in declared:
                raise Mismatch(f"has {name!r}, which {describe(shape)} does not declare", deep=True)
        if shape[0] == "TypedDict":  # Tags first, or a recursive union would walk the rest once for each member.
            for name in (name for name in given if type(given[name]) in _PLAIN and declared[name][0] in _TAGS):
                self.at(name, given[name], declared[name])
        return {name: self.at(name, item, declared[name]) for name, item in given.items()}

    def either(self, value: Any, members: list[Shape], otherwise: Callable[[], Mismatch]) -> Any:
        errors = []
        for member in members:
            try:
                return self.convert(value, member)
            except Mismatch as error:
                errors.append(error)
        deep = [error for error in errors if error.deep]
        raise deep[0] if deep else otherwise()


class Encoder(_Walk):
    def __init__(
        self,
        find_class: Callable[[str], Any],
        put_path: Callable[[str], Data],
        put_items: Callable[[Iterable[Data]], Data] = list,
        folder: Callable[[], str] | None = None,
    ) -> None:
        """`folder` gives a place to write objects to. Without it they are only checked."""
        super().__init__(find_class)
        self.put_path, self.put_items, self.folder = put_path, put_items, folder

    def convert(self, value: Any, shape: Shape) -> Data:
        kind, plain = shape[0], _PLAIN.get(type(value))
        if plain == kind or (plain and kind == "Any"):
            return scalars.encode_number(value) if plain in ("int", "float") else value
        if kind in ("bool", "int", "float", "Any") and isinstance(value, _numpy_scalar()):
            return self.convert(value.item(), shape)
        if kind == "Any":
            return self.convert(value, self._shape_of(value))
        if kind == "union":  # The member that names the very type goes first: True is an int too.
            members = sorted(
                shape[1:], key=lambda member: (member[0] != plain, member[0] != "Enum", member[2:3] == ["pickle"])
            )
            return self.either(value, members, lambda: _unlike(value, shape))
        if kind == "recursive":
            return self.convert(value, self.records[shape[1]])
        if kind == "str" and isinstance(value, str):
            return str.__str__(value)
        if kind in ("int", "float") and isinstance(value, (int, float) if kind == "float" else int):
            return scalars.encode_number(value)
        if kind == "Literal" and any(type(value) is type(option) and value == option for option in shape[1:]):
            return value
        if kind in scalars.CLASSES and scalars.kind_of(value) in (kind, "datetime" if kind == "date" else kind):
            return scalars.encode(value, scalars.kind_of(value))
        if kind == "NestedDict":
            return self.convert(value, _one_level_of(shape))
        if kind == "object" and (shape[2] == "pickle" or isinstance(value, self.find_class(shape[1]))):
            from . import objects

            return self.folder and objects.encode(value, shape, self.find_class, self.folder(), self.put_path)
        if kind == "field":
            from .objects import model_field

            return self.convert(model_field(self.find_class(shape[1]), shape[2]).dump_python(value, mode="json"), ANY)
        if kind == "Path" and (isinstance(value, os.PathLike) or (shape[1:] and isinstance(value, str))):
            return self.put_path(os.fspath(value))
        if kind in _COLLECTIONS and isinstance(value, _COLLECTIONS[kind]):
            items = list(self.each(value, shape[1]))
            if kind == "list":
                return items
            return {"@tuple": items} if kind == "tuple..." else {"@" + kind: sorted(items, key=dumps)}
        if kind == "tuple" and isinstance(value, tuple) and len(value) == len(shape) - 1:
            return {"@tuple": [self.at(index, item, shape[index + 1]) for index, item in enumerate(value)]}
        if kind in STREAMS and isinstance(value, Iterable) and not isinstance(value, (str, bytes, dict)):
            return self.put_items(self.each(value, shape[1]))
        if kind == "dict" and isinstance(value, dict):
            return dict_of([[self.at(key, key, shape[1]), self.at(key, value[key], shape[2])] for key in value])
        if kind == "TypedDict" and isinstance(value, dict):
            return dict_of(list(map(list, self.fields(value, shape).items())))
        if kind == "Outcome" and isinstance(value, Outcome):
            inner = self.convert(value.value, shape[1]) if value.ok else None
            failure = None if value.ok else self.convert(value.failure, FAILURE)
            return {"@record": "Outcome", "ok": value.ok, "value": inner, "failure": failure}
        if kind in ("record", "Enum") and isinstance(value, self.find_class(shape[1])):
            return self._instance(value, shape)
        raise _unlike(value, shape)

    def _instance(self, value: Any, shape: Shape) -> Data:
        name = class_name(shape[1])
        if shape[0] == "Enum":
            return {"@enum": name, "name": value.name, "value": self.convert(value.value, ANY)}
        if origin_of(type(value)) is not self.find_class(shape[1]):
            raise Mismatch(
                f"is a {type(value).__name__}, which would arrive as a {name} and lose what it adds. "
                f"Declare {type(value).__name__}, or a union that has it"
            )
        data = {"@record": name, **self.fields({field: getattr(value, field) for field in shape[2]}, shape)}
        if hasattr(value, "model_fields_set"):
            data["@set"] = sorted(value.model_fields_set)
            data["@more"] = self.at("model_extra", [value.model_extra, value.__pydantic_private__], ANY)
        else:  # Such as what __post_init__ adds. A cached property is worked out again.
            more = {
                name: self.at(name, item, ANY)
                for name, item in getattr(value, "__dict__", {}).items()
                if name not in shape[2]
                and name[:2] != "__"
                and not hasattr(getattr(type(value), name, None), "attrname")
            }
            data.update({"@more": more} if more else {})
        return data

    def _shape_of(self, value: object) -> Shape:
        kind = "Path" if isinstance(value, os.PathLike) else scalars.kind_of(value)
        shape = [kind] if kind else _ANY_OF_TYPE.get(type(value))
        if shape is None:
            raise Mismatch(f"is a {type(value).__name__}, but Any carries only built-in types. Declare its type")
        return shape


def format_of(shape: Shape) -> str:
    """What an object is stored as. Two codecs in one union differ by their class."""
    return "codec of " + class_name(shape[1]) if shape[2].startswith("codec:") else str(shape[2])


def origin_of(cls: Any) -> Any:
    """`Box` for the generic Pydantic model `Box[int]`, which has no name to be found by."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _one_level_of(nested: Shape) -> Shape:
    return ["union", nested[1], ["None"], ["list", nested], ["dict", ["union", ["str"], ["int"]], nested]]


def _numpy_scalar() -> Any:
    numpy = sys.modules.get("numpy")
    return (numpy.bool_, numpy.integer, numpy.floating) if numpy else ()


class _Stream:
    """Items that are read when asked for, as often as asked."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self.read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read())

    async def __aiter__(self) -> AsyncIterator[Any]:
        for item in self.read():
            yield item


class Decoder(_Walk):
    """`foreign` is given the records and enum members that arrive where the shape is Any."""

    def __init__(
        self,
        find_class: Callable[[str], Any],
        blobs: Blobs,
        get_path: Callable[[Data], Any],
        foreign: Callable[[Data], Any] | None = None,
    ) -> None:
        super().__init__(find_class)
        self.blobs, self.get_path, self.foreign = blobs, get_path, foreign

    def convert(self, data: Data, shape: Shape) -> Any:
        kind, plain = shape[0], _PLAIN.get(type(data))
        if plain and (kind in (plain, "Any") or (plain, kind) == ("int", "float")):
            return data
        data = self.blobs.load(data)
        tag, plain = tag_of(data), _PLAIN.get(type(data))
        if kind == "Any":
            if tag and tag not in _ANY_OF_TAG:
                if self.foreign:
                    return self.foreign(data)
                raise Mismatch(f"is a {data[tag]}, but Any carries only built-in types. Declare its type")
            return self.convert(data, _ANY_OF_TAG[tag] if tag else _ANY_OF_TYPE[type(data)])
        if kind == "union":
            members = sorted(shape[1:], key=lambda member: member[0] != plain)
            return self.either(data, members, lambda: self._unlike(data, shape))
        if kind == "recursive":
            return self.convert(data, self.records[shape[1]])
        if kind == plain or (kind == "Literal" and dumps(data) in map(dumps, shape[1:])):
            return data
        if kind in ("int", "float") and plain in ("bool", "int"):
            return int(data)
        if tag == "@number" and (kind == "float" or (kind == "int" and "int" in data)):
            return scalars.decode_number(data)
        if kind in scalars.CLASSES and tag in ("@" + kind, "@datetime" if kind == "date" else None):
            try:
                return scalars.decode(data, tag[1:])
            except (ValueError, ArithmeticError):
                raise Mismatch(f"is {data[tag]!r}, which is not a {kind}") from None
        if kind == "Path" and tag in ("@file", "@remote"):
            return os.fspath(self.get_path(data)) if shape[1:] else self.get_path(data)
        if kind == "NestedDict":
            return self.convert(data, _one_level_of(shape))
        if kind == "object" and tag == "@object" and data[tag] == format_of(shape):
            from . import objects

            return objects.decode(data, shape, self.find_class, self.get_path(data["file"]))
        if kind == "field":
            from .objects import model_field

            return model_field(self.find_class(shape[1]), shape[2]).validate_json(dumps(self.convert(data, ANY)))
        if kind == "list" and type(data) is list:
            return list(self.each(self.blobs.items(data), shape[1]))
        if kind in STREAMS and (type(data) is list or tag in ("@tuple", "@set", "@frozenset")):
            stream = _Stream(lambda: self.each(self.blobs.items(data[tag] if tag else data), shape[1]))
            return stream if kind == "Iterable" else iter(stream) if kind == "Iterator" else stream.__aiter__()
        if kind in _COLLECTIONS and tag == "@" + kind.rstrip("."):
            return _COLLECTIONS[kind](self.each(data[tag], shape[1]))
        if kind == "tuple" and tag == "@tuple" and len(data[tag]) == len(shape) - 1:
            return tuple(self.at(index, item, shape[index + 1]) for index, item in enumerate(data[tag]))
        if kind in ("dict", "TypedDict") and type(data) is dict and tag in ("", "@dict"):
            pairs = data[tag] if tag else data.items()
            if kind == "TypedDict":
                return self.fields({self.convert(key, ["str"]): item for key, item in pairs}, shape)
            return {self.at(key, key, shape[1]): self.at(key, item, shape[2]) for key, item in pairs}
        if kind == "Outcome" and tag == "@record" and data[tag] == kind:
            if data["ok"]:
                return Outcome(True, self.at("value", data["value"], shape[1]))
            return Outcome(False, failure=self.convert(data["failure"], FAILURE))
        if kind in ("record", "Enum") and tag == "@" + kind.lower() and data[tag] == class_name(shape[1]):
            return self._instance(data, shape)
        raise self._unlike(data, shape)

    def _instance(self, data: Data, shape: Shape) -> Any:
        cls = self.find_class(shape[1])
        if shape[0] == "Enum":
            return cls(self.convert(data["value"], ANY))
        fields = self.fields({name: item for name, item in data.items() if name[0] != "@"}, shape)
        if hasattr(cls, "model_construct"):
            if "@more" not in data:
                return cls.model_construct(**fields)
            model = cls.__new__(cls)  # Its validators and model_post_init have had their turn.
            state = [set(data["@set"]), *self.convert(data["@more"], ANY)]
            names = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
            model.__setstate__(dict(zip(names, state), __dict__=fields))
            return model
        if issubclass(cls, tuple):
            return cls(**fields)
        # Not through __init__, where __post_init__ would change the fields a second time.
        instance = cls.__new__(cls)
        for name, item in fields.items():
            object.__setattr__(instance, name, item)
        getattr(instance, "__dict__", {}).update(self.convert(data.get("@more", {}), ANY))
        return instance

    def _unlike(self, data: Data, shape: Shape) -> Mismatch:
        tag = tag_of(data)
        if not tag:
            return _unlike(data, shape)
        found = data[tag] if tag in ("@record", "@enum", "@object") else tag[1:]
        return Mismatch(f"is a {found}, not {describe(shape)}")
