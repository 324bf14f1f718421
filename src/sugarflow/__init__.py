"""Typed Python functions as workflows that run the same on a laptop and on Argo Workflows."""

TYPE_CHECKING = False  # Importing `typing` for this would take longer than all the rest.
if TYPE_CHECKING:
    from ._cluster.settings import Cluster, Store
    from ._download import download_artifact
    from ._errors import ClusterError, Problem, SugarflowError, WorkflowError
    from ._graph.branches import merge, not_, otherwise, when
    from ._graph.flow import catch, cleanup, each, fmt, loop, successes
    from ._graph.maps import argo_range
    from ._graph.step import Step, upload_artifact
    from ._ops.building import GLOBAL_CONTEXT
    from ._ops.codecs import NestedDict, Pickled
    from ._ops.op import OP, PythonOPTemplate, op
    from ._ops.options import Retry, Schedule, Secret, Semaphore, Volume, Webhook
    from ._ops.static import Op
    from ._outside.approvals import approval
    from ._outside.data import list_remote, publish, remote
    from ._outside.existing import existing_template
    from ._outside.http import HttpResponse, http
    from ._outside.resources import resource
    from ._outside.services import service
    from ._run import Run, RunFailed, StepRun
    from ._runs import attach
    from ._runtime.api import Context, Failure, FatalError, Outcome, TransientError, context
    from ._runtime.commands import CommandError, command, shell
    from ._runtime.dispatcher import Dispatcher
    from ._runtime.executor import Executor
    from ._runtime.markers import OPIO, Artifact, BigParameter, OPIOSign, Parameter
    from ._runtime.objects import register_codec
    from ._runtime.ray_jobs import Ray
    from ._workflow import Workflow, workflow
else:
    from ._names import __dir__, __getattr__  # noqa: F401

__all__ = [
    "GLOBAL_CONTEXT",
    "OP",
    "OPIO",
    "Artifact",
    "BigParameter",
    "Cluster",
    "ClusterError",
    "CommandError",
    "Context",
    "Dispatcher",
    "Executor",
    "Failure",
    "FatalError",
    "HttpResponse",
    "NestedDict",
    "OPIOSign",
    "Op",
    "Outcome",
    "Parameter",
    "Pickled",
    "Problem",
    "PythonOPTemplate",
    "Ray",
    "Retry",
    "Run",
    "RunFailed",
    "Schedule",
    "Secret",
    "Semaphore",
    "Step",
    "StepRun",
    "Store",
    "SugarflowError",
    "TransientError",
    "Volume",
    "Webhook",
    "Workflow",
    "WorkflowError",
    "approval",
    "argo_range",
    "attach",
    "catch",
    "cleanup",
    "command",
    "context",
    "download_artifact",
    "each",
    "existing_template",
    "fmt",
    "http",
    "list_remote",
    "loop",
    "merge",
    "not_",
    "op",
    "otherwise",
    "publish",
    "register_codec",
    "remote",
    "resource",
    "service",
    "shell",
    "successes",
    "upload_artifact",
    "when",
    "workflow",
]
