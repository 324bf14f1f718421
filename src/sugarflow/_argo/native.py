"""Steps that are not sugarflow's pods: approvals, checks, and templates that exist already."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._runtime.data import Shape, describe
from .._runtime.protocol import ANSWER, HANDED, PROMPT, SHAPE
from .._runtime.wire import to_text
from . import plain
from .dag import Dag, Source
from .leaf import Leaves
from .names import output_names
from .steps import Pod


class Approval:
    label = "approval"

    def __init__(self, shape: Shape, arguments: Mapping[str, str]) -> None:
        self.name, self.shape, self.inputs = "", shape, list(arguments)

    def template(self) -> dict[str, Any]:
        choices = plain.options(self.shape)
        # Argo's UI offers a field for an input that has the name of a supplied output.
        field = {
            "name": ANSWER,
            "default": choices.get("enum", [""])[-1],
            "description": to_text(describe(self.shape))[1:-1],
            **choices,
        }
        inputs = [*({"name": name} for name in self.inputs), {"name": SHAPE, "value": to_text(self.shape)}, field]
        outputs = [{"name": ANSWER, "valueFrom": {"supplied": {}}}]
        return {"name": self.name, "suspend": {}, "inputs": {"parameters": inputs}, "outputs": {"parameters": outputs}}


class _Never:
    label, name = "never-runs", ""

    def template(self) -> dict[str, Any]:
        return {"name": self.name, "suspend": {}}


def fail_if(dag: Dag, depends: str, condition: str, cause: str) -> None:
    """Fail a DAG without a pod, by a `when` that Argo cannot read. A failing output would hang the DAG around it."""
    when = Source.of_code(f"{condition} ? '{cause}' : 'false'").tag
    dag.tasks[dag.add("check", _Never(), {})].update(depends=depends, when=when)


def _from_plain(source: Source, shape: Shape) -> Source:
    converted = (
        plain.input_code(source.code, shape)
        or f"(replace(replace(trim({source.code}), '$', '\\\\u0024'), '{{' + '{{', '\\\\u007b\\\\u007b'))"
    )
    return Source.of_code(converted[1:-1])


def approval(dag: Dag, pod: Pod, arguments: dict[str, str], needs: list[str]) -> str:
    shape = dag.shapes[pod.outputs["result"]]
    arguments[PROMPT] = arguments.pop("prompt")
    task = dag.add(pod.label, Approval(shape, arguments), arguments, needs)
    dag.have[pod.outputs["result"]] = _from_plain(Source.of_task(task, ANSWER), shape)
    return task


def existing(leaves: Leaves, dag: Dag, pod: Pod, arguments: dict[str, str], needs: list[str]) -> str:
    """Values go as plain parameters. Each file is handed over, and taken back, by a pod."""
    native, shapes = pod.settings["native"], leaves.plan["ops"][str(pod.op)]["inputs"]
    wrapper = dag.inside(f"{pod.label}-existing")
    given = {name: text for name, text in arguments.items() if name.startswith("sf-")}
    wrapper.inputs.update(dict.fromkeys(given))
    parameters, files, handing = {}, [], []
    for name, expr in pod.inputs.items():
        foreign = native["names"].get(name, name)
        if shapes[name][0] == "Path":
            handing.append(_hand(leaves, wrapper, pod, "out", expr, "", []))
            files.append({"name": foreign, "from": f"{{{{tasks.{handing[-1]}.outputs.artifacts.{HANDED}}}}}"})
        else:
            value = wrapper.value(expr)
            parameters[foreign] = (
                Source.of_code(f"fromJSON({value.code})").tag if plain.is_text(shapes[name]) else value.tag
            )
    call = wrapper.add("call", None, parameters, handing)
    wrapper.tasks[call].update(templateRef=native["reference"], artifacts=files)
    for field, parameter in output_names(pod).items():
        variable, foreign = pod.outputs[field], native["names"].get(field, field)
        if dag.shapes[variable][0] == "Path":
            back = _hand(leaves, wrapper, pod, "in", ["lit", foreign], variable, [call])
            wrapper.tasks[back]["artifacts"] = [
                {"name": HANDED, "from": f"{{{{tasks.{call}.outputs.artifacts.{foreign}}}}}"}
            ]
            wrapper.output(parameter, Source.of_task(back, parameter))
        elif foreign == "result":
            wrapper.output(parameter, _from_plain(Source("", f"tasks['{call}'].outputs.result"), dag.shapes[variable]))
        else:
            wrapper.output(parameter, _from_plain(Source.of_task(call, foreign), dag.shapes[variable]))
    if attempts := pod.settings.get("retry", {}).get("attempts"):
        wrapper.fields["retryStrategy"] = {"limit": str(attempts), "retryPolicy": "Always"}
    task = dag.add(pod.label, wrapper, given, needs)
    dag.have.update({pod.outputs[field]: Source.of_task(task, name) for field, name in output_names(pod).items()})
    return task


def _hand(
    leaves: Leaves, dag: Dag, owner: Pod, direction: str, value: list[Any], variable: str, needs: list[str]
) -> str:
    pod = Pod(f"hand-{direction}", "", owner.helper_settings)
    pod.handing, pod.inputs = direction, {"value": value}
    pod.outputs = {field: variable for field, it in owner.outputs.items() if it == variable}
    arguments = {**dag.place(""), "value": dag.argument(value)}
    return dag.add(pod.label, leaves.template_for(pod, arguments), arguments, needs)
