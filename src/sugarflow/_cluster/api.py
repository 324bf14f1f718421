"""Workflows on a cluster, the same through Kubernetes and through Argo Server."""

from __future__ import annotations

import builtins
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

from .._errors import ClusterError
from . import pods
from .settings import Cluster
from .transport import Json, Outage, Refused, Transport, Unavailable
from .ways import ArgoServer, Kubernetes, Way, expanded_nodes

HEARTBEAT_SECONDS = 5
OUTAGE_SECONDS = 300.0

COMPLETED = "workflows.argoproj.io/completed"
INSTANCE_ID = "workflows.argoproj.io/controller-instanceid"
_UNFINISHED = ("Pending", "Running")
SUBMISSION = "sugarflow/submission"
# Kubernetes' own alphabet for generated names, which cannot spell words.
SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def connect(cluster: Cluster | None = None) -> Api:
    """Find the address and credentials. Nothing is sent until the first request."""
    cluster = cluster or Cluster()
    transport = Transport(cluster)
    return Api(cluster, ArgoServer(transport) if transport.login.is_argo_server else Kubernetes(transport))


class Api:
    """The workflows of one namespace. Threads may share it."""

    def __init__(self, cluster: Cluster, way: Way) -> None:
        self.cluster = cluster
        self.way = way
        self.namespace = way.namespace

    def create(self, manifest: Json, *, dry_run: bool = False) -> Json:
        """Start a workflow exactly once, even if a reply is lost. Unknown fields are refused."""
        given = with_instance(manifest.get("metadata", {}), os.environ.get("ARGO_INSTANCEID"))
        submission = secrets.token_hex(8)
        metadata = {**given, "annotations": {**given.get("annotations", {}), SUBMISSION: submission}}
        while True:
            name = given.get("name") or _generated_name(given.get("generateName", "workflow-"))
            try:
                return _expanded(self.way.create({**manifest, "metadata": {**metadata, "name": name}}, dry_run))
            except Refused as error:
                if error.status == 404:
                    raise ClusterError(f"{error} Check that the namespace exists and Argo is installed.") from None
                if error.status != 409:
                    raise
            # A repeated request finds the name taken by its own first attempt.
            existing = self.get(name)
            if existing["metadata"].get("annotations", {}).get(SUBMISSION) == submission:
                return existing
            if given.get("name"):
                raise ClusterError(f"The run {name} already exists in {self.namespace!r}. Delete it or use a new name.")

    def get(self, name: str) -> Json:
        """Return the workflow. It always has `status.nodes`, which is empty at first."""
        try:
            return _expanded(self.way.get(name))
        except Refused as error:
            if error.status != 404:
                raise
            place = f"the namespace {self.namespace!r} at {self.way.transport.login.url}"
            raise Refused(f"There is no run {name} in {place}. Check the name and the namespace.", 404) from None

    def watch(self, name: str) -> Iterator[Json]:
        """Yield the workflow now, at each change and every few seconds, even in an outage, until it is complete."""
        workflow = self.get(name)
        yield workflow
        uid, version = workflow["metadata"]["uid"], workflow["metadata"].get("resourceVersion", "")
        outage = Outage(OUTAGE_SECONDS)
        while not is_complete(workflow):
            options = {
                "fieldSelector": f"metadata.name={name}",
                "resourceVersion": version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": HEARTBEAT_SECONDS,
            }
            began = time.monotonic()
            try:
                # A watch from the present says nothing of a run that is gone, or that only Argo's archive still has.
                if not version and is_complete(latest := self.get(name)) and latest["metadata"]["uid"] == uid:
                    yield latest
                    return
                for event in self.way.changes(options, timeout=HEARTBEAT_SECONDS + 15):
                    outage.end()
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    if event["type"] == "BOOKMARK":
                        continue
                    if metadata["uid"] != uid or (event["type"] == "DELETED" and not is_complete(event["object"])):
                        raise self._deleted(name)
                    workflow = _expanded(event["object"])
                    yield workflow
                    if is_complete(workflow):
                        return
            except Unavailable as error:
                outage.wait(error)
            except Refused as error:
                if error.status == 404:
                    raise self._deleted(name) from None
                # Argo Server reports an expired version as 400, and its own trouble with Kubernetes as 500.
                if error.status not in ((400, 410, 500) if version else (500,)):
                    raise
                version = ""
                outage.wait(error)
            else:
                outage.end()
                # A proxy that ends every watch at once must not turn this into a busy loop.
                time.sleep(max(0, began + 1 - time.monotonic()))
            yield workflow

    def why_stuck(self, workflow: Json) -> builtins.list[str]:
        """Say in sentences what keeps the run from going on, if anything does."""
        return pods.find_trouble(self.way, workflow)

    def list(self, labels: str) -> builtins.list[Json]:
        """Return the metadata and a brief status of the workflows that match a label selector, newest first."""
        return sorted(self.way.select(labels), key=lambda each: each["metadata"]["creationTimestamp"], reverse=True)

    def stop(self, name: str) -> None:
        """Kill the running pods and run the exit handlers. A finished run is left as it is."""
        try:
            if not _has_finished(self.get(name)):
                self.way.stop(name)
        except Refused:
            # Argo Server refuses to stop a run that has finished in the meantime.
            if not _has_finished(self.get(name)):
                raise

    def delete(self, name: str) -> None:
        """Delete the workflow and its pods, if it exists."""
        try:
            self.way.delete(name)
        except Refused as error:
            if error.status != 404:
                raise

    def logs(self, workflow: Json, node_id: str, *, follow: bool = False) -> Iterator[str]:
        """Yield what a pod node printed, without line ends. A pod that is gone or has not started gives nothing."""
        return pods.read_log(self.way, workflow, node_id, follow)

    def has_late_cleanups(self, workflow: Json) -> bool:
        """Argo may end a stopped run before a cleanup's pod starts. This gives such nodes the phases of their pods."""
        late = [
            it for it in workflow["status"]["nodes"].values() if it["type"] == "Pod" and it.get("phase") in _UNFINISHED
        ]
        if not isinstance(self.way, Kubernetes):
            return False
        for node in late:
            pod = self.way.read("pods", pods.pod_name(workflow, node))
            node["phase"] = pod["status"]["phase"] if pod else "Failed"
        return any(node["phase"] in _UNFINISHED for node in late)

    def exists(self, resource: str, name: str) -> bool | None:
        """Say whether the namespace has an object, such as one of its "secrets", or None if that cannot be known."""
        if isinstance(self.way, Kubernetes):
            metadata_only = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
            with suppress(Refused):
                return self.way.read(resource, name, headers=metadata_only) is not None
        return None

    def _deleted(self, name: str) -> ClusterError:
        return ClusterError(f"The run {name} was deleted from {self.namespace!r} before it finished. Submit it again.")


def with_instance(metadata: Json, instance: str | None) -> Json:
    """Label an object for a controller instance, which sees no others."""
    return {**metadata, "labels": {INSTANCE_ID: instance, **metadata.get("labels", {})}} if instance else metadata


def _generated_name(prefix: str) -> str:
    # The name is also a label's value, which has at most 63 characters.
    return prefix[:58] + "".join(secrets.choice(SUFFIX_LETTERS) for _ in range(5))


def is_complete(workflow: Json) -> bool:
    return bool(workflow["metadata"].get("labels", {}).get(COMPLETED) == "true")


def _has_finished(workflow: Json) -> bool:
    return workflow["status"].get("phase") in ("Succeeded", "Failed", "Error")


def _expanded(workflow: Json) -> Json:
    status = workflow["status"] = workflow.get("status") or {}
    status["nodes"], packed = expanded_nodes(status), status.pop("compressedNodes", "")
    if not status["nodes"] and (packed or status.get("offloadNodeStatusVersion")):
        form = "compressed with something other than gzip" if packed else "in Argo's database"
        raise ClusterError(
            f"The steps of {workflow['metadata']['name']} are {form}, so only Argo Server can read them. "
            "Set ARGO_SERVER or pass Cluster(server=...)."
        )
    return workflow
