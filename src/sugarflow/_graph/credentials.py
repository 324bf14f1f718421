"""Which steps need the credentials of remote data: those that the data may reach."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import Expr
from .nodes import Loop, Node

Entries = dict[str, Any]  # Of `env=`.


def credentials_in(expr: Expr, of_loops: Mapping[Node, Entries]) -> Entries:
    """In ["remote", uri, ["lit", prefix], ["lit", entries]], they are the last operand."""
    if expr[0] in LEAVES:
        return of_loops.get(expr[1].node, {}) if expr[0] == "var" else {}
    inner = {name: entry for part in operands(expr) for name, entry in credentials_in(part, of_loops).items()}
    return {**inner, **expr[3][1]} if expr[0] == "remote" else inner


def credentials_of_loops(nodes: list[Node]) -> dict[Node, Entries]:
    """Those that each loop's state may hold. Nested loops pass states both ways, so this repeats until none gains."""
    loops = [node for node in nodes if isinstance(node, Loop) and hasattr(node, "next")]
    found: dict[Node, Entries] = {}
    known = -1
    while known < (known := sum(map(len, found.values()))):
        for loop in loops:
            found[loop] = credentials_in(["list", loop.first._expr, loop.next._expr], found)
    return found
