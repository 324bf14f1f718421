"""Ops as a plan holds them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._errors import Place, Problem
from .._ops.definition import Definition
from .._ops.shapes import classes_in, parts, splits_into_fields
from .._runtime.code import BINARY, EXECUTOR, Code
from .._runtime.data import Shape, digest, dumps
from .._runtime.declaring import NamedTuple
from .._runtime.plan import Op
from .bundle import Bundle
from .project import Project


class Shipped(NamedTuple):
    op: Op
    problems: list[Problem]
    packages: dict[str, Place]  # What it imports that neither Python nor the project has.


class Shipper:
    def __init__(self) -> None:
        self.project = Project()
        self.done: dict[tuple[Any, ...], Shipped] = {}
        self.pickled: list[type] = []

    def ship_all(self, calls: Mapping[Any, tuple[Definition, Mapping[str, Any]]]) -> dict[Any, Shipped]:
        """An op that reads a pickle also gets the classes of the ops that write one, since it may hold those."""
        writers = {it for it, _ in calls.values() if _pickles(it.signature.result or ["None"])}
        bundles = [Bundle(self.project, it, []) for it in sorted(writers, key=lambda it: it.place)]
        self.pickled = [cls for bundle in bundles for cls in bundle.classes()]
        return {call: self._once(*found) for call, found in calls.items()}

    def _once(self, definition: Definition, settings: Mapping[str, Any]) -> Shipped:
        files = tuple(settings.get("include", ())), tuple(settings.get("python_packages", ()))
        key = definition, id(settings.get("executor")), files
        if key not in self.done:
            self.done[key] = self._ship(definition, settings)
        return self.done[key]

    def _ship(self, definition: Definition, settings: Mapping[str, Any]) -> Shipped:
        signature = definition.signature
        result = signature.result or ["None"]
        classes = [cls for shape in (*signature.inputs.values(), result) for cls in classes_in(shape)]
        classes += self.pickled if any(map(_pickles, signature.inputs.values())) else []
        bundle = Bundle(self.project, definition, list(dict.fromkeys(classes)))
        if any(part[2:] == ["pandas"] for shape in (*signature.inputs.values(), result) for part in parts(shape)):
            bundle.packages.setdefault("pyarrow", definition.place)
        code, origins = bundle.code()
        extra: Code = {}
        for name, root in (("python_packages", None), ("include", _root(bundle, origins))):
            if not settings.get(name):
                continue
            from .included import included

            try:
                extra.update(included(settings[name], root))
            except ValueError as error:
                bundle.problems.append(definition.place.problem(f"In {name}= for {definition.name}(), {error}."))
        code.update({name: pieces for name, pieces in extra.items() if name.removesuffix(BINARY) not in code})
        texts = {
            name: [text.strip("\n") if name in origins else text for _, text in pieces] for name, pieces in code.items()
        }
        op: Op = {
            "name": definition.name,
            "target": bundle.target,
            "code": code,
            "origins": origins,
            "digest": digest(dumps([bundle.target or id(definition), texts, signature.inputs, result]))[:16],
            "inputs": signature.inputs,
            "result": result,
            "fields": splits_into_fields(result),
            "positional": signature.positional,
        }
        if executor := settings.get("executor"):  # Apart from the op, whose imports may exist only where it runs.
            own = Bundle(self.project, definition, [], executor)
            files = {**own.code()[0], "_made.py": [(0, f"executor = {own.target}\n")]}
            code.update({EXECUTOR + name: pieces for name, pieces in files.items()})
            op["executor"] = "_made:executor"
            return Shipped(op, [*bundle.problems, *own.problems], own.packages)
        shipped = {name.partition("/")[0].removesuffix(BINARY).removesuffix(".py") for name in extra}
        return Shipped(op, bundle.problems, {name: at for name, at in bundle.packages.items() if name not in shipped})


def _pickles(shape: Shape) -> bool:
    return any(part[2:] == ["pickle"] for part in parts(shape))


def _root(bundle: Bundle, origins: Mapping[str, str]) -> str:
    path = bundle.home.path if bundle.home else ""
    if path not in origins:
        return os.getcwd()
    return os.path.normpath(os.path.join(origins[path], *[os.pardir] * (path.count("/") + 1)))
