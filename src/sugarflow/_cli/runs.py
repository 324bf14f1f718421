"""The commands that take a run, local or on a cluster."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from .._download import copied
from .._errors import ClusterError, SugarflowError, suggest
from .._pictures.tallies import Tallies, duration
from .._run import Run, RunFailed, is_within
from .._runs import attach, cluster_runs, local_runs
from .common import cluster_options, follow, json_option, say
from .printing import print_json, print_outputs, print_table

if TYPE_CHECKING:
    from .._cluster.settings import Cluster


@click.command("list")
@click.option("--local", is_flag=True, help="Do not ask a cluster.")
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many to show.")
@json_option
@cluster_options
def list_runs(local: bool, limit: int, as_json: bool, cluster: Cluster | None) -> None:
    """List local and cluster runs, newest first."""
    from datetime import datetime

    found = [] if cluster else local_runs()
    try:
        found += [] if local else cluster_runs(cluster)
    except ClusterError as error:
        if cluster:
            raise
        say(f"Only local runs are shown. {error}")
    found = sorted(found, key=lambda run: -run.started)[:limit]
    times = [[None if at is None else datetime.fromtimestamp(at).astimezone() for at in run[3:]] for run in found]
    if as_json:
        return print_json(
            [{**run._asdict(), "started": at[0], "finished": at[1]} for run, at in zip(found, times, strict=True)]
        )
    rows = [
        [
            *run[:3],
            f"{at[0]:%Y-%m-%d %H:%M}",
            duration((run.finished or time.time()) - run.started) if run.finished or run.status != "Failed" else "",
        ]
        for run, at in zip(found, times, strict=True)
    ]
    return print_table(["NAME", "WHERE", "STATUS", "STARTED", "TOOK"], rows)


@click.command()
@click.argument("name")
@click.option("-w", "--watch", is_flag=True, help="Follow the run until it ends.")
@json_option
@cluster_options
def status(name: str, watch: bool, as_json: bool, cluster: Cluster | None) -> None:
    """Show a run's steps. Exits with 1 if the run has failed."""
    from .progress import plain_line, tree

    run = attach(name, cluster=cluster)
    if watch:
        follow(run)
    state = run.status

    def tallies() -> Tallies:
        return Tallies(run._records(detail=False), status=state)

    if as_json:
        steps = [{key: part for key, part in step._asdict().items() if key != "outputs"} for step in run.steps.values()]
        print_json({"name": run.name, "status": state, "steps": steps})
    elif watch:
        print(f"{run.name}: {state}")
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(tree(f"{run.name}: {state}", tallies()))
    else:
        print("\n".join([f"{run.name}: {state}", *(plain_line(*call) for call in tallies().calls().items())]))
    for reason in run._backend.trouble():
        say(reason)
    if state == "Failed":
        raise RunFailed(run)


@click.command()
@click.argument("name")
@click.argument("step", required=False)
@click.option("-f", "--follow", "keep_on", is_flag=True, help="Print new lines until the run ends.")
@json_option
@cluster_options
def logs(name: str, step: str | None, keep_on: bool, as_json: bool, cluster: Cluster | None) -> None:
    """Print what a run's steps printed, or one step or block."""
    run, lines, step = attach(name, cluster=cluster), 0, step and step.removesuffix("/*")
    for lines, (path, line) in enumerate(run._backend.logs(step, keep_on), 1):  # noqa: B007
        print_json({"step": path, "line": line}) if as_json else print(
            line if path == step else f"[{path}] {line}", flush=keep_on
        )
    if step and not lines and not any(is_within(path, step) for path in run.steps):
        raise _no_step(run, step)


def _no_step(run: Run[Any], path: str) -> SugarflowError:
    known = dict.fromkeys(known for it in run.steps for known in (re.sub(r"/\d+$", "", it), it))
    return SugarflowError(f"The run {run.name} has no step {path!r}. {suggest(path, known)}")


@click.command()
@click.argument("name")
@click.argument("step", required=False)
@click.option("-o", "--output", "folder", metavar="DIR", help="Copy the files here, in a folder for each output.")
@json_option
@cluster_options
def outputs(name: str, step: str | None, folder: str | None, as_json: bool, cluster: Cluster | None) -> None:
    """Print a run's outputs once it has ended, or those of a step or a mapped op. Files are fetched."""
    import os

    run = attach(name, cluster=cluster)
    if step is None:
        if run.status in ("Pending", "Running"):
            follow(run)
        found = run.outputs
    else:
        found = _outputs_of(run, step.removesuffix("/*"))
    if folder:
        for key in (key for key in found if key == ".." or os.path.basename(key) != key):
            raise SugarflowError(f"The output {key!r} would land outside {folder}. Read it without a folder.")
        found = {key: copied(value, os.path.join(folder, key)) for key, value in found.items()}
    print_outputs(found, as_json)


def _outputs_of(run: Run[Any], path: str) -> Mapping[str, Any]:
    """Those of a step, or for a mapped op a list of each."""
    steps = run.steps
    items = sorted((int(index), it) for it in steps if (index := it.removeprefix(path + "/")).isdigit())
    found = [steps[path]] if path in steps else [steps[it] for _, it in items]
    if not found:
        raise _no_step(run, path)
    for step in (step for step in found if step.status != "Succeeded"):
        others = [f" Ask for one item, such as {it.path}." for it in found if it.status == "Succeeded"]
        raise SugarflowError(f"The step {step.path!r} has no outputs, since it is {step.status}.{''.join(others[:1])}")
    if path in steps:
        return steps[path].outputs
    sizes = [record["items"] for record in run._records(detail=False) if "items" in record and record["step"] == path]
    if sizes and sizes[0] > len(found):
        raise SugarflowError(f"Only {len(found)} of the {sizes[0]} items of {path!r} have run. Name one: {path}/0")
    return {field: [step.outputs[field] for step in found] for field in found[0].outputs}


@click.command()
@click.argument("name")
@cluster_options
def stop(name: str, cluster: Cluster | None) -> None:
    """Stop a run. Its cleanups and on_exit op still run."""
    run = attach(name, cluster=cluster)
    state = run.status
    run.stop()
    say(f"Stopping {name}." if state in ("Pending", "Running") else f"{name} has already ended: {state}.")


@click.command()
@click.argument("name")
@click.argument("step", required=False)
@click.option("--value", help="The answer, read by its declared type. For yes or no, the default is yes.")
@cluster_options
def approve(name: str, step: str | None, value: str | None, cluster: Cluster | None) -> None:
    """Answer the approval that a run waits for."""
    from .._inputs import read_option

    run = attach(name, cluster=cluster)
    question = run._question(step)
    if value is None and question.shape != ["bool"]:
        raise SugarflowError(question.advice(name))
    run.approve(True if value is None else read_option("--value", value, question.shape), step=question.step)
    say(f"Answered {question.step}.")


@click.command()
@click.option("--older-than", default="7d", show_default=True, metavar="DURATION", help="Such as 12h, or 0s for all.")
@click.option("--cache", is_flag=True, help="Empty the local cache too.")
@json_option
def clean(older_than: str, cache: bool, as_json: bool) -> None:
    """Remove old local runs and downloads, and the files that only they used."""
    from .._local.cleaning import clean as remove
    from .._ops.formats import seconds

    try:
        age = seconds(older_than)
    except ValueError:
        raise click.UsageError(f"--older-than {older_than} is not a duration, such as 7d or 12h.") from None
    runs, size = remove(age, cache=cache)
    print_json({"runs": runs, "bytes": size}) if as_json else print(
        f"Removed {runs} runs, and freed {size / 1e6:,.1f} MB."
    )
