"""The values that settings take. They are checked with the rest of the workflow, so that one report has it all."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from .._runtime.declaring import NamedTuple

if TYPE_CHECKING:
    from datetime import timedelta

    Duration = float | str | timedelta


class Retry(NamedTuple):
    """Up to `attempts` more attempts. The wait starts at `backoff` and doubles. `on` limits which errors count."""

    attempts: int
    backoff: Duration = 0
    on: type[BaseException] | Sequence[type[BaseException]] = ()


class Secret(NamedTuple):
    """A key of a Kubernetes Secret. A local run reads the environment variable `local` instead.

    `local` defaults to the variable that the secret is given as, or for a file to the key in upper case.
    """

    name: str
    key: str
    local: str | None = None


class Volume(NamedTuple):
    """Storage to mount. Make one with the methods below, and find it with `context().volume(mount_path)`."""

    kind: str
    name: str = ""
    size: str | None = None
    read_only: bool = False
    storage_class: str | None = None
    local: str | os.PathLike[str] | None = None

    @staticmethod
    def claim(name: str, *, read_only: bool = False, local: str | os.PathLike[str] | None = None) -> Volume:
        """A volume claim that exists already. Locally it is the folder `local`, or one that outlives runs."""
        return Volume("claim", name, read_only=read_only, local=local)

    @staticmethod
    def for_run(name: str, size: str, *, storage_class: str | None = None) -> Volume:
        """A claim that is made for the run, and shared by the steps that name it."""
        return Volume("run", name, size, storage_class=storage_class)

    @staticmethod
    def config_map(name: str, *, local: str | os.PathLike[str] | None = None) -> Volume:
        return Volume("config", name, read_only=True, local=local)

    @staticmethod
    def empty(size: str | None = None) -> Volume:
        return Volume("empty", size=size)

    @staticmethod
    def memory(size: str | None = None) -> Volume:
        """Shared memory, usually for /dev/shm."""
        return Volume("memory", size=size)


class Semaphore(NamedTuple):
    """A lock with as many places as `key` of the ConfigMap says."""

    config_map: str
    key: str


class Schedule(NamedTuple):
    """When a deployed workflow starts by itself. The input `time_input`, a date or datetime, gets the planned time."""

    cron: str | Sequence[str]
    timezone: str = "UTC"
    concurrency: Literal["Allow", "Forbid", "Replace"] = "Forbid"
    paused: bool = False
    time_input: str | None = None


class Webhook(NamedTuple):
    """Starts a deployed workflow on a POST to Argo Server's /api/v1/events/<namespace>/<name>.

    Each input is read from the payload's field of that name, or from the dotted path that `inputs` gives.
    """

    name: str
    inputs: Mapping[str, str] | None = None
