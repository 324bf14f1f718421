"""Which of the cells that a notebook has run still count."""

from __future__ import annotations

import ast

from .module import Module
from .slices import Slice
from .statements import Definition as DefinitionNode
from .statements import Statement, statements_in


def latest(module: Module, name: str, user: Statement | None) -> list[Statement]:
    """In a notebook: the definition that stands now, and the one that stood when `user` ran."""
    binders = module.binders.get(name, [])
    earlier = [it for it in binders if user in module.position and module.position[it] < module.position[user]]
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


def still_counts(part: Slice, changer: Statement, name: str) -> bool:
    if name not in part.names or not part.module.is_notebook:
        return name in part.names
    position = part.module.position
    before = [it for it in part.module.binders.get(name, ()) if position[it] < position[changer]]
    return bool(before) and before[-1] in part.statements
