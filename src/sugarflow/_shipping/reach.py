"""Follows names and imports to every statement that some code depends on."""

from __future__ import annotations

import ast
import builtins
import re

from .._errors import Place, Problem
from .._ops.definition import Definition
from .drift import drifted
from .locating import locate
from .module import Module
from .notebooks import latest, still_counts
from .project import Project
from .slices import Slice, needed_aliases
from .statements import Definition as DefinitionNode
from .statements import Import, Statement, attributes_in, names_read, names_shadowed

_FROM_THE_TERMINAL = re.compile(r"\bsys\.argv\b|\.parse_(known_)?args\(|(?<![\w.])(input|getpass)\(")


class Reach:
    """`home` is the op's own module, of which only a slice ships."""

    def __init__(self, project: Project, definition: Definition, home: Module | None) -> None:
        self.project, self.definition, self.home = project, definition, home
        self.own_package = home.name.partition(".")[0] if home else ""
        self.problems: list[Problem] = []
        self.packages: dict[str, Place] = {}  # Those that the image must have, and where each is imported.
        self.slices: dict[str, Slice] = {}
        self.imported: set[str] = set()

    def finish(self) -> None:
        """Add what changes the names and modules that are needed, and report what would still differ in a pod."""
        while sum(self._add_changers(part) for part in list(self.slices.values())):
            pass
        self.problems += drifted(list(self.slices.values()))

    def slice_of(self, module: Module) -> Slice:
        if module.name not in self.slices:
            part = self.slices[module.name] = Slice(module)
            self.imported.add("import " + module.name)
            for statement in module.statements[:3]:
                if getattr(statement.node, "module", "") == "__future__":
                    part.statements.add(statement)
            if package := self.project.package_of(module):
                self._add_whole(self.slice_of(package))
        return self.slices[module.name]

    def need(self, part: Slice, name: str, user: Statement | None) -> None:
        module = part.module
        binders = module.binders.get(name, [])
        given = binders or hasattr(builtins, name) or name.startswith("__")
        if name in module.left_out or not (given or name in module.changers_of):
            self._report_missing(part, name, user)
        elif module.is_notebook:
            part.names.add(name)
            for statement in latest(module, name, user):
                self.add(part, statement)
        elif name not in part.names:
            part.names.add(name)
            for statement in binders:
                self.add(part, statement)

    def _report_missing(self, part: Slice, name: str, user: Statement | None) -> None:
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

    def add(self, part: Slice, statement: Statement) -> None:
        plain_import = isinstance(statement.node, ast.Import)
        if statement in part.statements and not (plain_import and len(statement.imports) > 1):
            return
        part.statements.add(statement)
        aliases = needed_aliases(part, statement) if plain_import else None
        for imported in statement.imports:
            if aliases is None or imported.module in (alias.name for alias in aliases):
                self.follow(part, imported, statement)
        if part.whole:
            return
        text = part.module.text(statement)
        for name in sorted(names_read(text) - (set() if part.module.is_notebook else statement.binds)):
            if name in part.module.binders or name not in names_shadowed(text):
                self.need(part, name, statement)
        if "globals" in names_read(text):
            message = "globals() hides which names are needed, and only those ship. Name them, such as in a dict."
            self.problems.append(Problem(statement.source.file, statement.line, message))
        if not isinstance(statement.node, DefinitionNode) and _FROM_THE_TERMINAL.search(statement.text):
            message = (
                f"{self.definition.name}() depends on this line, which reads the command line. A pod has none: "
                "use a workflow input."
            )
            self.problems.append(Problem(statement.source.file, statement.line, message))

    def _add_changers(self, part: Slice) -> bool:
        fresh = {
            statement
            for name in (() if part.whole else part.names | self.imported)
            for statement in part.module.changers_of.get(name, ())
            if statement not in part.statements and (name in self.imported or still_counts(part, statement, name))
        }
        for statement in sorted(fresh, key=part.module.position.__getitem__):
            part.names.update(statement.binds if isinstance(statement.node, ast.Import) else ())
            self.add(part, statement)
        return bool(fresh)

    def follow(self, importer: Slice, imported: Import, statement: Statement | None) -> None:
        name = importer.module.absolute(imported.module, imported.level)
        self.imported.update(("import " + name, "import " + name.partition(".")[0]))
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
                    self._add_whole(self.slice_of(module))
        if statement and name in self.slices:
            self._serve(self.slices[name], imported, importer)

    def _add_whole(self, part: Slice) -> None:
        if not part.whole and part.module is not self.home:
            part.whole = True
            for statement in part.module.statements:
                self.add(part, statement)
            for guard in part.module.guards:
                part.statements.add(guard)
                for imported in guard.imports:
                    self.follow(part, imported._replace(optional=True), guard)

    def _serve(self, part: Slice, imported: Import, importer: Slice) -> None:
        """Make sure that a module has what another takes from it."""
        names = set(imported.names)
        if not names or "*" in names:
            mentioned = (attributes_in(source) for source in importer.module.sources if not part.whole)
            names = {name for found in mentioned for name in found if name in part.module.binders}
        for name in sorted(names):
            if name in part.module.left_out and name not in part.module.binders:
                part.stubs.add(name)
            elif name in part.module.binders and not part.whole:
                self.need(part, name, None)
