"""`sugarflow doctor`: whether a cluster is ready, and the fix for each thing that is not."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from .._cluster.api import connect
from .._cluster.run import ClusterRun
from .._cluster.settings import Cluster
from .._cluster.ways import Kubernetes
from .._errors import ClusterError, SugarflowError
from .._outside.ready import ready_op
from .._render import LABEL, manifest_of
from .._run import Run, RunFailed
from .._runtime.probe import check
from .._workflow import Workflow
from .common import cluster_options, json_option
from .printing import print_json

_SUPPORTED = (3, 6), (4, 1)
_NEEDED = [
    *((verb, "argoproj.io", "workflows", "") for verb in ("create", "get", "list", "watch", "patch")),
    ("list", "", "pods", ""),
    ("get", "", "pods", "log"),
]
_CLASHING_DEFAULTS = {
    "podSpecPatch": "The controller has a default podSpecPatch, which the one with sugarflow's runtime replaces. "
    'Repeat it in each workflow, as argo={"template": {"podSpecPatch": ...}}.',
    "retryStrategy": "The controller has a default retryStrategy, which repeats whole blocks and final failures. "
    'Turn it off in each workflow, with argo={"spec": {"retryStrategy": {"limit": "0"}}}.',
}


class _Doctor:
    def __init__(self, cluster: Cluster | None, patience: float) -> None:
        self.cluster, self.patience = cluster, patience
        self.runs: list[Run[Any]] = []

    def connection(self) -> str:
        self.api = connect(self.cluster)
        self.api.list(LABEL + "=doctor")
        return f"{self.api.way.transport.login.url}, namespace {self.api.namespace}"

    def permissions(self) -> str:
        if not isinstance(self.api.way, Kubernetes):
            return "Argo Server does not tell; the run below tries them"
        denied = []
        for verb, group, resource, below in _NEEDED:
            asked = {
                "namespace": self.api.namespace,
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": below,
            }
            path, body = (
                "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                {"spec": {"resourceAttributes": asked}},
            )
            if not self.api.way.transport.json("review your access", "POST", path, body=body)["status"]["allowed"]:
                denied.append(f"{verb} {resource}{'/' * bool(below)}{below}")
        if denied:
            raise SugarflowError(f"You may not {', '.join(denied)}. Ask for the role in manifests/submitter.yaml.")
        return "you may submit, watch and stop runs, and read their logs"

    def run(self) -> str:
        self._finish(None)
        return "a pod of the default image ran and reported its result"

    def version(self) -> str:
        way = self.api.way
        if isinstance(way, Kubernetes):  # Only its executor says which release the controller is.
            pod = way.read_all("pods", query={"labelSelector": f"workflows.argoproj.io/workflow={self.runs[0].name}"})[
                0
            ]
            containers = [it["name"] for it in pod["spec"]["containers"] if it["name"] != "main"]
            path = way.core_path("pods", pod["metadata"]["name"]) + "/log"
            text = b" ".join(way.transport.lines("get pods/log", path, query={"container": containers[0]})).decode(
                errors="replace"
            )
        else:
            text = "version=" + way.transport.json("get the version", "GET", "/api/v1/version")["version"]
        found = re.search(r'version"?[=:]"?v(\d+)\.(\d+)(\.\d+)', text)
        if found and not _SUPPORTED[0] <= (int(found[1]), int(found[2])) <= _SUPPORTED[1]:
            raise SugarflowError(
                f"Argo {found[1]}.{found[2]}{found[3]} is not supported. Install a release from 3.6 to 4.1."
            )
        return f"Argo {found[1]}.{found[2]}{found[3]}" if found else "this build of Argo does not say"

    def defaults(self) -> str:
        """The controller writes its `workflowDefaults` into the spec of each run, here of one without a pod."""
        spec = {"entrypoint": "main", "templates": [{"name": "main", "suspend": {"duration": "0"}}]}
        run: Run[Any] = Run(ClusterRun(self.api, self.api.create(manifest_of("doctor", spec, {}))))
        self.runs.append(run)
        with suppress(RunFailed, TimeoutError):
            run.wait(self.patience)
        spec = self.api.get(run.name)["spec"]
        if clashes := [advice for field, advice in _CLASHING_DEFAULTS.items() if field in spec]:
            raise SugarflowError(" ".join(clashes))
        return "none of the controller's workflowDefaults clash"

    def store(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            sent = Path(folder, "doctor.txt")
            sent.write_text(folder)
            if self._finish(sent).read_text() != folder:
                raise SugarflowError(
                    "A file came back changed. Check that Store(...) names the namespace's own bucket."
                )
        return "a file went to a pod and came back"

    def _finish(self, file: Path | None) -> Any:
        with Workflow("doctor") as workflow:
            workflow.output("result", ready_op(check, "check", result=None if file else ["None"])(file))
        self.runs.append(run := workflow.submit(cluster=self.cluster))
        run._backend.warn = str  # type: ignore[attr-defined]
        try:
            return run.wait(self.patience).result
        except TimeoutError:
            raise SugarflowError(
                " ".join(run._backend.trouble())
                or f"A tiny run took over {self.patience:g} s. Look at the controller's log."
            ) from None
        except RunFailed as error:
            fix = " Apply manifests/pods.yaml to the namespace." * ("workflowtaskresults" in str(error))
            raise SugarflowError(" ".join(str(error).split()) + fix) from None


@click.command()
@click.option("--timeout", default=120.0, show_default=True, help="Seconds to wait for each tiny run.")
@json_option
@cluster_options
def doctor(timeout: float, as_json: bool, cluster: Cluster | None) -> None:
    """Check the connection, permissions, Argo's version and defaults, and the artifact store, with tiny runs."""
    examiner = _Doctor(cluster, timeout)
    results: dict[str, Any] = {}
    checks: list[tuple[str, Callable[[], str], str | None]] = [
        ("connection", examiner.connection, None),
        ("permissions", examiner.permissions, "connection"),
        ("run", examiner.run, "connection"),
        ("version", examiner.version, "run"),
        ("defaults", examiner.defaults, "run"),
        ("store", examiner.store, "run"),
    ]
    try:
        for name, examine, needs in checks:
            try:
                ready = needs is None or results[needs]["status"] == "ok"
                results[name] = {
                    "status": "ok" if ready else "skipped",
                    "detail": examine() if ready else f"it needs the {needs}",
                }
            except SugarflowError as error:
                results[name] = {"status": "failed", "detail": str(error)}
            if not as_json:
                print(f"{results[name]['status']:<8} {name:<12} {results[name]['detail']}", flush=True)
    finally:
        for run in examiner.runs:
            with suppress(ClusterError):
                examiner.api.delete(run.name)
    if as_json:
        print_json(results)
    sys.exit(any(result["status"] != "ok" for result in results.values()))
