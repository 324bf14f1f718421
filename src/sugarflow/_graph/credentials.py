"""Which steps need the credentials of remote data: those that the data may reach."""

from __future__ import annotations

from typing import Any

from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import Expr
from .nodes import Loop


def credentials_in(expr: Expr, seen: frozenset[Loop] = frozenset()) -> dict[str, Any]:
    """As entries of `env=`. In ["remote", uri, ["lit", prefix], ["lit", entries]], they are the last operand."""
    if expr[0] == "var" and isinstance(loop := expr[1].node, Loop) and loop not in seen and hasattr(loop, "next"):
        return {**credentials_in(loop.first._expr, seen | {loop}), **credentials_in(loop.next._expr, seen | {loop})}
    if expr[0] in LEAVES:
        return {}
    inner = {name: entry for part in operands(expr) for name, entry in credentials_in(part, seen).items()}
    return {**inner, **expr[3][1]} if expr[0] == "remote" else inner
