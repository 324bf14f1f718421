"""How large an expression may grow. Each use of a value is written out, so `x = x * x` doubles it."""

from __future__ import annotations

from typing import Any

from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import Expr
from .._runtime.values import MAX_DEPTH

_MAX_SIZE = 200_000
_MAX_CHOICES = 400  # Each is a level of an expression, and Python's stack ends soon after.


class Measured(list[Any]):
    """An expression that knows its extent, so that one built on it need not walk it again."""

    __slots__ = ("choices", "depth", "size")

    def __init__(self, head: Expr) -> None:
        """`head` has no operands yet, or is measured."""
        super().__init__(head)
        self.choices, self.depth, self.size = _extent(head)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (), None, iter(self)  # A copy may get other operands.

    def add(self, operand: Expr) -> Measured:
        """`operand` is a leaf, or is measured."""
        self.append(operand)
        (choices, depth, size), chooses = _extent(operand), self[0] == "if"
        self.choices, self.depth = max(self.choices, choices + chooses), max(self.depth, depth + (not chooses))
        self.size += size
        return self

    def excess(self) -> str:
        """What is wrong, if it has passed a limit."""
        if self.choices > _MAX_CHOICES:
            return (
                f"merge() chooses among over {_MAX_CHOICES} branches, with those of the merges that it takes. "
                "Choose in an op, or repeat the branches with loop()."
            )
        if self.depth > MAX_DEPTH:
            return f"This expression is over {MAX_DEPTH} deep. Compute it in an op."
        if self.size > _MAX_SIZE:
            return f"This expression has over {_MAX_SIZE:,} parts, written out. Compute it in an op."
        return ""


def measured(expr: Expr) -> Expr:
    if expr[0] in LEAVES or isinstance(expr, Measured):
        return expr
    parts = operands(expr)
    made = Measured(expr[: len(expr) - len(parts)])
    for part in parts:
        made.add(measured(part))
    return made


def _extent(expr: Expr) -> tuple[int, int, int]:
    return (expr.choices, expr.depth, expr.size) if isinstance(expr, Measured) else (0, 0, 1)
