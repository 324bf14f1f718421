"""Runs a plan on this machine and keeps its record."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._errors import SugarflowError
from .._home import home
from .._pictures.outline import outline_of
from .._run import Run
from .._runtime.api import Failure
from .._runtime.attempt import remove_tree
from .._runtime.calls import Caller
from .._runtime.data import digest, dumps
from .._runtime.expressions import Variables
from .._runtime.plan import address_of, walk, with_outputs_as_nodes
from .._runtime.pool import Pool
from .._runtime.process import WorkerProcess
from .._runtime.records import Record, calls_in
from .._runtime.scheduler import Scheduler
from .._runtime.setup import Setup
from .._starting import Reusing
from .asking import Asker
from .machine import Machine
from .store import HEARTBEAT, StoredRun

if TYPE_CHECKING:
    from .._runtime.reuse import Reuse
    from .inline import Inline


def _print(step: str, text: str) -> None:
    sys.stderr.write("".join(f"[{step}] {line}\n" for line in text.splitlines()))


class Runner:
    """Making one checks the workflow and stores the run as started. `execute` does the rest.

    Without a `first` worker, the steps run inline.
    """

    def __init__(
        self, check: Callable[..., Any], first: WorkerProcess | None, *, reusing: Reusing, redirect: Mapping[str, Any]
    ) -> None:
        self.echo: Callable[[str, str], object] = _print
        self.listener: Callable[[list[Record]], object] = bool
        self.reason, self.asker = "", Asker()
        pool = Pool(max(os.cpu_count() or 1, 2), lambda step, text: self.echo(step, text), first) if first else None
        try:
            earlier = StoredRun.named(reusing.resume) if reusing.resume else None
            fresh: dict[str, Any] = {"inputs": {}, "origin": os.urandom(16).hex(), "redirect": {}}
            before = earlier.summary() if earlier else fresh
            inherited = before["inputs"]
            checked = check(inherited=list(inherited))
            self.stored = StoredRun(home(), f"{checked.name[:57]}-{os.urandom(3).hex()}")
            plan, inputs = checked.plan(self.stored.blobs)
            inherited = {name: data for name, data in inherited.items() if name in plan["inputs"]}
            self.plan, self.inputs = with_outputs_as_nodes(plan), {**plan["defaults"], **inherited, **inputs}
            if not pool and any(node["kind"] == "block" and node["service"] for node in walk(plan["nodes"])):
                raise SugarflowError("A service needs a process of its own. Run this workflow without inline=True.")
            self.origin = before["origin"]
            # A trial that is resumed must not reach the real bucket.
            self.machine = Machine(home(), self.stored.top, self.origin, {**before["redirect"], **redirect})
            self.machine.check(plan)
            self.reuse = self._reuse(reusing, earlier)
            self._store_start(reusing.resume)
        except BaseException:
            if pool:
                pool.close()
            raise
        if ignored := checked.ignored_here():
            print(f"A local run ignores these settings: {', '.join(ignored)}.", file=sys.stderr)
        if pool:
            pool.processors = os.cpu_count() or 1
            pool.size = plan["settings"].get("parallelism", pool.size)
        if pool and not checked.replaced:
            self.workers: Pool | Inline = pool
        else:
            from . import inline as in_process

            self.workers = in_process.Inline(checked.functions(checked.replaced if pool else checked.shipped), pool)
        self.run: Run[Any] = Run(self.stored, plan["output_shapes"], plan["result"])

    def _reuse(self, reusing: Reusing, earlier: StoredRun | None) -> Reuse | None:
        if not earlier and not any(
            node["kind"] == "call" and "cache" in node["settings"] for node in walk(self.plan["nodes"])
        ):
            return None
        from .._runtime.reuse import Cache, Earlier, Reuse

        records = list(earlier.records_of_the_line()) if earlier else []
        reusing.check_patterns(records)
        folder, blobs = os.path.join(home(), "cache"), self.stored.blobs
        known = Earlier(records, calls_in(self.plan["nodes"]), reusing.keep, reusing.rerun) if earlier else None
        return Reuse(blobs, known, Cache(folder, folder, blobs, copies=False), serve=reusing.cache)

    def _store_start(self, resumed: str | None) -> None:
        plan = self.plan
        self.version = digest(dumps([plan["nodes"], plan["outputs"], plan["on_exit"]]))[:16]
        self.summary = {
            "name": self.stored.name,
            "workflow": plan["name"],
            "version": self.version,
            "started": time.time(),
            "origin": self.origin,
            "resumed": resumed,
            "source": plan["source"],
            "redirect": self.machine.redirect,
            "inputs": {name: self._kept(data) for name, data in self.inputs.items()},
        }
        try:
            os.makedirs(self.stored.top)
            with open(self.stored.path("outline.json"), "w") as file:
                file.write(dumps(outline_of(plan)))
            self.attempts = open(self.stored.path("attempts.jsonl"), "ab", buffering=0)  # noqa: SIM115
            self.stored.write({**self.summary, "status": "Running"})
        except OSError as error:
            raise self._unwritable(error) from None

    def _kept(self, data: Any) -> Any:
        return self.stored.blobs.put_value(data) if len(dumps(data)) > 1 << 16 else data

    def _unwritable(self, error: OSError) -> SugarflowError:
        return SugarflowError(
            f"The run cannot be kept in {os.path.dirname(self.stored.blobs.root)}: {error.strerror}. "
            "Free some space with `sugarflow clean`, or set SUGARFLOW_HOME to another folder."
        )

    def stop(self, reason: str = "it was stopped") -> None:
        if not self.reason:
            self.reason = reason
            self.workers.stop()

    def execute(self) -> Run[Any]:
        """Return when the run has ended. At Ctrl-C it is stopped first, and at a second its processes are killed."""
        ended, errors = threading.Event(), []

        def schedule() -> None:
            try:
                self._schedule()
            except BaseException as error:
                errors.append(error)
                self.reason = self.reason or str(error) or "it was interrupted"
            finally:
                ended.set()

        threading.Thread(target=self._watch, args=[ended], daemon=True).start()
        try:
            threading.Thread(target=schedule, daemon=True).start() if self.workers.concurrent else schedule()
            try:
                while not ended.wait(1):
                    pass
            except KeyboardInterrupt:
                self.stop("it was interrupted")
                if not ended.wait(1):
                    print("Stopping. Press Ctrl-C again to kill the steps.", file=sys.stderr)
                    ended.wait()
                raise
        finally:
            self.workers.close()
            remove_tree(self.stored.path("scratch"))
            if errors or not ended.is_set():
                with suppress(OSError):
                    self.stored.write(
                        {**self.summary, "status": "Failed", "finished": time.time(), "message": self.reason}
                    )
            self.attempts.close()
        if errors:
            raise self._unwritable(errors[0]) if isinstance(errors[0], OSError) else errors[0]
        return self.run

    def _watch(self, ended: threading.Event) -> None:
        deadline = time.monotonic() + self.plan["settings"].get("deadline", float("inf"))
        while not ended.wait(HEARTBEAT / 4):
            with suppress(OSError):
                os.utime(self.stored.path("run.json"))
            self.asker.ask_new(self.run)
            if os.path.exists(self.stored.path("stop")):
                self.stop()
            elif time.monotonic() > deadline:
                self.stop("it ran past its deadline")

    def _keep(self, records: list[Record]) -> None:
        end = f',"version":"{self.version}"}}\n'
        self.attempts.write("".join([dumps(record)[:-1] + end for record in records]).encode())
        self.listener(records)

    def _schedule(self) -> None:
        plan, stored = self.plan, self.stored
        run: Setup = {"run": stored.name, "origin": self.origin}
        caller = Caller(plan["ops"], self.workers, stored.blobs, stored.top, run, self.machine.setup, self._keep)
        caller.reuse = self.reuse
        frame = Variables()
        frame.update({plan["inputs"][name]: data for name, data in self.inputs.items()})
        passed = Scheduler(caller).nodes(plan["nodes"], [frame], "")
        if handler := plan["on_exit"]:
            failures = sorted(
                Failure(it["step"], it["error"]["type"], it["error"]["message"]) for it in caller.failures
            )
            run["status"], run["failures"] = "Succeeded" if passed else "Failed", failures[:25]
            passed = caller.call(handler, [frame], address_of(handler, ""), protected=True) and passed
        outputs = {name: self._kept(frame[expr[1]]) for name, expr in plan["outputs"].items()} if passed else {}
        status = "Succeeded" if passed else "Failed"
        stored.write(
            {**self.summary, "status": status, "finished": time.time(), "outputs": outputs, "message": self.reason}
        )
