"""The two ways in, the Kubernetes API and Argo Server, reduced to the same few requests."""

from __future__ import annotations

import base64
import gzip
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from .._errors import ClusterError
from .transport import Json, Refused, Transport, WatchEnded

_MERGE = {"Content-Type": "application/merge-patch+json"}
POD_WARNINGS = "type=Warning,involvedObject.kind=Pod"


class Way(ABC):
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.namespace = transport.login.namespace

    @abstractmethod
    def path(self, name: str | None = None) -> str:
        """Return the path of one workflow, or of all."""

    def get(self, name: str) -> Json:
        return self.transport.json("get workflows", "GET", self.path(name))

    def delete(self, name: str) -> None:
        self.transport.json("delete workflows", "DELETE", self.path(name))

    @abstractmethod
    def create(self, manifest: Json, dry_run: bool) -> Json: ...

    @abstractmethod
    def select(self, labels: str) -> list[Json]: ...

    @abstractmethod
    def stop(self, name: str) -> None: ...

    @abstractmethod
    def supply(self, name: str, node_id: str, output: str, value: str) -> None:
        """Give a suspended node its output, and let the run go on."""

    @abstractmethod
    def changes(self, options: Mapping[str, object], timeout: float) -> Iterator[Json]:
        """Yield the events of one watch request with these list options."""

    @abstractmethod
    def pod_warnings(self) -> list[Json]: ...

    @abstractmethod
    def log(self, workflow: str, pod: str, follow: bool, since: datetime | None) -> Iterator[str]:
        """Yield the main container's lines, each after its timestamp. Some may be older than `since`."""

    @abstractmethod
    def is_running(self, workflow: str, node_id: str, pod: str) -> bool: ...


class Kubernetes(Way):
    def path(self, name: str | None = None) -> str:
        return f"/apis/argoproj.io/v1alpha1/namespaces/{segment(self.namespace)}/workflows{_tail(name)}"

    def core_path(self, resource: str, name: str | None = None, namespace: str | None = None) -> str:
        return f"/api/v1/namespaces/{segment(namespace or self.namespace)}/{resource}{_tail(name)}"

    def read(self, resource: str, name: str, namespace: str | None = None, **request: Any) -> Json | None:
        """Return an object of the core group, or None if there is none."""
        try:
            return self.transport.json(f"get {resource}", "GET", self.core_path(resource, name, namespace), **request)
        except Refused as error:
            if error.status == 404:
                return None
            raise

    def read_all(self, resource: str, namespace: str | None = None, **request: Any) -> list[Json]:
        path = self.core_path(resource, None, namespace)
        return self.transport.json(f"list {resource}", "GET", path, **request)["items"] or []

    def create(self, manifest: Json, dry_run: bool) -> Json:
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return self.transport.json("create workflows", "POST", self.path(), query=query, body=manifest)

    def select(self, labels: str) -> list[Json]:
        found: list[Json] = []
        query = {"labelSelector": labels, "limit": 50}
        while True:
            page = self.transport.json("list workflows", "GET", self.path(), query=query)
            found += map(_summary, page["items"])
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    def stop(self, name: str) -> None:
        patch = {"spec": {"shutdown": "Stop"}}
        self.transport.json("patch workflows", "PATCH", self.path(name), body=patch, headers=_MERGE)

    def supply(self, name: str, node_id: str, output: str, value: str) -> None:
        workflow = self.get(name)
        nodes = expanded_nodes(workflow["status"])
        outputs = {"parameters": [{"name": output, "value": value}]}
        if nodes[node_id].get("phase") != "Running":
            if nodes[node_id].get("outputs") == outputs:  # A repeated request finds its own first attempt.
                return
            raise ClusterError(f"The run {name} no longer waits for this answer. It got another, or it has ended.")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        nodes[node_id].update(phase="Succeeded", finishedAt=now, outputs=outputs)
        packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
        status = (
            {"compressedNodes": packed}
            if "compressedNodes" in workflow["status"]
            else {"nodes": {node_id: nodes[node_id]}}
        )
        patch = {"metadata": {"resourceVersion": workflow["metadata"]["resourceVersion"]}, "status": status}
        try:
            self.transport.json("patch workflows", "PATCH", self.path(name), body=patch, headers=_MERGE)
        except Refused as error:
            if error.status != 409:
                raise
            self.supply(name, node_id, output, value)  # The controller wrote in between.

    def changes(self, options: Mapping[str, object], timeout: float) -> Iterator[Json]:
        query = {"watch": "true", **options}
        for line in self.transport.lines("watch workflows", self.path(), query=query, timeout=timeout):
            event = self.transport.parse(line)
            if event["type"] == "ERROR":
                raise self.transport.error("watch workflows", event["object"]["code"], event["object"]["message"])
            yield event

    def pod_warnings(self) -> list[Json]:
        return self.read_all("events", query={"fieldSelector": POD_WARNINGS}, retry=False)

    def log(self, workflow: str, pod: str, follow: bool, since: datetime | None) -> Iterator[str]:
        query = {"container": "main", "timestamps": "true", "follow": str(follow).lower()}
        if since:
            query["sinceTime"] = since.isoformat()
        for line in self.transport.lines("get pods/log", f"{self.core_path('pods', pod)}/log", query=query):
            yield line.decode(errors="replace")

    def is_running(self, workflow: str, node_id: str, pod: str) -> bool:
        containers = (self.read("pods", pod) or {}).get("status", {}).get("containerStatuses", [])
        return any(each["name"] == "main" and "running" in each["state"] for each in containers)


