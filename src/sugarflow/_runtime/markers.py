"""Signatures in dflow's spelling."""

from __future__ import annotations

from typing import Any, Dict, Mapping

NO_DEFAULT: Any = object()


class OPIO(Dict[str, Any]):
    """The inputs or outputs of an op in class form, by name."""


class OPIOSign(Dict[str, Any]):
    """The signature of an op in class form: a type, `Parameter` or `Artifact` for each name."""


class _Marker:
    def __init__(self, type: Any, default: Any) -> None:
        self.type, self.default = type, default

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self.type))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.type!r}{f', default={self.default!r}' * (self.default is not NO_DEFAULT)})"


class Artifact(_Marker):
    """A file or folder. `type` is `Path`, or a list or dict of them. The plain annotation means the same.

    dflow's options for how it is stored, such as `archive`, are accepted and have no effect.
    """

    def __init__(self, type: Any, optional: bool = False, **storage: object) -> None:
        super().__init__(type, None if optional else NO_DEFAULT)
        self.optional = optional


class Parameter(_Marker):
    """A value, with a default if one is given. dflow's other options, such as `global_name`, have no effect."""

    def __init__(self, type: Any, default: Any = NO_DEFAULT, **ignored: object) -> None:
        super().__init__(type, default)


class BigParameter(Parameter):
    """A value that is pickled if sugarflow cannot carry its type."""


def with_defaults(sign: Mapping[str, Any], given: Mapping[str, Any]) -> OPIO:
    defaults = {name: it.default for name, it in sign.items() if isinstance(it, _Marker)}
    return OPIO({**{name: default for name, default in defaults.items() if default is not NO_DEFAULT}, **given})
