"""Annotations in dflow's spelling."""

from __future__ import annotations

from pathlib import Path
from typing import Any

NO_DEFAULT: Any = object()


class OPIOSign(dict[str, Any]):
    """The inputs or outputs of an op in class form: a type, `Parameter` or `Artifact` for each name."""


class Artifact:
    """A file or folder. `type` is `Path`, or a list or dict of them. The plain annotation means the same."""

    def __init__(self, type: Any = Path, optional: bool = False) -> None:
        self.type, self.optional = type, optional

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Artifact({self.type!r}{', optional=True' * self.optional})"


class Parameter:
    """A value, with a default if one is given."""

    def __init__(self, type: Any, default: Any = NO_DEFAULT) -> None:
        self.type, self.default = type, default

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self.type))

    def __repr__(self) -> str:
        default = "" if self.default is NO_DEFAULT else f", default={self.default!r}"
        return f"{type(self).__name__}({self.type!r}{default})"


class BigParameter(Parameter):
    """A value that is pickled if sugarflow cannot carry its type."""
