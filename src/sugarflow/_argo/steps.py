"""A plan as Argo can run it: pods, and the DAGs around them.

Expressions here have one more kind, ["text", parameter text, length or None], for a literal that is already packed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from .._runtime.data import Shape
from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import Expr, Node


class Step:
    """`address` is its own part of an address. `needs` holds siblings."""

    def __init__(self, label: str, address: str) -> None:
        self.label, self.address = label, address
        self.needs: list[Step] = []

    def reads(self) -> list[Expr]:
        raise NotImplementedError

    def inner(self) -> list[Step]:
        return []


class Pod(Step):
    """It calls `op`, runs the group `nodes`, or evaluates its one input."""

    def __init__(self, label: str, address: str, settings: Mapping[str, Any]) -> None:
        super().__init__(label, address)
        self.settings = settings
        self.op: str | None = None
        self.nodes: list[Node] | None = None
        self.inputs: dict[str, Expr] = {}  # By argument, or for a group by variable.
        self.outputs: dict[str, str] = {}  # Field, or for a group variable: variable.
        self.late: dict[str, list[Expr]] = {}
        self.over: dict[str, Expr] = {}
        self.catch: list[str] = []
        self.guarded = False  # Argo computes the value, and runs the pod only where it cannot.
        self.bucket: list[Expr] | None = None  # If it is cached: what decides where its result would be.
        self.settled: dict[str, dict[str, str]] = {}  # By index: outputs from an earlier run, for which no pod starts.
        self.handing = ""  # "out" or "in", if it passes a file to or from a template that is not sugarflow's.
        self.helper_settings: Mapping[str, Any] = {}

    @property
    def may_schedule(self) -> bool:
        """Whether it may run its ops in worker processes."""
        return self.nodes is not None or bool(self.over or self.settings.get("timeout"))

    def reads(self) -> list[Expr]:
        return [*self.inputs.values(), *self.over.values(), *chain(*self.late.values())]


class Nest(Step):
    def __init__(self, label: str, address: str, steps: list[Step], settings: Mapping[str, Any]) -> None:
        super().__init__(label, address)
        self.steps, self.settings = steps, settings
        self.condition: Expr | None = None
        self.taken: str | None = None
        self.cleanup: Pod | None = None
        self.service: Pod | None = None
        self.served: dict[str, str] = {}  # The variables for its host and port.
        self.late: dict[str, list[Expr]] = {}

    def reads(self) -> list[Expr]:
        return [
            *([self.condition] if self.condition else ()),
            *(expr for exprs in self.late.values() for expr in exprs),
        ]

    def inner(self) -> list[Step]:
        return [*filter(None, [self.service]), *self.steps, *filter(None, [self.cleanup])]


class Fan(Step):
    """Items run `steps` one by one, or go to `pod` in shares, or with both whichever suits their number."""

    def __init__(self, label: str, address: str, count: Expr, settings: Mapping[str, Any]) -> None:
        super().__init__(label, address)
        self.count, self.settings = count, settings
        self.pod: Pod | None = None
        self.steps: list[Step] | None = None
        self.index = ""  # The variable for an item's position.
        self.lists: dict[str, Expr] = {}  # Variables for `steps`, each a list of which an item loads only its part.
        self.gather: dict[str, tuple[str | None, str | None]] = {}  # List variable: its source in `steps` and in `pod`.
        self.keys: dict[str, list[str]] = {}  # List variable: where, below the map's address, its items keep files.

    def reads(self) -> list[Expr]:
        return [self.count, *self.lists.values()]

    def inner(self) -> list[Step]:
        return [*(self.steps or ()), *([self.pod] if self.pod else ())]


class Repeat(Step):
    def __init__(self, label: str, address: str, limit: int) -> None:
        super().__init__(label, address)
        self.limit = limit
        self.steps: list[Step] = []
        self.first: dict[str, Expr] = {}
        self.next: dict[str, Expr] = {}
        self.last: dict[str, str] = {}
        self.until: Expr = []
        self.give_up: Pod | None = None

    def reads(self) -> list[Expr]:
        return [*self.first.values(), *self.next.values(), self.until]

    def inner(self) -> list[Step]:
        return [*self.steps, *([self.give_up] if self.give_up else ())]


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from walk(step.inner())


def rewritten(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`expr` with `change` applied to each variable and literal."""
    if expr[0] in LEAVES:
        return change(expr)
    parts = operands(expr)
    return [*expr[: len(expr) - len(parts)], *(rewritten(part, change) for part in parts)]


def is_choice(expr: Expr, shapes: Mapping[str, Shape]) -> bool:
    """Whether it only picks among values that Argo holds. If Argo picks, a pod loads none of the others."""
    if expr[0] == "if":
        return _is_flag(expr[1], shapes) and is_choice(expr[2], shapes) and is_choice(expr[3], shapes)
    return expr[1] in shapes if expr[0] == "var" else expr[0] in LEAVES


def _is_flag(expr: Expr, shapes: Mapping[str, Shape]) -> bool:
    if expr[0] == "if":
        return all(_is_flag(part, shapes) for part in expr[1:])
    return shapes.get(expr[1]) == ["bool"] if expr[0] == "var" else expr == ["lit", False]


def choices(expr: Expr) -> list[Expr]:
    """The variables and literals that `expr` may give unchanged."""
    if expr[0] == "inert":
        return choices(expr[1])
    if expr[0] == "if":
        return [*choices(expr[2]), *choices(expr[3])]
    return [expr] if expr[0] in ("var", "text") else []
