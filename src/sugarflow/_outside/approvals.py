"""A step that waits for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from .._graph.refs import mistake
from .._ops.annotations import Uncarriable, shape_of
from .._ops.building import GLOBAL_CONTEXT
from .._ops.shapes import parts
from .._runtime.data import describe
from .ready import ready_op

if TYPE_CHECKING:
    from typing_extensions import TypeForm


@overload
def approval(prompt: str, *, name: str | None = None, after: Any = None) -> bool: ...
@overload
def approval[T](prompt: str, type: TypeForm[T], *, name: str | None = None, after: Any = None) -> T: ...
def approval(prompt: str, type: Any = bool, *, name: str | None = None, after: Any = None) -> Any:
    """Pause until someone supplies a value of `type`: by `sugarflow approve`, `run.approve()` or Argo's UI."""
    from .._runtime.approval import approval as wait

    GLOBAL_CONTEXT.required("approval()")
    try:
        shape = shape_of(type)
    except Uncarriable:
        shape = ["object"]
    if any(part[0] in ("record", "TypedDict", "Enum", "Path", "object", "Any") for part in parts(shape)):
        return mistake(
            f"A person cannot type {describe(shape) if len(shape) > 1 else type}. "
            "Ask for built-in types, or a Literal of choices."
        )
    native = {"kind": "approval", "shape": shape}
    plain = {"_native": native, "_fresh": True, "_retry": {}, "_timeout": 0, "_executor": None}
    return ready_op(wait, "approval", result=shape, name=name, after=after, **plain)(prompt)
