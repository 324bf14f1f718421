"""Stand-ins for two bases of `typing`. The real ones load `ast` and compile each annotation at every start."""

from collections import namedtuple
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
    from typing import TypedDict as TypedDict
else:

    class TypedDict:
        """Only type checkers read these classes."""

        def __init_subclass__(cls, total: bool = True) -> None: ...

    class _Fields(type):
        def __new__(cls, name: str, bases: tuple, body: dict) -> type:
            fields = list(body["__annotations__"])  # Needs `from __future__ import annotations`.
            base = namedtuple(name, fields, defaults=[body.pop(field) for field in fields if field in body])
            return type(name, (base,), {**body, "__slots__": ()})

    NamedTuple = type.__new__(_Fields, "NamedTuple", (), {})
