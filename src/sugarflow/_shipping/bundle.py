"""The source that goes with one op: what it reaches in its own module, and the local modules that this imports."""

from __future__ import annotations

import ast
import builtins
import inspect
import os
import re
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .._errors import Place, Problem
from .._ops.definition import Definition
from .._ops.modules import Address, module_name
from .._runtime.code import Code
from .closures import Enclosure, NotPlain, cells_of, source_for
from .locating import locate
from .module import Module
from .project import Project
from .statements import Definition as DefinitionNode
from .statements import Import, Statement, dotted, names_read, statements_in

_FROM_THE_TERMINAL = re.compile(r"\bsys\.argv\b|\.parse_(known_)?args\(|(?<![\w.])(input|getpass)\(")


class _Slice:
    def __init__(self, module: Module) -> None:
        self.module, self.whole = module, False
        self.statements: set[Statement] = set()
        self.names: set[str] = set()
        self.stubs: set[str] = set()  # Workflows that another module imports.
        self.enclosure = Enclosure()


class Bundle:
    def __init__(self, project: Project, definition: Definition, classes: list[type], value: Any = None) -> None:
        """With `value`, it ships what makes that object in place of the op, and `target` is its source."""
        self.project, self.definition = project, definition
        self.problems: list[Problem] = []
        self.packages: dict[str, Place] = {}  # Those that the image must have, and where each is imported.
        self.slices: dict[str, _Slice] = {}
        self.imported: set[str] = set()
        project.imported_lines.setdefault(definition.place.file, definition.lines)
        owner = definition.owner if value is None else type(value)
        self.home = project.home_of(owner, own=True) if hasattr(inspect.unwrap(owner), "__module__") else None
        self.own_package = self.home.name.partition(".")[0] if self.home else ""
        try:
            self.target = self._ship_op() if value is None else source_for(value, self._imported)
            for cls in classes:
                self._ship(cls, definition.enclosing)
                self._ship_codec(cls)
            while sum(self._add_changers(part) for part in list(self.slices.values())):
                pass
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
        return {part.module.path: _pieces(part) for part in parts}, origins

    def _ship_op(self) -> str:
        definition = self.definition
        if definition.target is definition.owner:
            return self._ship(definition.target, definition.enclosing)
        self._ship(definition.owner, definition.enclosing)
        assert self.home
        self._capture(self._slice(self.home), "_instance", definition.target, definition.enclosing)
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
            if not statements:
                raise NotPlain(
                    f"the codec of {cls.__name__} is not registered at the top level of a module. Move it there"
                )
            self._add(self._slice(module), statements[-1])

    def _slice(self, module: Module) -> _Slice:
        if module.name not in self.slices:
            part = self.slices[module.name] = _Slice(module)
            self.imported.add("import " + module.name.partition(".")[0])
            for statement in module.statements[:3]:
                if getattr(statement.node, "module", "") == "__future__":
                    part.statements.add(statement)
            if package := self.project.package_of(module):
                self._add_whole(self._slice(package))
        return self.slices[module.name]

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
        part, path = self._slice(module), tuple(inner.__qualname__.split("."))
        if "<locals>" not in path and path[0] in module.binders and _is(module.value_at(path), target):
            self._need(part, path[0], None)
            return Address.of(inner)
        found = self._nested_definition(module, target)
        if found:
            self._enclose(part, target, found, around)
            return f"{module.name}:<locals>.{inner.__name__}"
        for name, value in module.names.items():
            if _is(value, target) and name in module.binders:
                self._need(part, name, None)
                return f"{module.name}:{name}"
        raise NotPlain(
            f"the source of {inner.__name__} is not a `def` of {module.path} as it is now. Write it with `def`, "
            "apply decorators with `@`, and reload the module if the file has changed. A local run with inline=True needs no source"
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

    def _enclose(self, part: _Slice, target: Any, statement: Statement, around: Mapping[str, Any]) -> None:
        inner = inspect.unwrap(target)
        if not self._bind(part, inner.__name__, target):
            return
        text = part.module.text(statement, "    ")
        part.enclosure.definitions.append((statement.line, text))
        around = {**around, **cells_of(inner)}
        for name in sorted(names_read(part.module.text(statement)) - {inner.__name__}):
            if name in around:
                self._capture(part, name, around[name], around)
            else:
                self._need(part, name, statement)
        for imported in statement.imports:
            self._import(part, imported, statement)
        defaults = getattr(getattr(statement.node, "args", None), "defaults", ())
        for name in {it.id for default in defaults for it in ast.walk(default) if isinstance(it, ast.Name)} - set(
            around
        ):
            if any((it.node.end_lineno or 0) > statement.line for it in part.module.binders.get(name, ())):
                raise NotPlain(
                    f"a default of {inner.__name__} reads {name!r}, which changes later. Make it in a factory function"
                )

    def _bind(self, part: _Slice, name: str, value: Any) -> bool:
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

    def _capture(self, part: _Slice, name: str, value: Any, around: Mapping[str, Any]) -> None:
        uses: list[str] = []

        def name_of(thing: Any) -> str:
            if isinstance(thing, ModuleType):
                module, attribute = thing.__name__, ""
                self._import(part, Import(module, 0, (), self.definition.place.line, False), None)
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

    def _need(self, part: _Slice, name: str, user: Statement | None) -> None:
        module = part.module
        binders = module.binders.get(name, [])
        if name in module.left_out or not (binders or hasattr(builtins, name) or name.startswith("__")):
            self._report_missing(part, name, user)
        elif module.is_notebook:
            part.names.add(name)
            for statement in _latest(module, name, user):
                self._add(part, statement)
        elif name not in part.names:
            part.names.add(name)
            for statement in binders:
                self._add(part, statement)

    def _report_missing(self, part: _Slice, name: str, user: Statement | None) -> None:
        setter = part.module.left_out.get(name)
        if setter is None:
            why = (
                f"no top-level statement of {part.module.path} defines it. Define or import it there, "
                "or pass it as an input"
            )
        elif setter.is_main_guard:
            why = 'it is set under `if __name__ == "__main__":`. Move that out, or pass it as an input'
        else:
            why = f"it comes from building or running a workflow, on line {setter.line}. Pass it as an input"
        lines = [it.lineno for it in ast.walk(user.node) if getattr(it, "id", None) == name] if user else []  # type: ignore[attr-defined]
        place = Place(user.source.file, min(lines, default=user.line)) if user else self.definition.place
        self.problems.append(place.problem(f"The name {name!r} will not exist in the pod, since {why}."))

    def _add(self, part: _Slice, statement: Statement) -> None:
        plain_import = isinstance(statement.node, ast.Import)
        if statement in part.statements and not plain_import:
            return
        part.statements.add(statement)
        aliases = _needed_aliases(part, statement) if plain_import else None
        for imported in statement.imports:
            if aliases is None or imported.module in (alias.name for alias in aliases):
                self._import(part, imported, statement)
        if part.whole:
            return
        for name in sorted(
            names_read(part.module.text(statement)) - (set() if part.module.is_notebook else statement.binds)
        ):
            self._need(part, name, statement)
        if not isinstance(statement.node, DefinitionNode) and _FROM_THE_TERMINAL.search(statement.text):
            message = (
                f"{self.definition.name}() depends on this line, which reads the command line. A pod has none: "
                "use a workflow input."
            )
            self.problems.append(Problem(statement.source.file, statement.line, message))

    def _add_changers(self, part: _Slice) -> bool:
        changers = [] if part.whole else part.module.changers
        fresh = [
            statement
            for statement, changed in changers
            if statement not in part.statements
            and any(_still_counts(part, statement, name) or name in self.imported for name in changed)
        ]
        for statement in fresh:
            self._add(part, statement)
        return bool(fresh)

    def _import(self, importer: _Slice, imported: Import, statement: Statement | None) -> None:
        name = importer.module.absolute(imported.module, imported.level)
        self.imported.add("import " + name.partition(".")[0])
        place = Place(statement.source.file, imported.line) if statement else self.definition.place
        prefixes = [name[: match.start()] for match in re.finditer(r"\.|$", name)]
        for full in [*prefixes, *(f"{name}.{member}" for member in imported.names)] if name else ():
            location = locate(full, self.own_package) if full not in self.slices else None
            if full in prefixes[:1] and full not in self.slices and (not location or location.kind == "installed"):
                self.packages.update({} if imported.optional or full in self.packages else {full: place})
            if location and location.kind == "local" and location.file:
                module = self.project.named(full, location.file) if location.file.endswith(".py") else None
                if not location.file.endswith(".py"):
                    message = (
                        f"{full} is compiled, so it cannot ship as source. "
                        "Install it with requirements= or in an image."
                    )
                    self.problems.append(place.problem(message))
                elif module:
                    self._add_whole(self._slice(module))
        if statement and name in self.slices:
            self._serve(self.slices[name], imported, importer)

    def _add_whole(self, part: _Slice) -> None:
        if not part.whole and part.module is not self.home:
            part.whole = True
            for statement in part.module.statements:
                self._add(part, statement)

    def _serve(self, part: _Slice, imported: Import, importer: _Slice) -> None:
        """Make sure that a module has what another takes from it."""
        names = set(imported.names)
        if not names or "*" in names:
            nodes = [node for source in importer.module.sources for node in ast.walk(source.tree)]
            names = (
                {name for node in nodes for name in dotted(node)} & {*part.module.binders} if not part.whole else set()
            )
        for name in sorted(names):
            if name in part.module.left_out and name not in part.module.binders:
                part.stubs.add(name)
            elif name in part.module.binders and not part.whole:
                self._need(part, name, None)


def _is(value: Any, target: Any) -> bool:
    """Whether `value` is `target`, or an op made from it."""
    value = value.__func__ if isinstance(value, staticmethod) else value
    template = vars(value).get("_template") if isinstance(value, type) else None
    return value is target or (template is not None and getattr(template.source, "target", None) is target)


def _latest(module: Module, name: str, user: Statement | None) -> list[Statement]:
    """In a notebook: the definition that stands now, and the one that stood when `user` ran."""
    binders = module.binders.get(name, [])
    earlier = [it for it in binders if user in module.position and module.position[it] < module.position[user]]  # type: ignore[index]
    deferred = user is None or isinstance(user.node, DefinitionNode)
    imports = [it for it in binders if isinstance(it.node, ast.Import)]
    return [
        *imports,
        *(binders[-1:] if deferred else earlier[-1:]),
        *(earlier[-1:] if user and name in _read_at_once(user) else ()),
    ]


def _read_at_once(statement: Statement) -> set[str]:
    """The names in a definition's decorators, annotations and defaults."""
    nodes = [node for node in statements_in(statement.node, enter=False) if isinstance(node, DefinitionNode)]
    heads = [
        child
        for node in nodes
        for child in ast.iter_child_nodes(node)
        if isinstance(node, ast.ClassDef) or child not in node.body
    ]
    return {it.id for head in heads for it in ast.walk(head) if isinstance(it, ast.Name)}


def _still_counts(part: _Slice, changer: Statement, name: str) -> bool:
    if name not in part.names or not part.module.is_notebook:
        return name in part.names
    position = part.module.position
    before = [it for it in part.module.binders.get(name, ()) if position[it] < position[changer]]
    return bool(before) and before[-1] in part.statements


def _needed_aliases(part: _Slice, statement: Statement) -> list[ast.alias]:
    assert isinstance(statement.node, ast.Import)
    return [it for it in statement.node.names if part.whole or (it.asname or it.name.partition(".")[0]) in part.names]


def _pieces(part: _Slice) -> list[tuple[int, str]]:
    module, pieces = part.module, []
    for statement in sorted(part.statements, key=module.position.__getitem__):
        text, node = module.text(statement), statement.node
        if isinstance(node, ast.Import) and len(aliases := _needed_aliases(part, statement)) < len(node.names):
            text = ast.unparse(ast.Import(aliases)) + "\n"
        following = statement.source.lines[node.end_lineno or 0 :][:1]
        pieces.append((0 if module.is_notebook else statement.line, text + "\n" * (following == ["\n"])))
    enclosed = part.enclosure.pieces()
    at = (
        sum(line < enclosed[0][0] for line, _ in pieces)
        if enclosed and enclosed[0][0] > 0 and not module.is_notebook
        else len(pieces)
    )
    enclosed = [(0, text) for _, text in enclosed] if module.is_notebook else enclosed
    return [*pieces[:at], *enclosed, *pieces[at:], *((0, f"{name} = None\n") for name in sorted(part.stubs))]
