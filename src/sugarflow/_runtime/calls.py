"""One call of an op for a list of frames: its arguments, reuse, attempts and records."""

from __future__ import annotations

import os
import threading
import time
from itertools import count
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Protocol

from .attempt import checkpoint_of
from .blobs import Blobs
from .data import Data
from .declaring import NamedTuple
from .expressions import Evaluator, Variables, variables_in
from .plan import Call, Op, code_of
from .records import Record, error_of, failure_of, new_record, will_retry
from .setup import Setup

if TYPE_CHECKING:
    from .reuse import Reuse
    from .worker import Job

Frames = List[Variables]


class Workers(Protocol):
    size: int
    concurrent: bool
    stopping: threading.Event

    def run(self, job: Job, *, protected: bool = False) -> Iterator[list[Record]]: ...
    def end(self, job: Job) -> None: ...


class Row(NamedTuple):
    frame: Variables
    args: dict[str, Data]
    record: Record


class Caller:
    def __init__(
        self,
        ops: dict[str, Op],
        workers: Workers,
        blobs: Blobs,
        folder: str,
        run: Setup,
        setup: Callable[[dict[str, Any]], Setup],
        keep: Callable[[list[Record]], object],
    ) -> None:
        """Logs and work folders go under `folder`. `keep` gets records as they are made.

        `run` holds what all steps share, and `setup` gives the rest from a call's settings.
        """
        self.ops, self.workers, self.blobs, self.folder = ops, workers, blobs, folder
        self.run, self.setup, self.keep = run, setup, keep
        self.evaluator = Evaluator(blobs)
        self.reuse: Reuse | None = None
        self.failures: list[Record] = []
        self.only_attempt = 0  # Set where Argo does the retrying.
        self.jobs = count()

    def fail(self, record: Record) -> None:
        self.keep([self._failed(record, final=True)])

    def _failed(self, record: Record, *, final: bool) -> Record:
        record["status"], record["final"] = "Failed", final
        self.failures += [record] * final
        return record

    def call(self, node: Call, frames: Frames, address: str, *, protected: bool = False) -> Frames:
        """Gives the frames that may go on. A protected call runs in spite of a stop."""
        rule: Any = node["settings"].get("retry")
        attempt, passed = self.only_attempt or 1, []
        again: list[Row] = []

        def end(row: Row, result: Record) -> Record:
            record: Record = {**row.record, **result, "attempt": 0 if "reused" in result else attempt}
            if "error" not in record:
                record["status"] = "Succeeded"
                for field, name in node["outputs"].items():
                    row.frame[name] = record["outputs"][field]
                if node["catch"]:
                    row.frame.update(zip(node["catch"], (True, None)))
                if self.reuse:
                    self.reuse.add(record, node["settings"])
                passed.append(row.frame)
                return record
            if will_retry(rule, attempt, record["error"]) and not self.only_attempt:
                again.append(row)
                return self._failed(record, final=False)
            if node["catch"] and not self.workers.stopping.is_set():
                row.frame.update(zip(node["catch"], (False, failure_of(record))))
                passed.append(row.frame)
                return self._failed({**record, "caught": True}, final=False)
            return self._failed(record, final=True)

        fixed, rows = self.rows(node, frames, address, lambda row, result: self.keep([end(row, result)]))
        if self.reuse:
            found = [(row, self.reuse.find(row.record, node["settings"], node["outputs"])) for row in rows]
            rows = [row for row, result in found if not result]
            self.keep([end(row, result) for row, result in found if result])
        while rows:
            ended = 0
            for results in self.workers.run(self.job(node, fixed, rows, attempt), protected=protected):
                if results[0].get("status") == "Running":
                    self.keep([{**rows[0].record, **results[0], "attempt": attempt}])
                else:
                    self.keep([end(rows[at], result) for at, result in enumerate(results, ended)])
                    ended += len(results)
            rows = rows[ended:] if ended else []  # A crash leaves the rows after it for a new process.
            if again and not rows:
                delay = rule["backoff"] * 2 ** (attempt - 1)
                time.sleep(delay) if protected else self.workers.stopping.wait(delay)
                rows, again, attempt = again, [], attempt + 1
        return passed

    def rows(
        self, node: Call, frames: Frames, address: str, end: Callable[[Row, Record], object]
    ) -> tuple[dict[str, Data], list[Row]]:
        """The arguments that all frames share, which are evaluated and sent once, and a row for each frame."""
        evaluate, blobs, origin = self.evaluator.evaluate, self.blobs, self.run["origin"]
        shared = [
            name
            for name, expr in node["args"].items()
            if all(frame[used] is frames[0][used] for used in variables_in(expr) for frame in frames)
        ]
        own = {name: expr for name, expr in node["args"].items() if name not in shared}
        code = code_of(self.ops[node["op"]], node["settings"])
        fixed: dict[str, Data] = {}
        digests: dict[str, str] = {}
        rows, outside = [], False
        for frame in frames:
            try:
                if len(digests) < len(shared):
                    fixed = {name: evaluate(node["args"][name], frame) for name in shared}
                    digests = {name: blobs.identity(data) for name, data in fixed.items()}
                    outside = any(map(blobs.reads_outside, fixed.values()))
                args, inputs, fresh = {}, digests.copy(), outside
                for name, expr in own.items():
                    data = args[name] = evaluate(expr, frame)
                    inputs[name], fresh = blobs.identity(data), fresh or blobs.reads_outside(data)
                rows.append(Row(frame, args, new_record(origin, address, frame.index, code, inputs)))
                if fresh:
                    rows[-1].record["fresh"] = True
            except Exception as error:
                row, now = Row(frame, {}, new_record(origin, address, frame.index, code, {})), time.time()
                end(row, {"started": now, "finished": now, "error": error_of(error, fatal=True)})
        return fixed, rows

    def job(self, node: Call, fixed: dict[str, Data], rows: list[Row], attempt: int) -> Job:
        number, settings = next(self.jobs), dict(node["settings"])
        for name, exprs in node["late"].items():
            values = [self.evaluator.evaluate(expr, row.frame) for row in rows for expr in exprs]
            settings[name] = values if name == "mutexes" else {"": values[0]} if name == "gpu" else values[0]
        setup: Setup = {**self.run, "timeout": settings.get("timeout", 0), **self.setup(settings), "attempt": attempt}
        saved = setup.get("checkpoints")
        return {
            "op": self.ops[node["op"]],
            "fixed": fixed,
            "rows": [
                (args, it["step"], it["key"], checkpoint_of(setup["origin"], it) if saved else "")
                for _, args, it in rows
            ],
            "setup": setup,
            "blobs": (self.blobs.root, self.blobs.elsewhere),
            "scratch": os.path.join(self.folder, "scratch", str(number)),
            "log": os.path.join(self.folder, "logs", f"{number}.log"),
        }
