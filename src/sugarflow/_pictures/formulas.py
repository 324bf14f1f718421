"""Expressions as short text for people, such as `total > 100`."""

from __future__ import annotations

from collections.abc import Mapping

from .._runtime.plan import Expr

_LEVELS = ("and", "not", "== != < <= > >=", "|", "^", "&", "+ -", "* / // %", "neg", "**", "atom")
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_LONGEST_CONSTANT = 24
_DEEPEST = 8


def shortened(text: str, longest: int = 60) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def formula(expr: Expr, names: Mapping[str, str]) -> str:
    """`names` says what to call each variable."""

    def text(expr: Expr, depth: int, around: int = 0) -> str:
        kind, *parts = expr

        def inner(part: Expr, binding: int = 0) -> str:
            return text(part, depth + 1, binding)

        if kind == "var":
            return names.get(parts[0], "item")
        if kind == "lit":
            return _constant(parts[0])
        if depth > _DEEPEST or kind in ("fail", "dict", "record"):
            return "…"
        if kind == "if" and parts[2] == ["lit", False] and not _is_branch(parts[0], names):
            kind, parts = "and", parts[:2]
        if kind in _BINDING:
            operands = [inner(part, _BINDING[kind] + 1) for part in parts]
            whole = {"not": "not ", "neg": "-"}.get(kind, "") + f" {kind} ".join(operands)
            return f"({whole})" if _BINDING[kind] < around else whole
        if kind == "attr":
            return f"{inner(parts[0], _BINDING['atom'])}.{parts[1][1]}"
        if kind == "get":
            return f"{inner(parts[0], _BINDING['atom'])}[{inner(parts[1])}]"
        if kind == "each":
            return f"each({', '.join(map(inner, parts[3:]))})"
        if kind == "if":
            return f"merge({', '.join(inner(arm) for arm in _arms(expr) if arm[0] != 'fail')})"
        listed = ", ".join(map(inner, parts[:1] if kind == "format" else parts))
        return {"list": f"[{listed}]", "tuple": f"({listed})"}.get(kind, f"{kind}({listed})")

    return shortened(text(expr, 0))


def _is_branch(test: Expr, names: Mapping[str, str]) -> bool:
    """The variable that says whether a branch ran has no name."""
    return test[0] == "var" and test[1] not in names


def _arms(expr: Expr) -> list[Expr]:
    return [expr[2], *_arms(expr[3])] if expr[0] == "if" else [expr]


def _constant(data: object) -> str:
    if isinstance(data, dict):
        return f"{data['@enum']}.{data['name']}" if "@enum" in data else "…"
    if isinstance(data, list):
        return "…" if data else "[]"
    if isinstance(data, int) and abs(data) >= 10**_LONGEST_CONSTANT:
        return "…"
    return "…" if isinstance(data, str) and len(data) > _LONGEST_CONSTANT else repr(data)
