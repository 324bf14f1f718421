"""The commands that take a workflow."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from .._errors import WorkflowError
from .common import cluster_options, follow, input_options, inputs_for, json_option, say
from .loading import one_workflow, workflows
from .printing import print_json, print_outputs

if TYPE_CHECKING:
    from .._cluster.settings import Cluster


@click.command()
@click.argument("target")
@input_options
@click.option("--inline", is_flag=True, help="Run the steps in this process, for a debugger.")
@json_option
def run(target: str, pairs: tuple[str, ...], inputs_file: str | None, inline: bool, as_json: bool) -> None:
    """Run a workflow on this machine, and print its outputs."""
    from .progress import Progress

    with redirect_stdout(sys.stderr):
        workflow = one_workflow(target)
        runner = workflow._local(inputs_for(workflow, pairs, inputs_file), inline, None)
        say(f"Run {runner.run.name}")
        if inline:
            runner.execute()
        else:
            with Progress(runner.run.name) as progress:
                runner.listener, runner.echo = progress.add, progress.echo
                runner.execute()
    print_outputs(runner.run.outputs, as_json)


@click.command()
@click.argument("target")
@input_options
@click.option("--wait", is_flag=True, help="Wait for the run to end, and print its outputs.")
@click.option("--fuse", is_flag=True, help="Run all the steps in one pod.")
@json_option
@cluster_options
def submit(
    target: str,
    pairs: tuple[str, ...],
    inputs_file: str | None,
    wait: bool,
    fuse: bool,
    as_json: bool,
    cluster: Cluster | None,
) -> None:
    """Start a workflow on a cluster, and print the run's name."""
    with redirect_stdout(sys.stderr):
        workflow = one_workflow(target)
        started = workflow.submit(inputs_for(workflow, pairs, inputs_file), cluster=cluster, fuse=fuse)
    if not wait:
        return print_json({"name": started.name}) if as_json else print(started.name)
    say(f"Run {started.name}")
    follow(started)
    return print_outputs(started.outputs, as_json)


@click.command()
@click.argument("target")
def render(target: str) -> None:
    """Print a workflow as an Argo manifest."""
    from .._render import rendered

    with redirect_stdout(sys.stderr):
        result = rendered(one_workflow(target)._checked(cluster=True))
    if result.uploads:
        say(
            f"This manifest needs {', '.join(result.uploads[:3])} in the artifact store. `sugarflow submit` uploads it."
        )
    sys.stdout.buffer.write(result.yaml().encode())


@click.command()
@click.argument("target")
@json_option
def validate(target: str, as_json: bool) -> None:
    """Report every problem in a file's workflows."""
    problems = []
    try:
        with redirect_stdout(sys.stderr):
            found = workflows(target)
    except WorkflowError as error:
        found, problems = {}, [error]
    for workflow in found.values():
        try:
            with redirect_stdout(sys.stderr):
                workflow.validate(cluster=True)
        except WorkflowError as error:
            problems.append(error)
    if as_json:
        print_json({"problems": [problem for error in problems for problem in error.problems]})
    else:
        print("\n".join(map(str, problems)) or f"No problems in {', '.join(it.name for it in found.values())}.")
    sys.exit(2 if problems else 0)
