"""A checked workflow as a manifest."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ._argo.options import DoesNotFit, Options
from ._argo.workflow import Compiled, compile_plan
from ._errors import WorkflowError
from ._planning import Checked
from ._runtime.blobs import Blobs
from ._runtime.data import dumps
from ._runtime.declaring import NamedTuple
from ._runtime.plan import Plan

LABEL = "sugarflow/workflow"
_MAX_OBJECT = 1 << 20
_PER_POD = 380  # What a step adds to the compressed status.


class Rendered(NamedTuple):
    manifests: list[dict[str, Any]]
    uploads: dict[str, dict[str, str]]  # What must be in the store before it can run.

    def yaml(self) -> str:
        from ._argo.emit import to_yaml

        return to_yaml(self.manifests)


class _TemporaryBlobs(Blobs):
    """Most renders store nothing, and need neither a folder nor the time that `tempfile` takes to import."""

    def __init__(self) -> None:
        super().__init__("")
        del self.root

    @cached_property
    def root(self) -> str:  # type: ignore[override]
        from tempfile import mkdtemp

        return os.path.join(mkdtemp(prefix="sugarflow-"), "blobs")


@contextmanager
def temporary_blobs() -> Iterator[Blobs]:
    blobs = _TemporaryBlobs()
    try:
        yield blobs
    finally:
        if "root" in vars(blobs):
            from shutil import rmtree

            rmtree(os.path.dirname(blobs.root))


def compiled(checked: Checked, plan: Plan, blobs: Blobs, options: Options) -> Compiled:
    try:
        return compile_plan(plan, blobs, options)
    except DoesNotFit as error:
        raise WorkflowError([checked.place.problem(f"The workflow does not fit Argo. {error}")], checked.name) from None


def check_size(checked: Checked, result: Compiled) -> None:
    size = len(dumps(result.spec)) + _PER_POD * result.pods
    if size > _MAX_OBJECT:
        message = (
            f"With its {result.pods} steps the run would come to about {size >> 10} KiB, and Argo keeps at most "
            f"{_MAX_OBJECT >> 10}. Use .map() for repeated calls, or fuse=True for groups of short steps."
        )
        raise WorkflowError([checked.place.problem(message)], checked.name)


def manifest_of(name: str, spec: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    metadata = {"generateName": name[:57] + "-", "labels": {**settings.get("labels", {}), LABEL: name}}
    metadata.update({"annotations": settings["annotations"]} if "annotations" in settings else {})
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata, "spec": spec}


def rendered(checked: Checked, *, as_submitted: bool = False) -> Rendered:
    with temporary_blobs() as blobs:
        plan, _ = checked.plan(blobs)
        result = compiled(checked, plan, blobs, Options(compact=as_submitted))
    if as_submitted:
        check_size(checked, result)
    return Rendered([manifest_of(plan["name"], result.spec, plan["settings"])], result.uploads.files)
