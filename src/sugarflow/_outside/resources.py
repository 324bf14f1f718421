"""A Kubernetes object that lives as long as a block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from .._graph.flow import cleanup
from .._graph.refs import Ref
from .._ops.building import GLOBAL_CONTEXT, Misuse, block
from .._runtime import resources as runtime
from .http import seconds_of
from .ready import ready_op

if TYPE_CHECKING:
    from .._ops.options import Duration
    from .._ops.settings import Settings

Condition = str | Mapping[str, Any]


@block
def resource(
    manifest: Mapping[str, Any],
    *,
    ready: Condition | None = None,
    failed: Condition | None = "Failed",
    ready_timeout: Duration = "10m",
    local: Mapping[str, Any] | None = None,
    **settings: Unpack[Settings],
) -> Iterator[dict[str, Any]]:
    """Create the object, start the block's steps once it is ready, and remove it when they have ended.

    `ready` and `failed` each name a condition, such as "Complete", or map dotted paths to values.
    A local run creates nothing, and gives the manifest with the fields of `local`.
    """
    if not isinstance(manifest, Ref) and not (isinstance(manifest, Mapping) and {"apiVersion", "kind"} <= {*manifest}):
        raise Misuse.here("resource() takes a manifest as a dict with apiVersion and kind. Parse YAML first.")
    try:
        seconds = seconds_of("ready_timeout", ready_timeout)
    except ValueError as error:
        raise Misuse.here(f"resource() {error}.") from None
    given: dict[str, Any] = {**settings, "_fresh": True, "_executor": None}
    name, after = given.pop("name", None), given.pop("after", None)

    def step(fn: Any, **own: Any) -> Any:
        return ready_op(fn, f"{fn.__name__}_resource", name=name and f"{fn.__name__}-{name}", **own, **given)

    made = step(runtime.create, after=after)(manifest, local)
    with cleanup(step(runtime.remove), made):
        if ready is not None:
            made = step(runtime.wait)(made, _paths(ready), _paths(failed), seconds)
        nodes = GLOBAL_CONTEXT.required("resource()").scope.nodes
        own = len(nodes)
        yield made
        for node in nodes[own:]:
            node.after.append(made)


def _paths(condition: Condition | None) -> Any:
    if isinstance(condition, str):
        return {f"status.conditions.{condition}.status": "True"}
    return {} if condition is None else condition
