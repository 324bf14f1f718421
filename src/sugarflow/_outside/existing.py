"""Templates that are on the cluster already."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._errors import here
from .._ops import formats
from .._ops.op import generate, template_of
from .._ops.shapes import fields_of, is_json, splits_into_fields
from .._runtime.data import describe

if TYPE_CHECKING:
    from .._ops.static import Decorator


def existing_template(
    name: str, template: str, *, cluster_scope: bool = False, names: Mapping[str, str] | None = None
) -> Decorator:
    """Declare a template of a WorkflowTemplate or ClusterWorkflowTemplate. The function's body stands in locally.

    Parameters and `Path`s become its parameters and artifacts. Each field of the result is an output; a plain
    result is what it printed. `names` maps Python names to the template's, where they differ.
    """
    place = here()

    def decorate(fn: Any) -> Any:
        declared = template_of(fn)
        signature = declared.source.signature
        result = signature.result or ["None"]
        outputs = (fields_of(result) or {}) if splits_into_fields(result) else {"result": result}
        for key, shape in (*signature.inputs.items(), *outputs.items()):
            if shape != ["Path"] and not is_json(shape):
                message = (
                    "An existing template takes and gives only text, numbers, JSON and single files, "
                    f"but {key} is {describe(shape)}."
                )
                signature.problems.append(place.problem(message))
        try:
            reference = {
                "name": formats.object_name(name),
                "template": formats.object_name(template.lower()) and template,
            }
        except ValueError as error:
            signature.problems.append(place.problem(f"The name of this existing template {error}."))
            reference = {}
        native = {
            "kind": "template",
            "reference": {**reference, **({"clusterScope": True} if cluster_scope else {})},
            "names": dict(names or {}),
        }
        return generate(declared.with_settings({"_native": native, "_fresh": True}))

    return decorate
