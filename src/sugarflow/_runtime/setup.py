"""What an op's settings mean to the process that runs it."""

from __future__ import annotations

import os
from typing import Any, Mapping

from .declaring import TypedDict

CHECKPOINT_VOLUME = "/sugarflow-checkpoints"


class Setup(TypedDict, total=False):
    run: str
    origin: str
    attempt: int
    status: str
    failures: list[Any]
    timeout: float
    env: dict[str, str]
    secrets: list[str]  # Values to keep out of error reports.
    volumes: dict[str, str]  # Mount path: where it really is.
    checkpoints: str  # The folder that holds a folder for each step.
    needs: dict[str, float]  # Processors, GPUs and locks to hold while it runs.
    sidecar: str  # The folder through which commands reach the container that runs them.
    folder: str  # Of a local run.


def in_a_pod(settings: Mapping[str, Any], home: str) -> Setup:
    env, volumes = settings.get("env", {}), settings.get("volumes", {})
    secrets = [os.environ.get(name, "") for name, value in env.items() if isinstance(value, dict)]
    for path in (path for path, volume in volumes.items() if volume["kind"] == "secret"):
        with open(path, errors="replace") as file:
            secrets.append(file.read().strip())
    checkpoints = CHECKPOINT_VOLUME if CHECKPOINT_VOLUME in volumes else home + "/checkpoints"
    return {
        "env": {name: value for name, value in env.items() if isinstance(value, str)},
        "secrets": secrets,
        "volumes": {path: path for path in volumes},
        "checkpoints": checkpoints if settings.get("checkpoint") else "",
        "needs": {"cpu": cores(settings.get("cpu", 0)), "gpu": sum(settings.get("gpu", {}).values())},
        "sidecar": home + "/commands" if settings.get("command_image") else "",
    }


def cores(quantity: object) -> float:
    text = str(quantity)
    return float(text[:-1]) / 1000 if text.endswith("m") else float(text)
