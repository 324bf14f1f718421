"""dflow's explicit step."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._errors import suggest
from .._ops.building import GLOBAL_CONTEXT, Wirable
from .._ops.op import template_of
from .._ops.shapes import UNKNOWN, holds_files, splits_into_fields
from .._runtime.declaring import NamedTuple
from .calls import invoke
from .refs import Ref, lift, mistake


class _Named(Mapping[str, Any]):
    """References to a step's outputs. A wrong name is reported with the workflow's other problems."""

    def __init__(self, step: str, kind: str, own: dict[str, Ref], others: dict[str, Ref] | None) -> None:
        self._step, self._kind, self._own, self._others = step, kind, own, others

    def __getitem__(self, name: str) -> Any:
        if name in self._own or self._others is None:
            return self._own.get(name, Ref(["lit", None], UNKNOWN))
        other = "artifacts" if self._kind == "parameters" else "parameters"
        advice = f"It is among its {other}." if name in self._others else suggest(name, [*self._own, *self._others])
        return mistake(f"The step {self._step!r} has no {name!r} among its output {self._kind}. {advice}")

    def __contains__(self, name: object) -> bool:
        return name in self._own

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


class Outputs(NamedTuple):
    parameters: Mapping[str, Any]
    artifacts: Mapping[str, Any]


class Step(Wirable):
    """A named call of an op or a workflow. It joins the workflow being built, or waits for `wf.add(step)`."""

    def __init__(
        self,
        name: str,
        template: Any,
        parameters: Mapping[str, Any] | None = None,
        artifacts: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        builder, parameters, artifacts = GLOBAL_CONTEXT.builder, parameters or {}, artifacts or {}
        called = template_of(template).with_settings({**settings, "name": name})
        self.name = name
        self._node = invoke(builder.scope if builder else None, called, (), {**parameters, **artifacts})
        for key in parameters.keys() & artifacts.keys():
            self._node.report(f"The step {name!r} got its input {key!r} twice, as a parameter and as an artifact.")

    @property
    def outputs(self) -> Outputs:
        result = self._node.result
        if splits_into_fields(result._shape):
            named = {name: result[name] for name in result._shape[2]}
        else:
            named = {} if result._shape == ["None"] else {"result": result}
        files = {name: ref for name, ref in named.items() if holds_files(ref._shape)}
        values = {name: ref for name, ref in named.items() if name not in files}
        known = result._shape != UNKNOWN
        return Outputs(
            _Named(self.name, "parameters", values, files if known else None),
            _Named(self.name, "artifacts", files, values if known else None),
        )

    def _step(self) -> Ref:
        return lift(self._node.result)

    def __repr__(self) -> str:
        return f"<Step {self.name}>"


def upload_artifact(path: Any) -> Any:
    """A local file or folder, or a list or dict of them, as an input. A plain `Path` does the same."""
    if isinstance(path, (str, os.PathLike)):
        return Path(path).absolute()
    if isinstance(path, Mapping):
        return {name: upload_artifact(part) for name, part in path.items()}
    return None if path is None else [upload_artifact(part) for part in path]
