"""Starting a run on a cluster."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .._argo.uploads import Uploads
from .._argo.workflow import Compiled, input_text
from .._errors import ClusterError, WorkflowError
from .._pictures.outline import outline_of
from .._planning import Checked
from .._render import compiled, manifest_of, temporary_blobs
from .._run import Run
from .._runtime.data import Data
from .._runtime.plan import Plan
from .._runtime.wire import MAX_INLINE, parameter_names
from .annotations import OUTLINE, packed
from .api import Api, connect
from .run import ClusterRun
from .settings import Cluster

_MAX_OBJECT = 1 << 20
_PER_POD = 380  # What a step adds to the compressed status.


def submit(checked: Checked, cluster: Cluster | None) -> Run[Any]:
    with temporary_blobs() as blobs:
        plan, inputs = checked.plan(blobs)
        result = compiled(checked, plan, blobs, lines=True)
        size = len(json.dumps(result.spec, separators=(",", ":"))) + _PER_POD * result.pods
        if size > _MAX_OBJECT:
            message = (
                f"With its {result.pods} steps the run would come to about {size >> 10} KiB, and Argo keeps at most "
                f"{_MAX_OBJECT >> 10}. Use .map() for repeated calls, or fuse=True for groups of short steps."
            )
            raise WorkflowError([checked.place.problem(message)], checked.name)
        api = connect(cluster)
        values = _upload(api, plan, inputs, result)
    for parameter in result.spec.get("arguments", {}).get("parameters", ()):
        parameter.update({"value": values[parameter["name"]]} if parameter["name"] in values else {})
    manifest = manifest_of(plan, result.spec)
    manifest["metadata"]["annotations"] = {**plan["settings"].get("annotations", {}), OUTLINE: packed(outline_of(plan))}
    created = api.create(manifest)
    return Run(ClusterRun(api, created), plan["output_shapes"], plan["result"])


def _upload(api: Api, plan: Plan, inputs: dict[str, Data], result: Compiled) -> dict[str, str]:
    """Upload what the run needs, and give the text of each input."""

    def texts_with(roomy: bool) -> tuple[dict[str, str], Uploads]:
        uploads, names, texts = Uploads(result.uploads.blobs), parameter_names(plan["inputs"]), {}
        uploads.files.update(result.uploads.files)
        for name, data in inputs.items():
            budget, batch = result.input_budgets[name]
            texts[names[name]] = input_text(
                data, plan["shapes"][plan["inputs"][name]], uploads, MAX_INLINE if roomy else budget, batch
            )
        return texts, uploads

    texts, uploads = texts_with(roomy=False)
    if not uploads.files:
        return texts
    from .store import NoStore, StoreForbidden, open_store

    try:
        with open_store(api) as store:
            for key, files in uploads.files.items():
                store.upload(key, {name: Path(path) for name, path in files.items()})
    except (NoStore, StoreForbidden) as error:
        texts, uploads = texts_with(roomy=True)  # The values may fit without a store.
        if uploads.files:
            names = sorted({Path(path).name for files in uploads.files.values() for path in files.values()})
            raise ClusterError(f"The run needs {', '.join(names[:3])} in the artifact store. {error}") from None
    return texts
