"""Jobs on worker processes: their room, results, logs and ends."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Callable, Iterator

from .attempt import remove_tree
from .process import KILL, WorkerProcess
from .records import Record, crash, stopped, timed_out

if TYPE_CHECKING:
    from .worker import Job

GRACE = 30  # Seconds from SIGTERM to SIGKILL, as in Kubernetes.


class _Running:
    """A job under way, and how far its log has been shown."""

    def __init__(self, job: Job, worker: WorkerProcess, protected: bool) -> None:
        self.job, self.worker, self.protected = job, worker, protected
        self.row, self.shown, self.expired = 0, 0, False
        self.started = time.time()  # Before the job is sent, since it may end before this thread runs again.
        self.gpus: list[str] = []
        self.lock = threading.Lock()

    def show(self, echo: Callable[[str, str], object], row: int, end: int, *, whole: bool) -> None:
        with self.lock:
            while row == self.row and self.shown < end:
                with open(self.job["log"], "rb") as file:
                    file.seek(self.shown)
                    chunk = file.read(min(end - self.shown, 1 << 20))
                if self.shown + len(chunk) < end or not whole:
                    chunk = chunk[: chunk.rfind(b"\n") + 1] or (chunk if len(chunk) == 1 << 20 else b"")
                if not chunk:
                    break
                self.shown += len(chunk)
                echo(self.job["rows"][row][1], chunk.decode("utf-8", "replace"))
            self.row += whole

    def size(self) -> int:
        return os.path.getsize(self.job["log"])

    def expire(self) -> None:
        self.expired = True
        self.worker.send(KILL)


class Pool:
    """Runs at most `size` jobs at once. `echo` gets a step's path and what it printed.

    `first` is a process that was started ahead, so that its start overlaps the runner's own.
    """

    concurrent = True

    def __init__(self, size: int, echo: Callable[[str, str], object], first: WorkerProcess | None = None) -> None:
        self.size, self.echo = size, echo
        self.processors: float = size
        self.gpus = _gpus()
        self.idle = [first] if first else []
        self.running: set[_Running] = set()
        self.changed = threading.Condition()
        self.stopping, self.closed = threading.Event(), threading.Event()
        self.used: SimpleQueue[str] = SimpleQueue()  # Folders, which are removed while the next job runs.
        self.sweeper = threading.Thread(target=self._sweep, daemon=True)
        self.sweeper.start()
        threading.Thread(target=self._follow_logs, daemon=True).start()

    def run(self, job: Job, *, protected: bool = False) -> Iterator[list[Record]]:
        """A record that it has started, then one for each row, or up to the one that ended the process.

        Those that arrive together are given together. A protected job runs in spite of `stop`.
        """
        setup = job["setup"]
        with self.changed:
            self.changed.wait_for(lambda: self.closed.is_set() or self._has_room(setup.get("needs", {})))
            if self.closed.is_set() or (self.stopping.is_set() and not protected):
                return
            os.makedirs(os.path.dirname(job["log"]), exist_ok=True)
            open(job["log"], "wb").close()
            running = _Running(job, self._worker(setup.get("env", {})), protected)
            running.gpus = [gpu for gpu in self.gpus if all(gpu not in it.gpus for it in self.running)][
                : int(setup.get("needs", {}).get("gpu", 0))
            ]
            if running.gpus:
                setup["env"] = {**setup.get("env", {}), "CUDA_VISIBLE_DEVICES": ",".join(running.gpus)}
            self.running.add(running)
            running.worker.send(job)
        reusable = False
        try:
            yield from self._results(running)
            reusable = running.worker.process.poll() is None
        finally:
            if not reusable:
                running.worker.close()
                running.worker.replies.close()
            with self.changed:
                self.running.remove(running)
                self.idle += [running.worker] * reusable
                self.changed.notify_all()
            self.used.put(job["scratch"])

    def _has_room(self, needs: dict[str, float]) -> bool:
        """A job that asks for more than there is runs alone. A service waits for nothing, since steps wait for it."""
        held = [it.job["setup"].get("needs", {}) for it in self.running]
        room = {"cpu": self.processors, "gpu": max(len(self.gpus), 1)}
        used = {name: sum(it.get(name, 0) for it in held if "service" not in it or name not in room) for name in needs}
        fits = all(
            not used[name] or used[name] + amount <= room.get(name, 1) for name, amount in needs.items() if amount
        )
        return fits and ("service" in needs or sum("service" not in it for it in held) < self.size)

    def _worker(self, env: dict[str, str]) -> WorkerProcess:
        """Some variables count only if they are set when Python starts."""
        early = {
            name: value
            for name, value in env.items()
            if name.startswith(("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "TZ"))
        }
        found = next((worker for worker in self.idle if worker.env == early), None)
        return self.idle.pop(self.idle.index(found)) if found else WorkerProcess(early)

    def end(self, job: Job) -> None:
        """End a job that would run for ever."""
        with self.changed:
            for running in self.running:
                if running.job is job:
                    running.worker.send(KILL)

    def _results(self, running: _Running) -> Iterator[list[Record]]:
        job, timer, started, logged, code = running.job, None, running.started, 0, None
        yield [{"status": "Running", "started": started, "log": (os.path.basename(job["log"]), 0, -1)}]
        while code is None:
            results = []
            for message in running.worker.receive():
                if timer:
                    timer.cancel()
                if message is True:
                    timer = threading.Timer(job["setup"]["timeout"], running.expire)
                    timer.daemon = True
                    timer.start()
                elif type(message) is int:
                    code = message
                elif message:
                    started, logged = message["finished"], message["log"][2]
                    running.show(self.echo, running.row, logged, whole=True)
                    if self.stopping.is_set() and not running.protected:
                        running.worker.send(KILL)
                        message["error"] = stopped()
                    results.append(message)
            if results:
                yield results
        if running.row < len(job["rows"]):
            log = (os.path.basename(job["log"]), logged, running.size())
            running.show(self.echo, running.row, log[2], whole=True)
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            error = timed_out(job["setup"]["timeout"]) if running.expired else crash(f"its process {how}")
            error["message"] += _if_disk_is_full(os.path.dirname(job["log"]))
            error = stopped() if self.stopping.is_set() and not running.protected else error
            yield [{"started": started, "finished": time.time(), "error": error, "log": log}]

    def _sweep(self) -> None:
        for folder in iter(self.used.get, ""):
            with suppress(OSError):
                remove_tree(folder)

    def _follow_logs(self) -> None:
        seen: list[tuple[_Running, int, int]] = []
        while not self.closed.wait(0.1):
            # One round late, so that lines are not put down to a row that has just ended.
            for running, row, size in seen:
                if row < len(running.job["rows"]):
                    running.show(self.echo, row, size, whole=False)
            with self.changed:
                seen = [(running, running.row, running.size()) for running in self.running]

    def stop(self) -> None:
        """Ask running ops to end, and kill those that have not after the grace period."""
        self._signal(signal.SIGTERM)
        timer = threading.Timer(GRACE, self._signal, [KILL])
        timer.daemon = True
        timer.start()

    def _signal(self, number: int) -> None:
        with self.changed:
            self.stopping.set()
            for running in self.running:
                if not running.protected:
                    running.worker.send(int(number))

    def close(self) -> None:
        """End every process now."""
        with self.changed:
            self.closed.set()
            self.stopping.set()
            idle, self.idle, busy = self.idle, [], [running.worker for running in self.running]
        for worker in idle + busy:
            worker.close()
        for worker in idle:
            worker.replies.close()
        self.used.put("")
        self.sweeper.join()


def _if_disk_is_full(folder: str) -> str:
    """A process cannot say so itself, since its log is on that disk."""
    import shutil

    return f". No space left on device: {folder}" if shutil.disk_usage(folder).free < 1 << 16 else ""


def _gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    devices = [name for name in os.listdir("/dev") if name.startswith("nvidia")] if os.path.isdir("/dev") else []
    return list(map(str, range(sum(name[6:].isdigit() for name in devices))))
