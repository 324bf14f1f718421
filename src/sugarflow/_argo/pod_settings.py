"""Settings as the fields of an Argo template."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._ops.settings import merged
from .._runtime.plan import IN_THE_RUNTIME
from .._runtime.protocol import FAILED, HOME, RETRY
from .options import DoesNotFit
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
_PLACEMENT = {"node_selector": "nodeSelector", "affinity": "affinity"}
_BARE = "without quotes:"  # Starts a text in a patch that is a tag for a piece of JSON.
_SERVICE_PORT = 8080
_OF_THE_POD = ("fsGroup", "fsGroupChangePolicy", "supplementalGroups", "sysctls")
_RENAMED = {
    "node_selector": "nodeSelector",
    "tolerations": "tolerations",
    "affinity": "affinity",
    "service_account": "serviceAccountName",
    "priority": "priorityClassName",
    "sidecars": "sidecars",
}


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


def runtime_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a pod reads itself. They say nothing of this machine."""
    found = {name: value for name, value in settings.items() if name in IN_THE_RUNTIME}
    return {
        **found,
        **(
            {"volumes": {at: {"kind": it["kind"]} for at, it in found["volumes"].items()}} if "volumes" in found else {}
        ),
    }


def probes_first(settings: Mapping[str, Any], late: Mapping[str, Any]) -> bool:
    """Whether a first pod that asks for nothing looks in the cache, so that a hit waits for no large node."""
    return bool(settings.get("cache") and {"gpu", *_RESOURCES, *_PLACEMENT} & {*settings, *late})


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
    probe, worker = probes_first(settings, late), "command" if "command_image" in settings else "main"
    resources = _resources(settings, tags, patch, worker, probe)
    volumes = {path: _volume(at, volume) for at, (path, volume) in enumerate(settings.get("volumes", {}).items())}
    script["volumeMounts"] = [
        {"name": "sugarflow", "mountPath": HOME},
        *({**mount, "mountPath": path} for path, (mount, _) in volumes.items()),
    ]
    template["volumes"] = [{"name": "sugarflow", "emptyDir": {}}, *(volume for _, volume in volumes.values() if volume)]
    script["env"] = [entry for name, value in settings.get("env", {}).items() if (entry := _variable(name, value))]
    if settings.get("native", {}).get("kind") == "service":
        template["daemon"] = True
        script["env"].append({"name": "PORT", "value": str(service_port(settings))})
        script["readinessProbe"] = {"tcpSocket": {"port": service_port(settings)}, "periodSeconds": 1}
    if worker == "command":
        template["sidecars"] = [*template.get("sidecars", ()), _command_container(settings, script, resources)]
    else:
        script.update(resources)
    _security(settings.get("security_context"), template, script, patch)
    # In a DAG, Argo releases a lock under its unresolved name, so never. A retry node releases the right one.
    if probe or settings.get("retry", {}).get("attempts") or "mutexes" in tags:
        template["retryStrategy"] = _retry(settings.get("retry", {}), probe)
    placement = {field: template.pop(field) for field in _PLACEMENT.values() if probe and field in template}
    patch.update({field: _after_the_probe(quoted(json.dumps(it)), "null") for field, it in placement.items()})
    if patch:
        text = json.dumps(merged(patch, _users_patch(settings)))[:-1] + " }"
        bare = rf'"{_BARE}(?:[^"\\]|\\.)*"'
        template["podSpecPatch"] = re.sub(bare, lambda found: json.loads(found[0]).removeprefix(_BARE), text)
    return {**template, **locks(settings, late)}, script


def _after_the_probe(code: str, nothing: str) -> str:
    return f"{_BARE}{{{{=retries == '0' ? '{nothing}' : {code}}}}}"


def _users_patch(settings: Mapping[str, Any]) -> dict[str, Any]:
    text = settings.get("argo", {}).get("template", {}).get("podSpecPatch")
    if not text:
        return {}
    import yaml

    with suppress(yaml.YAMLError, AttributeError):
        if isinstance(patch := yaml.safe_load(text), dict):
            return patch
    raise DoesNotFit(
        "The podSpecPatch in argo= must merge with sugarflow's own, so give it as the text of a YAML or JSON "
        "mapping, with quotes around any tag."
    )


