"""Calls by `templateRef`, in which the caller and the template that it calls must not share a spec."""

from __future__ import annotations

from typing import Any

from .._ops.settings import merged
from .._runtime.data import digest
from .._runtime.protocol import STEP
from . import runtime
from .dag import Dag, Source
from .names import numbered, tag
from .translate import quoted

_ANNOTATION = "sugarflow/runtime"
_PLACE = (  # A node's name has "(n)" for each attempt, and a retry must get the same keys.
    "let call = sprig.regexReplaceAll('[(][0-9]+[)]', node.name, ''); "
    "let id = sprig.sha256sum(call); call == workflow.name ? '' : '/call-' + id[:6] + '.' + id[:16]"
)


def keep_calls_apart(entry: Dag) -> None:
    """Give each call in one run an address of its own, and so its own files and idempotency keys."""
    entry.step, entry.inputs[STEP] = tag(STEP), {"default": Source.of_code(_PLACE).tag}


def with_lent_runtime(spec: dict[str, Any], packed: str, *, patched: bool) -> dict[str, Any]:
    """A first task with no pod makes the runtime a global output, which each pod then reads.

    With `patched` only a caller's run needs that, and the template's own runs have the runtime in their spec.
    """
    output = f"sugarflow_{digest(packed)[:12]}"
    lent = f"workflow.outputs?.parameters?.{output}"
    templates, entry = spec["templates"], spec["templates"][0]
    name = numbered("sf-runtime", {it["name"] for it in (*templates, *entry["dag"]["tasks"])})
    for template in (it for it in templates if "script" in it):
        template["script"]["env"].append({"name": runtime.LENT, "value": Source.of_code(f"{lent} ?? ''").tag})
    for task in entry["dag"]["tasks"]:
        task.setdefault("depends", name)
    missing = f"{lent} == nil && workflow.annotations['{_ANNOTATION}'] != '{output}'"
    entry["dag"]["tasks"].insert(0, {"name": name, "template": name, "when": Source.of_code(missing).tag})
    lender = {
        "name": name,
        # A DAG would not do: its outputs become global only when the DAG around it ends.
        "steps": [[{"name": "nothing", "template": name, "when": "false"}]],
        "outputs": {
            "parameters": [{"name": output, "globalName": output, "valueFrom": {"expression": quoted(packed)}}]
        },
    }
    spec = {**spec, "templates": [*templates, lender]}
    return merged({"workflowMetadata": {"annotations": {_ANNOTATION: output}}}, spec) if patched else spec
