"""The objects that stand for a workflow on a cluster: its template, schedule and webhook."""

from __future__ import annotations

from typing import Any

from .._argo.options import Options
from .._argo.plain import from_payload
from .._errors import WorkflowError
from .._graph.analysis import name_problem
from .._ops.settings import merged
from .._planning import Checked
from .._render import LABEL, Rendered, compiled, manifest_of
from .._runtime.blobs import Blobs
from .._runtime.plan import Plan
from .._runtime.wire import parameter_names
from .signature import SIGNATURE, portable

KINDS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")
Manifest = dict[str, Any]


def objects_of(checked: Checked, blobs: Blobs, kind: str) -> Rendered:
    """With fixed names. A template comes with the workflow's schedule and webhook, which refer to it."""
    plan, _ = checked.plan(blobs)
    settings, template = plan["settings"], kind.endswith("Template")
    if kind == "CronWorkflow" and "schedule" not in settings:
        raise WorkflowError(
            [checked.place.problem('A CronWorkflow needs a schedule. Give the workflow schedule="0 3 * * *".')],
            checked.name,
        )
    if problems := name_problem(checked.name, 52, checked.place) if kind == "CronWorkflow" else []:
        raise WorkflowError(problems, checked.name)
    result = compiled(checked, plan, blobs, Options(callable=template))
    envelope = manifest_of(plan["name"], {}, settings)
    metadata = {"name": plan["name"], **envelope["metadata"]}
    del metadata["generateName"]
    passed_on = {"workflowMetadata": {"labels": dict(metadata["labels"])}}
    spec = result.spec if kind == "Workflow" else merged(passed_on, result.spec)

    def made(kind: str, spec: Manifest, **more: Any) -> Manifest:
        return {**envelope, "kind": kind, "metadata": {**metadata, **more}, "spec": spec}

    if not template:
        return Rendered([made(kind, _schedule(plan, spec) if kind == "CronWorkflow" else spec)], result.uploads.files)
    shapes = {name: plan["shapes"][variable] for name, variable in plan["inputs"].items()}
    objects = [
        made(
            kind,
            spec,
            annotations={**metadata.get("annotations", {}), SIGNATURE: portable(shapes, result.input_budgets)},
        )
    ]
    reference = {
        "workflowTemplateRef": {"name": plan["name"], **({"clusterScope": True} if kind.startswith("Cluster") else {})}
    }
    if "schedule" in settings:
        objects.append(made("CronWorkflow", _schedule(plan, dict(reference))))
    if "webhook" in settings:
        objects.append(made("WorkflowEventBinding", _webhook(plan, spec, reference)))
    return Rendered(objects, result.uploads.files)


def _schedule(plan: Plan, spec: Manifest) -> Manifest:
    rule = plan["settings"]["schedule"]
    if name := rule["time_input"]:
        layout = "2006-01-02" if plan["shapes"][plan["inputs"][name]] == ["date"] else "2006-01-02T15:04:05-07:00"
        time = f"{{{{=date(workflow.scheduledTime).In(timezone('{rule['timezone']}')).Format('{layout}')}}}}"
        spec = merged(
            spec, {"arguments": {"parameters": [{"name": parameter_names(plan["inputs"])[name], "value": time}]}}
        )
    fields = {
        "schedules": rule["cron"],
        "timezone": rule["timezone"],
        "concurrencyPolicy": rule["concurrency"],
        "suspend": rule["paused"],
    }
    fields = merged(
        {**fields, "workflowMetadata": {"labels": {LABEL: plan["name"]}}},
        plan["settings"].get("argo", {}).get("schedule", {}),
    )
    return {**fields, "workflowSpec": spec}


def _webhook(plan: Plan, spec: Manifest, reference: Manifest) -> Manifest:
    rule = plan["settings"]["webhook"]
    defaults = {it["name"]: it.get("value") for it in spec.get("arguments", {}).get("parameters", ())}
    parameters = [
        {
            "name": parameter,
            "valueFrom": {
                "event": from_payload(
                    rule["inputs"].get(name, name), plan["shapes"][plan["inputs"][name]], defaults[parameter]
                )
            },
        }
        for name, parameter in parameter_names(plan["inputs"]).items()
    ]
    submit = {
        **reference,
        "metadata": {"labels": {LABEL: f"'{plan['name']}'"}},
        "arguments": {"parameters": parameters},
    }
    return {"event": {"selector": f"discriminator == '{rule['name']}'"}, "submit": submit}
