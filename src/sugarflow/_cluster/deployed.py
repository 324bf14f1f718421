"""Templates and schedules on a cluster: putting them there, and starting a run from one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .._errors import ClusterError
from .._gitops.signature import SIGNATURE, revived
from .._graph.literals import literal, with_files
from .._render import manifest_of, temporary_blobs
from .._run import Run
from .._runtime.data import Shape
from .._runtime.files import put_path
from .._runtime.values import existing
from .._runtime.wire import parameter_names
from .api import INSTANCE_ID, Api, with_instance
from .run import ClusterRun
from .submit import upload
from .transport import Json, Refused
from .ways import ArgoServer, segment

# Kind: its resource in Kubernetes, and its path and field in Argo Server.
_KINDS = {
    "WorkflowTemplate": ("workflowtemplates", "workflow-templates", "template"),
    "ClusterWorkflowTemplate": ("clusterworkflowtemplates", "cluster-workflow-templates", "template"),
    "CronWorkflow": ("cronworkflows", "cron-workflows", "cronWorkflow"),
    "WorkflowEventBinding": ("workfloweventbindings", "", ""),
}


def _collection(api: Api, kind: str) -> str:
    resource, route, _ = _KINDS[kind]
    place = "" if kind.startswith("Cluster") else "/" + segment(api.namespace)
    if not isinstance(api.way, ArgoServer):
        return f"/apis/argoproj.io/v1alpha1{'/namespaces' * bool(place)}{place}/{resource}"
    if not route:
        raise ClusterError("Argo Server cannot create a webhook's binding. Deploy with a kubeconfig.")
    return f"/api/v1/{route}{place}"


def _get(api: Api, kind: str, name: str) -> Json | None:
    try:
        return api.way.transport.json(f"get {_KINDS[kind][0]}", "GET", f"{_collection(api, kind)}/{segment(name)}")
    except Refused as error:
        if error.status != 404:
            raise
        return None


def apply(api: Api, manifest: Json) -> str:
    """Make the cluster's object the same as `manifest`. Says whether it was created, changed or unchanged."""
    kind, name, transport = manifest["kind"], manifest["metadata"]["name"], api.way.transport
    before, path, (resource, _, field) = _get(api, kind, name), _collection(api, kind), _KINDS[kind]
    if not isinstance(api.way, ArgoServer):
        query = {"fieldManager": "sugarflow", "force": "true", "fieldValidation": "Strict"}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        body = {**manifest, "metadata": with_instance(manifest["metadata"], os.environ.get("ARGO_INSTANCEID"))}
        after = transport.json(f"patch {resource}", "PATCH", f"{path}/{name}", query=query, body=body, headers=headers)
    elif before is None:
        after = transport.json(f"create {resource}", "POST", path, body={field: manifest})
    else:
        # The server replaces the whole object, with the instance label that it gave it and a schedule's status.
        metadata = with_instance(manifest["metadata"], before["metadata"].get("labels", {}).get(INSTANCE_ID))
        metadata = {**metadata, "resourceVersion": before["metadata"]["resourceVersion"]}
        body = {field: {**before, **manifest, "metadata": metadata}}
        after = transport.json(f"update {resource}", "PUT", f"{path}/{name}", body=body)
    return "created" if before is None else "unchanged" if before["spec"] == after["spec"] else "changed"


def submit_from(
    api: Api, name: str, read_inputs: Callable[[Mapping[str, Shape], list[str]], dict[str, Any]]
) -> Run[Any]:
    """`read_inputs` gets the inputs' shapes and the names of those that are required."""
    template, scope = _get(api, "WorkflowTemplate", name), {}
    if template is None:
        with suppress(Refused):
            template, scope = _get(api, "ClusterWorkflowTemplate", name), {"clusterScope": True}
    if template is None or SIGNATURE not in template["metadata"].get("annotations", {}):
        raise ClusterError(
            f"No workflow {name!r} has been deployed to {api.namespace!r}. Run `sugarflow deploy` first."
        )
    shapes, budgets = revived(template["metadata"]["annotations"][SIGNATURE])
    names = parameter_names(shapes)
    given = {it["name"] for it in template["spec"].get("arguments", {}).get("parameters", ()) if "value" in it}
    values = read_inputs(shapes, [key for key in shapes if names[key] not in given])
    with temporary_blobs() as blobs:
        data = {
            key: with_files(literal(key, value, shapes[key])[1], lambda path: put_path(blobs, existing(path)))
            for key, value in values.items()
        }
        texts = upload(api, blobs, {}, data, shapes, budgets)
    arguments = {"parameters": [{"name": names[key], "value": text} for key, text in texts.items()]}
    spec = {"workflowTemplateRef": {"name": name, **scope}, "arguments": arguments}
    return Run(ClusterRun(api, api.create(manifest_of(name, spec, {}))))
