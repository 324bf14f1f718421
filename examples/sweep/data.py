"""The data set, split once so that every candidate is judged alike."""

# pyright: reportUnknownVariableType=false

from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_wine  # type: ignore[import-untyped]

from sugarflow import op


@dataclass
class Samples:
    features: NDArray[np.float64]
    labels: NDArray[np.int64]


class Split(TypedDict):
    train: Samples
    validation: Samples
    test: Samples


@op
def split(seed: int) -> Split:
    features, labels = cast(Any, load_wine(return_X_y=True))
    order = np.random.default_rng(seed).permutation(len(labels))
    train, validation, test = (Samples(features[rows], labels[rows]) for rows in np.split(order, [100, 140]))
    return {"train": train, "validation": validation, "test": test}
