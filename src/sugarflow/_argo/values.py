"""Expressions as Argo passes them, with a pod for each value that it needs and cannot compute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._runtime.data import Shape
from .._runtime.expressions import leaves, operands
from .._runtime.plan import Expr, Plan, walk
from .._runtime.wire import ALWAYS_INLINE, cost, parameter_names, to_text
from .steps import Pod, Step, choices, rewritten
from .storage import INTO_ONE_POD, Storage
from .translate import Translation, Untranslatable
from .uploads import Uploads

_LITERALS = 256 << 10  # Of a manifest's 1 MiB.
_REPEATED_LITERAL = 16 << 10  # Copies of a text this short lie close enough in the status to compress.
_WIDEST = 100  # How many values that may be stored one pod reads.
_FOR_HELPERS = (
    "image",
    "image_pull_policy",
    "image_pull_secrets",
    "service_account",
    "security_context",
    "node_selector",
    "tolerations",
    "affinity",
    "priority",
    "labels",
    "annotations",
)


class Level:
    """The steps of one DAG, as they are made. `address` is its full address."""

    def __init__(self, address: str, bindings: Mapping[str, Expr], repeated: bool) -> None:
        self.address, self.bindings, self.repeated = address, bindings, repeated
        self.steps: list[Step] = []
        self.needs: list[Step] = []  # Of the step that is being made.
        self.owner = ""  # Its part of the address.

    def add(self, step: Step) -> None:
        step.needs = list(self.needs)
        self.steps.append(step)

    def inside(self, address: str, bindings: Mapping[str, Expr] | None = None) -> Level:
        return Level(
            self.address + address, {**self.bindings, **(bindings or {})}, self.repeated or bindings is not None
        )


class Values:
    def __init__(self, plan: Plan, shapes: dict[str, Shape], storage: Storage, uploads: Uploads) -> None:
        self.plan, self.shapes, self.storage, self.uploads = plan, shapes, storage, uploads
        self.literal_room = _LITERALS
        first = next(node["settings"] for node in walk(plan["nodes"]) if node["kind"] == "call")
        calls = [node for node in walk(plan["nodes"]) if node["kind"] == "call" and "image" in node["settings"]]
        usable = {"image": calls[0]["settings"]["image"] if calls else "python:3-slim", **first, **plan["settings"]}
        self.helper_settings = {name: usable[name] for name in _FOR_HELPERS if name in usable}

    def bound(self, expr: Expr, level: Level, batch: int | None = None, *, crowd: int = 1) -> Expr:
        """`expr` with its items and literals as Argo passes them. `crowd` is how many share the room."""

        def change(leaf: Expr) -> Expr:
            if leaf[0] == "var":
                return level.bindings.get(leaf[1], leaf)
            if leaf[0] == "text" or (len(text := to_text(leaf[1])) <= ALWAYS_INLINE and '{"@file"' not in text):
                return leaf
            room = min(_REPEATED_LITERAL if level.repeated or batch is not None else INTO_ONE_POD, self.literal_room)
            text = self.uploads.pack(leaf[1], room // large, batch if leaf is expr else None)
            self.literal_room -= cost(text)
            return ["text", text, len(leaf[1]) if type(leaf[1]) is list else None]

        if expr[0] == "var":
            return change(expr)
        large = max(crowd, large_literals([expr]), 1)
        return rewritten(expr, change)

    def _translation(self, expr: Expr, method: str) -> Translation | None:
        translation = Translation(self.shapes, str)
        try:
            getattr(translation, method)(expr)
        except Untranslatable:
            return None
        return translation

    def simple(self, expr: Expr, shape: Shape, level: Level, method: str = "text") -> Expr:
        """An expression that Argo can compute by itself. If `expr` is not, a step before this one does."""
        translation = self._translation(expr, method)
        if translation and not translation.guards:
            return expr
        return self.computed(expr if method == "text" else ["not", ["not", expr]], shape, level)

    def computed(self, expr: Expr, shape: Shape, level: Level, *, copy: bool = False) -> Expr:
        pod = self.evaluation("compute", expr, self.variable("value", shape), level, copy=copy)
        level.add(pod)
        level.needs = [*level.needs, pod]
        return ["var", pod.outputs["value"]]

    def variable(self, name: str, shape: Shape) -> str:
        self.shapes[variable := f"{len(self.shapes)}:{name}"] = shape
        return variable

    def evaluation(self, label: str, expr: Expr, variable: str, level: Level, *, copy: bool = False) -> Pod:
        pod = Pod(label, level.owner, self.helper_settings)
        pod.inputs, pod.outputs = {"value": self.narrow(expr, level)}, {"value": variable}
        translation = None if copy else self._translation(expr, "text")
        pod.guarded = bool(translation and translation.guards)
        self.storage.written[variable] = f"{level.address}{level.owner}/value"
        if pod.guarded:
            self.storage.chosen[variable] = choices(expr)
        return pod

    def narrow(self, expr: Expr, level: Level) -> Expr:
        """`expr`, with other pods joining its parts in groups if it reads too many for one."""
        if expr[0] not in ("list", "tuple", "dict", "+") or len(expr) <= _WIDEST + 1:
            return expr
        read = [leaf[1] for leaf in leaves(expr) if leaf[0] == "var" and leaf[1] in self.shapes]
        if sum(not self.storage.is_number(name) for name in read) <= _WIDEST:
            return expr
        if expr[0] == "+":
            return self.narrow(["+", self.computed(expr[: _WIDEST + 1], ["Any"], level), *expr[_WIDEST + 1 :]], level)
        needs, parts = level.needs, []
        for at in range(1, len(expr), _WIDEST):
            level.needs = needs
            parts.append(self.computed([expr[0], *expr[at : at + _WIDEST]], ["Any"], level))
        level.needs = [*needs, *level.steps[-len(parts) :]]
        return ["|" if expr[0] == "dict" else "+", *parts]

    def output(self, name: str, expr: Expr, level: Level) -> Expr:
        """Parts that cannot fail to combine are left for Argo or the reader to join."""
        level.owner = f"/{parameter_names(self.plan['outputs'])[name]}.output"
        expr, shape = self.bound(expr, level), self.plan["output_shapes"][name]
        if expr[0] == "each" and _only_joins(expr):
            return expr
        if expr[0] in ("list", "tuple", "record") or (expr[0] == "dict" and all(map(_is_plain_key, expr[1::2]))):
            return expr if _only_joins(expr) else self.computed(expr, shape, level)
        return self.simple(expr, shape, level)

    def late(self, node: Any, level: Level) -> dict[str, list[Expr]]:
        late = {
            name: [self.simple(self.bound(it, level), ["str"], level) for it in exprs]
            for name, exprs in node["late"].items()
        }
        for expr in (expr for exprs in late.values() for expr in exprs):
            self.read_by_argo(expr, 512)
        return late

    def read_by_argo(self, expr: Expr, size: int) -> None:
        for leaf in (leaf for leaf in choices(expr) if leaf[0] == "var"):
            self.storage.inline.update({it[1]: size for it in self.storage.behind(leaf[1])})


def large_literals(exprs: Iterable[Expr]) -> int:
    literals = [leaf[1] for expr in exprs for leaf in leaves(expr) if leaf[0] == "lit"]
    return len([data for data in literals if type(data) in (str, list, dict) and len(to_text(data)) > 1024])


def _is_plain_key(expr: Expr) -> bool:
    return expr[0] == "lit" and type(expr[1]) is str and not expr[1].startswith("@")


def _only_joins(expr: Expr) -> bool:
    if expr[0] in ("var", "lit", "text"):
        return True
    if expr[0] == "each" and len(expr) > 5 and not all(source[0] == "var" for source in expr[4:]):
        return False
    return expr[0] in ("list", "tuple", "dict", "record", "if", "each") and all(map(_only_joins, operands(expr)))
