"""A pod that runs the scheduler: for fused steps, for a batch of items, or to time an op from outside."""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any, Iterator

from . import wire
from .calls import Caller
from .expressions import Variables
from .plan import Expr, share
from .pool import Pool
from .process import WorkerProcess
from .protocol import DELETED, HOME
from .records import Record, stopped
from .scheduler import Scheduler
from .setup import cores, in_a_pod

if TYPE_CHECKING:
    from .pod import Pod
    from .worker import Job


class _PodPool(Pool):
    def __init__(self, pod: Pod, size: int, echo: Any) -> None:
        self.pod, self.installing = pod, threading.Lock()
        super().__init__(size, echo, None if pod.settings.get("requirements") else WorkerProcess({}))

    def run(self, job: Job, *, protected: bool = False) -> Iterator[list[Record]]:
        if not self.pod.attempt:
            return iter(())
        with self.installing:
            self.pod.install()
        return super().run(job, protected=protected)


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
        call = {"kind": "call", "name": name, "id": number, "needs": [], "catch": [], "late": {}, "op": ""}
        nodes: Any = [{**call, "args": inputs, "outputs": fields, "settings": pod.settings}]
        if mapped:
            single = len(range(*share(*pod.part(), pod.evaluator.zipped(list(sources.values()), frame)[0]))) == 1
    else:
        nodes = spec["nodes"]
        ops = {key: pod.op(op, pod.given[f"CODE_{at}"]) for at, (key, op) in enumerate(spec["ops"].items())}
        frame.update({name: pod.evaluator.evaluate(expr, frame) for name, expr in inputs.items()})

    def echo(step: str, text: str) -> None:
        sys.stdout.write(text if single else "".join(f"[{step}] {line}\n" for line in text.splitlines()))

    def keep(records: list[Record]) -> None:
        for record in (record for record in records if record["status"] != "Running"):
            record.pop("log", None)
            pod.steps.append(record)

    # A batch's items take turns, since the pod's resources were asked for with one item in mind.
    pool = _PodPool(pod, 1 if mapped else pod.settings.get("parallelism") or _processors(pod.settings), echo)

    def terminated(number: int, _: object) -> None:
        if os.path.exists(DELETED):  # Not a stop, so Argo must see a lost pod, which it may retry.
            os._exit(128 + number)
        threading.Thread(target=pool.stop).start()

    signal.signal(signal.SIGTERM, terminated)
    caller = Caller(ops, pool, pod.blobs, HOME, pod.run, lambda settings: in_a_pod(settings, HOME), keep)
    caller.only_attempt, caller.reuse = max(pod.attempt, 1) * single, pod.reuse()
    if mapped:
        items: Any = {"nodes": nodes, "sources": sources, "gather": fields, "settings": {"batch": 1000}}
        passed = Scheduler(caller).map(items, [frame], above, pod.part())
    else:
        passed = Scheduler(caller).nodes(nodes, [frame], pod.address)
    pool.close()
    record: Record = pod.steps.pop() if single and pod.steps else {}
    if passed:
        return {**record, "outputs": {name: frame[name] for name in fields}}
    if not pod.attempt:
        pod.steps.clear()
        return {}
    return {**caller.failures[0]} if caller.failures else {"error": stopped()}


def _processors(settings: dict[str, Any]) -> int:
    """What this container asked for, or else may use."""
    if "cpu" in settings:
        return max(int(cores(settings["cpu"])), 1)
    count = len(os.sched_getaffinity(0))
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = file.read().split()
        return min(count, -(-int(quota) // int(period)))
    except (OSError, ValueError):
        return count
