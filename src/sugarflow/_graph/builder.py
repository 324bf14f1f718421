"""The block that calls add their steps to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._ops.building import Template
from .calls import invoke
from .maps import map_template
from .nodes import Scope
from .refs import Ref


class Building:
    def __init__(self, workflow: Any, scope: Scope) -> None:
        self.workflow, self.scope = workflow, scope

    def inside(self, scope: Scope) -> Building:
        return Building(self.workflow, scope)

    def call(self, template: Template, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Ref:
        return invoke(self.scope, template, args, kwargs).result

    def map(self, template: Template, lists: Sequence[Any], fixed: Mapping[str, Any]) -> Ref:
        return map_template(self, template, lists, fixed)

    def bare(self, template: Template) -> Ref:
        if id(template) not in self.scope.bare:
            self.scope.bare[id(template)] = template, self.call(template, (), {})
        return self.scope.bare[id(template)][1]
