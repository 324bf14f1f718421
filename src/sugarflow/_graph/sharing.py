"""Which steps can share a pod, for `fuse=` and for batches of a map, and the settings of that pod."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._errors import Place, Problem
from .._ops import formats
from .._ops.settings import DEFAULT_IMAGE, INHERITED, is_reference
from .._runtime.expressions import variables_in
from .nodes import Call, Map, Node, Scope, SubWorkflow, walk
from .refs import lift

_PER_STEP = ("retry", "timeout", "cache", "include", "python_packages", "executor")
_NATIVE = {"approval": "an approval", "template": "an existing template", "service": "a service"}
_LARGEST = ("cpu", "memory", "ephemeral_storage")
_JOINED = ("env", "volumes", "labels", "annotations", "node_selector")


class _Conflict(Exception):
    def __init__(self, call: Node, why: str) -> None:
        self.call, self.why = call, why


def shared_pods(
    root: Scope,
    nodes: list[Node],
    settings: Mapping[Node | None, dict[str, Any]],
    place: Place,
    problems: list[Problem],
) -> dict[Node | None, dict[str, Any]]:
    """For each map that can run in batches and each fused workflow (None is the whole)."""
    found: dict[Node | None, dict[str, Any]] = {}
    for node in [None, *(node for node in nodes if isinstance(node, (Map, SubWorkflow)))]:
        asked = "fuse=" if settings[node].get("fuse") and not isinstance(node, Map) else ""
        if not asked and not isinstance(node, Map):
            continue
        scope = node.inner if node and node.inner else root
        inside = walk(scope)
        calls = [step for step in inside if isinstance(step, Call)]
        try:
            found[node] = _pod_for(inside, scope, settings)
        except _Conflict as conflict:
            if asked or (settings[node].get("batch") or 1) > 1:
                earlier = calls[: calls.index(conflict.call) if conflict.call in calls else 0]
                before = list(dict.fromkeys(f"{call.label}() of line {call.place.line}" for call in earlier))
                advice = (
                    f"To fuse only the steps before it, put {', '.join(before[:8])} in a sub-workflow with fuse=True, "
                    f"and drop this {asked or 'batch='}"
                    if before
                    else f"Move it out, or drop {asked or 'batch='}"
                )
                message = (
                    f"{conflict.call.label}() cannot share the pod that {asked or 'batch='} asks for, "
                    f"since {conflict.why}. {advice}."
                )
                problems.append(conflict.call.place.problem(message))
    return found


def _pod_for(inside: list[Node], scope: Scope, settings: Mapping[Node | None, dict[str, Any]]) -> dict[str, Any]:
    pod: dict[str, Any] | None = None
    alone = len(inside) == 1
    for step in inside:
        locks: dict[str, Any] = {
            name: settings[step][name] for name in ("mutexes", "semaphores") if name in settings[step]
        }
        if locks and not alone:
            raise _Conflict(step, "it takes a lock, which Argo holds for whole pods")
        if not isinstance(step, Call):
            continue
        if native := settings[step].get("native"):
            raise _Conflict(step, f"it is {_NATIVE[native['kind']]}")
        own: dict[str, Any] = {
            "image": DEFAULT_IMAGE,
            **{k: v for k, v in settings[step].items() if k in INHERITED and k not in _PER_STEP},
            **locks,
        }
        own["env"] = {name: value for name, value in own.get("env", {}).items() if isinstance(value, dict)}
        for name, value in own.items():
            for part in filter(is_reference, value if type(value) is list else [value]):
                makers = [variable.node for variable in variables_in(lift(part)._expr)]
                if any(maker and (maker in inside or maker is scope.owner) for maker in makers):
                    raise _Conflict(step, f"its {name} is not known when that pod starts")
        pod = own if pod is None else {name: _both(step, name, pod.get(name), own.get(name)) for name in {**pod, **own}}
    return pod or {"image": DEFAULT_IMAGE}


def _both(step: Node, name: str, one: Any, other: Any) -> Any:
    def same(a: Any, b: Any) -> bool:
        return a is b or (not is_reference(a) and not is_reference(b) and repr(a) == repr(b))

    if same(one, other):
        return one
    if name in (*_LARGEST, *_JOINED, "gpu", "requirements", "checkpoint", "command_image") and (
        one is None or other is None
    ):
        return other if one is None else one
    if not is_reference(one) and not is_reference(other):
        if name in _LARGEST:
            largest = max(
                *(part if type(part) is list else [part] for part in (one, other)),
                key=lambda sizes: formats.amount(sizes[-1]),
            )
            return largest if name == "memory" else largest[0]
        if name == "requirements":
            return list(dict.fromkeys([*one, *other]))
        if name == "gpu":
            return {kind: max(one.get(kind, 0), other.get(kind, 0)) for kind in {**one, **other}}
        if name in _JOINED and all(one[key] == other[key] for key in one.keys() & other.keys()):
            return {**one, **other}
    values = f" ({other}, not {one})" if type(one) is type(other) is str else ""
    raise _Conflict(step, f"its {name} differs from that of the steps before it{values}")
