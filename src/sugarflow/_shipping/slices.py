"""The part of one module that ships, and its text."""

from __future__ import annotations

import ast

from .closures import Enclosure
from .module import Module
from .statements import Statement


class Slice:
    def __init__(self, module: Module) -> None:
        self.module, self.whole = module, False
        self.statements: set[Statement] = set()
        self.names: set[str] = set()
        self.stubs: set[str] = set()  # Workflows that another module imports.
        self.enclosure = Enclosure()


def needed_aliases(part: Slice, statement: Statement) -> list[ast.alias]:
    assert isinstance(statement.node, ast.Import)
    return [it for it in statement.node.names if part.whole or (it.asname or it.name.partition(".")[0]) in part.names]


def pieces_of(part: Slice) -> list[tuple[int, str]]:
    module, pieces = part.module, []
    for statement in sorted(part.statements, key=module.position.__getitem__):
        text, node = module.text(statement), statement.node
        if isinstance(node, ast.Import) and len(aliases := needed_aliases(part, statement)) < len(node.names):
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
