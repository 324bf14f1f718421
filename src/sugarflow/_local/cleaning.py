"""Freeing the space that old local runs take."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from .._home import home, local_names
from .._runtime.attempt import remove_tree
from .._runtime.blobs import Blobs, MissingData
from .store import StoredRun


def clean(older_than: float, *, cache: bool) -> tuple[int, int]:
    """Remove the runs that ended so many seconds ago, and the files that only they used. Gives runs and bytes."""
    top, limit = Path(home(create=False)), time.time() - older_than
    runs = [StoredRun(str(top), name) for name in local_names()]
    old = [run for run in runs if run.status() != "Running" and os.path.getmtime(run.path("run.json")) < limit]
    kept = [run for run in runs if run not in old]
    origins = {run.summary()["origin"] for run in kept}
    folders = [Path(run.top) for run in old]
    folders += [path for path in top.glob("downloads/*") if path.stat().st_mtime < limit]
    folders += [path for path in top.glob("checkpoints/*") if path.name not in origins]
    folders += top.glob("cache/*") if cache else ()
    freed = sum(map(_remove, folders))
    if all(run.status() != "Running" for run in kept):  # A running step may be about to name any file.
        used = _used(top, kept)
        freed += sum(
            _remove(path) for path in top.glob("blobs/*") if path.name not in used and path.stat().st_mtime < limit
        )
    return len(old), freed


def _used(top: Path, runs: list[StoredRun]) -> set[str]:
    blobs, used = Blobs(str(top / "blobs")), set()
    entries = (json.loads(path.read_bytes())["outputs"] for path in top.glob("cache/*/entry.json"))
    outputs = (record.get("outputs") for run in runs for record in run.records(wanted=b'{"@'))
    for data in (*entries, *outputs, *(run.summary() for run in runs)):
        with suppress(MissingData):
            used |= blobs.named_in(data)
    return used


def _remove(folder: Path) -> int:
    size = sum(os.lstat(os.path.join(inner, name)).st_size for inner, _, names in os.walk(folder) for name in names)
    remove_tree(str(folder))
    return size
