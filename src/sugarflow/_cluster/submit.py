"""Starting a run on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._argo.options import Options
from .._argo.uploads import Uploads
from .._argo.workflow import input_text
from .._errors import ClusterError
from .._ops.settings import merged
from .._pictures.outline import outline_of
from .._planning import Checked
from .._render import check_size, compiled, manifest_of, temporary_blobs
from .._run import Run
from .._runtime.blobs import Blobs
from .._runtime.data import Data, Shape
from .._runtime.wire import MAX_INLINE, parameter_names
from .._starting import Reusing
from .api import Api, connect
from .notes import ORIGIN, OUTLINE, RESUMED, SOURCE, holder_of, packed
from .repository import NoStore, StoreForbidden
from .run import ClusterRun
from .settings import Cluster


def submit(check: Callable[..., Checked], cluster: Cluster | None, reusing: Reusing) -> Run[Any]:
    api = connect(cluster) if reusing.resume else None
    earlier = ClusterRun(api, api.get(str(reusing.resume))) if api else None
    inherited = earlier.input_texts() if earlier else {}
    checked = check(inherited=list(inherited))
    with temporary_blobs() as blobs:
        plan, inputs = checked.plan(blobs)
        inherited = {name: text for name, text in inherited.items() if name in plan["inputs"] and name not in inputs}
        notes = {OUTLINE: packed(outline_of(plan)), SOURCE: plan["source"]}
        options = Options(lines=True, use_cache=reusing.cache)
        reused: list[Any] = []
        if earlier:
            from .resume import resumed_from

            earlier.blobs.add_tree(blobs.root)
            given = {**plan["defaults"], **earlier.input_values(inherited, plan), **inputs}
            resumed, reused = resumed_from(earlier, plan, given, reusing)
            options = options._replace(resumed=resumed)
            notes.update({ORIGIN: resumed.origin, RESUMED: earlier.name})
        result = compiled(checked, plan, blobs, options)
        result.spec["templates"] += [holder_of(reused)] * bool(reused)
        check_size(checked, result)
        api = api or connect(cluster)
        shapes = {name: plan["shapes"][variable] for name, variable in plan["inputs"].items()}
        texts = {**inherited, **upload(api, blobs, result.uploads.files, inputs, shapes, result.input_budgets)}
    values = {parameter: texts[name] for name, parameter in parameter_names(shapes).items() if name in texts}
    for parameter in result.spec.get("arguments", {}).get("parameters", ()):
        parameter.update({"value": values[parameter["name"]]} if parameter["name"] in values else {})
    manifest = manifest_of(plan["name"], result.spec, merged(plan["settings"], {"annotations": notes}))
    return Run(ClusterRun(api, api.create(manifest)), plan["output_shapes"], plan["result"])


def upload(
    api: Api,
    blobs: Blobs,
    needed: Mapping[str, dict[str, str]],
    inputs: Mapping[str, Data],
    shapes: Mapping[str, Shape],
    budgets: Mapping[str, tuple[int, int | None]],
) -> dict[str, str]:
    """Upload what the manifest needs and what the inputs hold. Gives the text of each input."""

    def divided(*, roomy: bool) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        uploads, texts = Uploads(blobs), {}
        for name, data in inputs.items():
            budget, batch = budgets[name]
            texts[name] = input_text(data, shapes[name], uploads, MAX_INLINE if roomy else budget, batch)
        return texts, {**needed, **uploads.files}

    texts, files = divided(roomy=False)
    if not files:
        return texts
    from .store import open_store

    try:
        with open_store(api) as store:
            for key, some in files.items():
                store.upload(key, {name: Path(path) for name, path in some.items()})
    except (NoStore, StoreForbidden) as error:
        texts, files = divided(roomy=True)  # The values may fit without a store.
        if files:
            names = sorted({Path(path).name for some in files.values() for path in some.values()})
            raise ClusterError(f"The run needs {', '.join(names[:3])} in the artifact store. {error}") from None
    return texts
