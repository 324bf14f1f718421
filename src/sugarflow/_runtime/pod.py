"""A pod's main program: read the step from the environment, run it, and leave its outputs where Argo takes them."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any, TypedDict

from . import code, shim, wire
from .api import Context, Failure
from .attempt import Attempts, leave
from .blobs import Blobs
from .data import Data
from .expressions import Evaluator, Variables
from .outbox import RECORD, Outbox
from .plan import Expr, Node, Op, code_of, path_of, share
from .records import Record, error_of, failure_of, new_record, will_retry

HOME, ENV = "/sugarflow", "SUGARFLOW_POD_"
FAILED, RETRY = 86, 75  # Exit codes. Any other means that the pod was lost.
FAILURE, OVER = "sf-failure", "sf-over"


class Spec(TypedDict, total=False):
    """What a template does: call `op`, run the group of `nodes`, or else evaluate its one input."""

    op: Op
    settings: dict[str, Any]
    ops: dict[str, Op]
    nodes: list[Node]
    inputs: dict[str, str]  # Parameter: argument or variable.
    outputs: dict[str, str]  # Parameter: field or variable.
    budgets: dict[str, int]
    inline: dict[str, int]  # Budgets that are not shared, for outputs that Argo itself reads.
    spread: dict[str, int]  # The `batch` of the map that reads an output.


class Pod:
    def __init__(self, script: str) -> None:
        ours = [name for name in os.environ if name.startswith(ENV)]
        self.given = {name[len(ENV) :]: os.fsencode(os.environ.pop(name)).decode() for name in ours}
        self.script, self.blobs = script, Blobs(HOME + "/blobs")
        self.blobs.add_tree(HOME)
        self.spec: Spec = self.blobs.load(json.loads(self.given["SPEC"]))
        self.run, self.uid, self.origin = self.given["RUN"].split()
        self.address, self.place = self.given["STEP"], self.given["INDEX"]
        self.index, self.attempt = wire.index_of(self.place), int(self.given.get("RETRIES", 0)) + 1
        self.mapped = bool(self.given.get("OVER"))
        self.evaluator = Evaluator(self.blobs)
        self.steps: list[Record] = []  # Of a group or a batch.

    def inputs(self) -> dict[str, Expr]:
        found = {}
        for parameter, name in self.spec["inputs"].items():
            text = self.given["IN_" + parameter]
            try:
                found.update({name: wire.expression_of(text)} if text else {})
            except ValueError:
                raise ValueError(f"the input {name} is not JSON: {text[:200]}") from None
        return found

    def op(self, op: Op, text: str | None = None) -> Op:
        """`op` with its code, which is the template's script unless it was too large."""
        if text is None:
            with open(self.script, encoding="utf-8", newline="") as file:
                text = file.read()
        if text.startswith("# stored "):
            text = self.blobs.load({"@stored": text.split()[2]})
        shipped = code.from_text(text)
        numbered = any(line for pieces in shipped.values() for line, _ in pieces)
        origins = {
            name: op.get("origins", {}).get(name, name) if numbered else f"{name} (as shipped)" for name in shipped
        }
        return {**op, "code": shipped, "origins": origins}

    def settings(self) -> dict[str, Any]:
        return {**self.spec["settings"], **({"image": self.given["IMAGE"]} if "IMAGE" in self.given else {})}

    def ending(self) -> tuple[str, tuple[Failure, ...]]:
        """For `on_exit`: the run's status, and the failures that Argo reports."""
        if not self.given.get("ENDING"):
            return "Running", ()
        from .ending import ending_of

        return ending_of(self.given["ENDING"])

    def main(self) -> int:
        record: Record = {"started": time.time()}
        outbox = Outbox(HOME + "/out", self.blobs, f"sugarflow/{self.uid}{self.address}", self.place)
        texts = dict.fromkeys([*self.spec["outputs"], FAILURE], "null")
        try:
            record.update(self._execute())
            outputs = record.pop("outputs", {})
            for name, field in self.spec["outputs"].items() if "error" not in record else ():
                texts[name] = self._pack(outbox, name, outputs[field])
        except Exception as error:
            record["error"] = error_of(error, fatal=True)
        record.update({"attempt": self.attempt, "finished": record.get("finished", time.time())})
        ended = self._report(record) if "error" in record else 0
        if ended == FAILED and self.given.get("CAUGHT"):
            texts[FAILURE] = self._pack(outbox, FAILURE, failure_of(record))
        texts[RECORD] = f"[{wire.to_text(record)},{outbox.steps(self.steps) if self.steps else '[]'}]"
        outbox.close(texts)
        return ended

    def _pack(self, outbox: Outbox, name: str, data: Data) -> str:
        packer = outbox.packer(name, self.spec["budgets"][name])
        packer.budget = max(packer.budget, self.spec.get("inline", {}).get(name, 0))
        text = packer.items(data) if self.mapped else packer.value(data, self.spec.get("spread", {}).get(name))
        outbox.add(name, packer)
        return text

    def _report(self, record: Record) -> int:
        """Say why the step failed, where `argo get` shows it. Gives the exit code."""
        error, caught = record["error"], bool(self.given.get("CAUGHT"))
        again = not self.steps and will_retry(self.spec["settings"].get("retry"), self.attempt, error)
        summary = f"{record.setdefault('step', path_of(self.address, self.index))}: {error['type']}: {error['message']}"
        if not error["traceback"]:
            print(summary, file=sys.stderr)
        with open("/dev/termination-log", "w", encoding="utf-8") as file:
            file.write(wire.to_text(summary[:1000])[1:-1] + " (caught)" * caught)
        return RETRY if again else FAILED

    def _execute(self) -> Record:
        inputs = self.inputs()
        if "op" not in self.spec and "nodes" not in self.spec:
            return {"outputs": {"value": self.evaluator.evaluate(inputs["value"], Variables())}}
        if "nodes" in self.spec or self.spec["settings"].get("timeout"):
            return self._group(inputs)
        variables = Variables()
        if self.mapped:
            over = wire.from_text(self.given["OVER"])
            length, rows = self.evaluator.zipped(list(over.values()), variables)
            start, stop = share(*self.part(), length)
            if stop - start > 1:
                return self._group(inputs)
            variables.update(zip(over, next(rows(start, stop))))
            self.index = (*self.index[:-1], start)
        record = self._call({name: self.evaluator.evaluate(expr, variables) for name, expr in inputs.items()})
        if self.mapped:
            record["outputs"] = {field: [data] for field, data in record.get("outputs", {}).items()}
        return record

    def part(self) -> tuple[int, int]:
        pod, _, pods = self.place.rpartition("/")[2].partition("of")
        return int(pod), int(pods)

    def _call(self, args: dict[str, Data]) -> Record:
        op = self.op(self.spec["op"])
        digests = {name: self.blobs.identity(data) for name, data in args.items()}
        record = new_record(self.origin, self.address, self.index, code_of(op, self.settings()), digests)
        os.environ.update(self.spec["settings"].get("env", {}))
        code.install(op["code"], op["origins"], HOME + "/code")
        attempts = Attempts(op, lambda: shim.plain_function(code.find(op["target"])), code.find, self.blobs, HOME)
        context = Context(self.run, record["step"], self.attempt, record["key"], *self.ending())
        return {**record, **attempts.run(args, context)}

    def _group(self, inputs: dict[str, Expr]) -> Record:
        from .group import run_group

        return run_group(self, inputs)


def main(script: str) -> None:
    sys.argv[:] = [script]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    pid = os.getpid()
    ended = Pod(script).main()
    leave(ended if os.getpid() == pid else 0)
