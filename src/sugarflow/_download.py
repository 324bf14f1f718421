"""Copying an output's files to a chosen place."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._errors import SugarflowError
from ._ops.annotations import field_names


def download_artifact[T](value: T, path: str | os.PathLike[str] = ".") -> T:
    """Copy an output's files into the folder `path`, and give the value with their new places.

    Files of the same name go into numbered folders.
    """
    if isinstance(value, str) or hasattr(type(value), "_step"):
        raise SugarflowError(
            f"download_artifact() takes an output of a finished run, as in run.outputs[name], not {value!r}."
        )
    return copied(value, path)


def copied[T](value: T, folder: str | os.PathLike[str]) -> T:
    names: Counter[str] = Counter()
    seen: Counter[str] = Counter()
    _with_paths(value, lambda source: names.update([source.name]))

    def place(source: Path) -> Path:
        target = Path(folder, str(seen[source.name]) if names[source.name] > 1 else "", source.name)
        seen[source.name] += 1
        if names[source.name] > 1 and target.parent.is_symlink():
            target.parent.unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.parent.resolve() / target.name not in (source.parent.resolve() / source.name, source.resolve()):
            _copy(source.resolve(), target)
        return target

    return _with_paths(value, place)  # type: ignore[no-any-return]


def _copy(source: Path, target: Path) -> None:
    """A link that is in the way is replaced, since writing through it could reach any folder."""
    import shutil

    if target.is_symlink() or target.is_file():
        target.unlink()
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        for name in os.listdir(source):
            _copy(source / name, target / name)
    else:
        shutil.copyfile(source, target)
        shutil.copymode(source, target)


def _with_paths(value: Any, change: Callable[[Path], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_paths(part, change) for key, part in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return getattr(value, "_make", type(value))(_with_paths(part, change) for part in value)
    if (names := field_names(type(value))) is not None:
        value = copy.copy(value)
        for name in names:
            object.__setattr__(value, name, _with_paths(getattr(value, name), change))
    return change(value) if isinstance(value, Path) else value
