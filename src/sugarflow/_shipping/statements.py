"""A module's source as top-level statements, with the names that each binds, reads and changes."""

from __future__ import annotations

import ast
import re
import symtable
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

from .._runtime.declaring import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]  # Empty for a plain `import`.
    line: int
    optional: bool  # In a `try`, so that the code may do without.


class Change(NamedTuple):
    """`name.a.b(...)` has the path ("a", "b") and is a call. `name.a[0] = ...` has ("a", "") and is not."""

    name: str
    path: tuple[str, ...]
    call: bool
    arguments: tuple[str, ...] = ()  # The names that a call is given.
    for_value: bool = False  # The call's result is used, so it may well change nothing.


class Source:
    """One file or notebook cell."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.lines = file, [line + "\n" for line in text.removeprefix("\ufeff").split("\n")]
        self.text = "".join(self.lines)
        self.tree = ast.parse(self.text, file)
        self.statements = [Statement(self, node) for node in self.tree.body]

    def definition(self, qualified_name: str, line: int | None) -> Definition | None:
        """The `def` or `class` of that name, and if there are several the one that holds `line`."""
        found = self._definitions.get(qualified_name, [])
        holding = [node for node in found if line and first_line(node) <= line <= (node.end_lineno or 0)]
        return holding[-1] if holding else found[0] if len(found) == 1 and not line else None

    @cached_property
    def _definitions(self) -> dict[str, list[Definition]]:
        found: dict[str, list[Definition]] = {}

        def visit(node: ast.AST, prefix: str) -> None:
            if isinstance(node, Definition):
                found.setdefault(prefix + node.name, []).append(node)
                prefix += node.name + ("." if isinstance(node, ast.ClassDef) else ".<locals>.")
            for child in _children(node):
                visit(child, prefix)

        visit(self.tree, "")
        return found


source_of = lru_cache(maxsize=256)(Source)


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def statements_in(node: ast.AST, *, enter: bool = True) -> Iterator[ast.AST]:
    """`node` and the statements inside it. Without `enter`, only those that run when it does."""
    yield node
    if enter or not isinstance(node, _FUNCTIONS):
        for child in _children(node):
            yield from statements_in(child, enter=enter)


def _children(node: ast.AST) -> list[ast.AST]:
    return [
        child for field in ("body", "handlers", "orelse", "finalbody", "cases") for child in getattr(node, field, ())
    ]


def dotted(node: ast.AST) -> tuple[str, ...]:
    """("a", "b", "") for `a.b[0]`. Empty if it does not start at a name."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, (ast.Attribute, ast.Subscript)) and (start := dotted(node.value)):
        return (*start, node.attr if isinstance(node, ast.Attribute) else "")
    if isinstance(node, ast.Call) and dotted(node.func)[-1:] in (("getLogger",), ("getcontext",)):
        return dotted(node.func)
    return ()


@lru_cache(maxsize=256)
def attributes_in(source: Source) -> set[str]:
    """Every name that it mentions, alone or after a dot."""
    return {getattr(node, "attr", None) or getattr(node, "id", "") for node in ast.walk(source.tree)}


def changes_in(nodes: Iterator[ast.AST]) -> list[Change]:
    found = []
    for node in nodes:
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        flat = [part for target in targets if target for part in getattr(target, "elts", [target])]
        found += [Change(path[0], path[1:], False) for path in map(dotted, flat) if len(path) > 1]
        calls = [*getattr(node, "decorator_list", ())]
        value = getattr(node, "value", None)
        calls += [value] if isinstance(node, ast.Expr) and isinstance(value, ast.Call) else []
        inner = [it for it in ast.walk(value) if isinstance(it, ast.Call) and it not in calls] if value else []
        for call in (*calls, *inner):
            callee = getattr(call, "func", call)
            if path := dotted(callee) or (("", callee.attr) if isinstance(callee, ast.Attribute) else ()):
                given = [*getattr(call, "args", ()), *(keyword.value for keyword in getattr(call, "keywords", ()))]
                names = tuple(it[0] for it in map(dotted, given) if it)
                found.append(Change(path[0], path[1:], True, names, call not in calls))
    return found


