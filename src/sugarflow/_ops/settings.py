"""Settings: their types, and how those of a call, an op and a workflow combine."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .building import Wirable

if TYPE_CHECKING:
    from .._runtime.executor import Executor
    from .options import Duration, Retry, Schedule, Secret, Semaphore, Volume, Webhook

    Quantity = int | float | str
    Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class PodSettings(TypedDict, total=False):
    """A call falls back on its op for these, and the op on the workflow."""

    image: str
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"]
    image_pull_secrets: Sequence[str]
    requirements: Paths
    include: Paths
    python_packages: Paths
    cpu: Quantity
    memory: Quantity | Sequence[Quantity]
    gpu: int | Mapping[str, int]
    ephemeral_storage: Quantity
    env: Mapping[str, str | Secret]
    volumes: Mapping[str, Volume | Secret]
    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, Any]]
    affinity: Mapping[str, Any]
    service_account: str
    security_context: Literal["restricted"] | Mapping[str, Any]
    priority: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    sidecars: Sequence[Mapping[str, Any]]
    argo: Mapping[Literal["template", "task", "spec", "schedule"], Mapping[str, Any]]
    retry: int | Retry
    timeout: Duration
    cache: bool | Duration
    checkpoint: bool | Volume
    command_image: str
    executor: Executor


class BlockSettings(PodSettings, total=False):
    """These are about the call, map or workflow that they are given to, and not about the steps inside."""

    parallelism: int
    batch: int
    fuse: bool
    mutexes: str | Sequence[str]
    semaphores: Semaphore | Sequence[Semaphore]


class Settings(BlockSettings, total=False):
    name: str
    after: Any
    check: Callable[..., str | Sequence[str] | None]


class WorkflowSettings(BlockSettings, total=False):
    on_exit: Any
    deadline: Duration
    delete_pods: Literal["on_success", "always"]
    delete_run_after: Duration
    delete_artifacts: Literal["with_run", "on_completion"]
    schedule: str | Schedule
    webhook: Webhook


DEFAULT_IMAGE = "python:{}.{}-slim".format(*sys.version_info)
INHERITED = frozenset(PodSettings.__annotations__)
MERGED = ("env", "volumes", "node_selector", "labels", "annotations")
AT_RUN_TIME = ("image", "cpu", "memory", "gpu", "ephemeral_storage", "mutexes")


def is_reference(value: object) -> bool:
    return isinstance(value, Wirable) and not isinstance(value, (type, list))


def layered(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    if not under or not over:
        return {**under, **over}
    both = {name: {**under[name], **over[name]} for name in MERGED if name in under and name in over}
    if "argo" in under and "argo" in over:
        both["argo"] = merged(under["argo"], over["argo"])
    return {**under, **over, **both}


def merged(base: Any, patch: Any) -> Any:
    """Dicts merge by key, and lists of named entries by name. Anything else is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return {**base, **{key: merged(base.get(key), part) for key, part in patch.items()}}
    if (
        isinstance(base, list)
        and isinstance(patch, list)
        and all(isinstance(it, dict) and "name" in it for it in base + patch)
    ):
        return list(merged({it["name"]: it for it in base}, {it["name"]: it for it in patch}).values())
    return patch
