"""One DAG template as it is built: its tasks, and the parameters that carry variables in and out."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._runtime.data import Shape
from .._runtime.declaring import NamedTuple
from .._runtime.expressions import LEAVES, operands
from .._runtime.plan import Expr
from .._runtime.protocol import INDEX, STEP
from .._runtime.wire import to_text
from .names import numbered, readable_name, tag
from .steps import is_choice
from .translate import Translation, quoted

WHEN = "sf-when"
_NOT_IN_NAMES = re.compile(r"[^a-z0-9]+")
_RESERVED = {
    "in",
    "not",
    "and",
    "or",
    "matches",
    "contains",
    "let",
    "if",
    "else",
    "true",
    "false",
    "nil",
    "name",
    "next",
    "limit",
}


class Source(NamedTuple):
    """A variable's text: as a tag to put in an argument, and as code in Argo's expression language."""

    tag: str
    code: str

    @classmethod
    def of_input(cls, name: str) -> Source:
        return cls(tag(name), f"inputs.parameters['{name}']")

    @classmethod
    def of_task(cls, task: str, name: str) -> Source:
        return cls(f"{{{{tasks.{task}.outputs.parameters.{name}}}}}", f"tasks['{task}'].outputs.parameters['{name}']")

    @classmethod
    def of_code(cls, code: str) -> Source:
        return cls(f"{{{{={code}}}}}", f"({code})")


def argo_name(label: str, taken: Collection[str], reserved: Iterable[str] = ()) -> str:
    """A task or template name."""
    base = _NOT_IN_NAMES.sub("-", label.lower())[:40].strip("-") or "step"
    base = f"op-{base}" if base[0].isdigit() else f"{base}-op" if base in reserved else base
    return numbered(base, taken)


class Dag:
    def __init__(self, label: str, shapes: Mapping[str, Shape], *, indexed: bool) -> None:
        self.label, self.shapes, self.indexed, self.name = label, shapes, indexed, ""
        self.step, self.index = tag(STEP), tag(INDEX) if indexed else ""
        self.inputs: dict[str, Any] = dict.fromkeys([STEP, *[INDEX] * indexed])
        self.captured: dict[str, str] = {}  # Variable from outside: its input.
        self.have: dict[str, Source] = {}
        self.nested: dict[str, tuple[str, Dag]] = {}  # Variable: the task, and its DAG, that can give it.
        self.exported: dict[str, str] = {}
        self.tasks: dict[str, dict[str, Any]] = {}
        self.outputs: dict[str, dict[str, Any]] = {}
        self.fields: dict[str, Any] = {}
        self.daemon = ""  # The task of a service, which the others wait for.
        self.recursions = 0  # How often it may call itself.

    def inside(self, label: str, *, indexed: bool = False) -> Dag:
        return Dag(label, self.shapes, indexed=indexed or bool(self.index))

    def input(self, name: str) -> Source:
        self.inputs[name] = None
        return Source.of_input(name)

    def source(self, variable: str) -> Source:
        if variable in self.nested and variable not in self.have:
            task, inner = self.nested[variable]
            self.have[variable] = Source.of_task(task, inner.export(variable))
        elif variable not in self.have:
            self.captured[variable] = name = readable_name(variable, self.inputs)
            self.have[variable] = self.input(name)
        return self.have[variable]

    def export(self, variable: str) -> str:
        if variable not in self.exported:
            source = self.source(variable)
            self.exported[variable] = name = readable_name(variable, self.outputs)
            if WHEN in self.inputs:  # The task that sets it may have been skipped.
                source = Source.of_code(f"inputs.parameters['{WHEN}'] == 'true' ? {source.code} : 'null'")
            self.output(name, source)
        return self.exported[variable]

    def output(self, name: str, source: Source | str) -> None:
        direct = isinstance(source, Source) and source.tag.startswith("{{tasks.")
        code = source if isinstance(source, str) else source.code
        self.outputs[name] = {"name": name, "valueFrom": {"parameter": source[0]} if direct else {"expression": code}}

    def translation(self) -> Translation:
        return Translation(self.shapes, lambda variable: self.source(variable).code)

    def value(self, expr: Expr) -> Source:
        """An expression that Argo computes."""
        if expr[0] == "var":
            return self.source(expr[1])
        code = self.translation().text(expr)
        return (
            Source(to_text(expr[1]) if expr[0] == "lit" else expr[1], code)
            if expr[0] in ("lit", "text")
            else Source.of_code(code)
        )

    def argument(self, expr: Expr) -> str:
        """An expression that a pod computes."""
        return self.value(expr).tag if is_choice(expr, self.shapes) else "=" + self.spelled(expr)

    def spelled(self, expr: Expr) -> str:
        """The JSON of an expression, with tags for its variables."""
        if is_choice(expr, self.shapes):
            return f'["lit",{self.value(expr).tag}]'
        return "".join(piece.tag if isinstance(piece, Source) else piece for piece in self._pieces(expr))

    def spelled_in_code(self, expr: Expr) -> str:
        """Code that gives that JSON."""
        pieces = (piece.code if isinstance(piece, Source) else quoted(piece) for piece in self._pieces(expr))
        return f"join([{', '.join(pieces)}], '')"

    def _pieces(self, expr: Expr) -> list[Source | str]:
        if expr[0] == "var" and expr[1] not in self.shapes:  # An item, which the reader itself sets.
            return [to_text(expr)]
        if expr[0] in LEAVES:
            return ['["lit",', self.value(expr), "]"]
        inner = operands(expr)
        start = to_text(expr[: len(expr) - len(inner)])[:-1]
        return [start, *(piece for part in inner for piece in (",", *self._pieces(part))), "]"]

    def place(self, address: str, index: str = "") -> dict[str, str]:
        """The arguments that tell a template where it is."""
        return {STEP: self.step + address, **({INDEX: self.index + index} if self.index or index else {})}

    def add(
        self, label: str, template: Any, arguments: dict[str, str], needs: Iterable[str] = (), *, own: bool = False
    ) -> str:
        """Add a task. Only with `own` may it have a name that sugarflow's own tasks use."""
        name = argo_name(label, self.tasks, () if own else _RESERVED)
        task: dict[str, Any] = {"name": name, "template": template}
        if depends := " && ".join([f"{need}.Succeeded" for need in needs]):
            task["depends"] = depends
        elif self.daemon:
            task["depends"] = f"{self.daemon}.Daemoned"
        elif WHEN in self.inputs:
            task["when"] = tag(WHEN)
        if isinstance(template, Dag):
            captured = list(template.captured.items())
            arguments.update({parameter: self.source(variable).tag for variable, parameter in captured})
        self.tasks[name] = {**task, "arguments": arguments}
        return name

    def adopt(self, task: str, inner: Dag) -> None:
        """Make what the tasks of `inner` set readable here."""
        variables = [*(name for name in inner.have if name not in inner.captured), *inner.nested]
        self.nested.update(dict.fromkeys(variables, (task, inner)))

    def ends(self) -> list[str]:
        needed = {
            need.removesuffix(".Succeeded")
            for task in self.tasks.values()
            for need in task.get("depends", "").split(" && ")
        }
        return [name for name in self.tasks if name not in needed]
