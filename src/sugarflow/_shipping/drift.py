"""Finds globals that something changed here, and that the shipped code would not change."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType

from .._errors import Problem
from .changes import is_logger
from .slices import Slice
from .statements import Definition, Statement


def drifted(parts: list[Slice]) -> Iterator[Problem]:
    for part in parts:
        yield from _changed_by_main(part)
        for statement in sorted((it for it in part.statements if it.constant), key=part.module.position.__getitem__):
            (name,), (written,) = statement.binds, statement.constant
            now = part.module.names.get(name, written)
            differs = type(now) is not type(written) or not _equal(now, written)
            if differs and not name.startswith("__") and not _accounted_for(name, statement, part, parts):
                message = (
                    f"{name} was changed after this line by code that does not ship, so a step would see its first "
                    "value. Change it at the top level of the op's module, or pass it as an input."
                )
                yield Problem(statement.source.file, statement.line, message)


def _changed_by_main(part: Slice) -> Iterator[Problem]:
    """For values that are not literals, and so cannot be compared with what was written."""
    module = part.module
    for name in sorted(name for name in part.names if name in module.changed_here):
        value, statement = module.names.get(name), module.changed_here[name]
        harmless = isinstance(value, ModuleType) or is_logger(value) or module.writers.get(name, set()) & part.names
        if not harmless and not any(it.constant for it in module.binders.get(name, ())):
            message = (
                f"{name} is changed from here, by code that does not ship, so a step would see its first value. "
                "Change it at the top level of the op's module, or pass it as an input."
            )
            yield Problem(statement.source.file, statement.line, message)


def _equal(now: object, written: object) -> bool:
    try:
        return bool(now == written)
    except TypeError, ValueError:  # It holds an array, say.
        return False


def _accounted_for(name: str, binder: Statement, home: Slice, parts: list[Slice]) -> bool:
    """Whether shipped code may make the change, or nothing that ships reads the name."""
    module = home.module
    if any(it in home.statements and it is not binder for it in module.binders[name]):
        return True
    shipped = [it for part in parts for it in part.statements if it is not binder and not it.is_main_guard]
    texts = [text for part in parts for _, text in part.enclosure.definitions]
    if not any(name in it.words for it in shipped) and not any(name in text for text in texts):
        return True
    for part in parts:
        changers = part.module.changers_of.get(name if part is home else "import " + module.name, ())
        if not part.statements.isdisjoint(changers):
            return True
    # A cache fills as the op is called here, and will fill again there.
    writers = module.writers.get(name, set())
    used = (it.words - (it.binds if isinstance(it.node, Definition) else set()) for it in shipped)
    return bool(writers & home.names) or any(writers & words for words in used)
