"""Building expressions, simplified so that a step names only the outputs that it reads.

Beside the runtime's kinds, the graph has ["local", data] for a literal with local files,
["outcome", ok, value, failure] and ["problem", Problem].
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._runtime.data import tag_of
from .._runtime.expressions import LEAVES, variables_in
from .._runtime.plan import Expr

TRUE: Expr = ["lit", True]
NONE: Expr = ["lit", None]
_OUTCOME = ("ok", "value", "failure")


def substitute(expr: Expr, bindings: Mapping[Any, Expr]) -> Expr:
    kind = expr[0]
    if kind in LEAVES:
        return bindings.get(expr[1], expr) if kind == "var" else expr
    if kind == "each":
        inner = {name: value for name, value in bindings.items() if name not in expr[1]}
        sources = (substitute(source, bindings) for source in expr[4:])
        return [kind, expr[1], substitute(expr[2], inner), substitute(expr[3], inner), *sources]
    parts = [substitute(part, bindings) for part in expr[1:]]
    return part_of(kind, *parts) if kind in ("get", "attr") else [kind, *parts]


def part_of(kind: str, whole: Expr, key: Expr) -> Expr:
    """`whole[key]` or `whole.key`."""
    form = whole[0]
    if form in ("fail", "problem"):
        return whole
    if form == "outcome" and key[1] in _OUTCOME:
        return whole[1 + _OUTCOME.index(key[1])]  # type: ignore[no-any-return]
    if form == "if":
        return [form, whole[1], part_of(kind, whole[2], key), part_of(kind, whole[3], key)]
    if form == "each" and whole[3] == TRUE:
        items = {name: part_of("get", source, key) for name, source in zip(whole[1], whole[4:], strict=True)}
        return substitute(whole[2], items)
    if key[0] == "lit" and form in ("dict", "record"):
        pairs = whole[1:] if form == "dict" else whole[2:]
        if all(name[0] == "lit" for name in pairs[::2]) and key in pairs[::2]:
            return pairs[2 * pairs[::2].index(key) + 1]  # type: ignore[no-any-return]
    if (
        key[0] == "lit"
        and form in ("list", "tuple")
        and type(key[1]) is int
        and 1 - len(whole) <= key[1] < len(whole) - 1
    ):
        return whole[key[1] + (key[1] >= 0)]  # type: ignore[no-any-return]
    if key[0] == "lit" and form in ("lit", "local"):
        data = whole[1]["@tuple"] if tag_of(whole[1]) == "@tuple" else whole[1]
        if type(data) is list and type(key[1]) is int and -len(data) <= key[1] < len(data):
            return [form, data[key[1]]]
        if tag_of(data) in ("", "@record") and type(data) is dict and type(key[1]) is str and key[1] in data:
            return [form, data[key[1]]]
    return [kind, whole, key]


def comprehension(sources: Mapping[Any, Expr], body: Expr, keep: Expr = TRUE, checked: int = 0) -> Expr:
    """[body for each row of the sources if keep]. The first `checked` sources stay, so that lengths are compared."""
    used = {*variables_in(body), *variables_in(keep)}
    kept = {name: source for at, (name, source) in enumerate(sources.items()) if name in used or at < checked}
    kept = kept or dict([next(iter(sources.items()))])
    if keep == TRUE and len(kept) == 1 and body[0] == "var" and body[1] in kept:
        return kept[body[1]]
    return ["each", list(kept), body, keep, *kept.values()]


def all_of(conditions: list[Expr]) -> Expr:
    if len(conditions) == 1:
        return conditions[0]
    cut = 1 if len(conditions) <= 100 else len(conditions) // 2  # Only a long one is halved, to stay shallow.
    return ["if", all_of(conditions[:cut]), all_of(conditions[cut:]), ["lit", False]]


def failure(error_type: str, message: str | Expr) -> Expr:
    return ["fail", ["lit", error_type], ["lit", message] if isinstance(message, str) else message]
