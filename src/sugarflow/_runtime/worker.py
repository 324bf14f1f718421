"""A worker process. It forks for each job, so that no job sees what another did; without fork it takes one job.

It reads JSON lines, each a job or a signal's number, and writes a line for each result and for each job's end.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from contextlib import suppress
from select import select
from typing import IO, Any, Iterator

from . import code, shim
from .attempt import Attempts, leave
from .blobs import Blobs
from .data import Data, dumps
from .declaring import TypedDict
from .plan import Op
from .setup import Setup

_INLINE = _CHUNK = 1 << 16
# Modules that are slow to import, and that keep nothing of the process that did.
_SHARED = (
    *("asyncio", "csv", "dataclasses", "datetime", "decimal"),
    *("logging", "pathlib", "random", "shutil", "subprocess", "tempfile"),
)


class Job(TypedDict):
    """Attempts of one op that may share a process."""

    op: Op
    fixed: dict[str, Data]
    rows: list[tuple[dict[str, Data], str, str, str]]  # Arguments, path, idempotency key and checkpoint.
    setup: Setup
    blobs: tuple[str, dict[str, str]]
    scratch: str
    log: str


def serve() -> None:
    commands, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if not hasattr(os, "fork"):
        _work(commands.readline(), replies)
    child = 0

    def send(number: int) -> None:
        with suppress(OSError):  # It has ended already.
            if child:
                os.killpg(child, number)

    spare, handover = _fork(replies)
    for line in _lines_and_wakings(commands.fileno()):
        if line.startswith(b"{"):
            child = spare
            with suppress(OSError), handover:  # If it was killed while it waited, the job counts as crashed.
                handover.write(line)
            _import_for_later_jobs(line)
            spare, handover = _fork(replies)
        elif line:
            send(int(line))
        if child and (waited := os.waitpid(child, os.WNOHANG))[0]:
            send(signal.SIGKILL)  # What the op left running.
            child, status = 0, waited[1]
            ended = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            with suppress(OSError):
                os.write(replies.fileno(), b"\n%d\n" % ended)
    send(signal.SIGKILL)  # The runner is gone.
    os._exit(0)


def _import_for_later_jobs(job: bytes) -> None:
    for module in _SHARED:
        if module not in sys.modules and (b"async def" if module == "asyncio" else module.encode()) in job:
            with suppress(Exception):  # A job that needs it will report that.
                __import__(module)


def _fork(replies: IO[bytes]) -> tuple[int, IO[bytes]]:
    """A process that waits for its job, and the pipe to it. It is made ahead, while the job before it runs."""
    given, handover = os.pipe()
    pid = os.fork()
    with suppress(OSError):  # Both sides ask, since either may run first.
        os.setpgid(pid, pid)
    if not pid:
        os.close(handover)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _rehearse()
        with open(given, "rb") as pipe:
            line = pipe.read()
        _work(line, replies) if line else os._exit(0)
    os.close(given)
    return pid, open(handover, "wb")


def _rehearse() -> None:
    """A new process faults in each page that it first touches. This touches those that every job needs, while idle."""
    exec("from sugarflow import op\n@op\ndef f(a: int) -> int: return a + 1\nclass C(Exception): ...", {})
    json.loads(dumps({"path": os.path.relpath("/a/b", "/a"), "time": [0.5, 1]}).encode())


def _lines_and_wakings(commands: int) -> Iterator[bytes]:
    """Each line, and an empty one whenever a child may have ended.

    A handler in Python would miss a signal that arrives just before a read blocks, so the signal writes to a pipe.
    """
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    unfinished: list[bytes] = []
    while True:
        if woken in select([commands, woken], [], [])[0]:
            os.read(woken, _CHUNK)
            yield b""
        elif chunk := os.read(commands, _CHUNK):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join([*unfinished, end])
                unfinished = []
            unfinished.append(rest)
        else:
            return


def _flush_streams() -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        try:
            getattr(sys, name).flush()
        except (ValueError, AttributeError):  # The op has closed it or taken it away, and the next item needs it.
            setattr(sys, name, open(number, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115


def _work(line: bytes, replies: IO[bytes]) -> None:
    def reply(message: Any) -> None:
        if os.getpid() != pid:  # The op forked, and its child came back here.
            os._exit(0)
        replies.write(dumps(message).encode() + b"\n")
        replies.flush()

    pid, ended = os.getpid(), 1
    try:
        job: Job = json.loads(line)
        op, blobs = job["op"], Blobs(job["blobs"][0])
        blobs.elsewhere = job["blobs"][1]
        log = os.open(job["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(job["setup"].get("env", {}))
        code.install(op["code"], op["origins"], os.path.join(job["scratch"], "code"))
        attempts = Attempts(
            op,
            job["setup"],
            lambda: shim.plain_function(code.find(op["target"])),
            code.find,
            blobs,
            job["scratch"],
            reply if job["setup"].get("timeout") else bool,
        )
        name, end = os.path.basename(job["log"]), os.lseek(log, 0, os.SEEK_END)
        for args, *names in job["rows"]:
            record = attempts.run({**job["fixed"], **args}, *names)
            for field, data in record.get("outputs", {}).items():
                if type(data) in (str, list, dict) and len(dumps(data)) > _INLINE:
                    record["outputs"][field] = (
                        blobs.put_items(blobs.items(data)) if type(data) is list else blobs.put_value(data)
                    )
            _flush_streams()
            start, end = end, os.lseek(log, 0, os.SEEK_END)
            record["log"] = (name, start, end)
            reply(record)
        ended = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        leave(ended)
