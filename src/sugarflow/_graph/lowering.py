"""From a checked graph to a plan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from .._ops.settings import DEFAULT_IMAGE, INHERITED, is_reference
from .._runtime import plan
from .._runtime.data import Data, Shape, digest, dumps
from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import UNSEEN, Expr
from .analysis import Analysis
from .exprs import NONE
from .literals import with_files
from .nodes import (
    Branch,
    Call,
    Cleanup,
    Loop,
    Map,
    Node,
    Require,
    Scope,
    Service,
    SubWorkflow,
    Variable,
    has_steps,
)
from .ordering import real_needs
from .refs import Ref, lift
from .targets import needed_for

_ONLY_FOR_BUILDING = ("name", "after", "check", "on_exit", "include", "python_packages", "executor")


def lower(
    analysis: Analysis,
    name: str,
    ops: Mapping[Node, plan.Op],
    put_path: Callable[[str], Data],
    target: Ref | None = None,
) -> plan.Plan:
    """`put_path` is given each local file. With `target`, the plan has only what that value needs."""
    return _Lowering(analysis, ops, cache(put_path), target).plan(name)


class _Lowering:
    def __init__(
        self, analysis: Analysis, ops: Mapping[Node, plan.Op], put_path: Callable[[str], Data], target: Ref | None
    ) -> None:
        self.analysis, self.ops, self.put_path, self.target = analysis, ops, put_path, target
        self.wanted = set(analysis.nodes) if target is None else needed_for(analysis, target)
        self.names: dict[Node, str] = {}
        self.variables: dict[Variable, str] = {}
        self.shapes: dict[str, Shape] = {}
        self.lineage: dict[str, str] = {}  # By variable: a name that depends only on the data flow.
        self.used_ops: dict[str, plan.Op] = {}
        self.reads_remote = False

    def plan(self, name: str) -> plan.Plan:
        analysis, graph = self.analysis, self.analysis.graph
        inputs = {key: self._declare(ref._expr[1], "input", "input") for key, ref in graph.inputs.items()}
        self._name([*graph.root.nodes, *([analysis.on_exit] if analysis.on_exit else ())])
        nodes = self._scope(graph.root, "")
        outputs = analysis.outputs if self.target is None else {"result": self.target}
        shapes = {key: ref._shape for key, ref in outputs.items()}
        whole = (
            ["None"]
            if not shapes
            else shapes["result"]
            if list(shapes) == ["result"]
            else ["TypedDict", "", shapes, []]
        )
        on_exit: Any = analysis.on_exit and self._node(analysis.on_exit, "", Counter())
        settings, late = self._settings(None)
        if None in analysis.shared_pod:
            settings["pod"], late = self._split(analysis.shared_pod[None], True)
        return {
            "name": name,
            "source": "",
            "ops": self.used_ops,
            "shapes": self.shapes,
            "inputs": inputs,
            "defaults": {key: self._expr(ref._expr)[1] for key, ref in graph.defaults.items()},
            "nodes": nodes,
            "outputs": {key: self._expr(ref._expr) for key, ref in outputs.items()},
            "output_shapes": shapes,
            "result": graph.result if graph.result and self.target is None else whole,
            "on_exit": on_exit,
            "settings": settings,
            "late": late,
            "reads_remote": self.reads_remote,
        }

    def _name(self, nodes: list[Node]) -> None:
        """Number the calls of each op. A branch shares the names of the block around it."""

        def seen_from(nodes: list[Node]) -> list[Node]:
            inner = {node: [*node.inner.nodes] if node.unseen and node.inner else [] for node in nodes}
            return [
                found
                for node in nodes
                for found in (node, *seen_from(inner[node]), *([node.call] if isinstance(node, Cleanup) else ()))
            ]

        nodes = [node for node in seen_from(nodes) if has_steps(node)]
        taken = {self.analysis.settings[node].get("name") for node in nodes}
        counts: Counter[str] = Counter()
        for node in nodes:
            name = self.analysis.settings[node].get("name")
            base = "" if name else UNSEEN * node.unseen + re.sub(r"\W", "_", node.label.replace("-", "_"))[:60]
            while not name or (base and name in taken):
                counts[base] += 1
                name = base if counts[base] == 1 else f"{base}-{counts[base]}"
            taken.add(name)
            self.names[node] = name
            if node.inner and not node.unseen:
                self._name(node.inner.nodes)
            if isinstance(node, (Map, Loop)) and node.direct:
                self.names[node.inner.nodes[0]] = ""

    def _scope(self, scope: Scope, path: str) -> list[Any]:
        twins: Counter[str] = Counter()
        return [
            self._node(node, path, twins)
            for node in self.analysis.order[scope]
            if node in self.wanted and has_steps(node)
        ]

    def _node(self, node: Node, parent: str, twins: Counter[str]) -> Any:
        path, settings = f"{parent}/{self.names[node]}", self._settings(node)
        made: dict[str, Any] = {"name": self.names[node], "settings": settings[0], "late": settings[1]}
        given = {name: self._expr(ref._expr) for name, ref in self.analysis.args.get(node, {}).items()}
        reads = (
            [self._expr(ref._expr) for ref, scope in self.analysis.uses(node) if scope is node.scope]
            if not given
            else []
        )
        flow = dumps([node.label, list(given), [self._flow(expr) for expr in (*given.values(), *reads)]])
        twins[flow] += 1
        made["id"] = line = digest(f"{flow}{twins[flow]}")[:8]
        if node in self.analysis.shared_pod:
            made["settings"]["pod"], made["late"] = self._split(self.analysis.shared_pod[node], True)
        needs = real_needs(node, self.analysis.needs) if node in self.analysis.needs else []
        made["needs"] = [self.names[need] for need in needs if need in self.wanted]

        def declare(variable: Variable) -> str:
            return self._declare(variable, path, line)

        if isinstance(node, Call):
            op = self.ops[node]
            self.used_ops[
                key := f"{op['name']}.{op['digest']}{digest(dumps(op['code']))[:6] if 'executor' in op else ''}"
            ] = op
            outputs = {field: declare(variable) for field, variable in node.outputs.items()}
            return {
                **made,
                "kind": "call",
                "op": key,
                "args": given,
                "outputs": outputs,
                "catch": list(map(declare, node.catch)),
            }
        if isinstance(node, Require):
            output = declare(Variable(node, "result", ["None"]))
            return {**made, "kind": "evaluate", "expr": self._expr(node.expr), "output": output}
        if isinstance(node, Map):
            return {**made, "kind": "map", **self._map(node, path, declare)}
        if isinstance(node, Loop):
            first = {declare(variable): self._expr(expr) for variable, expr, _, _ in node.state}
            return {
                **made,
                "kind": "loop",
                "first": first,
                "limit": node.limit,
                "nodes": self._scope(node.inner, path),
                "next": {self.variables[variable]: self._expr(expr) for variable, _, expr, _ in node.state},
                "last": {declare(result): self.variables[variable] for variable, _, _, result in node.state},
                "until": self._expr(node.until._expr),
            }
        assert isinstance(node, (Branch, Cleanup, SubWorkflow))
        service = self._node(node.call, path, Counter()) if isinstance(node, Service) else None
        return {
            **made,
            "kind": "block",
            "nodes": self._scope(node.inner, path),
            "condition": self._expr(node.condition._expr) if isinstance(node, Branch) else None,
            "taken": declare(node.taken if isinstance(node, Branch) else Variable(node, "taken", ["bool"])),
            "cleanup": self._node(node.call, path, Counter()) if isinstance(node, Cleanup) and not service else None,
            "service": service,
        }

    def _map(self, node: Map, path: str, declare: Callable[[Variable], str]) -> dict[str, Any]:
        sources = {declare(variable): self._expr(expr) for variable, expr in node.sources.items()}
        nodes, gather = self._scope(node.inner, path), {}
        for gathered, variable in node.gather.items():
            source = self.variables.get(variable)
            if source is None:  # A sub-workflow gave back an input that `>>` supplied.
                source = declare(Variable(node, "given", variable.shape))
                base: Any = {"name": f"{UNSEEN}given-{len(nodes)}", "id": "0", "needs": [it["name"] for it in nodes]}
                nodes.append({**base, "kind": "evaluate", "expr": self._expr(["var", variable]), "output": source})
            gather[declare(gathered)] = source
        return {"sources": sources, "nodes": nodes, "gather": gather}

    def _settings(self, node: Node | None) -> tuple[dict[str, Any], dict[str, list[Expr]]]:
        own = self.analysis.settings[node]
        if isinstance(node, Call):
            return self._split({"image": DEFAULT_IMAGE, **own}, True)
        return self._split(
            {name: own[name] for name in own if node is None or name not in INHERITED}, isinstance(node, SubWorkflow)
        )

    def _split(self, settings: Mapping[str, Any], with_late: bool) -> tuple[dict[str, Any], dict[str, list[Expr]]]:
        """The settings that are known now, and those that are references."""
        now, late = {}, {}
        for name, value in settings.items():
            values = value if type(value) is list else [value]
            if name not in _ONLY_FOR_BUILDING and not any(map(is_reference, values)):
                now[name] = value
            elif name not in _ONLY_FOR_BUILDING and with_late:
                late[name] = [self._expr(lift(part)._expr) for part in values]
        return now, late

    def _declare(self, variable: Variable, path: str, line: str) -> str:
        name = f"{path}:{variable.field}"
        while name in self.shapes:
            name += "'"
        self.variables[variable], self.shapes[name] = name, variable.shape
        self.lineage[name] = line + name[len(path) :]
        return name

    def _expr(self, expr: Expr, bound: Mapping[Variable, str] | None = None) -> Expr:
        expr, bound = self.analysis.resolved(expr) if bound is None else expr, bound or {}
        kind = expr[0]
        if kind == "var":
            return [kind, bound.get(expr[1]) or self.variables[expr[1]]]
        if kind in LEAVES:
            return ["lit", with_files(expr[1], self.put_path)] if kind == "local" else expr
        if kind == "each":
            names = {variable: f"item{len(bound) + at}" for at, variable in enumerate(expr[1])}
            inner = [self._expr(part, {**bound, **names}) for part in expr[2:4]]
            return [kind, list(names.values()), *inner, *(self._expr(source, bound) for source in expr[4:])]
        if kind == "remote":
            self.reads_remote = True
            return [kind, self._expr(expr[1], bound), expr[2]]
        if kind == "outcome":
            ok, value, failure = (self._expr(part, bound) for part in (expr[1], [*expr[2][:3], NONE], expr[3]))
            return [
                "record",
                ["lit", "Outcome"],
                ["lit", "ok"],
                ok,
                ["lit", "value"],
                value,
                ["lit", "failure"],
                failure,
            ]
        return [kind, *(self._expr(part, bound) for part in expr[1:])]

    def _flow(self, expr: Expr) -> Any:
        if expr[0] in LEAVES:
            return self.lineage.get(expr[1], expr[1]) if expr[0] == "var" else expr
        return [expr[0], *map(self._flow, operands(expr))]
