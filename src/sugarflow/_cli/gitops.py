"""`render` and `deploy`."""

from __future__ import annotations

import gc
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from .._render import Rendered, rendered, temporary_blobs
from .._workflow import Workflow
from .common import cluster_options, say, transfers_shown
from .loading import module_of, workflows_in

if TYPE_CHECKING:
    from .._cluster.settings import Cluster

_KINDS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")


@click.command()
@click.argument("targets", nargs=-1, required=True)
@click.option(
    "--kind", type=click.Choice(_KINDS), help="By default a Workflow; with -o or a trigger, a WorkflowTemplate."
)
@click.option(
    "-o", "--output", metavar="DIR|FILE.yaml", help="Write a file for each object and a kustomization, or one file."
)
@click.option("--check", is_flag=True, help="Write nothing. Show a diff and exit with 1 if what is in -o is stale.")
@click.option("--helm", is_flag=True, help="Escape Argo's tags, for a chart's templates folder.")
def render(targets: tuple[str, ...], kind: str | None, output: str | None, check: bool, helm: bool) -> None:
    """Print or write Argo manifests. A target may also be a folder."""
    if check and not output:
        raise click.UsageError("--check compares with the files that -o names. Add -o DIR.")
    gc.disable()  # Nearly all that this makes is needed until it ends.
    with redirect_stdout(sys.stderr):
        found = workflows_in(targets)
        results = [_rendered(workflow, kind, fixed_name=bool(output)) for workflow in found]
    for workflow, result in zip(found, results, strict=True):
        _mention_needs(workflow, result)

    def text_of(result: Rendered) -> str:
        return result.yaml().replace("{{", '{{ "{{" }}') if helm else result.yaml()

    if not output:
        sys.stdout.buffer.write("---\n".join(map(text_of, results)).encode())
        return
    from pathlib import Path

    from .._gitops import folder

    if output.endswith((".yaml", ".yml")):
        wanted: dict[Path, str | None] = {
            Path(output): folder.with_header("---\n".join(map(text_of, results)), ", ".join(map(module_of, found)))
        }
    else:
        files = {
            f"{it['metadata']['name']}.{it['kind'].lower()}.yaml": folder.with_header(
                text_of(result._replace(manifests=[it])), module_of(workflow)
            )
            for workflow, result in zip(found, results, strict=True)
            for it in result.manifests
        }
        whole_files = [module_of(it) for it in found] if not any(":" in target[2:] for target in targets) else []
        modules = None if any(Path(target).is_dir() for target in targets) else whole_files
        wanted = folder.wanted_in(Path(output), files, modules, kustomize=not helm)
    if not check:
        say("\n".join(folder.write(wanted)) or f"{output} is up to date.")
    elif diff := folder.differences(wanted):
        print(diff, end="")
        say(f"{output} is stale. Run the same command without --check.")
        sys.exit(1)


def _rendered(workflow: Workflow, kind: str | None, *, fixed_name: bool) -> Rendered:
    checked = workflow._checked(cluster=True)
    triggered = {"schedule", "webhook"} & set(checked.analysis.settings[None])
    kind = kind or ("WorkflowTemplate" if fixed_name or triggered else "Workflow")
    if kind == "Workflow" and not fixed_name:
        return rendered(checked)
    from .._gitops.objects import objects_of

    with temporary_blobs() as blobs:
        return objects_of(checked, blobs, kind)


def _mention_needs(workflow: Workflow, result: Rendered) -> None:
    if names := sorted({name.rpartition("/")[2] for files in result.uploads.values() for name in files}):
        what = ", ".join(
            "large code or values" if name in ("value.json", "items.jsonl") else name for name in names[:4]
        )
        say(
            f"{workflow.name} is not self-contained: it needs {what} in the artifact store. `sugarflow deploy` and "
            "`sugarflow submit` upload that. To do without, read data with remote(), and put large code in an image."
        )


@click.command()
@click.argument("targets", nargs=-1, required=True)
@click.option("--kind", type=click.Choice(_KINDS[1:]), default="WorkflowTemplate", show_default=True)
@cluster_options
def deploy(targets: tuple[str, ...], kind: str, cluster: Cluster | None) -> None:
    """Apply workflows to a cluster as templates, with their schedules and webhooks."""
    from .._cluster.api import connect
    from .._cluster.deployed import apply
    from .._cluster.submit import upload
    from .._gitops.objects import objects_of

    with temporary_blobs() as blobs:
        with redirect_stdout(sys.stderr):
            results = [objects_of(workflow._checked(cluster=True), blobs, kind) for workflow in workflows_in(targets)]
        api = connect(cluster)
        with transfers_shown():
            upload(api, blobs, {key: files for result in results for key, files in result.uploads.items()}, {}, {}, {})
    for result in results:
        for manifest in result.manifests:
            print(f"{manifest['kind']} {manifest['metadata']['name']} {apply(api, manifest)}")
