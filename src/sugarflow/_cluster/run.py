"""A run on a cluster, as `Run` reads it."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .._argo.plain import output_text
from .._errors import ClusterError
from .._home import home
from .._render import LABEL as LABEL
from .._run import Lazy, Status, is_within
from .._runtime import wire
from .._runtime.blobs import Blobs
from .._runtime.data import Data
from .._runtime.expressions import Evaluator, Variables
from .._runtime.records import Record
from .annotations import OUTLINE, unpacked
from .api import Api
from .nodes import Node, Nodes, is_mapped

PHASES: dict[str, Status] = {"Running": "Running", "Succeeded": "Succeeded", "Failed": "Failed", "Error": "Failed"}


class ClusterRun:
    def __init__(self, api: Api, workflow: dict[str, Any]) -> None:
        self.api, self.workflow = api, workflow
        self.name: str = workflow["metadata"]["name"]
        top = os.path.join(home(create=False), "downloads", f"{self.name}-{workflow['metadata']['uid'][:8]}")
        self.blobs, self.folder = Blobs(os.path.join(top, "blobs")), os.path.join(top, "outputs")
        self.fetched: set[str] = set()
        self.watching = False
        self.warn: Callable[[str], object] = lambda text: print(f"{self.name}: {text}", file=sys.stderr)

    def _ended(self) -> bool:
        return bool(self.workflow["metadata"].get("labels", {}).get("workflows.argoproj.io/completed") == "true")

    def _current(self) -> dict[str, Any]:
        if not self._ended() and not self.watching:
            self.workflow = self.api.get(self.name)
        return self.workflow

    def status(self) -> Status:
        phase = PHASES.get(self._current().get("status", {}).get("phase", ""), "Pending")
        return "Running" if phase in ("Succeeded", "Failed") and not self._ended() else phase

    def message(self) -> str:
        nodes = self._current()["status"]["nodes"].values()
        errors = [
            f"{it['displayName']}: {it['message']}" for it in nodes if it.get("phase") == "Error" and it.get("message")
        ]
        return (
            "it was stopped"
            if self.workflow["spec"].get("shutdown")
            else str(self.workflow["status"].get("message") or "; ".join(errors[:3]))
        )

    def trouble(self) -> list[str]:
        return [] if self._ended() else self.api.why_stuck(self.workflow)

    def wait(self, timeout: float | None, changed: Callable[[], object]) -> None:
        if self._ended():
            return
        start = checked = time.monotonic()
        said: set[str] = set()
        self.watching = True
        try:
            for workflow in self.api.watch(self.name):
                self.workflow = workflow
                changed()
                if not self._ended() and timeout is not None and time.monotonic() - start > timeout:
                    raise TimeoutError(f"The run {self.name} is still running after {timeout:g} s.")
                if time.monotonic() - checked > 10 and not self._ended():
                    checked = time.monotonic()
                    for reason in [reason for reason in self.trouble() if reason not in said]:
                        said.add(reason)
                        self.warn(reason)
        except KeyboardInterrupt:
            print(f"\nThe run goes on. To follow it again: sugarflow status {self.name} --watch", file=sys.stderr)
            raise
        finally:
            self.watching = False

    def outline(self) -> Any:
        packed = self.workflow["metadata"].get("annotations", {}).get(OUTLINE)
        return packed and unpacked(packed)

    def stop(self) -> None:
        self.api.stop(self.name)

    def records(self, *, detail: bool = True) -> Iterator[Record]:
        """Without `detail`, a pod whose records are in the store stands for all its steps, unless it failed."""
        nodes, seen = Nodes(self._current()), set()
        yield from nodes.maps()
        for node in nodes.pods():
            record, text = nodes.record(node)
            inner = self._inner_records(text) if detail or "error" in record or wire.MARK not in text else []
            for step in inner:
                step["final"] = step.get("final", False) and record["final"]
            explained = any("error" in step for step in inner) if "error" in record else inner or nodes.is_helper(node)
            for step in inner if explained else [*inner, record]:
                seen.add(step["step"])
                yield step
        yield from (record for record in nodes.skipped() if record["step"] not in seen)

    def failures(self) -> Iterator[Record]:
        return (record for record in self.records(detail=False) if record.get("final"))

    def _inner_records(self, text: str) -> list[Record]:
        try:
            return list(self.blobs.items(self.blobs.load(self._data(text))))
        except ClusterError:  # Without the store, a batch is shown as one step.
            return []

    def outputs(self, record: Record | None = None) -> Lazy:
        if record is not None:
            return {name: partial(self._data, text) for name, text in record.get("texts", {}).items()}
        found = {}
        for output in self._current()["status"]["nodes"].get(self.name, {}).get("outputs", {}).get("parameters", ()):
            name, _, annotation = wire.from_text(f'"{output["description"]}"').partition(": ")
            found[name] = partial(self._data, output_text(output["value"]) if annotation == "str" else output["value"])
        return found

    def _data(self, text: str) -> Data:
        """The value of a parameter, with what it names fetched."""
        if keys := [key for key in dict.fromkeys(wire.keys_in(text)) if key not in self.fetched]:
            from .store import open_store

            home()
            with open_store(self.api, self.workflow) as store:
                for key in keys:
                    store.download(key, Path(self.blobs.root))
            self.blobs.add_tree(self.blobs.root)
            self.fetched.update(keys)
        return Evaluator(self.blobs).evaluate(wire.expression_of(text), Variables())

    def logs(self, step: str | None, follow: bool) -> Iterator[tuple[str, str]]:
        if follow:
            from .following import follow_logs

            return follow_logs(self.api, self.name, partial(self._pod_lines, step))
        workflow = self._current()
        return (line for node in Nodes(workflow).pods() for line in self._pod_lines(step, workflow, node, False))

    def _pod_lines(
        self, step: str | None, workflow: dict[str, Any], node: Node, follow: bool
    ) -> Iterator[tuple[str, str]]:
        nodes = Nodes(workflow)
        path = nodes.record(node)[0]["step"]
        several = nodes.is_group(node) or is_mapped(node)
        if several or is_within(path, step):
            for line in self.api.logs(workflow, node["id"], follow=follow):
                named = re.match(r"\[([^\s\]]+)\] ", line) if several else None
                if is_within(named[1] if named else path, step):
                    yield (named[1], line[named.end() :]) if named else (path, line)
