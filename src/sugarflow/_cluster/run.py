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
from .api import Api
from .nodes import Node, Nodes, is_mapped, parameters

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
            for self.workflow in self.api.watch(self.name):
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

    def stop(self) -> None:
        self.api.stop(self.name)

    def records(self, *, detail: bool = True) -> Iterator[Record]:
        nodes = Nodes(self._current())
        yield from nodes.maps()
        for node in nodes.pods():
            record, text = nodes.record(node)
            inner = self._inner_records(text) if detail or wire.MARK not in text else []
            if inner:
                yield from (
                    {**it, "final": it.get("final", False) and record["final"], "node": node["id"]} for it in inner
                )
            if not any(it.get("final") for it in inner) if "error" in record else not (inner or nodes.is_helper(node)):
                yield {**record, "node": node["id"]}
        yield from nodes.skipped()

    def failures(self) -> Iterator[Record]:
        return (record for record in self.records(detail=False) if record.get("final"))

    def _inner_records(self, text: str) -> list[Record]:
        try:
            return list(self.blobs.items(self.blobs.load(self._data(text))))
        except ClusterError:  # Without the store, a batch is shown as one step.
            return []

    def outputs(self, record: Record | None = None) -> Lazy:
        nodes = self._current()["status"]["nodes"]
        if record is not None:
            return self._step_outputs(record, nodes.get(record.get("node")))
        found = {}
        for output in nodes.get(self.name, {}).get("outputs", {}).get("parameters", ()):
            name, _, annotation = wire.from_text(f'"{output["description"]}"').partition(": ")
            found[name] = partial(self._data, output_text(output["value"]) if annotation == "str" else output["value"])
        return found

    def _step_outputs(self, record: Record, node: Node | None) -> Lazy:
        if not node or record["status"] != "Succeeded":
            return {}
        texts = {
            name: text for name, text in parameters(node, "outputs").items() if name not in ("sf-record", "sf-failure")
        }
        if "outputs" in record:
            return {name: partial(self._kept_output, node, data) for name, data in record["outputs"].items()}
        if is_mapped(node):
            return {
                name: lambda text=text: next(self.blobs.items(self._data(f"[{text[:-1]}]")))
                for name, text in texts.items()
            }  # type: ignore[misc]
        return {name: partial(self._data, text) for name, text in texts.items()}

    def _kept_output(self, node: Node, data: Data) -> Data:
        self._data(parameters(node, "outputs")["sf-record"])
        return data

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
