"""Settings as the fields of an Argo template."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from .._runtime.pod import FAILED, HOME, RETRY
from .translate import quoted

_RESOURCES = {"cpu": "cpu", "memory": "memory", "ephemeral_storage": "ephemeral-storage"}
_RESTRICTED_POD = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "fsGroup": 1000,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_OF_THE_POD = ("fsGroup", "fsGroupChangePolicy", "supplementalGroups", "sysctls")
_RENAMED = {"node_selector": "nodeSelector", "tolerations": "tolerations", "affinity": "affinity",
            "service_account": "serviceAccountName", "priority": "priorityClassName", "sidecars": "sidecars"}  # fmt: skip


def late_parameter(name: str, position: int) -> str:
    return f"sf-{name.replace('_', '-')}{f'-{position}' * bool(position)}"


def late_tags(late: Mapping[str, int]) -> dict[str, list[str]]:
    return {
        name: [f"{{{{inputs.parameters.{late_parameter(name, at)}}}}}" for at in range(count)]
        for name, count in late.items()
    }


def locks(settings: Mapping[str, Any], late: Mapping[str, int]) -> dict[str, Any]:
    mutexes = [{"name": name} for name in late_tags(late).get("mutexes", settings.get("mutexes", ()))]
    semaphores = [{"configMapKeyRef": reference} for reference in settings.get("semaphores", ())]
    held = {name: found for name, found in (("mutexes", mutexes), ("semaphores", semaphores)) if found}
    return {"synchronization": held} if held else {}


def run_volume(name: str) -> str:
    return "run-" + name.replace(".", "-")


def pod_fields(settings: Mapping[str, Any], late: Mapping[str, int]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Fields for the template, and for its script. `late` counts the values of each setting that a task supplies."""
    tags = late_tags(late)
    template = {field: settings[name] for name, field in _RENAMED.items() if name in settings}
    script: dict[str, Any] = {"image": tags["image"][0] if "image" in tags else settings["image"]}
    patch: dict[str, Any] = {}
    if "image_pull_policy" in settings:
        script["imagePullPolicy"] = settings["image_pull_policy"]
    if "image_pull_secrets" in settings:
        patch["imagePullSecrets"] = [{"name": name} for name in settings["image_pull_secrets"]]
    if metadata := {name: settings[name] for name in ("labels", "annotations") if name in settings}:
        template["metadata"] = metadata
    _resources(settings, tags, script, patch)
    _security(settings.get("security_context"), template, script, patch)
    volumes = {path: _volume(at, volume) for at, (path, volume) in enumerate(settings.get("volumes", {}).items())}
    script["volumeMounts"] = [
        {"name": "sugarflow", "mountPath": HOME},
        *({**mount, "mountPath": path} for path, (mount, _) in volumes.items()),
    ]
    template["volumes"] = [{"name": "sugarflow", "emptyDir": {}}, *(volume for _, volume in volumes.values() if volume)]
    script["env"] = [entry for name, value in settings.get("env", {}).items() if (entry := _variable(name, value))]
    if (retry := settings.get("retry")) and retry["attempts"]:
        template["retryStrategy"] = _retry(retry)
    if patch:
        template["podSpecPatch"] = json.dumps(patch)
    return {**template, **locks(settings, late)}, script


def _variable(name: str, value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value["secret"], "key": value["key"]}}}
    return None if is_live(value) else {"name": name, "value": value}


def is_live(text: str) -> bool:
    """Whether the cluster would change this text. The runtime sets such a variable itself."""
    return bool(re.search(r"\{\{|\$([$(]|[^\0-~])", text))


def _resources(
    settings: Mapping[str, Any], tags: Mapping[str, list[str]], script: dict[str, Any], patch: dict[str, Any]
) -> None:
    amounts = {field: tags.get(name, settings.get(name)) for name, field in _RESOURCES.items()}
    amounts.update(
        {"nvidia.com/gpu": tags["gpu"]}
        if "gpu" in tags
        else {k: str(n) for k, n in settings.get("gpu", {}).items() if n}
    )
    now, later = {}, {}
    for field, amount in amounts.items():
        sizes = amount if type(amount) is list else [amount] * (amount is not None)
        sizes = sizes if settings.get("retry", {}).get("attempts") else sizes[:1]
        if len(sizes) > 1:
            codes = [
                re.sub(r"^\{\{inputs.parameters.(.*)\}\}$", r"inputs.parameters['\1']", it) if "{" in it else quoted(it)
                for it in sizes
            ]
            later[field] = f"{{{{=[{', '.join(codes)}][min(asInt(retries), {len(sizes) - 1})]}}}}"
        elif sizes:
            (later if "{" in sizes[0] else now)[field] = sizes[0]
    if now:
        script["resources"] = {"requests": now, "limits": dict(now)}
    if later:  # A quantity with a tag in it is valid only inside a patch.
        patch["containers"] = [{"name": "main", "resources": {"requests": later, "limits": later}}]


def _security(context: Any, template: dict[str, Any], script: dict[str, Any], patch: dict[str, Any]) -> None:
    if context == "restricted":
        template["securityContext"] = _RESTRICTED_POD
        script["securityContext"] = {**_RESTRICTED, "readOnlyRootFilesystem": True}
        patch["initContainers"] = [{"name": "init", "securityContext": _RESTRICTED}]
        patch["containers"] = [*patch.get("containers", ()), {"name": "wait", "securityContext": _RESTRICTED}]
        if "sidecars" in template:
            template["sidecars"] = [{"securityContext": _RESTRICTED, **sidecar} for sidecar in template["sidecars"]]
    elif context:
        script["securityContext"] = {key: value for key, value in context.items() if key not in _OF_THE_POD}
        template.update(
            {"securityContext": pod} if (pod := {k: v for k, v in context.items() if k in _OF_THE_POD}) else {}
        )


def _volume(position: int, volume: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The mount, and the volume unless the run provides it."""
    kind, name = volume["kind"], f"volume-{position}"
    if kind == "run":
        return {"name": run_volume(volume["name"])}, None
    if kind == "secret":
        items = [{"key": volume["key"], "path": volume["key"]}]
        return {"name": name, "subPath": volume["key"], "readOnly": True}, {
            "name": name,
            "secret": {"secretName": volume["secret"], "items": items},
        }
    empty = {
        **({"medium": "Memory"} if kind == "memory" else {}),
        **({"sizeLimit": volume["size"]} if volume["size"] else {}),
    }
    source = {
        "claim": {"persistentVolumeClaim": {"claimName": volume["name"]}},
        "config": {"configMap": {"name": volume["name"]}},
    }
    return {"name": name, **({"readOnly": True} if volume["read_only"] else {})}, {
        "name": name,
        **source.get(kind, {"emptyDir": empty}),
    }


def _retry(rule: Mapping[str, Any]) -> dict[str, Any]:
    """The runtime decides by its exit code. Any other code means that the pod was lost."""
    covers_lost = not rule["on"] or bool({"TransientError", "Exception"} & set(rule["on"]))
    strategy: dict[str, Any] = {
        "limit": str(rule["attempts"]),
        "retryPolicy": "Always",
        "expression": f"lastRetry.exitCode != '{FAILED}'" if covers_lost else f"lastRetry.exitCode == '{RETRY}'",
    }
    if rule["backoff"]:
        strategy["backoff"] = {"duration": f"{math.ceil(rule['backoff'] * 1000)}ms", "factor": 2}
    return strategy
