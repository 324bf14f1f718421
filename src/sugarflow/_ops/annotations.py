"""Annotations to shapes, the plain data that the runtime encodes by."""

from __future__ import annotations

import collections.abc as abc
import enum
import os
import sys
import typing
from annotationlib import Format, get_annotations
from functools import partial
from typing import Any, get_args, get_origin

from .._runtime import scalars
from .._runtime.api import Outcome
from .._runtime.data import Shape
from .._runtime.declaring import NamedTuple
from .._runtime.markers import Artifact, BigParameter, Parameter
from .._runtime.values import ANY, origin_of
from .codecs import PICKLED, NestedDict, object_shape, pickled
from .modules import Address
from .shapes import members, parts, union

_SIMPLE: dict[Any, str] = {
    None: "None",
    type(None): "None",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    Any: "Any",
    object: "Any",
    os.PathLike: "Path",
}
_OF_ONE: dict[Any, str] = {
    list: "list",
    abc.MutableSequence: "list",
    set: "set",
    frozenset: "frozenset",
    Outcome: "Outcome",
    abc.Iterator: "Iterator",
    abc.Generator: "Iterator",
    abc.Iterable: "Iterable",
    **dict.fromkeys((abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator), "AsyncIterator"),
}
_QUALIFIERS = {"Annotated", "Final", "Required", "NotRequired", "ReadOnly"}


class Uncarriable(Exception):
    """An annotation that values cannot travel by. The text follows the name of what it annotates."""


def shape_of(annotation: Any, names: abc.Mapping[str, Any] | None = None) -> Shape:
    """`names` is where annotations that are strings are looked up."""
    return _Reader(names or {}, {}, ()).read(annotation)


def evaluated(annotation: Any, names: abc.Mapping[str, Any]) -> Any:
    while isinstance(annotation, (str, typing.ForwardRef)):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        try:
            annotation = eval(text, {}, names)
        except Exception as error:
            raise Uncarriable(
                f"is annotated {text}, which cannot be evaluated: {error}. Import or define its names, "
                "outside `if TYPE_CHECKING:`"
            ) from None
    return annotation


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__total__")


def field_names(cls: Any) -> list[str] | None:
    """The fields of a dataclass, NamedTuple or Pydantic model."""
    if hasattr(cls, "model_construct"):
        return list(cls.model_fields)
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None


