"""Shipped source: its text form in a manifest, and how it is put where imports find it."""

from __future__ import annotations

import os
import re
import sys
from binascii import a2b_base64
from importlib import import_module
from importlib.machinery import FileFinder, SourceFileLoader
from typing import Any, Dict, List, Tuple

Code = Dict[str, List[Tuple[int, str]]]
ENCLOSING = "_enclosing_scope"  # The function that holds what was defined inside other functions.
BINARY = " (base64)"  # Ends the name of a data file that is not plain text.
EXECUTOR = "_executor/"  # The folder for the code of an op's executor.
_LAZY_ANNOTATIONS = 0x1000000
_BAR = "\u00a6"


def to_text(code: Code, *, lines: bool) -> str:
    """A bar splits each pair of characters that Argo or Kubernetes would expand, and escapes what YAML cannot show."""
    parts = []
    for name, pieces in code.items():
        parts.append(f"# {_BAR}file {_guard(name)}\n")
        parts += [(f"# {_BAR}line {line}\n" if lines else "") + _guard(text) for line, text in pieces]
    return "".join(parts)


def _guard(text: str) -> str:
    text = re.sub(r"(?<=[{])(?=[{])|(?<= )(?=\n)", _BAR, text.replace(_BAR, _BAR * 2))
    text = re.sub("[^\n -~]", lambda found: _shown(found[0]), text)
    # The kubelet also garbles a letter outside ASCII that follows a dollar sign.
    return re.sub(r"[$](?=[($]|[^\0-~])", _BAR + "$ ", text)


def _shown(letter: str) -> str:
    """Tested here, since a pattern with these ranges takes 3 ms to compile."""
    return letter if "\xa0" <= letter <= "\u2027" or "\u202a" <= letter <= "\ud7ff" else f"{_BAR}{ord(letter):x};"


def _unguard(text: str) -> str:
    escape = f"{_BAR}(?:([0-9a-f]+);|([$]) |({_BAR}?))"
    return re.sub(escape, lambda it: chr(int(it[1], 16)) if it[1] else it[2] or it[3], text)


def from_text(text: str) -> Code:
    code: Code = {}
    parts = re.split(f"(?m)^# {_BAR}(file|line) (.*)\n", text)
    for kind, detail, body in zip(parts[1::3], parts[2::3], parts[3::3]):
        detail, body = _unguard(detail), _unguard(body)
        if kind == "file":
            pieces = code.setdefault(detail, [])
        if body:
            pieces.append((int(detail) if kind == "line" else 0, body))
    return code


def source_of(pieces: list[tuple[int, str]]) -> str:
    """The pieces of one file, each on the line where the user wrote it."""
    parts, at = [], 1
    for line, text in pieces:
        parts.append("\n" * (line - at) + text)
        at = max(at, line) + text.count("\n")
    return "".join(parts)


def install(code: Code, origins: dict[str, str], folder: str) -> None:
    """Make shipped code importable, here and in child processes. Tracebacks name the files in `origins`."""

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> Any:
            name = os.path.relpath(self.path, folder).replace(os.sep, "/")
            # The client's Python defers annotations, so they may name what an older one cannot evaluate.
            flags = _LAZY_ANNOTATIONS if sys.version_info[:2] < (3, 14) else 0
            return compile(self.get_data(self.path), origins.get(name, self.path), "exec", flags, dont_inherit=True)

    def finder(path: str) -> FileFinder:
        if not (path + os.sep).startswith(folder + os.sep) or os.path.isfile(path):
            raise ImportError(path)
        return FileFinder(path, (Loader, [".py"]))

    for name, pieces in code.items():
        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
        path, binary, _ = name.partition(BINARY)
        if top := re.fullmatch(r"(\w+)(/__init__)?\.py", path):
            sys.modules.pop(top[1], None)  # The user's `queue.py` goes before one that the runtime has imported.
        with open(os.path.join(folder, path), "wb") as file:
            file.write(a2b_base64(source_of(pieces)) if binary else source_of(pieces).encode())
    sys.path_hooks.insert(0, finder)
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


_found: dict[str, Any] = {}


def find(address: str) -> Any:
    """The function or class at "module:qualified.name"."""
    if address not in _found:
        module_name, _, name = address.partition(":")
        found: Any = import_module(module_name)
        _, inner, name = name.rpartition("<locals>.")
        first, *rest = name.split(".")
        if inner and module_name not in _found:
            _found[module_name] = getattr(found, ENCLOSING, dict)()
        found = _found[module_name][first] if inner and first in _found[module_name] else getattr(found, first)
        for part in rest:
            found = getattr(found, part)
        _found[address] = found
    return _found[address]
