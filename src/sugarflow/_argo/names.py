"""The names of parameters."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from .._runtime.plan import Plan
from .._runtime.wire import parameter_names
from .steps import Pod


def tag(parameter: str) -> str:
    return f"{{{{inputs.parameters.{parameter}}}}}"


def input_names(pod: Pod, plan: Plan) -> Mapping[str, str]:
    """The parameter for each input of a pod."""
    if pod.nodes is not None:
        return readable_names(pod.inputs)
    return parameter_names(plan["ops"][pod.op]["inputs"] if pod.op else pod.inputs)


def output_names(pod: Pod) -> Mapping[str, str]:
    """The parameter for each output of a pod."""
    return parameter_names(pod.outputs) if pod.nodes is None else readable_names(pod.outputs)


def readable_names(variables: Any) -> dict[str, str]:
    names: dict[str, str] = {}
    taken: set[str] = set()
    for variable in variables:
        names[variable] = readable_name(variable, taken)
        taken.add(names[variable])
    return names


def readable_name(variable: str, taken: Any) -> str:
    """A parameter name that says what made the variable, and does not depend on its numbering."""
    path, _, field = variable.rpartition(":")
    step = re.sub(r"-\d+$", "", path.rstrip("/").rpartition("/")[2]) if "/" in path else ""
    base = (
        re.sub(r"\W+", "-", step if field == "result" else f"{step}-{field}", flags=re.ASCII).strip("-")[:40] or "value"
    )
    base = "v-" + base if base.startswith("sf-") else base
    return numbered(base, taken)


def numbered(base: str, taken: Collection[str]) -> str:
    """`base`, or one of `base-2`, `base-3` and so on that is free. Among hundreds, it skips ahead to stay linear."""
    name, number = base, 1
    while name in taken:
        number = number + 1 if number < 200 else max(number + 1, len(taken))
        name = f"{base}-{number}"
    return name
