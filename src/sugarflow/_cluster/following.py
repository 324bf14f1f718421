"""The logs of all of a run's pods, as they are written."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from queue import Queue
from typing import Any

from .api import Api
from .nodes import Node, Nodes

Line = tuple[str, str]


def follow_logs(
    api: Api, name: str, lines_of: Callable[[dict[str, Any], Node, bool], Iterator[Line]]
) -> Iterator[Line]:
    found: Queue[Line | Exception | None] = Queue()
    abandoned, room = threading.Event(), threading.Semaphore(32)

    def read(workflow: dict[str, Any], node: Node) -> None:
        try:
            with room:
                for line in lines_of(workflow, node, True):
                    if abandoned.is_set():
                        return
                    found.put(line)
        except Exception as error:
            found.put(error)

    def watch() -> None:
        readers: dict[str, threading.Thread] = {}
        try:
            for workflow in api.watch(name):
                if abandoned.is_set():
                    return
                for node in Nodes(workflow).pods():
                    if node["id"] not in readers and node.get("phase") not in (None, "Pending"):
                        readers[node["id"]] = threading.Thread(target=read, args=(workflow, node), daemon=True)
                        readers[node["id"]].start()
            for reader in readers.values():
                reader.join()
            found.put(None)
        except Exception as error:
            found.put(error)

    threading.Thread(target=watch, daemon=True).start()
    try:
        while (item := found.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
