"""What Jupyter shows for a workflow or a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import SugarflowError
from .drawing import draw_run, draw_workflow
from .graphviz import to_image
from .mermaid import to_mermaid
from .picture import Picture

if TYPE_CHECKING:
    from .._run import Run

_LAYOUT_SECONDS = 20


def show_workflow(workflow: Any) -> dict[str, str]:
    try:
        return {"text/plain": repr(workflow), **_shown(draw_workflow(workflow))}
    except SugarflowError as error:
        return {"text/plain": str(error)}


def show_run(run: Run[Any]) -> dict[str, str]:
    try:
        return {"text/plain": f"<Run {run.name}: {run.status}>", **_shown(draw_run(run))}
    except SugarflowError as error:
        return {"text/plain": f"{run!r}\n{error}"}


def _shown(picture: Picture) -> dict[str, str]:
    """One format only, since a front end that is given both chooses for itself."""
    try:
        return {"image/svg+xml": to_image(picture, "svg", _LAYOUT_SECONDS).decode()}
    except SugarflowError:
        return {"text/vnd.mermaid": to_mermaid(picture)}
