"""Options and steps that several commands share."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from .._errors import SugarflowError

if TYPE_CHECKING:
    from .._run import Run
    from .._runtime.data import Shape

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


def inputs_for(
    shapes: Mapping[str, Shape], required: Sequence[str], pairs: Sequence[str], file: str | None
) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if pairs or file:
        from .._inputs import read_inputs

        given = read_inputs(pairs, file, shapes)
    if lacking := [name for name in required if name not in given]:
        raise SugarflowError(f"The workflow needs more inputs. Add {' '.join(f'-p {name}=...' for name in lacking)}")
    return given


@contextmanager
def transfers_shown() -> Iterator[None]:
    """Show uploads and downloads that take over a second: as a bar on a terminal, and else as a line now and then."""
    from .._cluster.transfers import Transfers

    last = time.monotonic() + 1
    drawn = False

    def show(verb: str, done: int, total: int) -> None:
        nonlocal last, drawn
        if time.monotonic() > last and max(done, total) > 1e5:
            last, drawn = time.monotonic() + (0.1 if sys.stderr.isatty() else 5), sys.stderr.isatty()
            bar = f" {'━' * (20 * done // total):┄<20}" if total and drawn else ""
            text = f"{verb}{bar} {done / 1e6:,.1f}{f' of {total / 1e6:,.1f}' * bool(total)} MB"
            print(f"\r{text}\x1b[K" if drawn else text, end="" if drawn else "\n", file=sys.stderr)

    Transfers.listener = show
    try:
        yield
    finally:
        Transfers.listener = None
        sys.stderr.write("\r\x1b[K" * drawn)


def follow(run: Run[Any]) -> None:
    """Show a run's progress until it ends."""
    from .progress import Progress

    backend: Any = run._backend
    due = 0.0

    def refresh() -> None:
        """A large run is read less often, so that reading it never takes most of the time."""
        nonlocal due
        if (start := time.monotonic()) > due:
            progress.replace(run._records(detail=False))
            due = time.monotonic() + 10 * (time.monotonic() - start)

    with Progress(run.name) as progress:
        backend.warn = progress.say
        backend.wait(None, refresh)
        progress.replace(run._records(detail=False))


def say(text: str) -> None:
    print(text, file=sys.stderr)
