"""Steps in this very process, one at a time, so that a debugger reaches them."""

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
    from .._runtime.worker import Job

_ONE_AT_A_TIME = threading.RLock()  # The current folder and the environment belong to the whole process.


class Inline:
    size, concurrent = 1, False

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = functions
        self.stopping = threading.Event()

    def run(self, job: Job, *, protected: bool = False) -> Iterator[Record]:
        function = plain_function(self.functions["{name}.{digest}".format_map(job["op"])])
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
                    yield record
        finally:
            remove_tree(job["scratch"])

    def end(self, job: Job) -> None: ...

    def stop(self) -> None:
        self.stopping.set()

    def close(self) -> None: ...
