"""A step as a folder that any Python 3.8 can run, and the one file in which its result comes back."""

from __future__ import annotations

import io
import json
import os
import shutil
import tarfile
import tempfile
from functools import partial
from typing import Any

from . import api, code
from .attempt import Attempts, remove_tree
from .blobs import Blobs
from .data import Data, dumps, tag_of
from .files import get_path, put_path
from .records import Record
from .setup import Setup

MAIN = "sugarflow._runtime.executor_step"
STEP, BLOBS, RESULT = "sugarflow-step.json", "sugarflow-blobs", "sugarflow-result.tar"
_RECORD = "record.json"


def write_step(attempts: Attempts, args: dict[str, Data], folder: str) -> None:
    blobs, context = attempts.blobs, api.context()
    op = {name: value for name, value in attempts.op.items() if name != "executor"}
    shipped = {name: pieces for name, pieces in attempts.op["code"].items() if not name.startswith(code.EXECUTOR)}
    checkpoint = (context.paths or {}).get("")
    step = {
        "op": {**op, "code": shipped},
        "args": {name: _fetched(data, blobs, attempts.work) for name, data in args.items()},
        "checkpoint": put_path(blobs, checkpoint) if checkpoint else None,
        "step": context.step,
        "key": context.idempotency_key,
        "setup": _portable(attempts.setup),
    }
    runtime = os.path.join(folder, "sugarflow", "_runtime")
    shutil.copytree(os.path.dirname(__file__), runtime, ignore=shutil.ignore_patterns("__pycache__"))
    # The op's modules are also at the top, where the workers that Ray starts on other nodes look for them.
    texts = {name: code.source_of(pieces) for name, pieces in shipped.items() if name.endswith(".py")}
    texts["sugarflow/__init__.py"] = "from ._runtime.shim import NAMES; globals().update(NAMES)\n"
    for name, text in {**texts, STEP: dumps(step)}.items():
        with open(_place(folder, name), "w", encoding="utf-8") as file:
            file.write(text)
    for key in blobs.named_in([step["args"], step["checkpoint"]]):
        shutil.copyfile(blobs.path(key), _place(folder, f"{BLOBS}/{key}/content"))


def _place(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def _portable(setup: Setup) -> dict[str, Any]:
    """Without secrets, which a local run keeps among the variables, and without what describes this machine."""
    secrets = set(filter(None, setup.get("secrets", ())))
    ours = ["SUGARFLOW_REDIRECT", *["CUDA_VISIBLE_DEVICES"] * bool(setup.get("needs", {}).get("gpu"))]
    env = {name: value for name, value in setup.get("env", {}).items() if value not in secrets and name not in ours}
    kept = {name: value for name, value in setup.items() if name in ("run", "attempt", "status", "failures", "timeout")}
    return {**kept, "env": env}


def _fetched(data: Data, blobs: Blobs, scratch: str) -> Data:
    """Remote data is read on this side, which has the credentials."""
    if not blobs.reads_outside(data):
        return data
    data = blobs.load(data)
    if tag_of(data) == "@remote":
        return put_path(blobs, get_path(blobs, data, tempfile.mkdtemp(dir=scratch)))
    if type(data) is list:
        return [_fetched(item, blobs, scratch) for item in blobs.items(data)]
    return {key: _fetched(item, blobs, scratch) for key, item in data.items()}


def write_result(record: Record, checkpoint: Data, blobs: Blobs, folder: str) -> None:
    """It appears whole or not at all."""
    path, text = os.path.join(folder, RESULT), dumps([record, checkpoint]).encode()
    with tarfile.open(path + ".partial", "w") as tar:
        entry = tarfile.TarInfo(_RECORD)
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text))
        for key in blobs.named_in([record.get("outputs"), checkpoint]):
            tar.add(blobs.path(key), f"{key}/{os.path.basename(blobs.path(key))}")
    os.replace(path + ".partial", path)


def read_result(attempts: Attempts, folder: str) -> Record:
    """Files are stored by their content, so no name in the archive decides where anything is written."""
    record: Record = {}
    checkpoint = None
    with tarfile.open(os.path.join(folder, RESULT), "r:") as tar:
        for entry in tar:
            content: Any = tar.extractfile(entry)
            if entry.name == _RECORD:
                record, checkpoint = json.load(content)
            else:
                attempts.blobs.put(entry.name.partition("/")[2], partial(shutil.copyfileobj, content))
    if checkpoint:
        kept = str(api.context().checkpoint)
        found = get_path(attempts.blobs, checkpoint, tempfile.mkdtemp(dir=folder))
        remove_tree(kept)
        shutil.move(found, kept)
    return record
