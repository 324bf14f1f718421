"""One call of an op for a list of frames: its arguments, reuse, attempts and records."""

from __future__ import annotations

import os
import threading
import time
from itertools import count
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, NamedTuple, Protocol

from .attempt import checkpoint_of
from .blobs import Blobs
from .data import Data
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

    def run(self, job: Job, *, protected: bool = False) -> Iterator[Record]: ...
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
        keep: Callable[[Record], object],
    ) -> None:
        """Logs and work folders go under `folder`. `keep` gets each record as it is made.

        `run` holds what all steps share, and `setup` gives the rest from a call's settings.
        """
        self.ops, self.workers, self.blobs, self.folder = ops, workers, blobs, folder
        self.run, self.setup, self.keep = run, setup, keep
        self.evaluator = Evaluator(blobs)
        self.reuse: Reuse | None = None
        self.failures: list[Record] = []
        self.only_attempt = 0  # Set where Argo does the retrying.
        self.jobs = count()

    def fail(self, record: Record, *, final: bool) -> None:
        record["status"], record["final"] = "Failed", final
        self.failures += [record] * final
        self.keep(record)

    def call(self, node: Call, frames: Frames, address: str, *, protected: bool = False) -> Frames:
        """Gives the frames that may go on. A protected call runs in spite of a stop."""
        rule: Any = node["settings"].get("retry")
        attempt, passed = self.only_attempt or 1, []
        again: list[Row] = []

        def end(row: Row, result: Record) -> None:
            record: Record = {**row.record, **result, "attempt": 0 if "reused" in result else attempt}
            if "error" not in record:
                record["status"] = "Succeeded"
                row.frame.update({name: record["outputs"][field] for field, name in node["outputs"].items()})
                row.frame.update(zip(node["catch"], (True, None)))
                if self.reuse:
                    self.reuse.add(record, node["settings"])
                self.keep(record)
                passed.append(row.frame)
            elif will_retry(rule, attempt, record["error"]) and not self.only_attempt:
                self.fail(record, final=False)
                again.append(row)
            elif node["catch"] and not self.workers.stopping.is_set():
                row.frame.update(zip(node["catch"], (False, failure_of(record))))
                self.fail({**record, "caught": True}, final=False)
                passed.append(row.frame)
            else:
                self.fail(record, final=True)

        fixed, rows = self.rows(node, frames, address, end)
        if self.reuse:
            found = [(row, self.reuse.find(row.record, node["settings"], node["outputs"])) for row in rows]
            rows = [row for row, result in found if not result]
            for row, result in found:
                if result:
                    end(row, result)
        while rows:
            ended = 0
            for result in self.workers.run(self.job(node, fixed, rows, attempt), protected=protected):
                if result.get("status") == "Running":
                    self.keep({**rows[0].record, **result, "attempt": attempt})
                else:
                    end(rows[ended], result)
                    ended += 1
            rows = rows[ended:] if ended else []  # A crash leaves the rows after it for a new process.
            if again and not rows:
                delay = rule["backoff"] * 2 ** (attempt - 1)
                time.sleep(delay) if protected else self.workers.stopping.wait(delay)
                rows, again, attempt = again, [], attempt + 1
        return passed

    def rows(
        self, node: Call, frames: Frames, address: str, end: Callable[[Row, Record], None]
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
                args = {name: evaluate(expr, frame) for name, expr in own.items()}
                inputs = {**digests, **{name: blobs.identity(data) for name, data in args.items()}}
                rows.append(Row(frame, args, new_record(origin, address, frame.index, code, inputs)))
                if outside or any(map(blobs.reads_outside, args.values())):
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
