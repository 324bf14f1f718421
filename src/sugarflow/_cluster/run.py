"""A run on a cluster, as `Run` reads it."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from .._argo.plain import as_typed, from_typed, output_text
from .._errors import ClusterError
from .._home import home
from .._run import Lazy, Question, Status, is_within
from .._runtime import wire
from .._runtime.blobs import Blobs, MissingData
from .._runtime.data import Data, digest
from .._runtime.plan import Plan
from .._runtime.protocol import ANSWER, PROMPT, SHAPE
from .._runtime.records import Record
from .api import Api, is_complete
from .nodes import Node, Nodes, is_mapped, parameters, spec_of
from .notes import ORIGIN, OUTLINE, RESUMED, REUSED, SOURCE, unpacked

PHASES: dict[str, Status] = {"Running": "Running", "Succeeded": "Succeeded", "Failed": "Failed", "Error": "Failed"}


class ClusterRun:
    def __init__(self, api: Api, workflow: dict[str, Any]) -> None:
        self.api, self.workflow = api, workflow
        self.name: str = workflow["metadata"]["name"]
        top = os.path.join(home(create=False), "downloads", f"{self.name}-{workflow['metadata']['uid'][:8]}")
        self.blobs, self.folder = Blobs(os.path.join(top, "blobs")), os.path.join(top, "outputs")
        self.listed: dict[tuple[str, tuple[str, ...]], list[str]] = {}  # What each fetch found under its key.
        self.open: ExitStack | None = None
        self.store: Any = None
        self.watching = self.ended = False
        self.warn: Callable[[str], object] = lambda text: print(f"{self.name}: {text}", file=sys.stderr)

    def _hold(self, workflow: dict[str, Any]) -> None:
        stopped = workflow.get("spec", {}).get("shutdown")
        self.workflow = workflow
        self.ended = is_complete(workflow) and not (stopped and self.api.has_late_cleanups(workflow))

    def _current(self) -> dict[str, Any]:
        if not self.ended and not self.watching:
            self._hold(self.workflow if is_complete(self.workflow) else self.api.get(self.name))
        return self.workflow

    def status(self) -> Status:
        phase = PHASES.get(self._current().get("status", {}).get("phase", ""), "Pending")
        return "Running" if phase in ("Succeeded", "Failed") and not self.ended else phase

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
        workflow = self._current()
        if self.ended:
            return []
        return [*self.api.why_stuck(workflow), *(it.advice(self.name) for it, _ in self._waiting(workflow).values())]

    def wait(self, timeout: float | None, changed: Callable[[], object]) -> None:
        start = checked = time.monotonic()
        said: set[str] = set()
        self.watching = True
        try:
            for workflow in self._progress():
                self._hold(workflow)
                changed()
                if not self.ended and timeout is not None and time.monotonic() - start > timeout:
                    raise TimeoutError(f"The run {self.name} is still running after {timeout:g} s.")
                if time.monotonic() - checked > 10:
                    checked = time.monotonic()
                    for reason in [reason for reason in self.trouble() if reason not in said]:
                        said.add(reason)
                        self.warn(reason)
        except KeyboardInterrupt:
            print(f"\nThe run goes on. To follow it again: sugarflow status {self.name} --watch", file=sys.stderr)
            raise
        finally:
            self.watching = False

    def _progress(self) -> Iterator[dict[str, Any]]:
        """The workflow at each change and every few seconds, until its late cleanups have ended too."""
        if not self.ended:
            yield from [self.workflow] if is_complete(self.workflow) else self.api.watch(self.name)
        while not self.ended:
            time.sleep(1)
            yield self.workflow

    def _noted(self, name: str) -> str:
        return str(self.workflow["metadata"].get("annotations", {}).get(name, ""))

    def outline(self) -> Any:
        return unpacked(self._noted(OUTLINE)) if self._noted(OUTLINE) else None

    def source(self) -> str:
        return self._noted(SOURCE)

    @cached_property
    def earlier(self) -> list[ClusterRun]:
        """The runs that this one resumed, oldest first."""
        line = [self]
        with suppress(ClusterError):  # A run further back may have been deleted.
            while name := line[0]._noted(RESUMED):
                line.insert(0, ClusterRun(self.api, self.api.get(name)))
        return line[:-1]

    def origin(self) -> str:
        return self._noted(ORIGIN) or str(self.workflow["metadata"]["uid"])

    def input_texts(self) -> dict[str, str]:
        declared = spec_of(self.workflow).get("arguments", {}).get("parameters", ())
        given = {it["name"]: it["value"] for it in declared if "value" in it}
        given.update(parameters(self.workflow["status"]["nodes"].get(self.name, {}), "inputs"))  # With tags filled in.
        names = {
            it["name"]: wire.from_text(f'"{it.get("description", it["name"])}"').partition(": ")[0] for it in declared
        }
        return {names[name]: text for name, text in given.items() if name in names}

    def input_values(self, texts: dict[str, str], plan: Plan) -> dict[str, Data]:
        with self.reading():
            values = self.values_if_whole(
                {name: from_typed(text, plan["shapes"][plan["inputs"][name]]) for name, text in texts.items()}
            )
        if values is None:
            raise ClusterError(
                f"The input files of {self.name} are no longer in the artifact store. Give the inputs again."
            )
        return values

    def _waiting(self, workflow: dict[str, Any]) -> dict[str, tuple[Question, str]]:
        nodes, found = Nodes(workflow), {}
        for node in (node for node in nodes.pods() if node["type"] == "Suspend" and node.get("phase") == "Running"):
            given, step = parameters(node, "inputs"), nodes.record(node)[0]["step"]
            found[step] = (
                Question(step, str(self.blobs.load(self._data(given[PROMPT]))), wire.from_text(given[SHAPE])),
                node["id"],
            )
        return found

    def questions(self) -> list[Question]:
        return [question for question, _ in self._waiting(self._current()).values()]

    def answer(self, question: Question, data: Data) -> None:
        _, node = self._waiting(self._current())[question.step]
        self.api.way.supply(self.name, node, ANSWER, as_typed(wire.to_text(data), question.shape))

    def stop(self) -> None:
        self.api.stop(self.name)

    def records(self, *, detail: bool = True) -> list[Record]:
        """Without `detail`, a pod whose records are in the store stands for all its steps, unless it failed."""
        with self.reading():
            return list(self._records(detail))

    def _records(self, detail: bool) -> Iterator[Record]:
        nodes = Nodes(self._current())
        of_pods = list(self._records_of_pods(nodes, detail))
        holder, ran = nodes.templates.get(REUSED), {record["step"] for record in of_pods}
        noted = unpacked(holder["metadata"]["annotations"]["records"]) if holder else ()
        reused = {record["step"]: record for record in noted if record["step"] not in ran}  # A group reports its own.
        yield from (*nodes.maps(), *reused.values(), *of_pods)
        yield from (record for record in nodes.skipped() if record["step"] not in ran and record["step"] not in reused)

    def _records_of_pods(self, nodes: Nodes, detail: bool) -> Iterator[Record]:
        for node in (node for node in nodes.pods() if not nodes.only_missed_the_cache(node)):
            record, text = nodes.record(node)
            inner = self._inner_records(text) if detail or "error" in record or wire.MARK not in text else []
            for step in inner:
                step["final"] = step.get("final", False) and record["final"]
            explained = any("error" in step for step in inner) if "error" in record else inner or nodes.is_helper(node)
            yield from inner if explained else [*inner, record]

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

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep the way to the store open, once it is needed, for all the reads inside."""
        if self.open:
            yield
            return
        with ExitStack() as self.open:
            try:
                yield
            finally:
                self.open = self.store = None

    def _fetch(self, text: str, only: tuple[str, ...]) -> list[str]:
        """Gives all that the store has under the keys that a parameter names."""
        keys = dict.fromkeys(wire.keys_in(text))
        with self.reading():
            for key in (key for key in keys if (key, only) not in self.listed):
                from .store import open_store

                assert self.open
                home()
                if not self.store:
                    store = open_store(self.api, self.workflow, lambda: [it.workflow for it in self.earlier])
                    self.store = self.open.enter_context(store)
                folder = os.path.join(self.blobs.root, digest(key)[:8])
                self.listed[key, only] = self.store.download(key, Path(folder), only)
                self.blobs.add_tree(folder)
        return [name for key in keys for name in self.listed[key, only]]

    def _data(self, text: str) -> Data:
        """The value of a parameter, with what it names fetched."""
        self._fetch(text, ("",))
        return wire.value_of(text, self.blobs)

    def values_if_whole(self, texts: dict[str, str]) -> dict[str, Data] | None:
        """The values, without fetching their files. None if some of those are gone."""
        there = {
            name.split("/")[-2]
            for text in texts.values()
            for name in self._fetch(text, ("/value.json", "/items.jsonl"))
        }
        try:
            values = {name: wire.value_of(text, self.blobs) for name, text in texts.items()}
            return values if self.blobs.named_in(values) <= there else None
        except MissingData:
            return None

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
        if node["type"] == "Pod" and (several or is_within(path, step)):
            for line in self.api.logs(workflow, node["id"], follow=follow):
                named = re.match(r"\[([^\s\]]+)\] ", line) if several else None
                if is_within(named[1] if named else path, step):
                    yield (named[1], line[named.end() :]) if named else (path, line)
