"""Fitting and scoring."""

# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false, reportUnknownArgumentType=false

from dataclasses import dataclass
from pathlib import Path

from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]
from sklearn.pipeline import Pipeline, make_pipeline  # type: ignore[import-untyped]
from sklearn.preprocessing import StandardScaler  # type: ignore[import-untyped]

from sugarflow import Pickled, op

from .data import Samples


@dataclass
class Candidate:
    c: float
    score: float
    model: Pickled[Pipeline]


def accuracy(model: Pipeline, samples: Samples) -> float:
    return float(model.score(samples.features, samples.labels))


@op
def fit(c: float, train: Samples, validation: Samples) -> Candidate:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=c)).fit(train.features, train.labels)
    return Candidate(c, accuracy(model, validation), model)


@op
def choose(candidates: list[Candidate], test: Samples) -> Candidate:
    """The best on the validation set, scored on samples that played no part in the choice."""
    best = max(candidates, key=lambda candidate: candidate.score)
    return Candidate(best.c, accuracy(best.model, test), best.model)


@op
def release(model: Pickled[Pipeline]) -> Path:
    import pickle

    Path("model.pkl").write_bytes(pickle.dumps(model))
    return Path("model.pkl")
