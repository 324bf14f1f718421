"""The errors that the client raises. Those that an op raises are in `_runtime.api`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ._runtime.declaring import NamedTuple

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_COMMAND_LINE = _PACKAGE + "_cli"
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")


class SugarflowError(Exception):
    """Something that the user can put right. The message says what and how."""


class ClusterError(SugarflowError):
    """The cluster or its artifact store could not be reached, or refused a request."""


class Problem(NamedTuple):
    """One mistake in a workflow."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}{f':{self.line}' * bool(self.line)}  {self.message}"


class WorkflowError(SugarflowError):
    """A workflow has mistakes. `problems` holds them all."""

    def __init__(self, problems: Sequence[Problem], name: str = "") -> None:
        super().__init__(problems, name)
        self.problems, self.name = sorted(dict.fromkeys(problems), key=lambda problem: problem[:2]), name

    def __str__(self) -> str:
        if not self.name:
            return "\n".join(map(str, self.problems))
        count = "1 problem" if len(self.problems) == 1 else f"{len(self.problems)} problems"
        return "\n  ".join([f"Workflow {self.name!r} has {count}:", *map(str, self.problems)])


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def problem(self, message: str) -> Problem:
        return Problem(self.file, self.line, message)


def here() -> Place:
    """The user's line that led to this call."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith(_COMMAND_LINE):
            return Place("command line", 0)
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


@lru_cache(maxsize=1024)
def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def closest(name: object, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(name), list(known), 1)), None)


def suggest(name: object, known: Iterable[str]) -> str:
    """The sentence that follows a name which does not exist."""
    known = list(known)
    if match := closest(name, known):
        return f"Did you mean {match!r}?"
    return (
        f"Choose from {', '.join(map(repr, known[:12]))}{', ...' * (len(known) > 12)}." if known else "There are none."
    )
