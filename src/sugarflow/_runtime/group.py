"""A pod that runs the scheduler: for fused steps, for a batch of items, or to time an op from outside."""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any

from . import wire
from .expressions import Variables
from .plan import Call, Expr, Map, share
from .pool import Pool
from .records import Record, stopped
from .scheduler import Scheduler

if TYPE_CHECKING:
    from .pod import Pod


def run_group(pod: Pod, inputs: dict[str, Expr]) -> Record:
    spec, mapped = pod.spec, pod.mapped
    frame = Variables(index=pod.index[:-1] if mapped else pod.index)
    fields = {name: name for name in spec["outputs"].values()}
    sources = wire.from_text(pod.given["OVER"]) if mapped else {}
    above, _, below = pod.address.rpartition("/-")
    single = "op" in spec
    if single:
        ops = {"": pod.op(spec["op"])}
        name, _, number = below[1:].rpartition(".") if mapped else ("", "", "")
        base: Any = {"name": name, "id": number, "needs": [], "catch": [], "late": {}}
        call: Call = {**base, "kind": "call", "op": "", "args": inputs, "outputs": fields, "settings": pod.settings()}
        nodes: Any = [call]
        if mapped:
            start, stop = share(*pod.part(), pod.evaluator.zipped(list(sources.values()), frame)[0])
            single = stop - start == 1
    else:
        nodes = spec["nodes"]
        ops = {key: pod.op(op, pod.given[f"CODE_{at}"]) for at, (key, op) in enumerate(spec["ops"].items())}
        frame.update({name: pod.evaluator.evaluate(expr, frame) for name, expr in inputs.items()})

    def echo(step: str, text: str) -> None:
        sys.stdout.write(text if single else "".join(f"[{step}] {line}\n" for line in text.splitlines()))

    def keep(record: Record) -> None:
        if record["status"] != "Running":
            record.pop("log", None)
            pod.steps.append(record)

    # A batch's items take turns, since the pod's resources were asked for with one item in mind.
    pool = Pool(1 if mapped else _processors(), echo)
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=pool.stop).start())
    scheduler = Scheduler(ops, pool, pod.blobs, os.path.dirname(pod.blobs.root), pod.run, pod.origin, keep)
    scheduler.only_attempt, scheduler.ending = pod.attempt * single, pod.ending()
    if mapped:
        node: Any = {"nodes": nodes, "sources": sources}
        items: Map = {**node, "gather": fields, "settings": {"batch": 1000}}
        passed = scheduler.map(items, [frame], above, pod.part())
    else:
        passed = scheduler.nodes(nodes, [frame], pod.address)
    pool.close()
    record: Record = pod.steps.pop() if single and pod.steps else {}
    if passed:
        return {**record, "outputs": {name: frame[name] for name in fields}}
    return {**scheduler.failures[0]} if scheduler.failures else {"error": stopped()}


def _processors() -> int:
    """What this container may use: its limit if it has one, else the node's."""
    count = len(os.sched_getaffinity(0))
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = file.read().split()
        return min(count, -(-int(quota) // int(period)))
    except (OSError, ValueError):
        return count
