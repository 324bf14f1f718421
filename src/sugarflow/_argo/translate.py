"""Expressions in Argo's own language, for those that it can compute exactly as Python would.

Argo reads every number as a float, and cannot open stored values. So a translation may come with guards,
and where those do not hold at run time a pod computes the value.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._lengths import known_length
from .._ops.shapes import members
from .._runtime.data import Shape, tag_of
from .._runtime.declaring import NamedTuple
from .._runtime.plan import Expr
from .._runtime.wire import ALWAYS_INLINE, cost, to_text

_EXACT = 2**53
_SMALL = 10**9
_NOT_PLAIN = r'\{"@|\\ud|(^|[^.\d])\d{10}'
_ESCAPED = r'\{"@|\\u'
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Untranslatable(Exception):
    pass


class _Value(NamedTuple):
    code: str
    shape: Shape
    bound: float = 0  # No int in it is larger.


def quoted(text: str) -> str:
    """A string literal in which no pass of Argo's finds a tag."""
    escaped = re.sub(r"['\\]", r"\\\g<0>", text)
    return "'" + re.sub(r"[^ -~]|\$(?=[$(])|(?<=\{)\{|(?<=\})\}", lambda it: f"\\U{ord(it[0]):08x}", escaped) + "'"


def kinds_of(shape: Shape) -> set[str]:
    return {
        kind for it in members(shape) for kind in ([type(o).__name__ for o in it[1:]] if it[0] == "Literal" else it[:1])
    }


class Translation:
    """`source` gives the code for a variable's text. `guards` collects what must hold for the results to be right."""

    def __init__(self, shapes: Mapping[str, Shape], source: Callable[[str], str]) -> None:
        self.shapes, self.source = shapes, source
        self.guards: dict[str, None] = {}

    def guard(self) -> str:
        return " && ".join(self.guards) or "true"

    def text(self, expr: Expr) -> str:
        """Code for the value as a parameter's text."""
        kind = expr[0]
        if kind == "var":
            return self.source(expr[1])
        if kind in ("lit", "text"):
            return quoted(to_text(expr[1]) if kind == "lit" else expr[1])
        if kind == "inert":
            text = self.text(expr[1])
            self.guards[f"!({text} matches {quoted(_ESCAPED)})"] = None
            return text
        if kind == "fail":
            self.guards["false"] = None
            return "''"
        if kind == "if":
            condition, arms = self.truth(expr[1]), [Translation(self.shapes, self.source) for _ in expr[2:]]
            texts = [arm.text(part) for arm, part in zip(arms, expr[2:], strict=True)]
            if any(arm.guards for arm in arms):
                self.guards[f"({condition} ? {arms[0].guard()} : {arms[1].guard()})"] = None
            return f"({condition} ? {texts[0]} : {texts[1]})"
        value = self._value(expr)
        if value.shape == ["bool"]:
            return f"({value.code} ? 'true' : 'false')"
        if value.shape == ["int"]:
            return f"string({value.code})"
        raise Untranslatable

    def truth(self, expr: Expr) -> str:
        if expr[0] == "lit" and type(expr[1]) is not dict:
            return str(bool(expr[1])).lower()
        if expr[0] == "if":
            return "({} ? {} : {})".format(*map(self.truth, expr[1:]))
        if expr[0] != "var":
            value = self._value(expr)
            code, kinds = value.code, kinds_of(value.shape)
        else:
            code, kinds = f"fromJSON({self.source(expr[1])})", kinds_of(self.shapes[expr[1]])
            if kinds <= {"bool", "None"}:
                return f"({code} == true)"
        if kinds == {"bool"}:
            return code
        if expr[0] == "var" and kinds == {"list"}:
            return f"({self._length(expr)} > 0)"
        if kinds <= {"None", "bool", "int", "float", "str"} or (expr[0] == "var" and kinds <= {"None", "Path"}):
            return f"({code} not in [nil, false, 0, ''])"  # What is stored or tagged reads as a map, and is true.
        raise Untranslatable

    def _value(self, expr: Expr) -> _Value:
        kind = expr[0]
        if kind == "lit":
            return _constant(expr[1])
        if kind == "var":
            text = self.source(expr[1])
            self.guards[f"!({text} matches {quoted(_NOT_PLAIN)})"] = None
            return _typed(f"fromJSON({text})", self.shapes[expr[1]])
        if kind == "not":
            return _Value(f"!{self.truth(expr[1])}" if expr[1][0] != "not" else self.truth(expr[1][1]), ["bool"])
        if kind in ("&", "|") and all(self._is_bool(part) for part in expr[1:]):
            return _Value("(" + f" {kind * 2} ".join(map(self.truth, expr[1:])) + ")", ["bool"])
        if kind in _COMPARISONS:
            return _Value(self._compared(kind, expr[1], expr[2]), ["bool"])
        if kind in ("get", "attr"):
            return self._part(self._value(expr[1]), expr[2])
        if kind == "length":
            first, *others = map(self._length, expr[1:])
            self.guards.update(dict.fromkeys(f"{first} == {other}" for other in others if other != first))
            return _Value(first, ["int"], _SMALL)
        if kind in ("+", "-", "*", "/", "%", "//"):
            value = self._value(expr[1])
            for part in expr[2:]:
                value = _arithmetic(kind, value, self._value(part), part[0] == "lit" and bool(part[1]))
            return value
        raise Untranslatable

    def _is_bool(self, expr: Expr) -> bool:
        if expr[0] in ("&", "|", "if"):
            return all(map(self._is_bool, expr[2 if expr[0] == "if" else 1 :]))
        if expr[0] in ("var", "lit"):
            return self.shapes[expr[1]] == ["bool"] if expr[0] == "var" else type(expr[1]) is bool
        return expr[0] in (*_COMPARISONS, "not")

    def _length(self, expr: Expr) -> str:
        if expr[0] == "var" and kinds_of(self.shapes[expr[1]]) <= {"list", "Iterator", "Iterable", "AsyncIterator"}:
            data = f"fromJSON({self.source(expr[1])})"
            return f"(let list = {data}; type(list) == 'map' ? int(list.len) : len(list))"
        if expr[0] == "range" and len(expr) == 2 and expr[1][0] == "var" and self.shapes[expr[1][1]] == ["int"]:
            return f"max(int({self.source(expr[1][1])}), 0)"
        if expr[0] == "range" and len(expr) <= 3:
            return f"max({self._value(['-', *expr[:0:-1]] if len(expr) == 3 else expr[1]).code}, 0)"
        if (length := known_length(expr)) is not None:
            return str(length)
        value = self._value(expr)
        if value.shape[0] != "list":
            raise Untranslatable
        return f"len({value.code})"

    def _compared(self, symbol: str, left: Expr, right: Expr) -> str:
        if left[0] == "lit" and right[0] != "lit":
            left, right, symbol = right, left, symbol if symbol in ("==", "!=") else symbol.translate({60: 62, 62: 60})
        equality = symbol in ("==", "!=")
        if left[0] == "var" and right[0] == "lit":  # Exact for every value, so they need no guard.
            text, kinds, constant = self.source(left[1]), kinds_of(self.shapes[left[1]]), right[1]
            if equality and tag_of(constant) == "@enum" and kinds <= {"Enum", "None"}:
                return f"({text} {symbol} {quoted(to_text(constant))})"
            if equality and (
                constant is None or (type(constant) in (str, bool) and kinds <= {type(constant).__name__, "None"})
            ):
                return f"(fromJSON({text}) {symbol} {_constant(constant).code})"
            if type(constant) in (int, float) and kinds <= {"int", "float"}:
                number = f"(let n = {text}; asFloat(n startsWith '{{' ? fromJSON(n)['@number'] : trim(n)))"
                return f"({number} {symbol} {_constant(constant).code})"
        if left[0] == "if" and right[0] == "lit":
            return "({} ? {} : {})".format(
                self.truth(left[1]), *(self._compared(symbol, arm, right) for arm in left[2:])
            )
        one, other = self._value(left), self._value(right)
        kinds = kinds_of(one.shape) | kinds_of(other.shape)
        if kinds <= {"int", "float"} or (
            equality and any(kinds <= {"None", *same} for same in (["str"], ["bool"], ["int", "float"]))
        ):
            return f"({one.code} {symbol} {other.code})"
        raise Untranslatable

    def _part(self, whole: _Value, key: Expr) -> _Value:
        if whole.shape[0] == "TypedDict" and key[0] == "lit" and key[1] not in whole.shape[3]:
            return _typed(f"{whole.code}[{quoted(key[1])}]", whole.shape[2][key[1]])
        index = self._value(key)
        if whole.shape[0] != "list" or index.shape != ["int"]:
            raise Untranslatable
        self.guards[f"{index.code} >= 0 && {index.code} < len({whole.code})"] = None
        return _typed(f"{whole.code}[{index.code}]", whole.shape[1])


