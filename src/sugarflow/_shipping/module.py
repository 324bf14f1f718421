"""A module of the user's, and what each of its statements is for."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from .._ops.op import op
from .changes import changed_by, changed_by_calling, is_ours
from .statements import Definition, Source, Statement, attributes_in, dotted, names_read, statements_in

LOADED_UP_TO: dict[str, int] = {}  # By file: the line at which the command line stopped loading it.
_BUILDERS = ("Workflow", "Step", "Ref", "Run")


class Module:
    """`names` are its globals here, if it has been imported. A notebook has a source for each cell."""

    def __init__(
        self,
        name: str,
        sources: list[Source],
        names: Mapping[str, Any],
        module_of: Callable[[Any], Module | None],
        local: Callable[[str], Module | None],
    ) -> None:
        self.name, self.sources, self.names, self.module_of = name, sources, names, module_of
        self.local = local
        self._changers: dict[Statement, set[str]] | None = None
        self.is_notebook = "get_ipython" in names and "In" in names
        self.is_package = not self.is_notebook and os.path.basename(sources[0].file) == "__init__.py"
        self.path = name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")
        self.statements: list[Statement] = []
        self.left_out: dict[str, Statement] = {}  # Names that are set by code which a pod must not run.
        self.dropped: list[Statement] = []  # What ran here and must not run in a pod.
        self.guards: list[Statement] = []  # What `python -m` runs.
        self.position: dict[Statement, int] = {}
        last = self._last_line()
        for statement in (it for source in sources for it in source.statements if it.line <= last):
            self._sort(statement, last)
        self.binders: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for bound in statement.binds | self._starred(statement):
                self.binders.setdefault(bound, []).append(statement)

    def _last_line(self) -> int:
        """What follows the line that is running has not happened yet."""
        frame: Any = sys._getframe()
        while frame and not (frame.f_globals is self.names and frame.f_code.co_name == "<module>"):
            frame = frame.f_back
        running = frame.f_lineno if frame and not self.is_notebook else sys.maxsize
        return min(running, LOADED_UP_TO.get(self.sources[0].file, sys.maxsize))

    def _sort(self, statement: Statement, last: int) -> None:
        guard = statement.is_main_guard
        if not guard and not self._builds(statement):
            self._keep(self.statements, [statement])
            if self.is_notebook:
                self.left_out = {name: it for name, it in self.left_out.items() if name not in statement.binds}
            return
        inner = [
            Statement(statement.source, node) for node in _plain_parts(statement.node, guard) if node.lineno <= last
        ]
        inner = [it for it in inner if not self._builds(it)]
        if not guard or self.names.get("__name__") == "__main__":
            self._keep(self.statements, inner)
            self.dropped.append(statement)
            changed = {change.name for change in statement.changes if guard and not change.call}
            lost = (statement.binds | changed) - {name for it in inner for name in it.binds}
            self.left_out.update({name: statement for name in lost if not isinstance(self.names.get(name), ModuleType)})
        elif not self._builds(statement):
            self._keep(self.guards, [statement])

    def _keep(self, among: list[Statement], statements: list[Statement]) -> None:
        among += statements
        self.position.update({it: at for at, it in enumerate(statements, len(self.position))})

    def _builds(self, statement: Statement) -> bool:
        """Whether running it builds or runs a workflow, or uses what came of that."""
        if isinstance(statement.node, Definition):
            return _is_building(self.names.get(statement.node.name))
        if isinstance(statement.node, (ast.Import, ast.ImportFrom)):
            return False
        if any(name in self.left_out and name not in statement.binds for name in names_read(statement.text)):
            return True
        seen: set[Any] = set()
        paths = {dotted(node) for node in ast.walk(statement.node) if isinstance(getattr(node, "ctx", None), ast.Load)}
        return any(_leads_to_building(self.value_at(path), seen) for path in paths if path)

    def value_at(self, path: tuple[str, ...]) -> Any:
        """What `a.b.c` is here, as far as modules and classes lead."""
        value = self.names.get(path[0])
        for name in path[1:]:
            if isinstance(value, (ModuleType, type)):
                value = getattr(value, name, None) if is_ours(value) else inspect.getattr_static(value, name, None)
        return value

    def _starred(self, statement: Statement) -> set[str]:
        found = set()
        for imported in statement.imports if "*" in statement.text else ():
            if imported.names == ("*",):
                module = sys.modules.get(self.absolute(imported.module, imported.level))
                found |= {name for name in self.names if not name.startswith("__") and name in dir(module)}
        return found

    def absolute(self, name: str, level: int) -> str:
        parts = self.name.split(".")
        return ".".join([*parts[: len(parts) + self.is_package - level], *filter(None, [name])]) if level else name

    def text(self, statement: Statement, indent: str = "") -> str:
        """Without the settings in `@op(...)`, which mean nothing in a pod and may name what it lacks."""
        decorators = [it for node in statements_in(statement.node) for it in getattr(node, "decorator_list", ())]
        calls = [(it, dotted(it.func)) for it in decorators if isinstance(it, ast.Call)]
        bare = {it: ".".join(path) for it, path in calls if path and op in (self.value_at(path),)}
        return statement.indented(indent, bare)  # type: ignore[arg-type]

    @cached_property
    def words(self) -> set[str]:
        return {word for source in self.sources for word in attributes_in(source)}

    def uses(self, word: str) -> bool:
        """Searching the text first spares most modules a walk of their whole tree."""
        return any(word in source.text for source in self.sources) and word in self.words

    @cached_property
    def writers(self) -> dict[str, set[str]]:
        """For each name, the functions and classes whose bodies may change it."""
        found: dict[str, set[str]] = {}
        for statement in self.statements:
            for name in changed_by_calling(self, statement):
                found.setdefault(name, set()).update(statement.binds)
        return found

    @cached_property
    def changed_here(self) -> dict[str, Statement]:
        """The names that are changed by code which a pod must not run, such as `main()`."""
        return {name: it for it in self.dropped for name in changed_by(self, it)} if not self.is_notebook else {}

    @cached_property
    def changers_of(self) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for statement, names in self.changers().items():
            for name in names:
                found.setdefault(name, []).append(statement)
        return found

    def changers(self) -> dict[Statement, set[str]]:
        """The statements that change something, each with the names and (as "import x") the modules."""
        if self._changers is None:
            self._changers = {}  # What a module sees that this one imports in a circle.
            self._changers = {it: names for it in self.statements if (names := changed_by(self, it))}
        return self._changers


def _plain_parts(node: ast.stmt, guard: bool) -> Iterator[ast.stmt]:
    """What is worth having from inside a block that a pod must not run."""
    for part in node.body if isinstance(node, (ast.If, ast.With)) else ():
        if isinstance(part, (Definition, ast.Import, ast.ImportFrom)):
            yield part
        elif isinstance(part, ast.With):
            yield from _plain_parts(part, guard)
        elif (
            not guard
            and isinstance(part, (ast.Assign, ast.AnnAssign))
            and not any(isinstance(it, (ast.Call, ast.Name)) for it in ast.walk(part.value or part))
        ):
            yield part


def _is_building(value: Any) -> bool:
    cls = value if isinstance(value, type) else type(value)
    return is_ours(value) and any(base.__name__ in _BUILDERS for base in cls.__mro__)


def _leads_to_building(value: Any, seen: set[Any]) -> bool:
    if (
        not isinstance(value, FunctionType)
        or value in seen
        or value.__module__.partition(".")[0] in sys.stdlib_module_names
    ):
        return _is_building(value)
    seen.add(value)
    codes = [value.__code__]
    names: set[str] = set()
    for code in codes:
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
        names.update(code.co_names)
    values = [value.__globals__.get(name) for name in names]
    near = [it for it in values if getattr(it, "__globals__", None) is value.__globals__ or _is_building(it)]
    return ("Workflow" in names and any(map(is_ours, values))) or any(_leads_to_building(it, seen) for it in near)
