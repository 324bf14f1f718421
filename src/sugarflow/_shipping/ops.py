"""Ops as a plan holds them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._errors import Place, Problem
from .._ops.definition import Definition
from .._ops.shapes import classes_in, splits_into_fields
from .._runtime.code import Code
from .._runtime.data import digest, dumps
from .._runtime.plan import Op
from .bundle import Bundle
from .included import included
from .project import Project


class Shipped(NamedTuple):
    op: Op
    problems: list[Problem]
    packages: dict[str, Place]  # What it imports that neither Python nor the project has.


class Shipper:
    def __init__(self) -> None:
        self.project = Project()
        self.done: dict[tuple[Any, ...], Shipped] = {}

    def ship(self, definition: Definition, settings: Mapping[str, Any]) -> Shipped:
        key = (definition, *(tuple(settings.get(name, ())) for name in ("include", "python_packages")))
        if key not in self.done:
            self.done[key] = self._ship(definition, settings)
        return self.done[key]

    def _ship(self, definition: Definition, settings: Mapping[str, Any]) -> Shipped:
        signature = definition.signature
        result = signature.result or ["None"]
        classes = [cls for shape in (*signature.inputs.values(), result) for cls in classes_in(shape)]
        bundle = Bundle(self.project, definition, list(dict.fromkeys(classes)))
        code, origins = bundle.code()
        extra: Code = {}
        for name, root in (("python_packages", None), ("include", _root(bundle, origins))):
            try:
                extra.update(included(settings.get(name, []), root))
            except ValueError as error:
                bundle.problems.append(definition.place.problem(f"In {name}= for {definition.name}(), {error}."))
        code.update({name: pieces for name, pieces in extra.items() if name.partition(" (")[0] not in code})
        texts = {
            name: [text.strip("\n") if name in origins else text for _, text in pieces] for name, pieces in code.items()
        }
        op: Op = {
            "name": definition.name,
            "target": bundle.target,
            "code": code,
            "origins": origins,
            "digest": digest(dumps([bundle.target, texts, signature.inputs, result]))[:16],
            "inputs": signature.inputs,
            "result": result,
            "fields": splits_into_fields(result),
            "positional": signature.positional,
        }
        shipped = {name.partition("/")[0].removesuffix(".py") for name in extra}
        return Shipped(op, bundle.problems, {name: at for name, at in bundle.packages.items() if name not in shipped})


def _root(bundle: Bundle, origins: Mapping[str, str]) -> str:
    path = bundle.home.path if bundle.home else ""
    if path not in origins:
        return os.getcwd()
    return os.path.normpath(os.path.join(origins[path], *[os.pardir] * (path.count("/") + 1)))
