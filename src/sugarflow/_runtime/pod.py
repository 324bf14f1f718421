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
from .plan import Expr, Node, Op, code_of, path_of, share
from .records import Record, error_of, failure_of, new_record, will_retry

HOME, ENV = "/sugarflow", "SUGARFLOW_POD_"
FAILED, RETRY = 86, 75  # Exit codes. Any other means that the pod was lost.
RECORD, FAILURE, OVER = "sf-record", "sf-failure", "sf-over"


class Spec(TypedDict, total=False):
    """What a template does: call `op`, run the group of `nodes`, or else evaluate its one input."""

    op: Op
    settings: dict[str, Any]
    ops: dict[str, Op]
    nodes: list[Node]
    inputs: dict[str, str]  # Parameter: argument or variable.
    outputs: dict[str, str]  # Parameter: field or variable.
    budgets: dict[str, int]
    settings_from: list[str]  # Outputs that Argo reads, to set up a later pod.
    spread: dict[str, int]  # The `batch` of the map that reads an output.


class NoArtifactRepository(Exception):
    pass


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
        mapped = bool(self.given.get("OVER"))
        texts = dict.fromkeys([*self.spec["outputs"], FAILURE], "null")
        try:
            record.update(self._execute(mapped))
            outputs = record.pop("outputs", {})
            if "error" not in record:
                texts.update(self.pack({key: outputs[name] for key, name in self.spec["outputs"].items()}, mapped))
        except Exception as error:
            record["error"] = error_of(error, fatal=True)
        record.update({"attempt": self.attempt, "finished": record.get("finished", time.time())})
        again = (
            "error" in record
            and not self.given.get("RETRIED_HERE")
            and will_retry(self.spec["settings"].get("retry"), self.attempt, record["error"])
        )
        if "error" in record:
            record.setdefault("step", path_of(self.address, self.index))
            caught = bool(self.given.get("CAUGHT"))
            record["final"] = not (again or caught)
            summary = f"{record['step']}: {record['error']['type']}: {record['error']['message']}"
            print(summary, file=sys.stderr)
            with open("/dev/termination-log", "w", encoding="utf-8") as file:  # Shown by `argo get`.
                file.write(wire.to_text(summary[:1000])[1:-1] + " (caught)" * caught)
            if caught and not again:
                texts.update(self.pack({FAILURE: failure_of(record)}, False))
        steps = self.pack({RECORD: self.steps}, False, optional=True)[RECORD] if self.steps else "[]"
        texts[RECORD] = f"[{wire.to_text(record)},{steps}]"
        os.makedirs(HOME + "/out", exist_ok=True)
        for name, text in texts.items():
            with open(f"{HOME}/out/{name}.json", "w", encoding="utf-8") as file:
                file.write(text)
        return RETRY if again else FAILED if "error" in record else 0

    def _execute(self, mapped: bool) -> Record:
        inputs = self.inputs()
        if "op" not in self.spec and "nodes" not in self.spec:
            return {"outputs": {"value": self.evaluator.evaluate(inputs["value"], Variables())}}
        if "nodes" in self.spec or self.spec["settings"].get("timeout"):
            return self._group(inputs)
        variables = Variables()
        if mapped:
            over = wire.from_text(self.given["OVER"])
            length, rows = self.evaluator.zipped(list(over.values()), variables)
            start, stop = share(*self.part(), length)
            if stop - start > 1:
                return self._group(inputs)
            variables.update(zip(over, next(rows(start, stop))))
            self.index = (*self.index[:-1], start)
        record = self._call({name: self.evaluator.evaluate(expr, variables) for name, expr in inputs.items()})
        if mapped:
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

    def pack(self, outputs: dict[str, Data], mapped: bool, *, optional: bool = False) -> dict[str, str]:
        """Each output's text. What it needs from the store is linked into the folder that Argo uploads."""
        pods, texts, files = 1, {}, {}
        for part in self.place.split("/"):
            pods *= int(part.partition("of")[2] or 1)
        store = _has_store()
        for name, data in outputs.items():
            budget = self.spec["budgets"].get(name, 2048) // pods if store else wire.MAX_INLINE
            budget = max(budget, 512 * (name in self.spec.get("settings_from", ())))
            packer = wire.Packer(self.blobs, f"sugarflow/{self.uid}{self.address}/{name}{self.place}", budget)
            texts[name] = packer.items(data) if mapped else packer.value(data, self.spec.get("spread", {}).get(name))
            if packer.files and not store and optional:
                texts[name] = "[]"
            elif packer.files and not store:
                raise NoArtifactRepository(
                    f"the output {name} holds files or is large, and this namespace has no artifact repository. "
                    "Set one up, such as the one in sugarflow's manifests/"
                )
            else:
                files.update({f"{HOME}/out/{name}/{key}": path for key, path in packer.files.items()})
        for target, path in files.items():
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if path.startswith(self.blobs.root):
                os.link(path, target)
            else:
                __import__("shutil").copyfile(path, target)
        return texts


def _has_store() -> bool:
    """Argo gives a pod's template the namespace's repository, if there is one."""
    with open("/var/run/argo/template", "rb") as file:
        return bool(set(json.load(file).get("archiveLocation", ())) - {"archiveLogs"})


def main(script: str) -> None:
    sys.argv[:] = [script]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    pid = os.getpid()
    ended = Pod(script).main()
    leave(ended if os.getpid() == pid else 0)
