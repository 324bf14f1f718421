"""Templates that make pods: one for each op and set of pod settings, however often it is called."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._ops.settings import merged
from .._runtime import code
from .._runtime.data import digest
from .._runtime.plan import Op, Plan, code_of, walk
from .._runtime.protocol import (
    BUCKET,
    CAUGHT,
    CODE,
    DELETED,
    ENDING,
    ENV,
    FAILURE,
    HOME,
    INDEX,
    OVER,
    RECORD,
    SPEC,
    STEP,
)
from .._runtime.setup import CHECKPOINT_VOLUME
from .._runtime.wire import cost, from_text, keys_in, to_text
from . import artifacts
from .names import input_names, output_names, tag
from .options import Options
from .pod_settings import late_parameter, late_tags, pod_fields, probes_first, runtime_settings
from .runtime import COMMAND
from .steps import Pod
from .storage import INTO_ONE_POD, Storage
from .uploads import Uploads

_EMBEDDED = 40 << 10  # Of a template's 128 KiB, which also holds the values of its inputs.
_DEFAULT_BUDGET = 512
_in_any_order = json.JSONEncoder(sort_keys=True, check_circular=False).encode
Field = dict[str, Any]


class Shared(str):
    """Text that YAML writes once and refers to after that."""


class Leaf:
    def __init__(self, leaves: Leaves, pod: Pod) -> None:
        self.leaves, self.pod, self.name = leaves, pod, ""
        self.label = leaves.plan["ops"][pod.op]["name"] if pod.op else pod.label if pod.nodes is not None else "compute"
        self.parameters: dict[str, int] = {}  # How many store keys each can name.
        self.outputs: dict[str, list[str]] = {}  # The variables that each sets.
        self.calls: list[dict[str, str]] = []  # The arguments of each.

    def use(self, pod: Pod, arguments: dict[str, str]) -> None:
        storage, names, counts = self.leaves.storage, input_names(pod, self.leaves.plan), self.parameters
        for name in arguments:
            counts.setdefault(name, 0)
        for name, expr in pod.inputs.items():
            counts[names[name]] = max(counts[names[name]], storage.keys_at_most(expr))
        if pod.over:
            counts[OVER] = max(counts[OVER], sum(map(storage.keys_at_most, pod.over.values())))
        if pod.catch:
            self.outputs.setdefault(FAILURE, []).append(pod.catch[1])
        for field, parameter in output_names(pod).items():
            self.outputs.setdefault(parameter, []).append(pod.outputs[field])
        self.calls.append(arguments)

    def template(self) -> Field:
        pod, late = self.pod, {name: len(exprs) for name, exprs in self.pod.late.items()}
        fields, script = pod_fields(pod.settings, late)
        if pod.may_schedule or (pod.op and "executor" in self.leaves.plan["ops"][pod.op]):
            # Kubernetes runs this hook for a deleted pod. Argo signals a stopped one directly.
            script["lifecycle"] = {"preStop": {"exec": {"command": [COMMAND[0], "-c", f"open({DELETED!r}, 'w')"]}}}
        loads, saves = self._artifacts()
        source, env = self._code_and_environment(loads)
        env.update({"IMAGE": late_tags(late)["image"][0]} if "image" in late else {})
        env.update({"RETRIES": "{{retries}}"} if "retryStrategy" in fields else {})
        script["env"] += [{"name": ENV + name, "value": text} for name, text in env.items()]
        always = set.intersection(*map(set, self.calls))
        inputs = [{"name": name, **({} if name in always else {"default": ""})} for name in self.parameters]
        # Argo stops collecting at the first that is missing, so those with defaults go first.
        outputs = [
            _output(name) for name in sorted([RECORD, *self.outputs], key=lambda it: it not in (RECORD, FAILURE))
        ]
        template = {
            "name": self.name,
            "script": {"source": source, **script, "command": list(COMMAND)},
            "inputs": {"parameters": inputs, **({"artifacts": loads} if loads else {})},
            "outputs": {"parameters": outputs, **({"artifacts": saves} if saves else {})},
            **fields,
        }
        patch = {name: fields[name] for name in ("podSpecPatch",) if name in fields}  # It includes the user's.
        return {**merged(template, pod.settings.get("argo", {}).get("template", {})), **patch}

    def _index(self) -> str:
        return tag(INDEX) if INDEX in self.parameters else ""

    def _codes(self) -> list[str]:
        """What identifies the code of each op that it runs."""
        pod, ops = self.pod, self.leaves.plan["ops"]
        calls = [node for node in walk(pod.nodes or []) if node["kind"] == "call"]
        return (
            [code_of(ops[pod.op], pod.settings)] if pod.op else [code_of(ops[it["op"]], it["settings"]) for it in calls]
        )

    def _artifacts(self) -> tuple[list[Field], list[Field]]:
        pod, leaves, index = self.pod, self.leaves, self._index()
        loads = [artifacts.slot(name, at) for name, count in self.parameters.items() for at in range(count)]
        stored = [name for name, variables in self.outputs.items() if any(map(leaves.storage.may_be_stored, variables))]
        stored += [RECORD] * (pod.nodes is not None or OVER in self.parameters)
        # Argo's clean-up takes a key for a folder only if it ends with a slash.
        end = "/" * ("delete_artifacts" in leaves.plan["settings"])
        saves = [
            artifacts.save(name, f"sugarflow/{{{{workflow.uid}}}}{tag(STEP)}/{name}{index}{end}") for name in stored
        ]
        pairs: list[tuple[Field | None, Field | None]] = []
        if BUCKET in self.parameters:
            owner = self._codes()[0] if pod.op else digest(leaves.plan["name"] + pod.label)
            pairs.append(artifacts.cache(owner, mapped=OVER in self.parameters))
        if pod.settings.get("checkpoint") and CHECKPOINT_VOLUME not in pod.settings.get("volumes", ()):
            pairs.append(artifacts.checkpoint(leaves.origin, index))
        if pod.handing:
            pairs.append(artifacts.handed(pod.handing))
        return [*loads, *(load for load, _ in pairs if load)], [*saves, *(save for _, save in pairs if save)]

    def _code_and_environment(self, loads: list[Field]) -> tuple[str, dict[str, str]]:
        """What is too large to embed is added to `loads`."""
        pod, leaves, room = self.pod, self.leaves, _EMBEDDED
        spec = self._spec()
        texts = [to_text(spec), *(leaves.source(key) for key in ([pod.op] if pod.op else spec.get("ops", ())))]
        for at, text in enumerate(texts):
            if cost(text) > room:
                packed = leaves.uploads.pack(text if at else spec, 0)
                loads.append(artifacts.load(f"sf-code-{at}", keys_in(packed)[0]))
                pointer = from_text(packed)
                texts[at] = f"# stored {pointer['@stored']} (too large to embed)\n" if at else to_text(pointer)
            room -= cost(texts[at])
        if leaves.generic and pod.op and len(self.calls) <= 2:
            for arguments in self.calls:
                arguments.update({SPEC: texts[0], CODE: texts[1]})
            self.parameters.update({SPEC: 0, CODE: 0})
            texts = [tag(SPEC), tag(CODE)]
        run = f"{{{{workflow.name}}}} {{{{workflow.uid}}}} {leaves.origin}"
        env = {"SPEC": texts[0], "RUN": run, "STEP": tag(STEP), "INDEX": self._index(), **self._reuse(loads)}
        env.update({name[3:].upper(): tag(name) for name in (OVER, CAUGHT, ENDING) if name in self.parameters})
        env.update({f"IN_{name}": tag(name) for name in spec["inputs"]})
        if pod.op:
            return texts[1], env
        env.update({f"CODE_{at}": text for at, text in enumerate(texts[1:])})
        return "# Runs the ops that are in its environment.\n" if texts[1:] else "# Computes an expression.\n", env

    def _reuse(self, loads: list[Field]) -> dict[str, str]:
        options = self.leaves.options
        env = {"CACHE": "read" if options.use_cache else "write"} if BUCKET in self.parameters else {}
        known, bases = options.resumed.candidates(self._codes(), self.pod) if options.resumed else (None, [])
        if known:
            env["KNOWN"] = self.leaves.uploads.pack(known, 8192)
            keys = [*keys_in(env["KNOWN"]), *(base + self._index() for base in bases)]
            loads += [artifacts.load(f"sf-known-{at}", key) for at, key in enumerate(keys)]
        return env

    def _spec(self) -> Field:
        pod, leaves, storage, ops = self.pod, self.leaves, self.leaves.storage, self.leaves.plan["ops"]
        spec: Field = {"settings": runtime_settings(pod.settings)}
        if pod.op:
            spec["op"] = leaves.without_code(ops[pod.op])
        elif pod.nodes is not None:
            spec["settings"].pop("retry", None)
            spec["nodes"] = pod.nodes
            spec["ops"] = {
                it["op"]: leaves.without_code(ops[it["op"]]) for it in walk(pod.nodes) if it["kind"] == "call"
            }
        spec["inputs"] = {it: name for name, it in input_names(pod, leaves.plan).items() if it in self.parameters}
        spec["outputs"] = {parameter: field for field, parameter in output_names(pod).items()}
        spec["budgets"] = {
            name: min(leaves.budgets.get(it, _DEFAULT_BUDGET) for it in found) for name, found in self.outputs.items()
        }
        for key, table in (("spread", storage.spread), ("inline", storage.inline)):
            found = {name: table[it] for name, variables in self.outputs.items() for it in variables if it in table}
            spec.update({key: found} if found else {})
        return {
            **spec,
            **({"probe": True} if probes_first(pod.settings, pod.late) else {}),
            **({"hand": pod.handing} if pod.handing else {}),
        }


class Leaves:
    """With `generic`, templates take their code as a parameter, so that many ops can share one."""

    def __init__(
        self,
        plan: Plan,
        storage: Storage,
        budgets: Mapping[str, int],
        uploads: Uploads,
        options: Options,
        generic: bool,
    ) -> None:
        self.plan, self.storage, self.budgets, self.uploads = plan, storage, budgets, uploads
        self.options, self.generic = options, generic
        self.origin = options.resumed.origin if options.resumed else "{{workflow.uid}}"
        self.leaves: dict[str, Leaf] = {}
        self.sources: dict[str, Shared] = {}

    def source(self, op: str) -> str:
        if op not in self.sources:
            text = code.to_text(self.plan["ops"][op]["code"], lines=self.options.lines).rstrip("\n")
            self.sources[op] = Shared((text or "# This op is part of sugarflow's runtime.") + "\n")
        return self.sources[op]

    def without_code(self, op: Op) -> Field:
        return {key: value for key, value in op.items() if key != "code" and (self.options.lines or key != "origins")}

    def template_for(self, pod: Pod, arguments: dict[str, str]) -> Leaf:
        """`arguments` gains what the template turns out to need."""
        settings = {name: value for name, value in pod.settings.items() if name not in ("batch", "fuse")}
        settings["argo"] = settings.get("argo", {}).get("template")
        late = [late_parameter(name, len(exprs)) for name, exprs in pod.late.items()]
        group = [pod.nodes, list(pod.inputs), list(pod.outputs)] if pod.nodes is not None else list(pod.outputs)
        key = _in_any_order([pod.op, group, settings, late, pod.handing])
        if key not in self.leaves:
            self.leaves[key] = Leaf(self, pod)
        self.leaves[key].use(pod, arguments)
        return self.leaves[key]


def room_for_values(plan: Plan, pods: list[Pod], runtime: int) -> int:
    """What is left of a template's 128 KiB, if it must hold `runtime` bytes beside its code."""
    sizes = {key: cost(code.to_text(op["code"], lines=True)) for key, op in plan["ops"].items()}
    calls = [{pod.op, *(node["op"] for node in walk(pod.nodes or []) if node["kind"] == "call")} for pod in pods]
    embedded = min(max(sum(sizes[key] for key in keys if key) for keys in calls), _EMBEDDED)
    return min(INTO_ONE_POD, (108 << 10) - runtime - embedded)


def _output(name: str) -> Field:
    default = {"default": "null"} if name in (RECORD, FAILURE) else {}
    return {"name": name, "valueFrom": {"path": f"{HOME}/out/{name}.json", **default}}
