"""The commands that start or check a workflow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from .._errors import SugarflowError, WorkflowError
from .._workflow import Workflow
from .common import cluster_options, follow, input_options, inputs_for, json_option, say, transfers_shown
from .loading import one_workflow, workflows_in
from .printing import print_json, print_outputs

if TYPE_CHECKING:
    from .._cluster.settings import Cluster
    from .._run import Run

Pairs = tuple[str, ...]
_no_cache = click.option(
    "--no-cache", "cache", is_flag=True, flag_value=False, default=True, help="Run cached ops afresh."
)
_wait = click.option("--wait", is_flag=True, help="Wait for a cluster run to end, and print its outputs.")
_fuse = click.option("--fuse", is_flag=True, help="On a cluster, run all the steps in one pod.")
_redirect = click.option(
    "--redirect", multiple=True, metavar="PREFIX=DIR", help="Locally, use a folder for remote data under PREFIX."
)


def _inputs(workflow: Workflow, pairs: Pairs, file: str | None, *, resumed: bool = False) -> dict[str, Any]:
    graph = workflow._graph()
    required = [] if resumed else [name for name in graph.inputs if name not in graph.defaults]
    try:
        return inputs_for({name: ref._shape for name, ref in graph.inputs.items()}, required, pairs, file)
    except SugarflowError:
        workflow.validate()  # A mistake in the workflow comes first.
        raise


def _run_here(workflow: Workflow, inputs: dict[str, Any], redirect: Pairs, as_json: bool, **options: Any) -> None:
    if not all("=" in pair for pair in redirect):
        raise click.UsageError("Write --redirect as PREFIX=DIR, such as s3://bucket/data=./samples.")
    with redirect_stdout(sys.stderr):
        runner = workflow._local(inputs, {**options, "redirect": dict(pair.rsplit("=", 1) for pair in redirect)})  # type: ignore[typeddict-item]
        say(f"Run {runner.run.name}")
        if options.get("inline"):
            runner.execute()
        else:
            from .progress import Progress

            with Progress(runner.run.name, runner.asker.busy) as progress:
                runner.listener, runner.echo = progress.add, progress.echo
                runner.execute()
    print_outputs(runner.run.outputs, as_json)


def _run_there(start: Callable[[], Run[Any]], wait: bool, as_json: bool) -> None:
    with redirect_stdout(sys.stderr), transfers_shown():
        started = start()
    if not wait:
        return print_json({"name": started.name}) if as_json else print(started.name)
    say(f"Run {started.name}")
    follow(started)
    with transfers_shown():
        outputs = dict(started.outputs)
    return print_outputs(outputs, as_json)


@click.command()
@click.argument("target")
@input_options
@click.option("--inline", is_flag=True, help="Run the steps in this process, for a debugger.")
@_no_cache
@_redirect
@json_option
def run(
    target: str, pairs: Pairs, inputs_file: str | None, inline: bool, cache: bool, redirect: Pairs, as_json: bool
) -> None:
    """Run a workflow on this machine, and print its outputs."""
    with redirect_stdout(sys.stderr):
        workflow = one_workflow(target)
        inputs = _inputs(workflow, pairs, inputs_file)
    _run_here(workflow, inputs, redirect, as_json, inline=inline, cache=cache)


@click.command()
@click.argument("target", required=False)
@click.option("--from", "deployed", metavar="NAME", help="Run the deployed workflow of this name, in place of TARGET.")
@input_options
@_wait
@_fuse
@_no_cache
@json_option
@cluster_options
def submit(
    target: str | None,
    deployed: str | None,
    pairs: Pairs,
    inputs_file: str | None,
    wait: bool,
    fuse: bool,
    cache: bool,
    as_json: bool,
    cluster: Cluster | None,
) -> None:
    """Start a workflow on a cluster, and print the run's name."""
    if bool(target) == bool(deployed) or (deployed and (fuse or not cache)):
        raise click.UsageError(
            "Give either TARGET or --from NAME. A deployed workflow takes neither --fuse nor --no-cache."
        )

    def start() -> Run[Any]:
        if target:
            workflow = one_workflow(target)
            return workflow.submit(_inputs(workflow, pairs, inputs_file), cluster=cluster, fuse=fuse, cache=cache)
        from .._cluster.api import connect
        from .._cluster.deployed import submit_from

        name = str(deployed).rpartition("/")[2].replace("_", "-")  # Also as `argo` or Python spells it.
        return submit_from(
            connect(cluster), name, lambda shapes, required: inputs_for(shapes, required, pairs, inputs_file)
        )

    _run_there(start, wait, as_json)


@click.command()
@click.argument("name")
@click.argument("target", required=False)
@click.option(
    "--keep", multiple=True, metavar="PATTERN", help="Reuse the steps with these paths, even if they changed."
)
@click.option("--rerun", multiple=True, metavar="PATTERN", help="Run the steps with these paths again.")
@input_options
@_wait
@_fuse
@_no_cache
@_redirect
@json_option
@cluster_options
def resume(
    name: str,
    target: str | None,
    pairs: Pairs,
    inputs_file: str | None,
    wait: bool,
    fuse: bool,
    redirect: Pairs,
    as_json: bool,
    cluster: Cluster | None,
    **reuse: Any,
) -> None:
    """Run again where the run NAME ran, with today's code, reusing the steps that succeeded and have not changed.

    TARGET is by default the file that it was started from. Its inputs stay, but for those given here.
    """
    from .._local.store import StoredRun
    from .._runs import attach

    earlier = attach(name, cluster=cluster)._backend
    if not (target := target or earlier.source()):
        raise SugarflowError(
            f"The run {name} does not say which file it came from. Add that: sugarflow resume {name} FILE"
        )
    with redirect_stdout(sys.stderr):
        workflow = one_workflow(target)
        inputs = _inputs(workflow, pairs, inputs_file, resumed=True)
    if isinstance(earlier, StoredRun):
        _run_here(workflow, inputs, redirect, as_json, resume=name, **reuse)
    else:
        _run_there(lambda: workflow.submit(inputs, cluster=cluster, fuse=fuse, resume=name, **reuse), wait, as_json)


@click.command()
@click.argument("targets", nargs=-1, required=True)
@click.option(
    "--cluster", "ask", is_flag=True, help="Add the server's dry run, and check that secrets and claims exist."
)
@json_option
@cluster_options
def validate(targets: tuple[str, ...], ask: bool, as_json: bool, cluster: Cluster | None) -> None:
    """Report every problem in workflows, without running them. A target may also be a folder."""
    found, errors = [], []
    with redirect_stdout(sys.stderr):
        try:
            found = workflows_in(targets)
        except WorkflowError as error:
            errors.append(error)
        for workflow in found:
            try:
                _validate(workflow, ask or cluster is not None, cluster)
            except WorkflowError as error:
                errors.append(error)
    if as_json:
        print_json({"problems": [problem for error in errors for problem in error.problems]})
    else:
        print("\n".join(map(str, errors)) or f"No problems in {', '.join(workflow.name for workflow in found)}.")
    sys.exit(2 if errors else 0)


def _validate(workflow: Workflow, ask: bool, cluster: Cluster | None) -> None:
    from .._render import rendered

    checked = workflow._checked(cluster=True)
    manifest = rendered(checked, as_submitted=True).manifests[0]
    if ask:
        from .._cluster.preflight import preflight

        problems, unchecked = preflight(checked, manifest, cluster)
        if unchecked:
            say(f"You may not read {', '.join(unchecked)}, so that was not checked.")
        if problems:
            raise WorkflowError(problems, workflow.name)
