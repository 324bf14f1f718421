"""Where a module comes from: Python itself, an installed package, or the user's project."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Literal

from .._runtime.declaring import NamedTuple

_PYTHON = os.path.dirname(os.__file__) + os.sep


class Location(NamedTuple):
    kind: Literal["python", "installed", "local"]
    file: str | None = None  # None for a folder with no __init__.py.
    folders: tuple[str, ...] = ()  # Where its submodules are.


def locate(name: str, own_package: str) -> Location | None:
    """Found without importing it. An op's own package ships, also if it is installed."""
    parent, _, _ = name.rpartition(".")
    outer = locate(parent, own_package) if parent else None
    if name == "sugarflow" or (outer and outer.kind != "local"):
        return outer or Location("python")
    module = sys.modules.get(name)
    if module is not None:
        file, folders = getattr(module, "__file__", None), tuple(getattr(module, "__path__", ()))
    else:
        spec = (outer and PathFinder.find_spec(name, list(outer.folders))) if parent else find_spec(name)
        if not spec:
            return Location("python") if name in sys.stdlib_module_names else None
        file, folders = spec.origin if spec.has_location else None, tuple(spec.submodule_search_locations or ())
    place = file or next(iter(folders), "")
    if not parent and {"site-packages", "dist-packages"} & set(place.split(os.sep)):
        return Location("local" if name == own_package else "installed", file, folders)
    standard = not parent and (not place or (name in sys.stdlib_module_names and place.startswith(_PYTHON)))
    return Location("python" if standard else "local", file, folders)
