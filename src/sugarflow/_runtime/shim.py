"""The `sugarflow` that shipped code imports: decorators do nothing, `context()` and the errors work."""

from __future__ import annotations

from functools import update_wrapper
from importlib import import_module
from typing import Any

from . import api, markers
from .markers import with_defaults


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
        if hasattr(self.fn, "get_input_sign"):
            return plain_function(self.fn)(**dict(zip(self.fn.get_input_sign(), args)), **kwargs)
        return self.fn(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def map(self, /, *lists: Any, **fixed: Any) -> list[Any]:
        lists = tuple(map(list, lists))
        if len({len(items) for items in lists}) > 1:
            raise ValueError("the lists of a map differ in length")
        return [self(*row, **fixed) for row in zip(*lists)]

    def options(self, **settings: Any) -> _Function:
        return self


def op(fn: Any = None, /, **settings: Any) -> Any:
    return op if fn is None else fn if isinstance(fn, _Function) else _Function(fn)


def catch(fn: Any, **limits: Any) -> _Function:
    def caught(*args: Any, **kwargs: Any) -> api.Outcome[Any]:
        try:
            return api.Outcome(True, fn(*args, **kwargs))
        except Exception as error:
            return api.Outcome(False, failure=api.Failure(fn.__name__, type(error).__name__, str(error)))

    return _Function(caught)


class Pickled:
    def __class_getitem__(cls, annotation: Any) -> Any:
        return annotation


class OP:
    function = staticmethod(op)
    progress_total, progress_current = 1, 0

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @staticmethod
    def exec_sign_check(execute: Any) -> Any:
        return lambda self, op_in: execute(self, with_defaults(self.get_input_sign(), op_in))

    @classmethod
    def get_input_sign(cls) -> dict[str, Any]:
        return {}

    get_output_sign = get_input_sign


def plain_function(target: Any) -> Any:
    """What to call with a step's arguments."""
    target = target.fn if isinstance(target, _Function) else target
    if isinstance(target, type):
        target = target()
    if not hasattr(target, "get_input_sign"):
        return target

    def execute(**arguments: Any) -> Any:
        return with_defaults(
            target.get_output_sign(), target.execute(with_defaults(target.get_input_sign(), arguments)) or {}
        )

    return execute


# Names whose modules are in a pod only if its code mentions them.
ON_DEMAND = {
    **dict.fromkeys(("command", "shell", "CommandError"), "commands"),
    "register_codec": "objects",
    "HttpResponse": "web",
    "Executor": "executor",
    "Dispatcher": "dispatcher",
    "Ray": "ray_jobs",
}
_ONLY_FOR_WIRING = ("approval", "http", "list_remote", "loop", "merge", "publish", "remote")


def _missing(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise api.FatalError(f"{name}() is for building a workflow. Call it there, and pass its result to this op")

    if name == "__all__":
        from importlib.util import find_spec

        here = [name for name, module in ON_DEMAND.items() if find_spec(f"{__package__}.{module}")]
        return [*_WORKING, *here, *_ONLY_FOR_WIRING, "NestedDict", "PythonOPTemplate", "Retry", "Secret", "Volume"]
    if name.startswith("_"):
        raise AttributeError(name)
    if name in ON_DEMAND:
        return getattr(import_module(f"{__package__}.{ON_DEMAND[name]}"), name)
    return refuse if name in _ONLY_FOR_WIRING else _Inert()


_WORKING = {
    **{
        name: getattr(api, name)
        for name in ("context", "Context", "Failure", "FatalError", "Outcome", "TransientError")
    },
    **{name: getattr(markers, name) for name in ("Artifact", "BigParameter", "OPIO", "OPIOSign", "Parameter")},
    "op": op,
    "workflow": op,
    "existing_template": lambda *names, **options: op,
    "OP": OP,
    "Pickled": Pickled,
    "catch": catch,
    "argo_range": lambda *bounds: list(range(*bounds)),
    "each": lambda fn, *lists, **settings: _Function(fn).map(*lists),
    "fmt": str.format,
    "not_": lambda value: not value,
    "successes": lambda outcomes: [outcome.value for outcome in outcomes if outcome.ok],
}
NAMES = {**_WORKING, "__getattr__": _missing}
