"""The `sugarflow` that shipped code imports: decorators do nothing, `context()` and the errors work."""

from __future__ import annotations

from functools import update_wrapper
from typing import Any, Dict

from . import api


class OPIO(Dict[str, Any]):
    """The inputs or outputs of an op in class form, by name."""


class _Inert:
    """Stands in for all that only builds workflows."""

    def _same(self, *args: Any, **kwargs: Any) -> _Inert:
        return self

    __call__ = __getitem__ = __or__ = __ror__ = __rshift__ = __rrshift__ = _same

    def __getattr__(self, name: str) -> _Inert:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __enter__(self) -> None:
        raise RuntimeError("workflows cannot be built inside an op. Call the other ops as plain functions")

    def __exit__(self, *error: object) -> None: ...


class _Function:
    __qualname__: str

    def __init__(self, fn: Any) -> None:
        self.fn = getattr(fn, "__func__", fn)
        update_wrapper(self, self.fn, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.fn, type):
            return self.fn().execute(OPIO(zip(self.fn.get_input_sign(), args), **kwargs))
        return self.fn(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def options(self, **settings: Any) -> _Function:
        return self


def op(fn: Any = None, /, **settings: Any) -> Any:
    return op if fn is None else fn if isinstance(fn, _Function) else _Function(fn)


class OP:
    function = staticmethod(op)

    @staticmethod
    def exec_sign_check(execute: Any) -> Any:
        return execute


def plain_function(target: Any) -> Any:
    """What to call with a step's arguments."""
    target = target.fn if isinstance(target, _Function) else target
    if isinstance(target, type):
        target = target()
    return (lambda **arguments: target.execute(OPIO(arguments))) if hasattr(target, "get_input_sign") else target


def _missing(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return _Inert()


_WORKING = {
    **{
        name: getattr(api, name)
        for name in ("context", "Context", "Failure", "FatalError", "Outcome", "TransientError")
    },
    "op": op, "workflow": op, "OP": OP, "OPIO": OPIO, "OPIOSign": dict,
}
NAMES = {
    **_WORKING,
    "__getattr__": _missing,
    "__all__": [*_WORKING, "Artifact", "BigParameter", "Parameter", "Pickled"],
}
