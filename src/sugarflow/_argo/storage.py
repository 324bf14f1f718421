"""Where each variable's files can be in the store, and how much of a value may travel inline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from .._runtime.data import Shape
from .._runtime.expressions import LEAVES, leaves
from .._runtime.plan import MAX_PODS, Expr
from .._runtime.wire import MARK, cost
from .steps import Fan, Pod, Repeat, Step, choices, is_choice

INTO_ONE_POD = 64 << 10
_IN_THE_STATUS = 512 << 10  # Argo keeps each node's inputs and outputs, in 1 MiB for the whole run.
_TINY = {"None", "bool", "float", "date", "datetime", "time", "timedelta", "UUID", "Enum", "Never"}
_HUGE_INTS = 2  # How many ints in one argument can be too large for a parameter.


def kinds_in(shape: Shape) -> set[str]:
    if len(shape) == 1:
        return {shape[0]}
    inner = shape[2].values() if shape[0] in ("record", "TypedDict") else [it for it in shape[1:] if type(it) is list]
    return {shape[0]}.union(*map(kinds_in, inner)) - {"union"}


class Storage:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self.written: dict[str, str] = {}  # Variable: "<address>/<output>" of the pod that writes it.
        self.chosen: dict[str, list[Expr]] = {}  # Variable: what Argo may pass on as its value.
        self.gathered: dict[str, list[str]] = {}  # List variable: the variables of its items.
        self.earlier: dict[str, dict[str, None]] = {}  # Variable: keys of an earlier run, less their indices.
        self.spread: dict[str, int] = {}  # List variable: the `batch` of a map that reads it.
        self.inline: dict[str, int] = {}  # Variables that Argo reads, and the bytes that they must be given.

    def may_be_stored(self, variable: str) -> bool:
        return not kinds_in(self.shapes[variable]) <= _TINY

    def is_number(self, variable: str) -> bool:
        return kinds_in(self.shapes[variable]) <= {"int", *_TINY}

    def behind(self, variable: str) -> list[Expr]:
        """The variable, and all that may be passed on as its value."""
        found: list[Expr] = [["var", variable]]
        for leaf in found:
            if leaf[0] == "var" and leaf[1] in self.chosen:
                found += [it for it in self.chosen[leaf[1]] if it not in found]
        return found

    def places(self, variable: str) -> list[str] | None:
        """Each "<address>/<output>" that may hold its files, or None if they may come from outside the run."""
        found: list[str] = []
        for kind, name, *_ in self.behind(variable) if self.may_be_stored(variable) else ():
            if kind == "text" and MARK not in name:
                continue
            inner = [self.places(item) for item in self.gathered.get(name, ())]
            if None in inner or not (name in self.written or name in self.chosen or name in self.gathered):
                return None
            found += [
                *([self.written[name]] if name in self.written else ()),
                *(it for some in inner for it in some or ()),
            ]
            found += self.earlier.get(name, ())
        return list(dict.fromkeys(found))

    def keys_at_most(self, expr: Expr) -> int:
        """How many store keys the text of `expr` can name."""
        if expr[0] in LEAVES:
            return self._keys(expr)
        if is_choice(expr, self.shapes):
            return max(map(self._keys, choices(expr)), default=0)
        others = numbers = 0
        for leaf in leaves(expr):
            if leaf[0] == "var" and leaf[1] in self.shapes and self.is_number(leaf[1]):
                numbers += self._keys(leaf)
            else:
                others += self._keys(leaf)
        return others + min(numbers, _HUGE_INTS)

    def _keys(self, leaf: Expr) -> int:
        if leaf[0] != "var":
            return leaf[1].count(MARK) if leaf[0] == "text" else 0
        if leaf[1] not in self.shapes or not self.may_be_stored(leaf[1]):
            return 0
        most = 1
        for kind, name, *_ in self.behind(leaf[1]):
            most = max(most, name.count(MARK) if kind == "text" else 1 + (name in self.spread or name in self.earlier))
            if name in self.gathered:
                most = max(most, len(self.places(name) or ()))
        return most

    def budgets(self, steps: list[Step], into_one_pod: int) -> dict[str, int]:
        """For each variable, the bytes that it may take as a parameter. In a map its pods divide that."""
        budgets = {name: into_one_pod for name in self.shapes if not self.is_number(name)}
        copies: Counter[str] = Counter()
        made_in: dict[str, int] = {}

        def visit(steps: list[Step], fans: int, turns: int) -> None:
            for step in steps:
                used = [leaf for expr in step.reads() for leaf in leaves(expr)]
                large = [leaf[1] for leaf in used if leaf[0] == "var" and leaf[1] in budgets]
                for name in large:
                    copies[name] += turns * MAX_PODS ** (fans > made_in.get(name, 0))
                if large and isinstance(step, Pod):
                    room = into_one_pod + 8192 - sum(cost(leaf[1]) for leaf in used if leaf[0] == "text")
                    budgets.update({name: min(budgets[name], room // len(large)) for name in large})
                made = step.outputs.values() if isinstance(step, Pod) else step.lists if isinstance(step, Fan) else ()
                for name in made:
                    made_in[name] = fans
                    copies[name] += turns
                if isinstance(step, Fan):
                    visit(step.inner(), fans + 1, turns)
                    made_in.update(dict.fromkeys(step.gather, fans))
                elif not isinstance(step, Pod):
                    visit(step.inner(), fans, turns * (2 * step.limit if isinstance(step, Repeat) else 1))

        visit(steps, 0, 1)
        share = _IN_THE_STATUS // max(len(budgets), 1)
        budgets = {name: min(budget, share // max(copies[name], 1)) for name, budget in budgets.items()}
        pending = list(budgets)
        while pending:  # What is passed on, or gathered, must fit where it ends up.
            name = pending.pop()
            for source in [
                *(it[1] for it in self.chosen.get(name, ()) if it[0] == "var"),
                *self.gathered.get(name, ()),
            ]:
                if budgets[name] < budgets.get(source, INTO_ONE_POD + 1):
                    budgets[source] = budgets[name]
                    pending.append(source)
        # Powers of two, so that a small edit to a workflow leaves its other templates as they were.
        return {name: 1 << max(budget, 1).bit_length() - 1 for name, budget in budgets.items()}
