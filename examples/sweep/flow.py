"""Fit a model for each value of C, and release the best only if it is good enough."""

from pathlib import Path
from typing import TypedDict

from sugarflow import merge, when, workflow

from .data import split
from .models import choose, fit, release


class Result(TypedDict):
    c: float
    accuracy: float
    model: Path | None


@workflow(requirements="requirements.txt")
def sweep(grid: tuple[float, ...] = (0.0001, 0.1, 10.0), at_least: float = 0.9, seed: int = 0) -> Result:
    data = split(seed)
    best = choose(fit.map(grid, train=data["train"], validation=data["validation"]), data["test"])
    with when(best.score >= at_least):
        model = release(best.model)
    return {"c": best.c, "accuracy": best.score, "model": merge(model, default=None)}
