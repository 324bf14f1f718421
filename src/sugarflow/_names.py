"""Public names are imported when they are first used, so that a program loads only the parts that it needs."""

_MODULES = {
    "_cluster.settings": "Cluster Store",
    "_download": "download_artifact",
    "_errors": "ClusterError Problem SugarflowError WorkflowError",
    "_graph.branches": "merge not_ otherwise when",
    "_graph.flow": "catch cleanup each fmt loop successes",
    "_graph.maps": "argo_range",
    "_graph.step": "Step upload_artifact",
    "_ops.building": "GLOBAL_CONTEXT",
    "_ops.codecs": "NestedDict Pickled",
    "_ops.op": "OP PythonOPTemplate op",
    "_ops.options": "Retry Schedule Secret Semaphore Volume Webhook",
    "_ops.static": "Op",
    "_outside.approvals": "approval",
    "_outside.data": "list_remote publish remote",
    "_outside.existing": "existing_template",
    "_outside.http": "HttpResponse http",
    "_outside.resources": "resource",
    "_outside.services": "service",
    "_run": "Run RunFailed StepRun",
    "_runs": "attach",
    "_runtime.api": "Context Failure FatalError Outcome TransientError context",
    "_runtime.commands": "CommandError command shell",
    "_runtime.executor": "Executor",
    "_runtime.dispatcher": "Dispatcher",
    "_runtime.ray_jobs": "Ray",
    "_runtime.markers": "OPIO Artifact BigParameter OPIOSign Parameter",
    "_runtime.objects": "register_codec",
    "_workflow": "Workflow workflow",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_FROM_DFLOW = {
    "Steps": "a function under @workflow, which other workflows can call",
    "DAG": "a function under @workflow, which other workflows can call",
    "Task": "Step, or a plain call of the op",
    "Slices": "some_op.map(xs), or each(fn, xs)",
    "argo_sequence": "argo_range(start, stop)",
    "argo_len": "some_op.map(xs), which needs no length",
    "if_expression": "when(), otherwise() and merge()",
    "InputParameter": "the parameters of a @workflow, or wf.input()",
    "InputArtifact": "a Path parameter of a @workflow, or wf.input()",
    "OutputParameter": "the result of a @workflow, or wf.output()",
    "OutputArtifact": "the result of a @workflow, or wf.output()",
    "ShellOPTemplate": "shell() inside an op with command_image=",
    "S3Artifact": "remote(uri)",
    "DispatcherExecutor": "executor=Dispatcher(...)",
    "config": "Cluster(...)",
}


def __getattr__(name: str) -> object:
    if name in _FROM_DFLOW:
        raise ImportError(f"sugarflow has no {name}. In its place, use {_FROM_DFLOW[name]}.")
    if name not in _HOMES:
        raise AttributeError(f"module 'sugarflow' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], globals(), fromlist=[name], level=1), name)


def __dir__() -> list[str]:
    return list(_HOMES)
