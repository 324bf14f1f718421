"""Templates that make pods: one for each op and set of pod settings, however often it is called."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._ops.settings import merged
from .._runtime import code
from .._runtime.outbox import RECORD
from .._runtime.plan import IN_THE_RUNTIME, Op, Plan, walk
from .._runtime.pod import ENV, FAILURE, HOME, OVER
from .._runtime.wire import MARK, cost, from_text, keys_in, parameter_names, to_text
from .pod_settings import late_parameter, late_tags, pod_fields
from .prepare import output_names, readable_names
from .runtime import COMMAND
from .steps import Pod
from .storage import Storage
from .uploads import Uploads

STEP, INDEX, CAUGHT, ENDING, CODE, SPEC = "sf-step", "sf-index", "sf-caught", "sf-ending", "sf-code", "sf-spec"
_EMBEDDED = 40 << 10  # Of a template's 128 KiB, which also holds the values of its inputs.
_DEFAULT_BUDGET = 512


def tag(parameter: str) -> str:
    return f"{{{{inputs.parameters.{parameter}}}}}"


def input_names(pod: Pod, plan: Plan) -> dict[str, str]:
    return (
        readable_names(pod.inputs)
        if pod.nodes is not None
        else parameter_names(plan["ops"][pod.op]["inputs"] if pod.op else pod.inputs)
    )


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
        storage, names = self.leaves.storage, input_names(pod, self.leaves.plan)
        keys = {names[name]: storage.keys_at_most(expr) for name, expr in pod.inputs.items()}
        keys[OVER] = sum(map(storage.keys_at_most, pod.over.values()))
        for name in arguments:
            self.parameters[name] = max(self.parameters.get(name, 0), keys.get(name, 0))
        outputs = {parameter: pod.outputs[field] for field, parameter in output_names(pod).items()}
        for parameter, variable in {**({FAILURE: pod.catch[1]} if pod.catch else {}), **outputs}.items():
            self.outputs.setdefault(parameter, []).append(variable)
        self.calls.append(arguments)

    def template(self) -> dict[str, Any]:
        pod, storage = self.pod, self.leaves.storage
        late = {name: len(exprs) for name, exprs in pod.late.items()}
        fields, script = pod_fields(pod.settings, late)
        slots = [_slot(name, at) for name, count in self.parameters.items() for at in range(count)]
        source, env = self._code_and_environment(slots, "retryStrategy" in fields)
        env.update({"IMAGE": late_tags(late)["image"][0]} if "image" in late else {})
        stored = [name for name, variables in self.outputs.items() if any(map(storage.may_be_stored, variables))]
        stored += [RECORD] * (pod.nodes is not None or OVER in self.parameters)
        always = set.intersection(*map(set, self.calls))
        script["env"] += [{"name": ENV + name, "value": text} for name, text in env.items()]
        template = {
            "name": self.name,
            "script": {"source": source, **script, "command": list(COMMAND)},
            "inputs": {
                "parameters": [
                    {"name": name, **({} if name in always else {"default": ""})} for name in self.parameters
                ],
                **({"artifacts": slots} if slots else {}),
            },
            "outputs": {
                "parameters": [
                    _output(name)
                    for name in sorted([RECORD, *self.outputs], key=lambda it: it not in (RECORD, FAILURE))
                ],
                **({"artifacts": [self._upload(name) for name in stored]} if stored else {}),
            },
            **fields,
        }
        return merged(template, pod.settings.get("argo", {}).get("template", {}))  # type: ignore[no-any-return]

    def _index(self) -> str:
        return tag(INDEX) if INDEX in self.parameters else ""

    def _upload(self, name: str) -> dict[str, Any]:
        key = f"sugarflow/{{{{workflow.uid}}}}{tag(STEP)}/{name}{self._index()}{self.leaves.key_end}"
        return {
            "name": name,
            "path": f"{HOME}/out/{name}",
            "optional": True,
            "archive": {"none": {}},
            "s3": {"key": key},
        }

    def _code_and_environment(self, slots: list[dict[str, Any]], retried: bool) -> tuple[str, dict[str, str]]:
        pod, leaves, room = self.pod, self.leaves, _EMBEDDED
        spec = self._spec()
        sources = [leaves.source(key) for key in ([pod.op] if pod.op else spec.get("ops", ()))]
        texts = [to_text(spec), *sources]
        for at, text in enumerate(texts):
            if cost(text) > room:
                packed = leaves.uploads.pack(text if at else spec, 0)
                slots.append(_artifact(f"sf-code-{at}", keys_in(packed)[0]))
                texts[at] = (
                    f"# stored {from_text(packed)['@stored']} (too large to embed)\n"
                    if at
                    else to_text(from_text(packed))
                )
            room -= cost(texts[at])
        if leaves.generic and pod.op and len(self.calls) <= 2:
            for arguments in self.calls:
                arguments.update({SPEC: texts[0], CODE: texts[1]})
            self.parameters.update({SPEC: 0, CODE: 0})
            texts = [tag(SPEC), tag(CODE)]
        env = {"SPEC": texts[0], "RUN": leaves.run, "STEP": tag(STEP), "INDEX": self._index()}
        env.update({"RETRIES": "{{retries}}"} if retried else {})
        env.update({name[3:].upper(): tag(name) for name in (OVER, CAUGHT, ENDING) if name in self.parameters})
        env.update({f"IN_{name}": tag(name) for name in spec["inputs"]})
        if pod.op:
            return texts[1], env
        env.update({f"CODE_{at}": text for at, text in enumerate(texts[1:])})
        return "# Runs the ops that are in its environment.\n" if sources else "# Computes an expression.\n", env

    def _spec(self) -> dict[str, Any]:
        pod, leaves, storage = self.pod, self.leaves, self.leaves.storage
        ops = leaves.plan["ops"]
        names = input_names(pod, leaves.plan)
        spec: dict[str, Any] = {"settings": runtime_settings(pod.settings)}
        if pod.op:
            spec["op"] = _without_code(ops[pod.op], leaves.lines)
        elif pod.nodes is not None:
            spec["settings"].pop("retry", None)
            spec["nodes"] = pod.nodes
            spec["ops"] = {
                it["op"]: _without_code(ops[it["op"]], leaves.lines) for it in walk(pod.nodes) if it["kind"] == "call"
            }
        spec["inputs"] = {parameter: name for name, parameter in names.items() if parameter in self.parameters}
        spec["outputs"] = {parameter: field for field, parameter in output_names(pod).items()}
        spec["budgets"] = {
            name: min(leaves.budgets.get(it, _DEFAULT_BUDGET) for it in found) for name, found in self.outputs.items()
        }
        spread = {
            name: storage.spread[it] for name, found in self.outputs.items() for it in found if it in storage.spread
        }
        inline = {
            name: storage.inline[it] for name, found in self.outputs.items() for it in found if it in storage.inline
        }
        return {**spec, **({"spread": spread} if spread else {}), **({"inline": inline} if inline else {})}


class Leaves:
    """With `generic`, templates take their code as a parameter, so that many ops can share one."""

    def __init__(
        self, plan: Plan, storage: Storage, budgets: Mapping[str, int], uploads: Uploads, *, lines: bool, generic: bool
    ) -> None:
        self.plan, self.storage, self.budgets, self.uploads = plan, storage, budgets, uploads
        self.lines, self.generic = lines, generic
        self.run = "{{workflow.name}} {{workflow.uid}} {{workflow.uid}}"
        self.key_end = ""
        self.leaves: dict[str, Leaf] = {}
        self.sources: dict[str, Shared] = {}

    def source(self, op: str) -> str:
        if op not in self.sources:
            self.sources[op] = Shared(code.to_text(self.plan["ops"][op]["code"], lines=self.lines).rstrip("\n") + "\n")
        return self.sources[op]

    def template_for(self, pod: Pod, arguments: dict[str, str]) -> Leaf:
        """`arguments` gains what the template turns out to need."""
        settings = {name: value for name, value in pod.settings.items() if name not in ("batch", "fuse")}
        settings["argo"] = settings.get("argo", {}).get("template")
        late = [late_parameter(name, len(exprs)) for name, exprs in pod.late.items()]
        group = [pod.nodes, list(pod.inputs), list(pod.outputs)] if pod.nodes is not None else list(pod.outputs)
        key = json.dumps([pod.op, group, settings, late], sort_keys=True)
        if key not in self.leaves:
            self.leaves[key] = Leaf(self, pod)
        self.leaves[key].use(pod, arguments)
        return self.leaves[key]


def runtime_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in settings.items() if name in IN_THE_RUNTIME and name != "batch"}
    return found


def _without_code(op: Op, lines: bool) -> dict[str, Any]:
    return {key: value for key, value in op.items() if key != "code" and (lines or key != "origins")}


def _artifact(name: str, key: str) -> dict[str, Any]:
    # The mode lets an image whose user is not the executor's read the files.
    plain = {"optional": True, "archive": {"none": {}}, "mode": 0o755, "recurseMode": True}
    return {"name": name, "path": f"{HOME}/in-{name}", **plain, "s3": {"key": key}}


def _slot(parameter: str, position: int) -> dict[str, Any]:
    """Loads what lies under one of the keys that a parameter names. With no such key it loads nothing."""
    key = f"{{{{=split(get(split(inputs.parameters['{parameter}'], '{MARK}'), {position + 1}) ?? '', '\"')[0]}}}}"
    return _artifact(f"{parameter}-{position}", key)


def _output(name: str) -> dict[str, Any]:
    default = {"default": "null"} if name in (RECORD, FAILURE) else {}
    return {"name": name, "valueFrom": {"path": f"{HOME}/out/{name}.json", **default}}