class ArgoServer(Way):
    def path(self, name: str | None = None) -> str:
        return f"/api/v1/workflows/{segment(self.namespace)}{_tail(name)}"

    def create(self, manifest: Json, dry_run: bool) -> Json:
        # The server drops fields that it does not know. Its echo of a manifest shows which.
        echo = {"workflow": manifest, "createOptions": {"dryRun": ["All"]}}
        understood = self.transport.json("create workflows", "POST", self.path(), body=echo)
        if unknown := [*_dropped(manifest.get("spec"), understood.get("spec"), "spec")]:
            raise ClusterError(f"Argo Server does not know the field {', '.join(unknown)}. Correct or remove it.")
        body = {"workflow": manifest, "serverDryRun": dry_run}
        return self.transport.json("create workflows", "POST", self.path(), body=body)

    def select(self, labels: str) -> list[Json]:
        query = {"listOptions.labelSelector": labels, "fields": "-items.spec,items.status.nodes"}
        items = self.transport.json("list workflows", "GET", self.path(), query=query).get("items")
        return [_summary(item) for item in items or []]

    def stop(self, name: str) -> None:
        self.transport.json("patch workflows", "PUT", f"{self.path(name)}/stop", body={})

    def supply(self, name: str, node_id: str, output: str, value: str) -> None:
        body = {
            "nodeFieldSelector": f"id={node_id}",
            "phase": "Succeeded",
            "outputParameters": json.dumps({output: value}),
        }
        self.transport.json("update workflows", "PUT", f"{self.path(name)}/set", body=body)

    def changes(self, options: Mapping[str, object], timeout: float) -> Iterator[Json]:
        query = {f"listOptions.{key}": value for key, value in options.items()}
        return self._results("watch workflows", f"/api/v1/workflow-events/{segment(self.namespace)}", query, timeout)

    def pod_warnings(self) -> list[Json]:
        query = {"listOptions.fieldSelector": POD_WARNINGS, "listOptions.timeoutSeconds": 1}
        return [*self._results("watch events", f"/api/v1/stream/events/{segment(self.namespace)}", query, 5)]

    def log(self, workflow: str, pod: str, follow: bool, since: datetime | None) -> Iterator[str]:
        options = {"container": "main", "timestamps": "true", "follow": str(follow).lower()}
        query = {"podName": pod, **{f"logOptions.{key}": value for key, value in options.items()}}
        # The server cannot take a time to start from, so every request gives the log from its beginning.
        # It follows until the whole workflow ends, so only silence hints that this pod has.
        for entry in self._results("get pods/log", f"{self.path(workflow)}/log", query, 5 if follow else 60):
            yield entry.get("content", "")

    def is_running(self, workflow: str, node_id: str, pod: str) -> bool:
        nodes = (self.get(workflow).get("status") or {}).get("nodes") or {}
        return bool(nodes.get(node_id, {}).get("phase") == "Running")

    def _results(self, action: str, path: str, query: Mapping[str, object], timeout: float) -> Iterator[Json]:
        # An error before the first result is the reply's own status, and a later one is a line.
        with suppress(WatchEnded):
            for line in self.transport.lines(action, path, query=query, timeout=timeout):
                reply = self.transport.parse(line)
                if error := reply.get("error"):
                    raise self.transport.error(action, error.get("http_code", 500), error.get("message", ""))
                yield reply["result"]


def expanded_nodes(status: Json) -> Json:
    packed = base64.b64decode(status.get("compressedNodes", ""))
    return json.loads(gzip.decompress(packed)) if packed.startswith(b"\x1f\x8b") else status.get("nodes") or {}


def segment(name: str) -> str:
    """Quote a name for a URL's path, refusing one that would address the whole collection instead."""
    if not name.strip(".") or "/" in name:
        raise ClusterError(f"{name!r} is not a Kubernetes name. Use lower-case letters, digits, '-' and '.'.")
    return quote(name)


def _tail(name: str | None) -> str:
    return "" if name is None else f"/{segment(name)}"


def _summary(workflow: Json) -> Json:
    status = workflow.get("status") or {}
    kept = ("phase", "message", "progress", "startedAt", "finishedAt")
    return {"metadata": workflow["metadata"], "status": {key: status[key] for key in kept if status.get(key)}}


def _dropped(sent: object, echoed: object, place: str) -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(echoed, dict):
        for key, value in sent.items():
            if key in echoed:
                yield from _dropped(value, echoed[key], f"{place}.{key}")
            elif value:  # Go leaves out empty values of the fields that it does know.
                yield f"{place}.{key}"
    elif isinstance(sent, list) and isinstance(echoed, list):
        for index, (item, echo) in enumerate(zip(sent, echoed, strict=False)):
            yield from _dropped(item, echo, f"{place}[{index}]")
