"""What can be told about a list before the run."""

from __future__ import annotations

from ._runtime.plan import Expr


def known_length(source: Expr) -> int | None:
    if source[0] in ("list", "tuple"):
        return len(source) - 1
    if source[0] == "text":
        return source[2]  # type: ignore[no-any-return]
    if source[0] in ("lit", "local") and type(source[1]) is list:
        return len(source[1])
    if source[0] == "range" and all(bound[0] == "lit" and type(bound[1]) is int for bound in source[1:]):
        return len(range(*(bound[1] for bound in source[1:]))) if source[3:] != [["lit", 0]] else None
    return None