class _Reader(NamedTuple):
    names: abc.Mapping[str, Any]
    type_variables: dict[Any, abc.Callable[[], Shape]]
    inside: tuple[Any, ...]  # The classes and aliases that are being read.

    def read(self, annotation: Any) -> Shape:
        if isinstance(annotation, (str, typing.ForwardRef)) or type(annotation).__name__ == "TypeAliasType":
            if annotation in self.inside:  # An alias that contains itself.
                return ANY
            meaning = getattr(annotation, "__value__", annotation)
            return self._replace(inside=(*self.inside, annotation)).read(evaluated(meaning, self.names))
        if isinstance(annotation, Artifact):
            return union(_text_as_paths(self.read(annotation.type)), *[["None"]] * annotation.optional)
        if isinstance(annotation, NestedDict):
            return ["NestedDict", _text_as_paths(self.read(annotation.leaf))]
        if isinstance(annotation, BigParameter):
            return self._pickled_if_need_be(annotation.type)
        if isinstance(annotation, Parameter):
            return self.read(annotation.type)
        if isinstance(annotation, dict):
            return ["TypedDict", "", {name: self.read(field) for name, field in annotation.items()}, []]
        if isinstance(annotation, typing.TypeVar):
            return self.type_variables.get(annotation, lambda: ANY)()
        if hasattr(annotation, "__supertype__"):
            return self.read(annotation.__supertype__)
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if not isinstance(origin, abc.Hashable):
            raise Uncarriable(f"is annotated {annotation!r}, which is not a type")
        if origin in _SIMPLE:
            return [_SIMPLE[origin]]
        if _special_name(origin) == "Annotated" and any(note is PICKLED for note in args[1:]):
            return pickled(evaluated(args[0], self.names))
        if args and _special_name(origin) in _QUALIFIERS:
            return self.read(args[0])
        if _special_name(origin) == "Literal":
            return self._literal(args)
        if origin is typing.Union:
            return union(*map(self.read, args))
        if type(origin).__name__ == "TypeAliasType":
            return self._replace(type_variables=self._bind(getattr(origin, "__type_params__", ()), args)).read(origin)
        return self._container(origin, args, annotation) or self._class(origin, args, annotation)

    def _pickled_if_need_be(self, annotation: Any) -> Shape:
        try:
            shape = self.read(annotation)
        except Uncarriable:
            return pickled(annotation)
        return ["union", *members(shape), pickled(annotation)] if ANY in parts(shape) else shape

    def _container(self, origin: Any, args: tuple[Any, ...], annotation: Any) -> Shape | None:
        if origin in _OF_ONE:
            return [_OF_ONE[origin], self.read(args[0]) if args else ANY]
        if origin in (abc.Sequence, abc.Collection, abc.Set):
            kinds = ("set", "frozenset") if origin is abc.Set else ("list", "tuple...")
            return union(*([kind, self.read(args[0]) if args else ANY] for kind in kinds))
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return ["dict", *(map(self.read, args) if args else (ANY, ANY))]
        if origin is not tuple:
            return None
        if "[" not in repr(annotation) or args[1:] == (...,):
            return ["tuple...", self.read(args[0]) if args else ANY]
        return ["tuple", *(self.read(arg) for arg in args if arg != ())]

    def _literal(self, options: tuple[Any, ...]) -> Shape:
        plain = [option for option in options if type(option) in (str, int, bool)]
        others = [self.read(type(option)) for option in options if type(option) not in (str, int, bool)]
        return union(*([["Literal", *plain]] if plain else []), *others)

    def _class(self, cls: Any, args: tuple[Any, ...], annotation: Any) -> Shape:
        paths = (("Path", ("pathlib", name)) for name in ("Path", "PosixPath", "WindowsPath"))
        for kind, (module, name) in (*paths, *scalars.CLASSES.items()):
            if cls is getattr(sys.modules.get(module), name, ...):
                return [kind]
        if shape := object_shape(cls):
            return shape
        if isinstance(cls, type) and issubclass(cls, enum.Enum):
            return ["Enum", Address.of(cls)]
        if not isinstance(cls, type) or not (is_typed_dict(cls) or field_names(cls) is not None):
            raise Uncarriable(
                f"holds {getattr(annotation, '__name__', annotation)}, which sugarflow cannot carry. "
                "Annotate it as Pickled[...], give it a format with register_codec(), or pass a file"
            )
        if cls in self.inside:
            return ["recursive", Address.of(origin_of(cls))]
        if hasattr(cls, "model_construct"):
            inner = self._replace(inside=(*self.inside, cls))
            return [
                "record",
                Address.of(origin_of(cls)),
                {name: inner._model_field(cls, name) for name in field_names(cls) or ()},
            ]
        fields = self._members(cls, args)
        if not is_typed_dict(cls):
            return ["record", Address.of(cls), {name: fields.get(name, (ANY,))[0] for name in field_names(cls) or ()}]
        optional = [
            name
            for name, (_, qualifier) in fields.items()
            if qualifier == "NotRequired" or (qualifier != "Required" and name in cls.__optional_keys__)  # type: ignore[attr-defined]
        ]
        return ["TypedDict", Address.of(cls), {name: shape for name, (shape, _) in fields.items()}, optional]

    def _model_field(self, model: Any, name: str) -> Shape:
        annotation = model.model_fields[name].annotation
        if "pydantic.types.Secret" in repr(annotation):
            raise Uncarriable(
                f"holds {model.__name__}.{name}, a secret, which must not be stored. Pass it as a Secret in env="
            )
        if PICKLED in model.model_fields[name].metadata:
            return pickled(annotation)
        try:
            return self.read(annotation)
        except Uncarriable as error:
            try:
                sys.modules["pydantic"].TypeAdapter(annotation)
            except Exception:  # An arbitrary type, which Pydantic cannot write either.
                raise error from None
            return ["field", Address.of(model), name]

    def _members(self, cls: type, args: tuple[Any, ...]) -> dict[str, tuple[Shape, str]]:
        """Each field's shape, and the name of a qualifier around it, such as NotRequired."""
        from collections import ChainMap

        wanted, fields = field_names(cls), {}
        variables = self._bind(getattr(cls, "__parameters__", ()), args)
        for base in reversed(cls.__mro__):
            for name, field in get_annotations(base, format=Format.FORWARDREF).items():
                if wanted is None or name in wanted:
                    module = sys.modules.get(getattr(field, "__forward_module__", None) or base.__module__)
                    local = self.names if "<locals>" in base.__qualname__ else {}
                    scopes: list[Any] = [{cls.__name__: cls}, local, vars(module) if module else {}]
                    nested = {key: part for key, part in vars(base).items() if isinstance(part, type)}
                    reader = _Reader(ChainMap(nested, *scopes), variables, (*self.inside, cls))
                    field = evaluated(field, reader.names)
                    fields[name] = reader.read(field), _special_name(get_origin(field))
        return fields

    def _bind(self, parameters: tuple[Any, ...], args: tuple[Any, ...]) -> dict[Any, abc.Callable[[], Shape]]:
        """Each is read only where it is used, since one such as the dtype of an NDArray is no type of a value."""
        return {parameter: partial(self.read, arg) for parameter, arg in zip(parameters, args, strict=False)}


def _text_as_paths(shape: Shape) -> Shape:
    """In dflow's `Artifact(str)`, a file is given by its path as text."""
    if shape[0] in ("list", "set", "dict", "union"):
        keys = shape[: 2 if shape[0] == "dict" else 1]
        return [*keys, *map(_text_as_paths, shape[len(keys) :])]
    return ["Path", "as text"] if shape == ["str"] else shape


def _special_name(origin: Any) -> str:
    """By name, since `typing_extensions` has forms of its own and is slow to import."""
    return str(origin).strip("<>'").rpartition(".")[2] if "typing" in str(origin) else ""
