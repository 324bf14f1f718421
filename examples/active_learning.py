"""Find the square root of two: train, explore in parallel, select, until converged."""

from sugarflow import argo_range, each, loop, op, workflow


@op
def train(labelled: list[float]) -> tuple[float, float]:
    return max(x for x in labelled if x * x < 2), min(x for x in labelled if x * x >= 2)


@op
def explore(model: tuple[float, float], walker: int) -> float:
    return model[0] + (model[1] - model[0]) * (walker + 1) / 4


@op
def select(labelled: list[float], candidates: list[float]) -> tuple[list[float], float]:
    return labelled + candidates, candidates[1] - candidates[0]


def learn(state: tuple[list[float], float]) -> tuple[list[float], float]:
    model = train(state[0])
    return select(state[0], each(lambda walker: explore(model, walker), argo_range(3)))


@workflow
def active_learning(tolerance: float = 0.05) -> tuple[float, float]:
    labelled, _ = loop(learn, ([0.0, 2.0], 1.0), until=lambda state: state[1] < tolerance, limit=20)
    return train(labelled)
