"""Runs a plan: the whole of a local run, or the piece that one pod was given.

Each node runs for a list of frames at once. A frame holds the variables of one item or turn, so a batch of
items goes through a map's body together and shares a process for each call.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from functools import partial
from itertools import count, islice
from queue import SimpleQueue
from typing import Any, Callable, Iterator

from .calls import Caller, Frames
from .data import Data, dumps
from .expressions import LimitError, Variables
from .plan import (
    UNSEEN,
    Block,
    Evaluate,
    Loop,
    Map,
    Node,
    address_of,
    children,
    limit_reached,
    path_of,
    share,
)
from .records import Record, error_of

_MAX_BATCH = 1000
_INLINE = 1 << 14


class _Threads:
    """Runs functions side by side, and hands back their results as they end."""

    def __init__(self, concurrent: bool) -> None:
        self.concurrent, self.count = concurrent, 0
        self.ended: SimpleQueue[tuple[Any, Any, BaseException | None]] = SimpleQueue()

    def start(self, label: Any, function: Callable[..., Any], *args: Any, alone: bool = False) -> None:
        def run() -> None:
            try:
                self.ended.put((label, function(*args), None))
            except BaseException as error:
                self.ended.put((label, None, error))

        self.count += 1
        threading.Thread(target=run, daemon=True).start() if self.concurrent and not alone else run()

    def next(self) -> tuple[Any, Any]:
        label, result, error = self.ended.get()
        self.count -= 1
        if error:
            raise error
        return label, result


class Scheduler:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.call, self.keep = caller, caller.call, caller.keep
        self.workers, self.blobs, self.evaluator = caller.workers, caller.blobs, caller.evaluator

    def nodes(self, nodes: list[Node], frames: Frames, address: str, limit: int = 0) -> Frames:
        """Run each node once those that it needs have ended. Gives the frames for which all succeeded."""
        limit = (limit or 4 * self.workers.size) if self.workers.concurrent else 1
        waiting = {node["name"]: len(node["needs"]) for node in nodes}
        followers: dict[str, list[Node]] = {name: [] for name in waiting}
        for node in nodes:
            for name in node["needs"]:
                followers[name].append(node)
        ready = deque(node for node in nodes if not node["needs"])
        failed: dict[str, set[int]] = {}
        threads = _Threads(self.workers.concurrent)
        while ready or threads.count:
            while ready and threads.count < limit:
                node = ready.popleft()
                blocked = {frame for name in node["needs"] for frame in failed[name]}
                alone = not ready and not threads.count
                threads.start(node["name"], self._node, node, frames, blocked, address, alone=alone)
            name, passed = threads.next()
            failed[name] = set() if len(passed) == len(frames) else set(map(id, frames)) - set(map(id, passed))
            for node in followers[name]:
                waiting[node["name"]] -= 1
                if not waiting[node["name"]]:
                    ready.append(node)
        lost = {frame for some in failed.values() for frame in some}
        return [frame for frame in frames if id(frame) not in lost]

    def _node(self, node: Node, frames: Frames, blocked: set[int], parent: str) -> Frames:
        self._skip(node, [frame for frame in frames if id(frame) in blocked], parent)
        frames = [frame for frame in frames if id(frame) not in blocked]
        if not frames or self.workers.stopping.is_set():
            return []
        run: Callable[[Any, Frames, str], Frames] = getattr(self, node["kind"])
        return run(node, frames, address_of(node, parent))

    def _skip(self, node: Node, frames: Frames, parent: str) -> None:
        if node["name"].startswith(UNSEEN):
            for child in children(node):
                self._skip(child, frames, address_of(node, parent))
        elif frames and not self.workers.stopping.is_set():
            address = address_of(node, parent)
            self.keep([{"step": path_of(address, frame.index), "status": "Skipped"} for frame in frames])

    def _unless_error(self, frames: Frames, address: str, action: Callable[[Variables], object]) -> Frames:
        """The frames for which `action` raised nothing. For the others, the node at `address` has failed."""
        passed = []
        for frame in frames:
            try:
                action(frame)
                passed.append(frame)
            except Exception as error:
                now, step = time.time(), path_of(address, frame.index)
                record: Record = {"step": step, "attempt": 1, "started": now, "finished": now}
                self.caller.fail({**record, "error": error_of(error, fatal=True)})
        return passed

    def evaluate(self, node: Evaluate, frames: Frames, address: str) -> Frames:
        def assign(frame: Variables) -> None:
            frame[node["output"]] = self.evaluator.evaluate(node["expr"], frame)

        return self._unless_error(frames, address, assign)

    def block(self, node: Block, frames: Frames, address: str) -> Frames:
        def decide(frame: Variables) -> None:
            frame[node["taken"]] = not node["condition"] or self.evaluator.holds(node["condition"], frame)

        frames = self._unless_error(frames, address, decide)
        taken = [frame for frame in frames if frame[node["taken"]]]
        passed = [frame for frame in frames if not frame[node["taken"]]]
        self._skip(node, passed, address.rpartition("/")[0])
        body = partial(self.nodes, node["nodes"], address=address, limit=node["settings"].get("parallelism", 0))
        if service := node["service"]:
            from .service import serve

            where = address_of(service, address)
            ended = [it for frame in taken for it in serve(self.caller, service, frame, where, partial(body, [frame]))]
        else:
            ended = body(taken) if taken else []
        if node["cleanup"]:
            cleaned = self.call(node["cleanup"], taken, address_of(node["cleanup"], address), protected=True)
            ended = _among(ended, cleaned)
        return passed + ended

    def loop(self, node: Loop, frames: Frames, address: str) -> Frames:
        passed: Frames = []
        turns: Frames = []

        def begin(frame: Variables, state: dict[str, Data], number: int) -> None:
            turns.append(Variables(frame, (*frame.index, number)))
            turns[-1].update(state)

        def first(frame: Variables) -> None:
            begin(frame, {name: self.evaluator.evaluate(expr, frame) for name, expr in node["first"].items()}, 0)

        def advance(turn: Variables) -> None:
            turn["next"] = {name: self.evaluator.evaluate(expr, turn) for name, expr in node["next"].items()}

        def test(turn: Variables) -> None:
            turn["until"] = self.evaluator.holds(node["until"], turn)

        def end(turn: Variables) -> None:
            frame: Any = turn.outer
            state = turn["next"]
            if turn["until"]:
                frame.update({name: state[source] for name, source in node["last"].items()})
                passed.append(frame)
            elif turn.index[-1] + 1 == node["limit"]:
                raise LimitError(limit_reached(node["limit"]))
            else:
                begin(frame, state, turn.index[-1] + 1)

        self._unless_error(frames, address, first)
        while turns and not self.workers.stopping.is_set():
            ended = self.nodes(node["nodes"], turns, address + "/-")
            turns = []
            for place, action in (("/-/next.0", advance), ("/-/until.0", test), ("", end)):
                ended = self._unless_error(ended, address + place, action)
        return passed

    def map(self, node: Map, frames: Frames, address: str, part: tuple[int, int] = (0, 1)) -> Frames:
        """`part` is (this pod, all pods) where the items are shared among pods."""
        spans: list[tuple[Variables, range, Any]] = []

        def measure(frame: Variables) -> None:
            length, rows = self.evaluator.zipped(list(node["sources"].values()), frame)
            spans.append((frame, range(*share(*part, length)), rows))
            self.keep([{"step": path_of(address, frame.index), "status": "Running", "items": length}])

        def items() -> Iterator[Variables]:
            for frame, span, rows in spans:
                for index, row in zip(span, rows(span.start, span.stop)):
                    item = Variables(frame, (*frame.index, index))
                    item.update(zip(node["sources"], row))
                    yield item

        frames = self._unless_error(frames, address, measure)
        total, limit = sum(len(span) for _, span, _ in spans), node["settings"].get("parallelism") or self.workers.size
        size = min(node["settings"].get("batch") or max(total // (4 * limit), 1), _MAX_BATCH)
        pending, threads = items(), _Threads(self.workers.concurrent)
        gathered: dict[int, dict[int, dict[str, list[Data]] | None]] = {}
        for number in count():
            batch = [] if self.workers.stopping.is_set() else list(islice(pending, size))
            while threads.count >= (limit if batch else 1):
                gathered.update([threads.next()])
            if not batch:
                break
            threads.start(number, self._batch, node, batch, address, total > _MAX_BATCH)
        for frame in frames:
            frame.update({name: [] for name in node["gather"]})
        passed = {id(frame): frame for frame in frames if not self.workers.stopping.is_set()}
        for number in sorted(gathered):
            for owner, lists in gathered[number].items():
                if lists is None:
                    passed.pop(owner, None)
                elif owner in passed:
                    for name, values in lists.items():
                        passed[owner][name] += values
        return list(passed.values())

    def _batch(self, node: Map, items: Frames, address: str, spill: bool) -> dict[int, dict[str, list[Data]] | None]:
        """By the id of each item's outer frame: its part of the gathered lists, or None if an item failed."""
        passed = set(map(id, self.nodes(node["nodes"], items, address + "/-")))
        owners: dict[int, Frames] = {}
        for item in items:
            owners.setdefault(id(item.outer), []).append(item)

        def gather(values: list[Data]) -> list[Data]:
            large = (spill and len(values) > 50) or len(dumps(values)) > _INLINE
            return self.blobs.put_items(values) if large else values

        return {
            owner: {name: gather([item[source] for item in some]) for name, source in node["gather"].items()}
            if passed.issuperset(map(id, some))
            else None
            for owner, some in owners.items()
        }


def _among(frames: Frames, others: Frames) -> Frames:
    known = set(map(id, others))
    return [frame for frame in frames if id(frame) in known]
