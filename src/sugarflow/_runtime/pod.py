"""A pod's main program: read the step from the environment, run it, and leave its outputs where Argo takes them."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import TYPE_CHECKING, Any

from . import code, shim, wire
from .attempt import Attempts, checkpoint_of, leave
from .blobs import Blobs
from .data import Data
from .declaring import TypedDict
from .expressions import Evaluator, Variables
from .outbox import Outbox
from .plan import Expr, Node, Op, code_of, path_of, share
from .protocol import ENV, FAILED, FAILURE, HOME, RECORD, RETRY
from .records import Record, error_of, failure_of, new_record, will_retry
from .setup import Setup, in_a_pod

if TYPE_CHECKING:
    from .reuse import Reuse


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
    probe: bool  # Its first pod has no resources, and only looks in the cache.
    hand: str


class Pod:
    def __init__(self, script: str) -> None:
        ours = [name for name in os.environ if name.startswith(ENV)]
        self.given = {name[len(ENV) :]: os.fsencode(os.environ.pop(name)).decode() for name in ours}
        self.script, self.blobs = script, Blobs(HOME + "/blobs")
        self.blobs.add_tree(HOME)
        self.spec: Spec = self.blobs.load(json.loads(self.given["SPEC"]))
        self.settings = {**self.spec["settings"], **({"image": self.given["IMAGE"]} if "IMAGE" in self.given else {})}
        name, self.uid, origin = self.given["RUN"].split()
        self.run: Setup = {"run": name, "origin": origin}
        if self.given.get("ENDING"):
            from .ending import ending_of

            self.run["status"], self.run["failures"] = ending_of(self.given["ENDING"])
        self.address, self.place = self.given["STEP"], self.given["INDEX"]
        self.index, self.attempt = wire.index_of(self.place), int(self.given.get("RETRIES", 0)) + 1
        self.attempt -= "probe" in self.spec
        self.mapped, self.installed = bool(self.given.get("OVER")), False
        self.evaluator = Evaluator(self.blobs)
        self.steps: list[Record] = []  # Of a group or a batch.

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

    def reuse(self) -> Reuse | None:
        if not self.given.get("KNOWN") and not self.given.get("CACHE"):
            return None
        from .reuse import Cache, Earlier, Reuse

        known = self.given.get("KNOWN") and self.blobs.load(wire.from_text(self.given["KNOWN"]))
        cache = Cache(HOME + "/in-sf-cache", HOME + "/out/sf-cache", self.blobs, copies=True)
        return Reuse(self.blobs, Earlier(**known) if known else None, cache, serve=self.given.get("CACHE") == "read")

    def install(self) -> None:
        """Left until an op is about to run, so that a reused step installs nothing."""
        if self.settings.get("requirements") and not self.installed:
            from .packages import install

            install(self.settings["requirements"], HOME + "/packages")
        self.installed = True

    def part(self) -> tuple[int, int]:
        pod, _, pods = self.place.rpartition("/")[2].partition("of")
        return int(pod), int(pods)

    def main(self) -> int:
        record: Record = {"started": time.time()}
        outbox = Outbox(HOME + "/out", self.blobs, f"sugarflow/{self.uid}{self.address}", self.place)
        texts = dict.fromkeys([*self.spec["outputs"], FAILURE], "null")
        outputs = None
        try:
            record.update(self._execute())
            outputs = record.pop("outputs", None) if "error" not in record else None
            for name, field in self.spec["outputs"].items() if outputs is not None else ():
                texts[name] = self._pack(outbox, name, (outputs or {})[field])
        except Exception as error:
            secrets = in_a_pod(self.settings, HOME)["secrets"]
            record["error"] = error_of(error, fatal=type(error).__name__ != "InstallError", secrets=secrets)
        record.update(
            {"attempt": 0 if "reused" in record else self.attempt, "finished": record.get("finished", time.time())}
        )
        ended = self._report(record) if "error" in record else 0
        if outputs is None and not ended:
            ended = self._tell_argo("not in the cache", RETRY)
        if ended == FAILED and self.given.get("CAUGHT"):
            texts[FAILURE] = self._pack(outbox, FAILURE, failure_of(record))
        texts[RECORD] = f"[{wire.to_text(record)},{outbox.steps(self.steps) if self.steps else '[]'}]"
        outbox.close(texts)
        return ended

    def _inputs(self) -> dict[str, Expr]:
        found = {}
        for parameter, name in self.spec["inputs"].items():
            text = self.given["IN_" + parameter]
            try:
                found.update({name: wire.expression_of(text)} if text else {})
            except ValueError:
                raise ValueError(f"the input {name} is not JSON: {text[:200]}") from None
        return found

    def _execute(self) -> Record:
        inputs, variables = self._inputs(), Variables()
        if "op" not in self.spec and "nodes" not in self.spec:
            value = self.evaluator.evaluate(inputs["value"], variables)
            if "hand" in self.spec:
                from .handover import hand

                value = hand(self.spec["hand"], value, self.blobs)
            return {"outputs": dict.fromkeys(self.spec["outputs"].values(), value)}
        alone = "nodes" not in self.spec and not self.settings.get("timeout")
        if alone and self.mapped:
            over = wire.from_text(self.given["OVER"])
            length, rows = self.evaluator.zipped(list(over.values()), variables)
            start, stop = share(*self.part(), length)
            if alone := stop - start == 1:
                variables.update(zip(over, next(rows(start, stop))))
                self.index = (*self.index[:-1], start)
        if not alone:
            from .group import run_group

            return run_group(self, inputs)
        record = self._call({name: self.evaluator.evaluate(expr, variables) for name, expr in inputs.items()})
        if self.mapped and "outputs" in record:
            record["outputs"] = {field: [data] for field, data in record["outputs"].items()}
        return record

    def _call(self, args: dict[str, Data]) -> Record:
        op, origin, reuse = self.op(self.spec["op"]), self.run["origin"], self.reuse()
        digests = {name: self.blobs.identity(data) for name, data in args.items()}
        record = new_record(origin, self.address, self.index, code_of(op, self.settings), digests)
        if any(map(self.blobs.reads_outside, args.values())):
            record["fresh"] = True
        found = reuse and reuse.find(record, self.settings, self.spec["outputs"].values())
        if found or not self.attempt:
            return {**record, **(found or {})}
        setup: Setup = {**self.run, **in_a_pod(self.settings, HOME), "attempt": self.attempt}
        os.environ.update(setup["env"])
        self.install()
        code.install(op["code"], op["origins"], HOME + "/code")
        attempts = Attempts(
            op, setup, lambda: shim.plain_function(code.find(op["target"])), code.find, self.blobs, HOME
        )
        checkpoint = setup["checkpoints"] and checkpoint_of(origin, record)
        record.update(attempts.run(args, record["step"], record["key"], checkpoint))
        if reuse and "error" not in record:
            reuse.add(record, self.settings)
        return record

    def _pack(self, outbox: Outbox, name: str, data: Data) -> str:
        packer = outbox.packer(name, self.spec["budgets"][name])
        packer.budget = max(packer.budget, self.spec.get("inline", {}).get(name, 0))
        text = packer.items(data) if self.mapped else packer.value(data, self.spec.get("spread", {}).get(name))
        outbox.add(name, packer)
        return text

    def _report(self, record: Record) -> int:
        """Say why the step failed. Gives the exit code."""
        error, caught = record["error"], bool(self.given.get("CAUGHT"))
        again = not self.steps and will_retry(self.settings.get("retry"), self.attempt, error)
        summary = f"{record.setdefault('step', path_of(self.address, self.index))}: {error['type']}: {error['message']}"
        if not error["traceback"]:
            print(summary, file=sys.stderr)
        return self._tell_argo(wire.to_text(summary[:1000])[1:-1] + " (caught)" * caught, RETRY if again else FAILED)

    def _tell_argo(self, message: str, exit_code: int) -> int:
        with open("/dev/termination-log", "w", encoding="utf-8") as file:  # Shown by `argo get`.
            file.write(message)
        return exit_code


def main(script: str) -> None:
    sys.argv[:] = [script]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    for name, usual in (("HOME", "/root"), ("TMPDIR", "/tmp")):  # The image may be read-only, or another user's.
        if not os.access(os.environ.get(name, usual), os.W_OK):
            os.environ[name] = f"{HOME}/{name.lower()}"
            os.makedirs(os.environ[name])
    pid = os.getpid()
    ended = Pod(script).main()
    leave(ended if os.getpid() == pid else 0)
