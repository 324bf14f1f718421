"""Options and steps that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from .._errors import SugarflowError
from .._run import Run
from .._workflow import Workflow

Command = Callable[..., Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")


def input_options(command: Command) -> Command:
    command = click.option("--inputs", "inputs_file", metavar="FILE", help="Read inputs from a JSON or YAML file.")(
        command
    )
    return click.option("-p", "pairs", multiple=True, metavar="NAME=VALUE", help="Set an input. May be repeated.")(
        command
    )


def cluster_options(command: Command) -> Command:
    """Gives the command `cluster`, which is None unless one of the options is used."""

    @click.option("-n", "--namespace", help="The namespace, if not that of the kubeconfig's context.")
    @click.option("--context", help="The kubeconfig's context, if not the current one.")
    @click.option("--server", metavar="URL", help="Go through this Argo Server, with the token in ARGO_TOKEN.")
    @click.option("--store", metavar="URL", help="Reach this bucket directly, with your own cloud credentials.")
    @wraps(command)
    def with_cluster(
        namespace: str | None, context: str | None, server: str | None, store: str | None, **given: Any
    ) -> Any:
        cluster = None
        if namespace or context or server or store:
            import os

            from .._cluster.settings import Cluster, Store

            try:
                token = os.environ.get("ARGO_TOKEN") if server else None
                cluster = Cluster(
                    namespace=namespace,
                    context=context,
                    server=server,
                    token=token,
                    store=Store(store) if store else None,
                )
            except ValueError as error:
                raise SugarflowError(str(error)) from None
        return command(cluster=cluster, **given)

    return with_cluster


def inputs_for(workflow: Workflow, pairs: Sequence[str], file: str | None) -> dict[str, Any]:
    graph = workflow._graph()
    given: dict[str, Any] = {}
    if pairs or file:
        from .inputs import read_inputs

        given = read_inputs(pairs, file, {name: ref._shape for name, ref in graph.inputs.items()})
    if lacking := [name for name in graph.inputs if name not in given and name not in graph.defaults]:
        workflow.validate()
        raise SugarflowError(
            f"The workflow {workflow.name!r} needs more inputs. Add {' '.join(f'-p {name}=...' for name in lacking)}"
        )
    return given


def follow(run: Run[Any]) -> None:
    """Show a run's progress until it ends."""
    from .progress import Progress

    backend: Any = run._backend
    with Progress(run.name) as progress:
        backend.warn = progress.say
        backend.wait(None, lambda: progress.replace(backend.records(detail=False)))
        progress.replace(backend.records(detail=False))


def say(text: str) -> None:
    print(text, file=sys.stderr)
