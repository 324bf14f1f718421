"""What only a cluster can tell about a workflow, without running it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import Problem
from .._planning import Checked
from .api import connect
from .settings import Cluster
from .transport import Refused

_CALLED = {
    "secrets": "Secret",
    "persistentvolumeclaims": "volume claim",
    "configmaps": "ConfigMap",
    "serviceaccounts": "service account",
}


def preflight(checked: Checked, manifest: dict[str, Any], cluster: Cluster | None) -> tuple[list[Problem], list[str]]:
    """The problems, and the names of the objects that could not be checked."""
    api, problems, unchecked = connect(cluster), [], []
    places = {
        found: node.place if node else checked.place
        for node, it in reversed(checked.analysis.settings.items())
        for found in _named(it)
    }
    for (resource, name), place in places.items():
        exists = api.exists(resource, name)
        if exists is False:
            problems.append(
                place.problem(
                    f"The {_CALLED[resource]} {name!r} does not exist in {api.namespace!r}. "
                    "Create it, or correct the name."
                )
            )
        unchecked += [f"the {_CALLED[resource]} {name!r}"] * (exists is None)
    for parameter in manifest["spec"].get("arguments", {}).get("parameters", ()):
        parameter.setdefault("value", parameter.get("enum", ["null"])[0])
    try:
        api.create(manifest, dry_run=True)
    except Refused as error:
        if error.status in (401, 403):
            raise
        problems.append(checked.place.problem(f"The cluster refuses the manifest. {error}"))
    return problems, unchecked


def _named(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    volumes = settings.get("volumes", {}).values()
    yield from (
        ("secrets", it["secret"])
        for it in (*settings.get("env", {}).values(), *volumes)
        if isinstance(it, dict) and "secret" in it
    )
    yield from (("secrets", name) for name in settings.get("image_pull_secrets", ()))
    yield from (("persistentvolumeclaims", it["name"]) for it in volumes if it["kind"] == "claim")
    yield from (("configmaps", it["name"]) for it in volumes if it["kind"] == "config")
    yield from (("configmaps", it["name"]) for it in settings.get("semaphores", ()))
    yield from (("serviceaccounts", name) for name in filter(None, [settings.get("service_account")]))
