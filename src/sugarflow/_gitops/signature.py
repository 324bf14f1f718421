"""A deployed workflow's inputs, described so that a client without its code can read and send them."""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from typing import Any

from .._ops.modules import Address
from .._runtime.data import Shape, class_name
from .._runtime.values import ANY
from .._runtime.wire import to_text

SIGNATURE = "sugarflow/inputs"
Budgets = dict[str, tuple[int, int | None]]


def portable(shapes: Mapping[str, Shape], budgets: Budgets) -> str:
    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: plain(field) for name, field in part.items()}
        if isinstance(part, list) and part[:1] == ["Enum"]:
            return [*part, {it.name: it.value for it in part[1].cls if type(it.value) in (str, int, float, bool)}]
        return list(map(plain, part)) if isinstance(part, list) else part

    return to_text({name: [plain(shape), *budgets[name]] for name, shape in shapes.items()})


def revived(text: str) -> tuple[dict[str, Shape], Budgets]:
    """Classes of the same names stand in for the workflow's own. Nothing that the text names is imported."""
    from dataclasses import make_dataclass

    def live(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: live(field) for name, field in part.items()}
        if not isinstance(part, list) or not part or part[0] == "Literal":
            return part
        if part[0] == "Enum":
            return ["Enum", Address.of(enum.Enum(class_name(part[1]), part[2]))]
        if part[0] == "record":
            return ["record", Address.of(make_dataclass(class_name(part[1]), list(part[2]))), live(part[2])]
        return ANY if part[0] in ("object", "field", "recursive") else list(map(live, part))

    found = json.loads(text)
    return {name: live(it[0]) for name, it in found.items()}, {name: (it[1], it[2]) for name, it in found.items()}
