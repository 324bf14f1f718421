"""Which top-level statements change a name or configure a module, and so must go where that goes."""

from __future__ import annotations

import ast
import inspect
import os
import re
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .secrets import names_a_secret
from .statements import Change, Definition, Statement, dotted, statements_in

if TYPE_CHECKING:
    from .module import Module

# Left for `re` to compile, since most modules need none of them.
_MUTATES = (
    r"(append|extend|pop)(left)?|insert|add|update|setdefault|pop(item)?|remove|discard|clear|sort|reverse|\w+_update"
)
_CONFIGURES = r"(?i)(manual_)?seed\w*|set\w*|use|\w*config\w*|\w*filter\w*|(register|enable|disable|init|add)\w*"
_ACTS_ON_THE_WORLD = r"print|log|show|plot|post|notify|publish|submit|(save|send|upload|to_)\w*"
_CHANGES_ITS_ARGUMENT = r"next|shuffle|setattr|heap\w+|insort\w*"
_SETS_VARIABLE = r"""(?:environ(?:\.setdefault\(|\[)|putenv\()\s*["'](\w+)"""
_CLIENT_SETTING = r"environ\W.*\b(ARGO_|KUBECONFIG|SUGARFLOW_)"


def changed_by(module: Module, statement: Statement) -> set[str]:
    """The module's own names, and other modules as "import name"."""
    if re.search(_CLIENT_SETTING, statement.text) or any(map(names_a_secret, _variables(statement))):
        return set()
    found = set(_changed(module, statement.changes, set()))
    if isinstance(statement.node, ast.ClassDef):
        for base in filter(None, map(dotted, statement.node.bases)):
            found.update(_sharing(module, base, set()) if _watches_subclasses(module, module.value_at(base)) else ())
    if isinstance(statement.node, (ast.Import, ast.ImportFrom)):
        found.update(_changed_by_importing(module, statement))
    return found


def changed_by_calling(module: Module, statement: Statement) -> set[str]:
    """The same, for a call of the function that it defines, or of a method."""
    nodes = [it for it in statements_in(statement.node, enter=False) if isinstance(it, Definition)]
    return {name for it in nodes for name in _changed(module, Statement(statement.source, it).body_changes, set())}


def _variables(statement: Statement) -> list[str]:
    """The environment variables that it may set as it runs."""
    if not any({"environ", "putenv"} & {it.name, *it.path} for it in statement.changes if not it.for_value):
        return []
    return re.findall(_SETS_VARIABLE, statement.text) or re.findall(r"\b[A-Z][A-Z_0-9]+\b", statement.text)


def _changed(module: Module, changes: list[Change], seen: set[Statement]) -> Iterator[str]:
    for change in changes:
        path, value = (change.name, *change.path), module.names.get(change.name)
        if change.call and re.fullmatch(_CHANGES_ITS_ARGUMENT, path[-1]):
            yield from (name for it in change.arguments for name in _sharing(module, (it,), set()))
        is_static = not change.path or isinstance(module.value_at(path[:-1]), (ModuleType, type))
        function = module.value_at(path) if change.call and is_static else None
        home = module.module_of(function) if isinstance(function, FunctionType) else None
        if not change.call or (not home and _call_changes(module, value, change)):
            yield from _sharing(module, path, set())
        for statement in home.binders.get(function.__name__, [])[-1:] if home else ():  # type: ignore[union-attr]
            if home and statement not in seen:
                for name in _changed(home, statement.body_changes, seen := seen | {statement}):
                    if name == "*":
                        yield from change.arguments
                    else:
                        yield name if home is module or name.startswith("import ") else "import " + home.name
        if home and "." in function.__qualname__ and change.path:  # type: ignore[union-attr]
            yield from _sharing(module, path, set()) if not change.for_value else ()


