"""The steps of `resource()`: create a Kubernetes object, wait for it, and remove it."""

from __future__ import annotations

import json
import os
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .api import FatalError, context
from .data import digest
from .protocol import HOME
from .web import HttpError, send

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_MADE_BY = "sugarflow.dev/made-by"
# A local run may be in a pod too, a notebook's for one, and must not act with that pod's token.
_ON_A_CLUSTER = __file__.startswith(HOME + "/runtime/")


def create(manifest: dict[str, Any], local: dict[str, Any] | None) -> dict[str, Any]:
    mark, metadata = digest(context().run + context().idempotency_key), dict(manifest.get("metadata", {}))
    # The server would make up another name for each attempt.
    metadata.setdefault("name", metadata.pop("generateName", manifest["kind"].lower() + "-")[:53] + mark[:10])
    if not _ON_A_CLUSTER:
        if local is None:
            raise FatalError(
                f"a local run creates no {manifest['kind']}. Give resource() the fields that later steps read, "
                'such as local={"status": ...}, or submit the workflow to a cluster'
            )
        return {**manifest, **local, "metadata": {**metadata, **local.get("metadata", {})}}
    made = {**manifest, "metadata": metadata}
    metadata["annotations"] = {**metadata.get("annotations", {}), _MADE_BY: mark}
    kinds, here = _collection(made), f"/namespaces/{_namespace()}/"
    if here in kinds:  # Kubernetes allows no owner in another namespace.
        run = _call("GET", f"/apis/argoproj.io/v1alpha1{here}workflows/{context().run}")
        owner = {
            "apiVersion": run["apiVersion"],
            "kind": run["kind"],
            "name": context().run,
            "uid": run["metadata"]["uid"],
        }
        metadata["ownerReferences"] = [*metadata.get("ownerReferences", ()), owner]
    for _ in range(120):
        found = _call("POST", kinds, made, 409) or _call("GET", f"{kinds}/{quote(metadata['name'], '')}", None, 404)
        if found and "deletionTimestamp" not in found["metadata"]:
            if found["metadata"].get("annotations", {}).get(_MADE_BY) == mark:
                return found
            break
        time.sleep(1)
    raise FatalError(f"{_label(made)} exists already, and is not this step's. Use generateName, or remove it")


def wait(made: dict[str, Any], ready: dict[str, Any], failed: dict[str, Any], seconds: float) -> dict[str, Any]:
    if not _ON_A_CLUSTER:
        return made
    path, deadline, pause = _path(made), time.monotonic() + seconds, 0.5
    while True:
        found = _call("GET", path, None, 404)
        if not found:
            raise FatalError(f"{_label(made)} was removed before it was ready")
        if _holds(found, ready):
            return found
        status = json.dumps(found.get("status"))[:1000]
        if _holds(found, failed):
            raise FatalError(f"{_label(made)} has failed. Its status is {status}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"{_label(made)} was not ready within ready_timeout={seconds:g}. Its status is {status}")
        time.sleep(pause)
        pause = min(10, pause * 1.2)


def remove(made: dict[str, Any]) -> None:
    if _ON_A_CLUSTER:
        # Without the policy a Job leaves its pods. The uid spares another object that has taken the name.
        options = {"propagationPolicy": "Background", "preconditions": {"uid": made["metadata"]["uid"]}}
        _call("DELETE", _path(made), options, 404, 409)


def _holds(found: Any, wanted: dict[str, Any]) -> bool:
    """A dotted path goes through a list by position, or by `type` as in status.conditions.Ready.status."""
    for path, expected in wanted.items():
        value = found
        for name in path.split("."):
            if isinstance(value, list):
                typed = {it.get("type"): it for it in value if isinstance(it, dict)}
                value = {**typed, **{str(at): it for at, it in enumerate(value)}}
            value = value.get(name) if isinstance(value, dict) else None
        if value != expected:
            return False
    return bool(wanted)


def _label(made: dict[str, Any]) -> str:
    return f"the {made['kind']} {made['metadata']['name']!r}"


def _namespace() -> str:
    return _of_the_account("namespace")


def _of_the_account(name: str) -> str:
    if not (_ACCOUNT / name).exists():
        raise FatalError("this pod has no service account token. Turn automountServiceAccountToken on for it")
    return (_ACCOUNT / name).read_text().strip()


def _collection(made: dict[str, Any]) -> str:
    group = ("/apis/" if "/" in made["apiVersion"] else "/api/") + quote(made["apiVersion"])
    for it in _call("GET", group, None, 404).get("resources", ()):
        if it["kind"] == made["kind"] and "/" not in it["name"]:
            namespace = quote(made["metadata"].get("namespace") or _namespace(), "")
            return group + f"/namespaces/{namespace}" * it["namespaced"] + f"/{it['name']}"  # type: ignore[no-any-return]
    raise FatalError(f"the cluster has no {made['kind']} in {made['apiVersion']}. Check both, or install its operator")


def _path(made: dict[str, Any]) -> str:
    return f"{_collection(made)}/{quote(made['metadata']['name'], '')}"


def _call(method: str, path: str, body: Any = None, *tolerated: int) -> dict[str, Any]:
    """The answer, which is empty for a tolerated status."""
    headers = {"authorization": "Bearer " + _of_the_account("token"), "content-type": "application/json"}
    host, tls = os.environ["KUBERNETES_SERVICE_HOST"], ssl.create_default_context(cafile=str(_ACCOUNT / "ca.crt"))
    url = f"https://{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}{path}"
    try:
        found: dict[str, Any] = json.loads(send(method, url, headers.copy, body and json.dumps(body).encode(), tls=tls))
    except HttpError as error:
        if error.status in tolerated:
            return {}
        if not 400 <= error.status < 429 or not error.body.startswith("{"):
            raise
        advice = ". Give service_account= an account that may, as in manifests/resources.yaml" * (error.status == 403)
        raise FatalError(f"Kubernetes refused: {json.loads(error.body).get('message')}{advice}") from None
    found.get("metadata", {}).pop("managedFields", None)
    return found
