"""What a picture needs of a plan. It is kept with each run."""

from __future__ import annotations

from typing import Any

from .._runtime.plan import Plan


def outline_of(plan: Plan) -> dict[str, Any]:
    return {"name": plan["name"]}