def service_port(settings: Mapping[str, Any]) -> int:
    return int(settings.get("port") or _SERVICE_PORT)


def _command_container(
    settings: Mapping[str, Any], script: Mapping[str, Any], resources: Mapping[str, Any]
) -> dict[str, Any]:
    """It does the work, so it gets the resources."""
    from .._runtime.commands import SERVE

    shared = {
        field: list(script[field]) if field != "imagePullPolicy" else script[field]
        for field in ("env", "volumeMounts", "imagePullPolicy")
        if script.get(field)
    }
    return {
        "name": "command",
        "image": settings["command_image"],
        "command": ["sh", "-c", SERVE, f"{HOME}/commands"],
        **shared,
        **resources,
    }


def _variable(name: str, value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value["secret"], "key": value["key"]}}}
    return None if is_live(value) else {"name": name, "value": value}


def is_live(text: str) -> bool:
    """Whether the cluster would change this text. The runtime sets such a variable itself."""
    return bool(re.search(r"\{\{|\$([$(]|[^\0-~])", text))


def _resources(
    settings: Mapping[str, Any], tags: Mapping[str, list[str]], patch: dict[str, Any], container: str, probe: bool
) -> dict[str, Any]:
    """Gives the amounts that are fixed. Those that depend on the attempt or on an input go in `patch`."""
    amounts: dict[str, Any] = {field: tags.get(name, settings.get(name)) for name, field in _RESOURCES.items()}
    gpus = {kind: str(count) for kind, count in settings.get("gpu", {}).items() if count}
    amounts.update({"nvidia.com/gpu": tags["gpu"]} if "gpu" in tags else gpus)
    now: dict[str, str] = {}
    later: dict[str, str] = {}  # As code.
    for field, amount in ((field, amount) for field, amount in amounts.items() if amount):
        sizes = (amount if type(amount) is list else [amount])[: 1 + settings.get("retry", {}).get("attempts", 0)]
        codes = [f"inputs.parameters['{it[:-2].rpartition('.')[2]}']" if "{" in it else quoted(it) for it in sizes]
        if len(sizes) > 1:
            later[field] = f"[{', '.join(codes)}][min(asInt(retries){' - 1' * probe}, {len(sizes) - 1})]"
        elif probe or "{" in sizes[0]:
            later[field] = codes[0]
        else:
            now[field] = sizes[0]
    if later:  # A quantity with a tag in it is valid only inside a patch.
        tagged = {field: f"{{{{={code}}}}}" for field, code in later.items()}
        resources: Any = {"requests": tagged, "limits": tagged}
        if probe:  # It gets the namespace's defaults, since a request of 0 may be below its minimum.
            table = "{" + ", ".join(f"{quoted(field)}: {code}" for field, code in later.items()) + " }"
            resources = _after_the_probe(f"toJson({{'requests': {table}, 'limits': {table} }})", "{ }")
        patch["containers"] = [{"name": container, "resources": resources}]
    return {"resources": {"requests": now, "limits": dict(now)}} if now else {}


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


def _retry(rule: Mapping[str, Any], probe: bool) -> dict[str, Any]:
    """The runtime decides by its exit code. Any other code means that the pod was lost."""
    covers_lost = rule.get("attempts") and (not rule["on"] or {"TransientError", "Exception"} & set(rule["on"]))
    strategy: dict[str, Any] = {
        "limit": str(rule.get("attempts", 0) + probe),
        "retryPolicy": "Always",
        "expression": f"lastRetry.exitCode != '{FAILED}'" if covers_lost else f"lastRetry.exitCode == '{RETRY}'",
    }
    if rule.get("backoff"):
        strategy["backoff"] = {"duration": f"{math.ceil(rule['backoff'] * (500 if probe else 1000))}ms", "factor": 2}
    return strategy
