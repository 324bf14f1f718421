"""The data files and packages that `include=` and `python_packages=` name."""

from __future__ import annotations

import base64
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from .._runtime.code import BINARY, Code

MAX_BYTES = 50 << 20


def included(patterns: list[str], root: str | None) -> Code:
    """Files keep their place below `root`, or else go to the top. Raises ValueError."""
    files: dict[str, str] = {}
    for pattern in patterns:
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise ValueError(f"{pattern} does not exist. Relative paths start at the file that names them")
        for match in matches:
            if root and not Path(match).is_relative_to(root):
                raise ValueError(
                    f"{match} is outside {root}, where the op's code is. Move it, or pass it as a Path input"
                )
            top = root or os.path.dirname(match)
            if match == pattern and _lies_in_private(match, top):
                raise ValueError(f"{pattern} never ships, since it may hold secrets or tools. Use env= with a Secret")
            found = [path for path in _files_in(match) if not _lies_in_private(path, top)]
            files.update({Path(path).relative_to(top).as_posix(): path for path in found})
    if sum(map(os.path.getsize, files.values())) > MAX_BYTES:
        raise ValueError(f"these files come to over {MAX_BYTES >> 20} MiB. Pass large data as a Path input")
    return dict(_entry(name, Path(path).read_bytes()) for name, path in sorted(files.items()))


def _is_private(path: str) -> bool:
    name = os.path.basename(path)
    return (
        name.startswith(".")
        or name.endswith(".env")
        or name == "__pycache__"
        or any(os.path.exists(os.path.join(path, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    )


def _lies_in_private(path: str, top: str) -> bool:
    """Whether it, or what it links to, is private or in a private folder. The folders that hold `top` do not count."""
    shared = {it for start in (Path(top), Path(top).resolve()) for it in (start, *start.parents)}
    ends = (Path(path), Path(path).resolve())
    return any(_is_private(str(it)) for end in ends for it in (end, *end.parents) if it not in shared)


def _files_in(path: str) -> Iterator[str]:
    if not _is_private(path) and os.path.isdir(path):
        for name in os.listdir(path):
            inner = os.path.join(path, name)
            yield from () if os.path.islink(inner) and os.path.isdir(inner) else _files_in(inner)
    elif os.path.isfile(path):
        yield path


def _entry(name: str, content: bytes) -> tuple[str, list[tuple[int, str]]]:
    # A script template keeps exactly one final newline.
    if not content or (content.isascii() and content == content.rstrip(b"\n") + b"\n" != b"\n"):
        return name, [(0, content.decode())] if content else []
    return name + BINARY, [(0, base64.encodebytes(content).decode())]
