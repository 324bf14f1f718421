"""Typed Python functions as workflows that run the same on a laptop and on Argo Workflows."""

from ._cluster.settings import Cluster, Store
from ._download import download_artifact
from ._errors import ClusterError, Problem, SugarflowError, WorkflowError
from ._graph.branches import merge, not_, otherwise, when
from ._graph.flow import catch, cleanup, each, fmt, loop, successes
from ._graph.maps import argo_range
from ._graph.step import Step, upload_artifact
from ._ops.building import GLOBAL_CONTEXT
from ._ops.op import OP, PythonOPTemplate, op
from ._ops.options import Retry, Schedule, Secret, Semaphore, Volume, Webhook
from ._ops.static import Op
from ._run import Run, RunFailed, StepRun
from ._runs import attach
from ._runtime.api import Context, Failure, FatalError, Outcome, TransientError, context
from ._runtime.markers import OPIO, Artifact, BigParameter, OPIOSign, Parameter
from ._workflow import Workflow, workflow

__all__ = [
    "GLOBAL_CONTEXT",
    "OP",
    "OPIO",
    "Artifact",
    "BigParameter",
    "Cluster",
    "ClusterError",
    "Context",
    "Failure",
    "FatalError",
    "OPIOSign",
    "Op",
    "Outcome",
    "Parameter",
    "Problem",
    "PythonOPTemplate",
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
    "argo_range",
    "attach",
    "catch",
    "cleanup",
    "context",
    "download_artifact",
    "each",
    "fmt",
    "loop",
    "merge",
    "not_",
    "op",
    "otherwise",
    "successes",
    "upload_artifact",
    "when",
    "workflow",
]
