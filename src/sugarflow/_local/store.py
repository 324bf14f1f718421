"""A local run as it is kept on disk. See docs/architecture.md for the format."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .._errors import SugarflowError, suggest
from .._home import home, local_names
from .._run import Lazy, Question, Status, is_within
from .._runtime.blobs import Blobs
from .._runtime.data import Data, digest
from .._runtime.records import Record

FORMAT = 1
HEARTBEAT = 1.0
_SILENT_FOR = 15.0  # Then the runner is taken to be dead.


class StoredRun:
    def __init__(self, home: str, name: str) -> None:
        self.name, self.top = name, os.path.join(home, "runs", name)
        self.blobs, self.folder = Blobs(os.path.join(home, "blobs")), self.path("outputs")
        self._ended: dict[str, Any] | None = None

    @classmethod
    def named(cls, name: str) -> StoredRun:
        if name not in (known := local_names()):
            raise SugarflowError(f"There is no local run {name}. {suggest(name, known)}")
        return cls(home(), name)

    def records_of_the_line(self) -> Iterator[Record]:
        """Those of the runs that this one resumed, then its own."""
        line, known = [self], set(local_names())
        while (earlier := line[0].summary().get("resumed")) in known:
            line.insert(0, StoredRun.named(earlier))
        return (record for run in line for record in run.records())

    def source(self) -> str:
        return str(self.summary()["source"])

    def questions(self) -> list[Question]:
        names = os.listdir(folder) if os.path.isdir(folder := self.path("questions")) else []
        found = []
        for name in sorted(name for name in names if name.endswith(".question") and f"{name[:-9]}.answer" not in names):
            with open(os.path.join(folder, name)) as file:
                found.append(Question(**json.load(file)))
        return found if found and self.status() == "Running" else []

    def answer(self, question: Question, data: Data) -> None:
        place = self.path("questions", digest(question.step))
        with open(place + ".draft", "w") as file:
            json.dump(data, file)
        os.replace(place + ".draft", place + ".answer")

    def path(self, *names: str) -> str:
        return os.path.join(self.top, *names)

    def write(self, summary: dict[str, Any]) -> None:
        with open(self.path("run.json.new"), "w") as file:
            json.dump({"format": FORMAT, **summary}, file)
        os.replace(self.path("run.json.new"), self.path("run.json"))

    def summary(self) -> dict[str, Any]:
        if self._ended:
            return self._ended
        with open(self.path("run.json")) as file:
            summary: dict[str, Any] = json.load(file)
            silent = time.time() - os.fstat(file.fileno()).st_mtime
        if summary["format"] > FORMAT:
            raise SugarflowError(f"The run {self.name} was stored by a newer sugarflow. Upgrade to read it.")
        if summary["status"] == "Running" and silent > _SILENT_FOR:
            return {**summary, "status": "Failed", "message": "its process ended before the run did"}
        self._ended = summary if summary["status"] != "Running" else None
        return summary

    def status(self) -> Status:
        return self.summary()["status"]  # type: ignore[no-any-return]

    def message(self) -> str:
        return str(self.summary().get("message", ""))

    def trouble(self) -> list[str]:
        return [question.advice(self.name) for question in self.questions()]

    def wait(self, timeout: float | None, changed: Callable[[], object]) -> None:
        start = time.monotonic()
        while self.status() == "Running":
            if timeout is not None and time.monotonic() - start > timeout:
                raise TimeoutError(f"The run {self.name} is still running after {timeout:g} s.")
            changed()
            time.sleep(0.2)

    def outline(self) -> Any:
        with open(self.path("outline.json")) as file:
            return json.load(file)

    def stop(self) -> None:
        open(self.path("stop"), "w").close()

    def failures(self) -> Iterator[Record]:
        return (record for record in self.records(wanted=b'"final":true') if record.get("final"))

    def records(self, *, detail: bool = True, wanted: bytes = b"") -> Iterator[Record]:
        with open(self.path("attempts.jsonl"), "rb") as file:
            for line in file:
                if line.endswith(b"\n") and wanted in line:  # The last may be half written.
                    with suppress(ValueError):  # A full disk cuts others short too.
                        yield json.loads(line)

    def outputs(self, record: Record | None = None) -> Lazy:
        return _lazy((self.summary() if record is None else record).get("outputs", {}))

    def logs(self, step: str | None, follow: bool) -> Iterator[tuple[str, str]]:
        shown: dict[str, int] = {}
        while True:
            running = follow and self.status() == "Running"
            spans = {
                (record["step"], *record["log"][:2]): record["log"][2] for record in self.records() if "log" in record
            }
            later = {name: (path, start) for path, name, start in spans}
            for (path, name, start), end in spans.items():
                start = max(start, shown.get(name, 0))
                if is_within(path, step) and (end > start or (end < 0 and later[name][0] == path)):
                    with open(self.path("logs", name), "rb") as file:
                        file.seek(start)
                        for line in iter(lambda: file.readline(end - file.tell() if end >= 0 else -1), b""):  # noqa: B023
                            if line.endswith(b"\n") or end >= 0 or not running:
                                shown[name] = file.tell()
                                yield path, line.decode("utf-8", "replace").rstrip("\r\n")
            if not running:
                return
            time.sleep(0.3)


def _lazy(found: dict[str, Data]) -> Lazy:
    return {name: partial(found.__getitem__, name) for name in found}