def _typed(code: str, shape: Shape) -> _Value:
    return _Value(f"int({code})" if shape == ["int"] else code, shape, _SMALL)


def _constant(data: Any) -> _Value:
    if type(data) in (int, float) and abs(data) < _EXACT:
        return _Value(repr(data) if data >= 0 else f"({data!r})", [type(data).__name__], abs(data))
    if data is None or type(data) is bool:
        return _Value("nil" if data is None else str(data).lower(), ["None" if data is None else "bool"])
    if type(data) is str and cost(to_text(data)) <= ALWAYS_INLINE and not re.search("[\ud800-\udfff\ufffd]", data):
        return _Value(quoted(data), ["str"])
    raise Untranslatable


def _arithmetic(symbol: str, left: _Value, right: _Value, safe_divisor: bool) -> _Value:
    kinds = kinds_of(left.shape) | kinds_of(right.shape)
    bound = left.bound * right.bound if symbol == "*" else left.bound + right.bound
    if not kinds <= {"int", "float"} or bound >= _EXACT or (symbol in ("/", "%", "//") and not safe_divisor):
        raise Untranslatable
    if symbol not in ("%", "//"):
        return _Value(
            f"({left.code} {symbol} {right.code})", ["int" if kinds == {"int"} and symbol != "/" else "float"], bound
        )
    if left.shape != ["int"] or right.shape != ["int"]:
        raise Untranslatable
    rest = f"(({left.code} % {right.code} + {right.code}) % {right.code})"  # With Python's sign.
    return _Value(rest if symbol == "%" else f"int(({left.code} - {rest}) / {right.code})", ["int"], bound)
