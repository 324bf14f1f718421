"""The command that draws a workflow or a run."""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._errors import SugarflowError
from .._home import local_names
from .._pictures.drawing import draw_run, draw_workflow
from .._pictures.graphviz import to_dot, to_image
from .._pictures.mermaid import to_mermaid
from .._runs import attach
from .common import cluster_options
from .loading import one_workflow

if TYPE_CHECKING:
    from .._cluster.settings import Cluster

_BY_SUFFIX = {".mmd": "mermaid", ".dot": "dot", ".svg": "svg", ".png": "png"}
_TEXT = {"mermaid": to_mermaid, "dot": to_dot}


@click.command()
@click.argument("target")
@click.option("--format", "kind", type=click.Choice(list(_TEXT)), help="The text to print.  [default: mermaid]")
@click.option("-o", "--output", "file", metavar="FILE", help="Write a .svg, .png, .dot or .mmd file.")
@cluster_options
def graph(target: str, kind: str | None, file: str | None, cluster: Cluster | None) -> None:
    """Draw a workflow, or the run that TARGET names."""
    kind = _format_of(file, kind) if file else kind or "mermaid"
    with redirect_stdout(sys.stderr):
        is_run = _is_run(target, cluster)
        picture = draw_run(attach(target, cluster=cluster)) if is_run else draw_workflow(one_workflow(target))
    content = _TEXT[kind](picture).encode() if kind in _TEXT else to_image(picture, kind)
    if not file:
        sys.stdout.buffer.write(content)
        return
    try:
        Path(file).write_bytes(content)
    except OSError as error:
        raise SugarflowError(f"{file} cannot be written: {error.strerror}.") from None


def _format_of(file: str, asked: str | None) -> str:
    implied = _BY_SUFFIX.get(Path(file).suffix.lower())
    if asked and implied and asked != implied:
        raise SugarflowError(f"--format {asked} does not suit {file}. Leave it out, or change the file's ending.")
    if kind := asked or implied:
        return kind
    raise SugarflowError(f"The name {file} does not say what to write. End it with one of {', '.join(_BY_SUFFIX)}.")


def _is_run(target: str, cluster: Cluster | None) -> bool:
    if os.path.isfile(target) or target.endswith(".py") or not re.fullmatch(r"[\w.-]+", target):
        return False
    # A generated name has a hyphen, which no module's has.
    return cluster is not None or "-" in target or target in local_names()
