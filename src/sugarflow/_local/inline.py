"""Steps in this very process, one at a time, so that a debugger or a mock sees them."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._ops.building import GLOBAL_CONTEXT
from .._ops.modules import live_class
from .._runtime.attempt import Attempts, remove_tree
from .._runtime.blobs import Blobs
from .._runtime.records import Record
from .._runtime.shim import plain_function

if TYPE_CHECKING:
    from .._runtime.pool import Pool
    from .._runtime.worker import Job

_ONE_AT_A_TIME = threading.RLock()  # The current folder and the environment belong to the whole process.


class Inline:
    """With a `pool`, all but `functions` run there."""

    def __init__(self, functions: Mapping[str, Any], pool: Pool | None) -> None:
        self.functions, self.pool = functions, pool
        self.size, self.concurrent = pool.size if pool else 1, bool(pool)
        self.stopping = threading.Event()

    def run(self, job: Job, *, protected: bool = False) -> Iterator[list[Record]]:
        key = "{name}.{digest}".format_map(job["op"])
        if self.pool and key not in self.functions:
            yield from self.pool.run(job, protected=protected)
            return
        function = plain_function(self.functions[key])
        attempts = Attempts(
            job["op"], job["setup"], lambda: function, live_class, Blobs(job["blobs"][0]), job["scratch"]
        )
        try:
            for args, *names in job["rows"]:
                if protected or not self.stopping.is_set():
                    with _ONE_AT_A_TIME, GLOBAL_CONTEXT.using(None):
                        folder, environment = os.getcwd(), dict(os.environ)
                        try:
                            os.environ.update(job["setup"].get("env", {}))
                            record = attempts.run({**job["fixed"], **args}, *names)
                        finally:
                            os.chdir(folder)
                            if os.environ != environment:
                                os.environ.clear()
                                os.environ.update(environment)
                    yield [record]
        finally:
            remove_tree(job["scratch"])

    def end(self, job: Job) -> None:
        if self.pool:
            self.pool.end(job)

    def stop(self) -> None:
        self.stopping.set()
        if self.pool:
            self.pool.stop()

    def close(self) -> None:
        if self.pool:
            self.pool.close()
