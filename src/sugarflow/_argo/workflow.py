"""The spec of a whole workflow."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .._ops.settings import merged
from .._runtime.blobs import Blobs
from .._runtime.data import Data, describe
from .._runtime.declaring import NamedTuple
from .._runtime.plan import Expr, Plan
from .._runtime.protocol import ENDING
from .._runtime.wire import parameter_names, to_text
from . import calling, plain, runtime
from .compile import Compiler
from .dag import Dag, Source
from .leaf import Leaves, room_for_values
from .nesting import MAX_TASKS, pods_at_least, reshaped, room_for_services
from .options import DoesNotFit, Options
from .pod_settings import locks, run_volume
from .prepare import Preparation, TooWide
from .steps import Pod, walk
from .storage import INTO_ONE_POD
from .templates import Templates
from .translate import quoted
from .uploads import Uploads

ENTRY = "main"
_MAX_TEMPLATES, _MAX_DEPTH = 200, 100
_FAILURES = (
    "toBase64(toJson(take(filter(fromJSON(fromJSON(workflow.failures)) ?? [], "
    "#.message != '' && !(#.message contains '(exit code 75)') && !(#.message endsWith '(caught)')), 25)))"
)


class Compiled(NamedTuple):
    spec: dict[str, Any]
    uploads: Uploads
    input_budgets: dict[str, tuple[int, int | None]]  # Bytes inline, and the `batch` of a map over it.
    pods: int


def compile_plan(plan: Plan, blobs: Blobs, options: Options) -> Compiled:
    for flatten, generic in ((False, False), (True, False), (True, True)):
        try:
            compiled = _compiled(plan, Uploads(blobs), options, flatten=flatten, generic=generic)
        except TooWide as error:
            raise DoesNotFit(
                f"The map {error} is given over 100 separate values. Gather them with an op first."
            ) from None
        if len(compiled.spec["templates"]) <= _MAX_TEMPLATES:
            return compiled
    raise DoesNotFit(
        f"It needs {len(compiled.spec['templates'])} templates, and Argo takes {_MAX_TEMPLATES}. Each branch, loop, "
        "fused call and distinct set of pod settings needs one. Repeat them with .map() or each(), or set fuse=True on "
        "the workflow around them."
    )


def _compiled(plan: Plan, uploads: Uploads, options: Options, *, flatten: bool, generic: bool) -> Compiled:
    prepared = Preparation(plan, uploads, options.resumed)
    storage, settings = prepared.storage, dict(plan["settings"])
    if "parallelism" in settings:
        settings["parallelism"] += room_for_services(prepared.steps, settings["parallelism"])
    ending = [prepared.on_exit] if prepared.on_exit else []
    pods = [step for step in walk([*prepared.steps, *ending]) if isinstance(step, Pod)]
    modules = runtime.modules_for(prepared.plan, pods, resumed=bool(options.resumed))
    # A patch in the spec would reach the pods of existing templates too, which may have no container `main`.
    patched = not any(pod.settings.get("native", {}).get("kind") == "template" for pod in pods)
    lent = options.callable or not patched
    packed = runtime.compressed(modules) if lent or options.compact else ""
    room = room_for_values(prepared.plan, pods, len(packed)) if lent else INTO_ONE_POD
    budgets = storage.budgets([*prepared.steps, *ending], room)
    compiler = Compiler(Leaves(prepared.plan, storage, budgets, uploads, options, generic))
    names = parameter_names(plan["inputs"])
    input_budgets = {name: (budgets.get(it, 512), storage.spread.get(it)) for name, it in plan["inputs"].items()}
    parameters = _parameters(plan, uploads, input_budgets)
    # Argo's linter refuses a Workflow whose entry has an input with no value, unless that has another name.
    own = {name: it if name in plan["defaults"] or options.callable else f"sf-given-{it}" for name, it in names.items()}
    entry = _entry(plan, prepared, "inputs", own)
    entry.inputs = {
        it: None if it == names[name] else {"value": f"{{{{workflow.parameters.{names[name]}}}}}"}
        for name, it in own.items()
    }
    if options.callable:
        entry.inputs.update({it["name"]: {"default": it["value"]} for it in parameters if "value" in it})
        calling.keep_calls_apart(entry)
    compiler.fill(entry, reshaped(prepared.steps, flatten=flatten))
    for name, parameter in parameter_names(plan["outputs"]).items():
        shape, code = plan["output_shapes"][name], _output(entry, prepared.outputs[name])
        entry.output(parameter, plain.output_code(code.code, shape) or code)
        entry.outputs[parameter]["description"] = to_text(
            f"{name}: {'str' if plain.is_text(shape) else describe(shape)}"
        )[1:-1]
    on_exit = prepared.on_exit and _on_exit(compiler, _entry(plan, prepared, "workflow", names), prepared.on_exit)
    templates = Templates([ENTRY, "on-exit"])
    templates.name(entry)
    handler = [{"name": "on-exit", "steps": [[templates.call(on_exit)]]}] if on_exit else []
    spec = {
        "entrypoint": ENTRY,
        **({"arguments": {"parameters": parameters}} if names else {}),
        **({"onExit": "on-exit"} if handler else {}),
        **_run_settings(settings, pods),
        "templates": [*templates.finished(), *handler],
    }
    spec = merged(spec, settings.get("argo", {}).get("spec", {}))
    if "podSpecPatch" in spec:
        raise DoesNotFit(
            'The podSpecPatch of the spec holds sugarflow\'s runtime. Give yours as argo={"template": ...}.'
        )
    if lent:
        spec = calling.with_lent_runtime(spec, packed, patched=patched)
    if patched:
        spec["podSpecPatch"] = runtime.pod_patch({runtime.START: packed} if packed else runtime.environment(modules))
    _check_shape(spec["templates"], templates.depths[entry])
    compiler.leaves.leaves.clear()  # They refer back to it, and a cycle would keep the whole plan for the collector.
    return Compiled(spec, uploads, input_budgets, pods_at_least(prepared.steps))


def _entry(plan: Plan, prepared: Preparation, holder: str, names: Mapping[str, str]) -> Dag:
    """A DAG at the top, whose inputs are the parameters of `holder`."""
    entry = Dag(ENTRY, prepared.shapes, indexed=False)
    entry.name, entry.step = ENTRY, ""
    for name, parameter in names.items():
        variable, code = plan["inputs"][name], f"{holder}.parameters['{parameter}']"
        sent = plain.sent_code(code) if "webhook" in plan["settings"] else None
        converted = plain.input_code(sent or code, plan["shapes"][variable]) or sent
        entry.have[variable] = (
            Source.of_code(converted[1:-1]) if converted else Source(f"{{{{{holder}.parameters.{parameter}}}}}", code)
        )
    return entry


def _output(entry: Dag, expr: Expr) -> Source:
    if expr[0] not in ("list", "tuple", "dict", "record", "each", "if"):
        return entry.value(expr)
    if any(kind in repr(expr) for kind in ("['each', [", "['if', ")) and expr[0] != "if":
        return Source.of_code("'=' + " + entry.spelled_in_code(expr))  # Only a reader can join these.
    if expr[0] == "if":
        return entry.value(expr)
    keyed = expr[2:] if expr[0] == "record" else expr[1:]
    if expr[0] in ("dict", "record"):
        parts = [
            f"{quoted(to_text(key[1]) + ':')} + {_output(entry, part).code}"
            for key, part in zip(keyed[::2], keyed[1::2], strict=True)
        ]
        parts = [quoted('"@record":' + to_text(expr[1][1])), *parts] if expr[0] == "record" else parts
    else:
        parts = [_output(entry, part).code for part in keyed]
    start, end = {"list": ("[", "]"), "tuple": ('{"@tuple":[', "]}")}.get(expr[0], ("{", "}"))
    return Source.of_code(f"{quoted(start)} + join([{', '.join(parts)}], ',') + {quoted(end)}")


def _on_exit(compiler: Compiler, scope: Dag, pod: Pod) -> dict[str, Any]:
    arguments = {
        **scope.place(pod.address),
        ENDING: f"{{{{workflow.status}}}} {{{{={_FAILURES}}}}}",
        **compiler.arguments(scope, pod),
    }
    return scope.tasks[scope.add(pod.label, compiler.leaves.template_for(pod, arguments), arguments)]


def _parameters(plan: Plan, uploads: Uploads, budgets: Mapping[str, tuple[int, int | None]]) -> list[dict[str, Any]]:
    parameters = []
    for name, parameter in parameter_names(plan["inputs"]).items():
        shape, entry = plan["shapes"][plan["inputs"][name]], {"name": parameter}
        if name in plan["defaults"]:
            entry["value"] = input_text(plan["defaults"][name], shape, uploads, INTO_ONE_POD // 4, budgets[name][1])
        parameters.append({**entry, "description": to_text(f"{name}: {describe(shape)}")[1:-1], **plain.options(shape)})
    return parameters


def input_text(data: Data, shape: list[Any], uploads: Uploads, budget: int, batch: int | None) -> str:
    return plain.as_typed(uploads.pack(data, budget, batch), shape)


def _run_settings(settings: Mapping[str, Any], pods: list[Pod]) -> dict[str, Any]:
    fields = locks(settings, {})
    if "service_account" in settings:
        fields["serviceAccountName"] = settings["service_account"]
    if "parallelism" in settings and not settings.get("fuse"):
        fields["parallelism"] = settings["parallelism"]
    if "deadline" in settings:
        fields["activeDeadlineSeconds"] = math.ceil(settings["deadline"])
    if "delete_pods" in settings:
        fields["podGC"] = {"strategy": "OnPodSuccess" if settings["delete_pods"] == "on_success" else "OnPodCompletion"}
    if "delete_run_after" in settings:
        fields["ttlStrategy"] = {"secondsAfterCompletion": math.ceil(settings["delete_run_after"])}
    if "delete_artifacts" in settings:
        strategy = "OnWorkflowDeletion" if settings["delete_artifacts"] == "with_run" else "OnWorkflowCompletion"
        fields["artifactGC"] = {"strategy": strategy, "forceFinalizerRemoval": True}
        if "service_account" in settings:  # The pod that deletes does not inherit the run's.
            fields["artifactGC"]["serviceAccountName"] = settings["service_account"]
    volumes = {it["name"]: it for pod in pods for it in pod.settings.get("volumes", {}).values() if it["kind"] == "run"}
    claims = [
        {
            "metadata": {"name": run_volume(name)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": volume["size"]}},
                **({"storageClassName": volume["storage_class"]} if volume["storage_class"] else {}),
            },
        }
        for name, volume in volumes.items()
    ]
    return {
        **fields,
        **({"volumeClaimTemplates": claims, "volumeClaimGC": {"strategy": "OnWorkflowCompletion"}} if claims else {}),
    }


def _check_shape(templates: list[dict[str, Any]], depth: int) -> None:
    if depth >= _MAX_DEPTH:
        raise DoesNotFit(
            f"Its blocks and loops can nest {depth} deep, and Argo stops at {_MAX_DEPTH}. "
            "Lower the limit of a loop, or put the inner loop in a sub-workflow with fuse=True."
        )
    if any(len(template["dag"]["tasks"]) > MAX_TASKS for template in templates if "dag" in template):
        raise DoesNotFit("Too many of its steps each read hundreds of others. Gather their results with .map().")
