"""Values that travel in a file format of their own, and Pydantic's models.

The receiver's annotation alone picks the format, so a stored value never decides what is run to read it.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, Callable

from .data import Data, Shape
from .declaring import NamedTuple
from .values import Mismatch, format_of


class Codec(NamedTuple):
    save: Callable[[Any, Path], object]
    load: Callable[[Path], Any]
    suffix: str
    place: tuple[dict[str, Any], int] | None = None  # The globals and line of the code that registered it.


def _pickle(value: Any, path: Path) -> None:
    import pickle

    with path.open("wb") as file:
        pickle.dump(value, file, protocol=4)


def _unpickle(path: Path, renamed: dict[str, str]) -> Any:
    import pickle

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(renamed.get(module, module), name)

    with path.open("rb") as file:
        return Unpickler(file).load()


def _refuse(what: str) -> None:
    raise Mismatch(f"{what}, which its file format would change. Convert it, or annotate it as Pickled[...]", deep=True)


def _save_array(array: Any, path: Path) -> None:
    numpy = import_module("numpy")
    if type(array) not in (numpy.ndarray, numpy.memmap) or array.dtype.hasobject:
        _refuse("holds Python objects" if array.dtype.hasobject else f"is a {type(array).__name__}")
    numpy.save(path, array, allow_pickle=False)


def _save_frame(frame: Any, path: Path) -> None:
    kind_of = import_module("pandas").api.types.infer_dtype
    if kind_of(frame.columns).startswith("mixed") and frame.columns.nlevels == 1:
        _refuse("has column names of several types")
    for name, column in frame.items():
        if column.dtype == object and kind_of(column).startswith("mixed"):
            _refuse(f"has lists, dicts or values of several types in the column {name!r}")
    frame.to_parquet(path)


_FORMATS = {
    "npy": Codec(_save_array, lambda path: import_module("numpy").load(path, allow_pickle=False), ".npy"),
    "pandas": Codec(_save_frame, lambda path: import_module("pandas").read_parquet(path), ".parquet"),
    "polars": Codec(
        lambda value, path: value.write_parquet(path),
        lambda path: import_module("polars").read_parquet(path),
        ".parquet",
    ),
    "pickle": Codec(_pickle, Path, ".pkl"),
}
CODECS: dict[type, Codec] = {}
main_name: list[str] = []  # On the client: the name that `__main__` has in pods.


def register_codec(
    cls: type, *, save: Callable[[Any, Path], object], load: Callable[[Path], Any], suffix: str = ""
) -> None:
    """Let values of `cls` pass between steps. `save(value, path)` writes a file or folder that `load(path)` reads.

    Call it at the top level of a module, from where it ships with the ops that need it.
    """
    caller = sys._getframe(1)
    CODECS[cls] = Codec(
        save, load, suffix, (caller.f_globals, caller.f_lineno) if caller.f_code.co_name == "<module>" else None
    )


def _codec(shape: Shape, find_class: Callable[[str], Any]) -> Codec:
    if shape[2] in _FORMATS:
        return _FORMATS[shape[2]]
    if find_class(shape[1]) not in CODECS:
        import_module(shape[2].partition(":")[2])
    return CODECS[find_class(shape[1])]


def encode(
    value: Any, shape: Shape, find_class: Callable[[str], Any], folder: str, put_path: Callable[[str], Data]
) -> Data:
    codec = _codec(shape, find_class)
    path = Path(folder, os.urandom(8).hex(), "value" + codec.suffix)
    path.parent.mkdir(parents=True)
    codec.save(value, path)
    return {
        "@object": format_of(shape),
        "file": put_path(str(path)),
        **({"main": main_name[0]} if main_name else {}),
    }


def decode(data: Data, shape: Shape, find_class: Callable[[str], Any], path: Path) -> Any:
    if shape[2] != "pickle":
        return _codec(shape, find_class).load(path)
    return _unpickle(path, {main_name[0]: "__main__"} if main_name else {"__main__": data.get("main", "__main__")})


def model_field(model: Any, name: str) -> Any:
    """Converts a field that only Pydantic knows how to write, such as a URL."""
    return import_module("pydantic").TypeAdapter(model.model_fields[name].annotation)