def _sharing(module: Module, path: tuple[str, ...], seen: set[str]) -> Iterator[str]:
    """The name that a path starts at, and whatever else holds the same object."""
    name = path[0]
    seen.add(name)
    yield name
    for value in (module.value_at(path[:end]) for end in range(1, max(len(path), 2))):
        yield from _imports(module, value.__name__) if isinstance(value, ModuleType) else ()
        yield from ["import logging"] * is_logger(value)
    for binder in module.binders.get(name, ()):
        node = binder.node
        if isinstance(node, ast.ImportFrom):
            yield from _imports(module, module.absolute(node.module or "", node.level))
        origin = dotted(node.value) if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value else ()
        if origin and origin[0] not in seen:
            yield from _sharing(module, origin, seen)


def _imports(module: Module, name: str) -> list[str]:
    """A module of the user's counts alone, and a library as a whole."""
    if not name or name in (module.name, "__main__"):
        return []
    return ["import " + (name if module.local(name) else name.partition(".")[0])]


def _changed_by_importing(module: Module, statement: Statement) -> Iterator[str]:
    """What a plug-in, say, adds to the user's other modules."""
    for imported in statement.imports:
        name = module.absolute(imported.module, imported.level)
        for other in filter(None, map(module.local, [name, *(f"{name}.{it}" for it in imported.names)])):
            found = {it for names in other.changers().values() for it in names if it.startswith("import ")}
            yield from (it for it in found if module.local(it.removeprefix("import ")))


def _watches_subclasses(module: Module, base: Any) -> bool:
    """Whether one of the user's classes keeps a registry of those that derive from it."""
    if not isinstance(base, type) or hasattr(base, "get_input_sign"):
        return False
    for cls in (*base.__mro__, type(base)):
        home = module.module_of(cls)
        hooks = cls is type(base) or "__init_subclass__" in vars(cls)
        if home and (hooks or home.uses("__subclasses__") or module.uses("__subclasses__")):
            return True
    return False


def _call_changes(module: Module, value: Any, change: Change) -> bool:
    last = (change.name, *change.path)[-1]
    if not change.name or isinstance(value, (str, bytes, tuple, frozenset, int, float, os.PathLike)) or is_ours(value):
        return False
    if not change.path:  # Such as `seed(1)`, taken from a library.
        return inspect.isroutine(value) and not change.for_value and bool(re.fullmatch(_CONFIGURES, last))
    shared = getattr(module.value_at((change.name, *change.path)), "__self__", None) if module.uses("seed") else None
    if {type(value).__name__, type(shared).__name__} & {"Random", "RandomState", "Generator"}:  # A draw moves it on.
        return True
    if isinstance(value, type) and _sets_attributes(module, value, last):
        return True
    if change.for_value:
        return not isinstance(value, ModuleType) and (
            bool(re.fullmatch(_MUTATES, last)) or _sets_attributes(module, type(value), last)
        )
    if isinstance(value, ModuleType) and len(change.path) == 1:  # os.remove() acts on the world, not on `os`.
        return bool(re.fullmatch(_CONFIGURES, last))
    if isinstance(value, (ModuleType, type, list, dict, set)) or value is None or is_logger(value):
        return bool(re.fullmatch(_CONFIGURES, last) or re.fullmatch(_MUTATES, last))
    return not re.fullmatch(_ACTS_ON_THE_WORLD, last) or _sets_attributes(module, type(value), last)


def _sets_attributes(module: Module, cls: type, name: str) -> bool:
    method = inspect.getattr_static(cls, name, None)
    method = getattr(method, "__func__", method)
    home = module.module_of(method) if isinstance(method, FunctionType) else None
    node = home and home.sources[-1].definition(method.__qualname__, method.__code__.co_firstlineno)
    changes = Statement(home.sources[-1], node).body_changes if home and node else []
    return any(not it.call or re.fullmatch(_MUTATES, (it.name, *it.path)[-1]) for it in changes)


def is_logger(value: Any) -> bool:
    return type(value).__name__ in ("Logger", "RootLogger")


def is_ours(value: Any) -> bool:
    name = (
        value.__name__ if isinstance(value, ModuleType) else (value if type(value) is type else type(value)).__module__
    )
    return str(name).partition(".")[0] == "sugarflow"