class Statement:
    def __init__(self, source: Source, node: ast.stmt) -> None:
        self.source, self.node, self.line = source, node, first_line(node)

    @cached_property
    def text(self) -> str:
        return self.indented("")

    def indented(self, indent: str, replace: dict[ast.expr, str] | None = None) -> str:
        """Its own text at another indentation, with other text for some decorators. Lines keep their numbers."""
        node, end = self.node, self.node.end_lineno or 0
        lines = self.source.lines[self.line - 1 : end]
        if (rest := lines[-1].encode()[node.end_col_offset :].strip()).startswith(b";") and rest != b";":
            lines[-1] = lines[-1].encode()[: node.end_col_offset].decode() + "\n"
        own = "" if not node.col_offset else re.match(r"\s*", lines[0])[0]  # type: ignore[index]
        if node.col_offset > len(own):  # It follows another statement on its line.
            lines[0] = own + lines[0].encode()[node.col_offset :].decode()
        for decorator, text in (replace or {}).items():
            at, count = decorator.lineno - self.line, (decorator.end_lineno or 0) - decorator.lineno
            lines[at : at + count + 1] = [f"{lines[at].partition('@')[0]}@{text}\n", *["\n"] * count]
        if own == indent:
            return "".join(lines)
        strings = [it for it in ast.walk(node) if isinstance(it, (ast.Constant, ast.JoinedStr))]
        inside = {line for it in strings for line in range(it.lineno + 1, (it.end_lineno or 0) + 1)}
        return "".join(
            line if at in inside or not line.strip() else indent + line.removeprefix(own)
            for at, line in enumerate(lines, self.line)
        )

    @cached_property
    def binds(self) -> set[str]:
        if isinstance(self.node, Definition):
            return {self.node.name}
        return {it.get_name() for it in _table(self.text).get_symbols() if it.is_assigned() or it.is_imported()}

    @cached_property
    def imports(self) -> list[Import]:
        found = []
        nodes = list(statements_in(self.node))
        tried = {
            inner for node in nodes if isinstance(node, ast.Try) for part in node.body for inner in statements_in(part)
        }
        typing_only = {
            inner
            for node in nodes
            if isinstance(node, ast.If) and dotted(node.test)[-1:] == ("TYPE_CHECKING",)
            for part in node.body
            for inner in statements_in(part)
        }
        for node in (node for node in nodes if node not in typing_only):
            if isinstance(node, ast.Import):
                found += [Import(alias.name, 0, (), node.lineno, node in tried) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = tuple(alias.name for alias in node.names)
                found.append(Import(node.module or "", node.level, names, node.lineno, node in tried))
        return found

    @cached_property
    def changes(self) -> list[Change]:
        """What running it does to objects that exist already."""
        return changes_in(statements_in(self.node, enter=False))

    @cached_property
    def body_changes(self) -> list[Change]:
        """What calling the function that it defines does to the module, and as "*" to its arguments."""
        if not isinstance(self.node, _FUNCTIONS):
            return []
        nodes, reads = (
            [inner for part in self.node.body for inner in statements_in(part, enter=False)],
            names_read(self.text),
        )
        assigned = [Change(name, (), False) for node in nodes if isinstance(node, ast.Global) for name in node.names]
        parameters = {it.arg for it in ast.walk(self.node.args) if isinstance(it, ast.arg)}
        made = [it._replace(name="*") if it.name in parameters else it for it in changes_in(iter(nodes))]
        return assigned + [change for change in made if change.name in reads or change.name == "*"]

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    @cached_property
    def constant(self) -> list[object]:
        """The value, if it assigns a literal to one name."""
        targets = getattr(self.node, "targets", [getattr(self.node, "target", None)])
        if isinstance(self.node, (ast.Assign, ast.AnnAssign)) and [type(it) for it in targets] == [ast.Name]:
            with suppress(ValueError, TypeError):
                return [ast.literal_eval(self.node.value or self.node)]
        return []

    @property
    def is_main_guard(self) -> bool:
        test = getattr(self.node, "test", None)
        sides = [test.left, *test.comparators] if isinstance(test, ast.Compare) else []
        return {getattr(side, "id", getattr(side, "value", None)) for side in sides} == {"__name__", "__main__"}


@lru_cache(maxsize=4096)
def _table(text: str) -> symtable.SymbolTable:
    # Taken out of its function or notebook, a statement may not be valid with these words.
    text = re.sub(r"(?m)^(\s*)nonlocal ", r"\1global ", re.sub(r"\b(await|async) ", "", text))
    return symtable.symtable(text, "<statement>", "exec")


def _symbols(table: symtable.SymbolTable) -> Iterator[tuple[str, symtable.Symbol]]:
    yield from ((table.get_type(), symbol) for symbol in table.get_symbols())
    for child in table.get_children():
        yield from _symbols(child)


@lru_cache(maxsize=4096)
def names_read(text: str) -> frozenset[str]:
    """The names that a statement, or a function in it, looks up outside itself."""
    return frozenset(
        it.get_name()
        for scope, it in _symbols(_table(text))
        if (scope != "module" and it.is_declared_global())
        or (it.is_referenced() and (it.is_global() or (scope in ("module", "class") and not it.is_free())))
    )


@lru_cache(maxsize=4096)
def names_shadowed(text: str) -> frozenset[str]:
    """The names that a class body sets, or that a function makes global. The module may or may not have them too."""
    return frozenset(
        it.get_name()
        for scope, it in _symbols(_table(text))
        if (it.is_assigned() or it.is_imported()) and (scope == "class" or it.is_declared_global())
    )
