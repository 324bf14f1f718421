"""The user's modules, read once for all the ops of a workflow."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
from collections.abc import Mapping
from typing import Any

from .._ops.modules import module_name
from .history import cells_that_ran
from .locating import locate
from .module import Module
from .statements import Source, source_of


class Project:
    def __init__(self) -> None:
        self.modules: dict[str, Module | None] = {}
        self.imported_lines: dict[str, list[str]] = {}

    def source(self, file: str) -> Source | None:
        if file not in self.imported_lines:
            linecache.checkcache(file)
        lines = self.imported_lines.get(file) or linecache.getlines(file)
        return source_of(file, "".join(lines)) if lines or file.endswith("__init__.py") else None

    def named(self, name: str, file: str) -> Module | None:
        live = [sys.modules.get(it) for it in (name, "__main__") if module_name(it) == name]
        return self._module(name, file, next((vars(module) for module in live if module), {}))

    def local(self, name: str) -> Module | None:
        """The user's module of that name, if it has been imported here."""
        if name not in self.modules and name in sys.modules:
            location = locate(name, "")
            if location and location.kind == "local" and location.file and location.file.endswith(".py"):
                return self.named(name, location.file)
        return self.modules.get(name)

    def package_of(self, module: Module) -> Module | None:
        """The nearest package above a module that has an __init__.py, which Python runs first."""
        name, folder = module.name, os.path.dirname(os.path.abspath(module.sources[0].file))
        folder = folder if not module.is_package else os.path.dirname(folder)
        while name := name.rpartition(".")[0]:
            if os.path.isfile(file := os.path.join(folder, "__init__.py")):
                return self.named(name, file)
            folder = os.path.dirname(folder)
        return None

    def home_of(self, target: Any, *, own: bool = False) -> Module | None:
        """The module that defines a function or class, if it is the user's. An op's own always is."""
        target = inspect.unwrap(target)
        home = sys.modules.get(target.__module__)
        names = getattr(target, "__globals__", None) or (vars(home) if home else {})
        return self.of_globals(names or {"__name__": target.__module__}, own=own)

    def of_globals(self, names: Mapping[str, Any], *, own: bool) -> Module | None:
        name = module_name(names["__name__"])
        location = None if names.get("__name__") == "__main__" else locate(name, name.partition(".")[0] * own)
        return None if location and location.kind != "local" else self._module(name, names.get("__file__", ""), names)

    def _module(self, name: str, file: str, names: Mapping[str, Any]) -> Module | None:
        if name not in self.modules:
            sources = cells_that_ran(names) if "get_ipython" in names and "In" in names else [self.source(file)]
            found = [source for source in sources if source]
            self.modules[name] = Module(name, found, names, self.home_of, self.local) if found else None
        return self.modules[name]
