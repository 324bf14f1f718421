"""The artifacts of a pod's template. Each has only a key, so it works with any repository, and is optional."""

from __future__ import annotations

from typing import Any

from .._runtime.protocol import BUCKET, BUCKET_SIZE, HANDED, HOME, INDEX, STEP
from .._runtime.wire import MARK

Artifact = dict[str, Any]
_AS_IT_IS = {"optional": True, "archive": {"none": {}}}
_READABLE = {"mode": 0o755, "recurseMode": True}  # Also by an image whose user is not the executor's.
_KEPT = {"artifactGC": {"strategy": "Never"}}


def load(name: str, key: str) -> Artifact:
    return {"name": name, "path": f"{HOME}/in-{name}", **_AS_IT_IS, **_READABLE, "s3": {"key": key}}


def save(name: str, key: str) -> Artifact:
    return {"name": name, "path": f"{HOME}/out/{name}", **_AS_IT_IS, "s3": {"key": key}}


def slot(parameter: str, position: int) -> Artifact:
    """Loads what lies under one of the keys that a parameter names. With no such key it loads nothing."""
    key = f"{{{{=split(get(split(inputs.parameters['{parameter}'], '{MARK}'), {position + 1}) ?? '', '\"')[0]}}}}"
    return load(f"{parameter}-{position}", key)


def cache(owner: str, *, mapped: bool) -> tuple[Artifact, Artifact]:
    """The part of the cache in which this pod's result would be. The pods of a map each take a slice of the name."""
    bucket = f"inputs.parameters['{BUCKET}']"
    if mapped:
        pod = f"int(split(last(split(inputs.parameters['{INDEX}'], '/')), 'of')[0])"
        own = f"let start = 1 + {BUCKET_SIZE} * {pod}; {bucket}[start:start + {BUCKET_SIZE}]"
        bucket = f"{bucket} startsWith '\"' ? ({own}) : {bucket}"
    key = f"sugarflow/cache/{owner}/{{{{={bucket}}}}}"
    return load("sf-cache", key), {**save("sf-cache", key), **_KEPT}


def checkpoint(origin: str, index: str) -> tuple[Artifact, Artifact]:
    """One archive, so that each attempt replaces the last one whole. Its key leaves out the names of steps."""
    ids = f"{{{{=sprig.regexReplaceAll('/[^/]*[.]', inputs.parameters['{STEP}'], '/')}}}}"
    both = {"name": "sf-checkpoints", "path": f"{HOME}/checkpoints", "optional": True}
    key = {"s3": {"key": f"sugarflow/{origin}/checkpoints{ids}{index}/checkpoint.tgz"}}
    return {**both, "mode": 0o777, "recurseMode": True, **key}, {
        **both,
        "archive": {"tar": {"compressionLevel": 1}},
        **key,
    }


def handed(direction: str) -> tuple[Artifact | None, Artifact | None]:
    """An ordinary artifact, on its way to or from a template that is not sugarflow's."""
    if direction == "out":
        return None, {"name": HANDED, "path": f"{HOME}/out/{HANDED}"}
    return {"name": HANDED, "path": f"{HOME}/{HANDED}", **_READABLE}, None
