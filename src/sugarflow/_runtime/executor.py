"""Running an op somewhere else: what an executor is given, and how a stop reaches it."""

from __future__ import annotations

import os
import signal
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

from . import api, code
from .attempt import Attempts, remove_tree
from .data import Data
from .executor_folder import MAIN, RESULT, read_result, write_step
from .protocol import DELETED
from .records import Error, stopped

if TYPE_CHECKING:
    from typing import TypeAlias

_OUTAGE = 300  # Seconds for which a job may be out of reach before the attempt gives up on it.


class JobLost(api.TransientError):
    """A job left no result, or could not be reached."""


class _Reported(Exception):
    def __init__(self, error: Error) -> None:
        self.reported = error


class _Stop(BaseException):
    """Not an `Exception`, so that no library takes it for a fault to retry."""


class Job:
    """One call of an op. Run in a copy of `folder`, `command` writes the file `result` there.

    `name` is the same across attempts and resumes, and differs for each call, item and turn.
    """

    result = RESULT

    def __init__(self, name: str, folder: str, python: str) -> None:
        self.name, self.folder, self.command = name, folder, [python, "-u", "-m", MAIN]
        self._held = self._stopping = False

    def wait(self, has_ended: Callable[[], bool], poll: float) -> None:
        """Ask often at first, then every `poll` seconds, and keep asking through a short outage."""
        delay, answered = min(0.5, poll), time.monotonic()
        while True:
            try:
                if has_ended():
                    return
                answered = time.monotonic()
            except Exception as error:
                if time.monotonic() - answered > _OUTAGE + poll:
                    raise JobLost(f"{self.name} is out of reach: {error}. A retry or resume attaches to it") from error
            time.sleep(delay)
            delay = min(delay * 1.3, poll)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Hold a stop back, so that it cannot come between submitting a job and noting its id."""
        self._held = True
        try:
            yield
        finally:
            self._held = False
            if self._stopping:
                raise _Stop

    def _terminated(self, number: int, _: object) -> None:
        if os.path.exists(DELETED):  # The run goes on without this pod, and so does the job.
            os._exit(128 + number)
        first, self._stopping = not self._stopping, True
        if first and not self._held:
            raise _Stop


_Job = Job


class Executor:
    """Runs an op somewhere else, as the setting `executor=`. A subclass defines `run`.

    It ships as source with its attributes, so it takes credentials from `env=` or `volumes=` when it runs.
    """

    Job: TypeAlias = _Job
    python = "python3"  # Where the job runs.
    requirements: Sequence[str] = ()  # What the executor itself imports.
    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        executor = super().__new__(cls)
        executor._made_with = args, kwargs
        return executor

    def run(self, job: Job) -> None:
        """Run `job.command` in `job.folder` or a copy, print what it prints, and bring `job.result` back."""
        raise api.FatalError(f"{type(self).__name__} cannot run anything. Define run(self, job) in it")

    def cancel(self, job: Job) -> None:
        """End the job, if there is one. A stop interrupts `run` and then calls this."""


def library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise api.FatalError(f"this executor cannot import {module}: {error}. Install sugarflow[{extra}]") from None


def call_elsewhere(attempts: Attempts, args: dict[str, Data]) -> dict[str, Data]:
    executor, folder = _executor_of(attempts), os.path.join(attempts.scratch, "step")
    job = Job("sugarflow-" + api.context().idempotency_key, folder, executor.python)
    try:
        write_step(attempts, args, folder)
        _run(executor, job)
        record = read_result(attempts, folder)
    finally:
        remove_tree(folder)
    if "error" in record:
        raise _Reported(record["error"])
    return record["outputs"]


def _executor_of(attempts: Attempts) -> Executor:
    """Its code hides the op's, whose modules may have the same names and must not be imported here."""
    op, folder = attempts.op, os.path.join(attempts.scratch, "executor")
    if not os.path.isdir(folder):
        own = {name[len(code.EXECUTOR) :]: it for name, it in op["code"].items() if name.startswith(code.EXECUTOR)}
        code.install(own, op["origins"], folder)
    module, _, name = op["executor"].partition(":")
    made: dict[str, Executor] = {}
    exec(code.source_of(op["code"][f"{code.EXECUTOR}{module}.py"]), made)
    return made[name]


def _run(executor: Executor, job: Job) -> None:
    result, before = os.path.join(job.folder, job.result), None
    with suppress(ValueError):  # Only the main thread gets signals.
        before = signal.signal(signal.SIGTERM, job._terminated)
    try:
        executor.run(job)
    except (_Stop, KeyboardInterrupt) as reason:
        executor.cancel(job)
        raise _Reported(stopped()) if isinstance(reason, _Stop) else reason from None
    except Exception:
        if not os.path.exists(result):  # Otherwise the op's own outcome says more than an exit code.
            raise
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
    if not os.path.exists(result):
        raise JobLost(
            f"the job of {type(executor).__name__} ended without leaving {job.result}. It was cancelled, ran out of "
            f"time or memory, or could not start {executor.python}: see the step's log"
        )
