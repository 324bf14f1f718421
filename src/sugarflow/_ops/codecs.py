"""Annotations for values that need more than sugarflow's own encoding."""

from __future__ import annotations

import sys
from typing import Annotated, Any, TypeVar

from .._runtime.data import Shape
from .modules import Address, module_name

T = TypeVar("T")
PICKLED = "pickled by sugarflow"
Pickled = Annotated[T, PICKLED]
_LIBRARIES = {("numpy", "ndarray"): "npy", ("pandas", "DataFrame"): "pandas", ("polars", "DataFrame"): "polars"}


class NestedDict:
    """`NestedDict[Path]`, as in dflow: files in dicts and lists, nested to any depth."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf

    def __class_getitem__(cls, leaf: Any) -> NestedDict:
        return cls(leaf)

    def __repr__(self) -> str:
        return f"NestedDict[{self.leaf.__name__}]"


def pickled(annotation: Any) -> Shape:
    cls = getattr(annotation, "__origin__", annotation)
    return ["object", Address.of(cls if isinstance(cls, type) and cls is not Any else object), "pickle"]


def object_shape(cls: Any) -> Shape | None:
    """For a class with a codec, or one of those that have a usual file format."""
    objects = sys.modules.get(__package__.rpartition(".")[0] + "._runtime.objects")
    codec = objects and objects.CODECS.get(cls)
    if codec:
        return ["object", Address.of(cls), f"codec:{module_name(codec.place[0]['__name__']) if codec.place else ''}"]
    formats = [
        form for (module, name), form in _LIBRARIES.items() if cls is getattr(sys.modules.get(module), name, ...)
    ]
    return ["object", Address.of(cls), formats[0]] if formats else None


def use_objects() -> None:
    """Pickles name classes by module, and this process's `__main__` has another name in pods."""
    from .._runtime.objects import main_name

    main_name[:] = [module_name("__main__")]
