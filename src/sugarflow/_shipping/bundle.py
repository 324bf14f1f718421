"""The source that goes with one op: its definition, what it takes from around it, and all that those reach."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .._ops.definition import Definition
from .._ops.modules import Address, module_name
from .._runtime.code import Code
from .closures import NotPlain, cells_of, source_for
from .locating import locate
from .module import Module
from .project import Project
from .reach import Reach
from .slices import Slice, pieces_of
from .statements import Import, Statement, names_read, names_shadowed


class Bundle(Reach):
    def __init__(self, project: Project, definition: Definition, classes: list[type], value: Any = None) -> None:
        """With `value`, it ships what makes that object in place of the op, and `target` is its source."""
        project.imported_lines.setdefault(definition.place.file, definition.lines)
        owner = definition.owner if value is None else type(value)
        home = project.home_of(owner, own=True) if hasattr(inspect.unwrap(owner), "__module__") else None
        super().__init__(project, definition, home)
        try:
            self.target = self._ship_op() if value is None else source_for(value, self._imported)
            for cls in classes:
                self._ship(cls, definition.enclosing)
                self._ship_codec(cls)
            self.finish()
        except NotPlain as error:
            self.target = ""
            self.problems.append(definition.place.problem(f"{definition.name}() cannot be shipped: {error}."))

    def code(self) -> tuple[Code, dict[str, str]]:
        """The pieces of each file, and where the file is here."""
        parts = sorted(self.slices.values(), key=lambda part: (part.module is not self.home, part.module.path))
        origins = {
            part.module.path: os.path.abspath(part.module.sources[0].file)
            for part in parts
            if not part.module.is_notebook
        }
        return {part.module.path: pieces_of(part) for part in parts}, origins

    def _ship_op(self) -> str:
        definition = self.definition
        if definition.target is definition.owner:
            return self._ship(definition.target, definition.enclosing)
        self._ship(definition.owner, definition.enclosing)
        assert self.home
        self._capture(self.slice_of(self.home), "_instance", definition.target, definition.enclosing)
        return f"{self.home.name}:<locals>._instance"

    def classes(self) -> list[type]:
        """The classes that it ships from the top level of the user's modules."""
        found = [part.module.names.get(name) for part in self.slices.values() for name in sorted(part.names)]
        return [
            it for it in found if isinstance(it, type) and not hasattr(it, "_template") and self.project.home_of(it)
        ]

    def _imported(self, thing: Any) -> str:
        module, _, name = self._ship(thing, {}).partition(":")
        if "<locals>" in name:
            raise NotPlain(f"{name.rpartition('.')[2]} is defined inside a function. Move it to the top level")
        return f"__import__({module!r}, fromlist='*').{name}"

    def _ship_codec(self, cls: type) -> None:
        objects = sys.modules.get("sugarflow._runtime.objects")
        if codec := objects and objects.CODECS.get(cls):
            module = codec.place and self.project.of_globals(codec.place[0], own=True)
            statements = [it for it in module.statements if "register_codec" in it.text] if module else []
            statements = [it for it in statements if it.line <= codec.place[1] <= (it.node.end_lineno or 0)]
            if not module or not statements:
                raise NotPlain(
                    f"the codec of {cls.__name__} is not registered at the top level of a module. Move it there"
                )
            self.add(self.slice_of(module), statements[-1])

    def _ship(self, target: Any, around: Mapping[str, Any]) -> str:
        """Ship a function or class. Gives its address."""
        if inspect.ismethod(target) or not hasattr(inspect.unwrap(target), "__qualname__"):
            raise NotPlain(f"{target!r} is not a plain function. Define a function that calls it")
        inner = inspect.unwrap(target)
        module = self.project.home_of(inner, own=inner.__module__.partition(".")[0] == self.own_package)
        if module is None:
            location = locate(module_name(inner.__module__), "") if inner.__module__ != "__main__" else None
            if not location or location.kind == "local":
                raise NotPlain(f"Python has no source for {inner.__name__}. Define it in a file or a notebook")
            if location.kind == "installed":
                self.packages.setdefault(inner.__module__.partition(".")[0], self.definition.place)
            return Address.of(inner)
        part, path = self.slice_of(module), tuple(inner.__qualname__.split("."))
        if "<locals>" not in path and path[0] in module.binders and _is(module.value_at(path), target):
            self.need(part, path[0], None)
            return Address.of(inner)
        found = self._nested_definition(module, target)
        if found:
            self._enclose(part, target, found, around)
            return f"{module.name}:<locals>.{inner.__name__}"
        for name, value in module.names.items():
            if _is(value, target) and name in module.binders:
                self.need(part, name, None)
                return f"{module.name}:{name}"
        raise NotPlain(
            f"the source of {inner.__name__} is not a `def` of {module.path} as it is now. Write it with `def`, "
            "apply decorators with `@`, and reload the module if the file has changed. "
            "A local run with inline=True needs no source"
        )

    def _nested_definition(self, module: Module, target: Any) -> Statement | None:
        inner = inspect.unwrap(target)
        codes = [
            it.__code__
            for it in (vars(inner).values() if isinstance(inner, type) else [inner])
            if inspect.isfunction(it)
        ]
        files = [source.file for source in module.sources]
        codes = [
            code
            for code in codes
            if code.co_filename in files or (module.is_notebook and "<" not in code.co_filename[:1])
        ]
        source = self.project.source(codes[0].co_filename) if codes and module.is_notebook else module.sources[-1]
        line = codes[0].co_firstlineno if codes else getattr(inner, "__firstlineno__", None)
        found = source and source.definition(inner.__qualname__, line)
        return Statement(source, found) if source and found and (found.decorator_list or target is inner) else None

    def _enclose(self, part: Slice, target: Any, statement: Statement, around: Mapping[str, Any]) -> None:
        inner = inspect.unwrap(target)
        if not self._bind(part, inner.__name__, target):
            return
        text = part.module.text(statement, "    ")
        part.enclosure.definitions.append((statement.line, text))
        cells = cells_of(inner)
        changed = {name for name in cells if name in around and around[name] is not cells[name]}
        around = {**around, **cells}
        for name in sorted(names_read(part.module.text(statement)) - {inner.__name__}):
            if name in around:
                self._capture(part, name, around[name], around)
            elif name in part.module.binders or name not in names_shadowed(part.module.text(statement)):
                self.need(part, name, statement)
        for imported in statement.imports:
            self.follow(part, imported, statement)
        arguments = getattr(statement.node, "args", None)
        defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults] if arguments else ())
        for name in sorted({it.id for default in defaults for it in ast.walk(default) if isinstance(it, ast.Name)}):
            later = (it for it in part.module.binders.get(name, ()) if (it.node.end_lineno or 0) > statement.line)
            if name in changed or (name not in around and any(later)):
                raise NotPlain(
                    f"a default of {inner.__name__} reads {name!r}, which changes later. Make it in a factory function"
                )

    def _bind(self, part: Slice, name: str, value: Any) -> bool:
        """Whether the name is new in the enclosure."""
        if name in part.enclosure.bound:
            known = part.enclosure.bound[name]
            if not (
                _is(known, value) or _is(value, known) or (type(known) is type(value) and repr(known) == repr(value))
            ):
                raise NotPlain(f"it reaches two different values named {name!r} in the functions around it. Rename one")
            return False
        part.enclosure.bound[name] = value
        return True

    def _capture(self, part: Slice, name: str, value: Any, around: Mapping[str, Any]) -> None:
        uses: list[str] = []

        def name_of(thing: Any) -> str:
            if isinstance(thing, ModuleType):
                module, attribute = thing.__name__, ""
                self.follow(part, Import(module, 0, (), self.definition.place.line, False), None)
            else:
                source = getattr(getattr(thing, "_template", None), "source", None)
                inside = {**around, **source.enclosing} if isinstance(source, Definition) else around
                module, _, attribute = self._ship(
                    source.target if isinstance(source, Definition) else thing, inside
                ).partition(":")
            if "<locals>." in attribute and module != part.module.name:
                raise NotPlain(
                    f"is {attribute.rpartition('.')[2]}, from inside a function of another module. "
                    "Move it to the top level"
                )
            if "<locals>." in attribute:
                uses.append(attribute.rpartition("<locals>.")[2])
                return uses[-1]
            return f"__import__({module!r}, fromlist='*'){'.' * bool(attribute)}{attribute}"

        try:
            source = source_for(value, name_of)
        except NotPlain as error:
            raise NotPlain(
                f"{name!r}, which it takes from around it, {error}"
                if str(error).startswith(("is ", "holds", "contains"))
                else error
            ) from None
        if source != name and self._bind(part, name, value):
            (part.enclosure.late if uses else part.enclosure.early)[name] = source


def _is(value: Any, target: Any) -> bool:
    """Whether `value` is `target`, or an op made from it."""
    value = value.__func__ if isinstance(value, staticmethod) else value
    template = vars(value).get("_template") if isinstance(value, type) else None
    return value is target or (template is not None and getattr(template.source, "target", None) is target)
