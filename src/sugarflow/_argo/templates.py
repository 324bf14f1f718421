"""Finishing templates: names, with equal templates sharing one, and their final fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._ops.settings import merged
from .._runtime.data import dumps
from .dag import Dag, argo_name
from .leaf import Leaf


class Templates:
    """`found` has the templates that the given ones reach, each after the first that uses it."""

    def __init__(self, reserved: list[str]) -> None:
        self.taken = set(reserved)
        self.found: dict[Leaf | Dag, dict[str, Any] | None] = {}
        self.by_content: dict[str, str] = {}
        self.depths: dict[Leaf | Dag, int] = {}

    def finished(self) -> list[dict[str, Any]]:
        return [template for template in self.found.values() if template]

    def name(self, template: Leaf | Dag) -> str:
        if template in self.found:
            return template.name or "\0"  # A loop's DAG calls itself before it has a name.
        self.found[template] = None
        body = self._dag(template) if isinstance(template, Dag) else template.template()
        inner = [self.depths[it] for it in _called(template) if it is not template] if isinstance(template, Dag) else []
        self.depths[template] = 1 + max(inner, default=0) + getattr(template, "recursions", 0)
        content = dumps({**body, "name": ""})
        if content not in self.by_content:
            self.by_content[content] = template.name or argo_name(template.label, self.taken)
            self.taken.add(self.by_content[content])
            self.found[template] = {**body, "name": self.by_content[content]}
        template.name = self.by_content[content]
        for task in body.get("dag", {}).get("tasks", ()):
            task.update({"template": template.name} if task.get("template") == "\0" else {})
        return template.name

    def call(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """A task or a hook."""
        made = {key: part for key, part in call.items() if key not in ("artifacts", "argo")}
        if call["template"]:
            made["template"] = self.name(call["template"])
        else:
            del made["template"]
        made["arguments"] = {"parameters": [{"name": name, "value": text} for name, text in call["arguments"].items()]}
        if call.get("artifacts"):
            made["arguments"]["artifacts"] = call["artifacts"]
        if "hooks" in call:
            made["hooks"] = {name: self.call(hook) for name, hook in call["hooks"].items()}
        return merged(made, call["argo"]) if call.get("argo") else made

    def _dag(self, dag: Dag) -> dict[str, Any]:
        inputs = [{"name": name, **(more or {})} for name, more in dag.inputs.items()]
        return {
            "name": "",
            **({"inputs": {"parameters": inputs}} if inputs else {}),
            "dag": {"tasks": [self.call(task) for task in dag.tasks.values()]},
            **({"outputs": {"parameters": list(dag.outputs.values())}} if dag.outputs else {}),
            **dag.fields,
        }


def _called(dag: Dag) -> Iterator[Leaf | Dag]:
    return (task["template"] for task in dag.tasks.values() if task["template"])
