"""Pydantic models, arrays, frames, pickles and codecs. The image also has another version of sugarflow."""

import pickle
import sys
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from numpy.typing import NDArray
from support import ROOT

from sugarflow import Pickled, RunFailed, Workflow, WorkflowError, context, op, register_codec
from sugarflow._ops.annotations import shape_of
from sugarflow._ops.modules import live_class
from sugarflow._runtime.blobs import Blobs
from sugarflow._runtime.values import Decoder, Mismatch

IMAGE = "sugarflow-science:1"
T = TypeVar("T")


class Box[T](pydantic.BaseModel):
    item: T


class Names(pydantic.RootModel[list[str]]): ...


class SecretSanta(pydantic.BaseModel):
    name: str = "nobody"


class Order(pydantic.BaseModel, extra="allow", arbitrary_types_allowed=True):
    count: int = pydantic.Field(alias="n")
    link: pydantic.HttpUrl
    box: Box[Path]
    names: Names
    santa: SecretSanta = SecretSanta()
    share: Pickled[Fraction] = Fraction(1, 3)
    parts: list["Order"] = []
    _visits: int = 0

    @pydantic.field_validator("count")
    @classmethod
    def double(cls, count):
        return count * 2

    def model_post_init(self, _):
        self.count += 1


class Metres:
    def __init__(self, text):
        self.text = text


class Feet(Metres): ...


class Model:
    def __init__(self, weight):
        self.weight = weight


def save_text(value, path):
    path.write_text(value.text)


register_codec(Feet, save=save_text, load=lambda path: Feet(path.read_text()))
register_codec(Metres, save=save_text, load=lambda path: Metres(path.read_text()), suffix=".txt")


@dataclass
class Square:
    side: int

    def __post_init__(self):
        self.area = self.side**2


class Things(TypedDict):
    order: Order
    array: NDArray[np.float32]
    pandas: pd.DataFrame
    polars: pl.DataFrame
    model: Pickled[Model]
    lengths: list[Feet | Metres]
    square: Square


def things(note):
    order = Order(n=2, link="https://example.org/a", box=Box[Path](item=note), names=["a"], colour="red")
    order._visits = 7
    columns = {"n": pd.array([1, None], "Int64"), "kind": pd.Categorical(["a", "b"]), "text": ["{{x}}", "é"]}
    return {
        "order": order,
        "array": np.array([[1.5, np.nan]], np.float32),
        "pandas": pd.DataFrame(columns, index=pd.to_datetime(["2024-01-01", "2024-03-01"], utc=True)),
        "polars": pl.DataFrame({"n": [1, None], "items": [[1], []]}),
        "model": Model(Fraction(1, 2)),
        "lengths": [Metres("1"), Feet("2")],
        "square": Square(3),
    }


def described(found):
    order = found["order"]
    return [
        repr(order.model_dump(exclude={"box"})),
        repr((sorted(order.model_fields_set), order._visits, order.box.item.read_text())),
        repr((found["array"], found["pandas"].dtypes, found["pandas"].to_dict(), found["polars"])),
        repr((type(found["model"]) is Model, found["model"].weight, found["square"].area)),
        repr([(type(length).__name__, length.text) for length in found["lengths"]]),
    ]


@op
def make() -> Things:
    Path("note.txt").write_text("note")
    return things(Path("note.txt"))


@op
def describe(made: Things, literal: Things, given: Things) -> list[list[str]]:
    assert context().attempt == 1
    return [described(made), described(literal), described(given)]


@pytest.mark.slow
def test_objects_arrive_unchanged_as_results_literals_and_inputs(backend):
    Path("note.txt").write_text("note")
    expected = things(Path("note.txt"))
    with Workflow("types", image=IMAGE) as wf:
        made = make()
        wf.output("made", made)
        wf.output("described", describe(made, expected, wf.input("given", Things)))
    run = backend.run(wf, {"given": expected})
    assert [*run.outputs["described"], described(run.outputs["made"])] == [described(expected)] * 4


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (Model, Model(1), r"Pickled\[...\], give it a format with register_codec\(\)"),
        (Any, Model(1), "Any carries only built-in types|cannot carry"),
        (Login, Login(password="x"), "a secret, which must not be stored"),
        (np.ndarray, np.array([Model(1)]), "holds Python objects"),
        (np.ndarray, np.ma.array([1], mask=[True]), "is a MaskedArray"),
        (pd.DataFrame, pd.DataFrame({"a": [(1, 2)]}), "in the column 'a'"),
        (pd.DataFrame, pd.DataFrame({"a": [1], 2: [1]}), "column names of several types"),
    ],
)
def test_what_cannot_arrive_unchanged_is_refused(annotation, value, said):
    @op
    def take(value: annotation) -> None: ...

    with pytest.raises(WorkflowError, match=said):
        with Workflow("refused") as wf:
            take(value)
        wf.validate()


def test_a_result_that_would_lose_an_attribute_fails_its_step():
    @op
    def square() -> Square:
        return Square(2)

    with Workflow("lossy") as wf:
        square()
    with pytest.raises(RunFailed, match="area would be lost"):
        wf.run()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").resolve(),)


def decoded(data, annotation):
    return Decoder(live_class, Blobs("blobs"), lambda _: Path("stored")).convert(data, shape_of(annotation))


@pytest.mark.parametrize("annotation", [Any, dict, Order, Square, np.ndarray, pd.DataFrame, pl.DataFrame, Metres])
@pytest.mark.parametrize(
    "data",
    [
        {"@object": "pickle", "file": {}},
        {"@object": "codec:this", "file": {}},
        {"@record": "this:s"},
        {"@enum": "this:s", "name": "a", "value": 1},
    ],
)
def test_a_stored_value_never_chooses_what_runs(annotation, data):
    Path("stored").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(Mismatch):
        decoded(data, annotation)
    assert not Path("sprung").exists()
    assert "this" not in sys.modules


def test_only_a_receiver_that_asks_for_a_pickle_loads_one():
    with Path("stored").open("wb") as file:
        np.save(file, np.array([Trap()]))
    with pytest.raises(ValueError, match="allow_pickle"):
        decoded({"@object": "npy", "file": {}}, np.ndarray)
    assert not Path("sprung").exists()
    Path("stored").write_bytes(pickle.dumps(Trap()))
    decoded({"@object": "pickle", "file": {}}, Pickled[Any])
    assert Path("sprung").exists()


@pytest.mark.slow
def test_the_sweep_example(unfused, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with Workflow("sweep", image=IMAGE) as wf:
        wf.output("result", import_module("sweep.flow").sweep(grid=(0.0001, 0.1)))
    result = unfused.run(wf).result
    assert (result["c"], result["accuracy"]) == (0.1, pytest.approx(0.92, abs=0.01))
    assert pickle.loads(result["model"].read_bytes())[-1].C == 0.1


def test_the_sweeps_gate_holds_back_a_poor_model(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert import_module("sweep.flow").sweep(grid=(0.0001,))["model"] is None
