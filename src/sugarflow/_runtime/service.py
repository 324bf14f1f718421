"""A service in a local run: a worker process that lives as long as its block."""

from __future__ import annotations

import socket
import threading
import time
from collections import defaultdict
from typing import Callable

from .calls import Caller, Frames, Row
from .expressions import Variables
from .plan import Call
from .records import Record, crash

HOST = "127.0.0.1"
_PORTS: dict[int, threading.Lock] = defaultdict(threading.Lock)


def serve(caller: Caller, node: Call, frame: Variables, address: str, body: Callable[[], Frames]) -> Frames:
    """Run `body` once the service listens. Gives what it gives, or nothing if the service never did."""

    def fail(row: Row, result: Record) -> None:
        caller.fail({**row.record, **result, "attempt": 1})

    fixed, rows = caller.rows(node, [frame], address, fail)
    port = node["settings"].get("port") or _free_port()
    with _PORTS[port]:
        if not rows:
            return []
        record: Record = {**rows[0].record, "attempt": 1, "started": time.time()}
        if _listens(port):  # The steps would talk to something of the user's own.
            fail(
                rows[0],
                {
                    **record,
                    "error": crash(f"port {port} is in use on this machine. Leave out port=, and listen on $PORT"),
                },
            )
            return []
        job = caller.job(node, fixed, rows, 1)
        job["setup"]["env"] = {**job["setup"].get("env", {}), "PORT": str(port)}
        job["setup"]["needs"] = {"service": 0}
        results: list[Record] = []

        def run() -> None:
            for (result,) in caller.workers.run(job):
                caller.keep([{**record, **result}]) if result.get("status") == "Running" else results.append(result)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while thread.is_alive() and not _listens(port):
            thread.join(0.05)
        ready = thread.is_alive()
        try:
            frame.update({node["outputs"]["host"]: HOST, node["outputs"]["port"]: port})
            passed = body() if ready else []
        finally:
            caller.workers.end(job)
            thread.join()
    record.update(results[0] if results else {})
    error = record.pop("error", None) or crash(f"it ended before it listened on port {port}")
    if ready:
        caller.keep([{**record, "status": "Succeeded", "outputs": {}}])
    else:
        fail(rows[0], {**record, "error": error})
    return passed


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])
