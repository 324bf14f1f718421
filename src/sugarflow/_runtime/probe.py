"""The op of `sugarflow doctor`."""

from __future__ import annotations

from pathlib import Path


def check(file: Path | None = None) -> Path | None:
    return file
