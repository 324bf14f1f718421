"""One worker process, from the runner's side. It imports little, so that a run can start it first."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .worker import Job

KILL = 9
_BOOT = """\
import sys, types
sys.path[:] = filter(None, sys.path)
package = sys.modules["sugarflow"] = types.ModuleType("sugarflow")
package.__path__ = [sys.argv.pop()]
from sugarflow._runtime import shim, worker
vars(package).update(shim.NAMES)
worker.serve()
"""


class WorkerProcess:
    def __init__(self, env: dict[str, str]) -> None:
        self.env = env
        package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        # A session of its own keeps the terminal's Ctrl-C for the runner, which stops steps in order.
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT, package],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env={"PYTHONIOENCODING": "utf-8:backslashreplace", **os.environ, **env},
        )
        self.commands: Any = self.process.stdin
        self.replies: Any = self.process.stdout
        self.lock = threading.Lock()

    def send(self, message: Job | int) -> None:
        if isinstance(message, int) and not hasattr(os, "fork"):
            self.process.kill() if message == KILL else self.process.terminate()
            return
        line = json.dumps(message, separators=(",", ":"))  # Not `data.dumps`, whose module loads `hashlib`.
        with self.lock, suppress(OSError, ValueError):  # A worker that has ended shows in its replies.
            self.commands.write(line.encode() + b"\n")
            self.commands.flush()

    def receive(self) -> list[Any]:
        """Wait for a message, and give all that have come. If the worker has ended, give its exit code."""
        text = self.replies.read1(1 << 16)
        if not text:
            return [self.process.wait()]
        lines = (text if text.endswith(b"\n") else text + self.replies.readline()).splitlines()
        try:
            return list(json.loads(b"[%s]" % b",".join(filter(None, lines))))
        except ValueError:  # A job was killed in the middle of a line, which only its exit code can follow.
            return [message for line in lines for message in _if_whole(line)]

    def close(self) -> None:
        with self.lock, suppress(OSError):
            self.commands.close()
        if not hasattr(os, "fork"):
            self.process.kill()
        self.process.wait()


def _if_whole(line: bytes) -> list[Any]:
    try:
        return [json.loads(line)]
    except ValueError:
        return []
