"""Ops whose functions are part of the runtime."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._ops.building import Template
from .._ops.definition import Definition
from .._ops.op import generate
from .._runtime.data import Shape


def ready_op(fn: Callable[..., Any], name: str, /, *, result: Shape | None = None, **settings: Any) -> Any:
    """`result` replaces the function's own. A setting that starts with "_" is one that users cannot give."""
    definition = Definition(fn)
    definition.name = name
    if result:
        definition.signature = definition.signature._replace(result=result)
    return generate(Template(definition).with_settings(settings))
