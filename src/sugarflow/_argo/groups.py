"""Reading a plan's nodes, to cut out the piece that one pod runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._runtime.expressions import leaves
from .._runtime.plan import Expr, Plan, walk
from .pod_settings import runtime_settings

_EXPRESSIONS = ("args", "sources", "first", "next")


def _expressions(node: Any) -> list[Expr]:
    late = [expr for exprs in node.get("late", {}).values() for expr in exprs]
    single = [node[key] for key in ("expr", "condition", "until") if node.get(key)]
    gathered = [["var", name] for name in node.get("gather", {}).values()]
    return [*late, *single, *gathered, *(expr for key in _EXPRESSIONS for expr in node.get(key, {}).values())]


def for_a_pod(node: Any, change: Callable[[Expr], Expr]) -> Any:
    """A node for the scheduler in a pod, which has no use for the settings of pods."""
    made = {**node, "late": {}}
    made.update({key: {name: change(it) for name, it in node[key].items()} for key in _EXPRESSIONS if key in node})
    made.update({key: change(node[key]) for key in ("expr", "condition", "until") if node.get(key)})
    made.update({"nodes": [for_a_pod(inner, change) for inner in node["nodes"]]} if "nodes" in node else {})
    made.update({"cleanup": for_a_pod(node["cleanup"], change)} if node.get("cleanup") else {})
    made["settings"] = runtime_settings(node.get("settings", {}))
    return made


def variables_set(node: Any) -> list[str]:
    single = [node[key] for key in ("output", "taken") if key in node]
    keyed = [name for key in ("sources", "gather", "first", "last") for name in node.get(key, ())]
    return [*node.get("outputs", {}).values(), *node.get("catch", ()), *single, *keyed]


def readers_of(plan: Plan) -> dict[str, set[int]]:
    readers: dict[str, set[int]] = {}
    everything = [
        *((id(node), _expressions(node)) for node in walk(plan["nodes"])),
        (0, list(plan["outputs"].values())),
    ]
    for reader, exprs in everything:
        for leaf in (leaf for expr in exprs for leaf in leaves(expr) if leaf[0] == "var"):
            readers.setdefault(leaf[1], set()).add(reader)
    return readers
