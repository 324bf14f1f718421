"""Resuming a cluster run: the plan is replayed here on its records, to find the steps that need no pod."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from .._argo.options import Resumed, base_of
from .._errors import SugarflowError
from .._runtime import wire
from .._runtime.calls import Caller, Frames
from .._runtime.data import Data
from .._runtime.expressions import Variables
from .._runtime.plan import MAX_PODS, Block, Call, Map, Plan, path_of
from .._runtime.records import Record, calls_in
from .._runtime.reuse import Earlier, Reuse
from .._runtime.scheduler import Scheduler
from .._starting import Reusing
from .run import ClusterRun

_NEEDED = ("step", "call", "key", "made_by", "code", "identity", "status", "texts")


def resumed_from(
    earlier: ClusterRun, plan: Plan, inputs: dict[str, Data], reusing: Reusing
) -> tuple[Resumed, list[Record]]:
    """What the new run can take, and the records of the steps that it is sure to reuse."""
    if earlier.status() in ("Pending", "Running"):
        raise SugarflowError(f"The run {earlier.name} has not ended. Wait for it, or stop it first.")
    records = [record for run in (*earlier.earlier, earlier) for record in run.records()]
    reusing.check_patterns(records)
    resumed = Resumed(earlier.origin(), calls_in(plan["nodes"]), reusing.keep, reusing.rerun)
    latest = {record["key"]: record for record in records if "key" in record}
    resumed.records = [{name: it[name] for name in _NEEDED if name in it} for it in latest.values()]  # type: ignore[misc,literal-required]
    replay = _Replay(plan, earlier, _Fetching(earlier, Earlier(resumed.records, **resumed.rules)), resumed)
    frame = Variables()
    frame.update({plan["inputs"][name]: data for name, data in inputs.items()})
    with earlier.reading():
        _Replaying(replay).nodes(plan["nodes"], [frame], "")
    return resumed, replay.reused


class _Fetching(Reuse):
    """Fetches the values that expressions and digests need. Of files it only makes sure that they are there."""

    def __init__(self, run: ClusterRun, earlier: Earlier) -> None:
        super().__init__(run.blobs, earlier, None)
        self.run = run
        self.texts: dict[int, dict[str, str]] = {}  # By the id of the outputs that they gave.

    def _outputs(self, record: Record) -> dict[str, Data] | None:
        outputs = self.run.values_if_whole(record["texts"])
        self.texts[id(outputs)] = record["texts"]
        return outputs


class _Nobody:
    """Workers that run nothing, so that a step without a record ends the replay of all that follows it."""

    size, concurrent, stopping = 1, False, threading.Event()

    def run(self, job: Any, *, protected: bool = False) -> Iterator[list[Record]]:
        return iter(())

    def end(self, job: Any) -> None: ...


class _Replay(Caller):
    def __init__(self, plan: Plan, earlier: ClusterRun, reuse: _Fetching, resumed: Resumed) -> None:
        super().__init__(
            plan["ops"], _Nobody(), earlier.blobs, "", {"origin": resumed.origin}, lambda _: {}, self._note
        )
        self.reuse = self.fetching = reuse
        self.resumed, self.fused = resumed, bool(plan["settings"].get("fuse"))
        self.reused: list[Record] = []
        self.pods: dict[str, int] = {}  # For each map that gives every item a pod, how many those are.
        self.found: list[Record] = []

    def _note(self, records: list[Record]) -> None:
        self.found += [record for record in records if "reused" in record]

    def call(self, node: Call, frames: Frames, address: str, *, protected: bool = False) -> Frames:
        if protected:
            return frames
        passed = super().call(node, frames, address)
        found, self.found = {record["step"]: record for record in self.found}, []
        for frame in (frame for frame in passed if path_of(address, frame.index) in found):
            record = found[path_of(address, frame.index)]
            record["texts"] = self.fetching.texts[id(record["outputs"])]
            self.reused.append({name: part for name, part in record.items() if name != "outputs"})  # type: ignore[arg-type]
            place = self._place(address, frame.index)
            keys = [key for text in record["texts"].values() for key in wire.keys_in(text)]
            # A gathered list finds its items' files by their indices, so those must be as they were.
            if place is not None and (
                "of" not in place
                or all(
                    key.removeprefix(base_of(key)).partition("/items")[0].partition("/list")[0] == place for key in keys
                )
            ):
                self.resumed.settled.setdefault(record["call"], {})[place] = self.reused[-1]
        return passed

    def _place(self, address: str, index: tuple[int, ...]) -> str | None:
        """The indices as Argo's pods have them, or None if the step shares a pod."""
        owners = address.split("/-")[:-1]
        paths = [path_of("/-".join(owners[: at + 1]), index) for at in range(len(owners))]
        counts = [self.pods.get(path) for path in paths]
        if self.fused or 0 in counts:
            return None
        return "".join(f"/{at}of{count}" if count else f"/{at}" for at, count in zip(index, counts, strict=True))


class _Replaying(Scheduler):
    caller: _Replay

    def block(self, node: Block, frames: Frames, address: str) -> Frames:
        if node["service"]:
            return []
        outside = self.caller.fused
        self.caller.fused = outside or bool(node["settings"].get("fuse"))
        passed = super().block(node, frames, address)
        self.caller.fused = outside
        return passed

    def map(self, node: Map, frames: Frames, address: str, part: tuple[int, int] = (0, 1)) -> Frames:
        def count(frame: Variables) -> None:
            items = self.evaluator.zipped(list(node["sources"].values()), frame)[0]
            shared = "pod" in node["settings"] and (items > MAX_PODS or node["settings"].get("batch", 1) > 1)
            self.caller.pods[path_of(address, frame.index)] = 0 if shared else items

        return super().map(node, self._unless_error(frames, address, count), address)
