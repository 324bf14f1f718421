"""References: values that will exist when the workflow runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from .._errors import Place, here
from .._ops.annotations import field_names
from .._ops.building import GLOBAL_CONTEXT, Misuse, Wirable
from .._ops.shapes import UNKNOWN, is_named_tuple, without_none
from .._runtime.data import Shape, class_name, describe
from .._runtime.plan import Expr
from .._runtime.values import Mismatch
from . import literals, operations
from .exprs import part_of
from .extent import Measured, measured
from .nodes import Invocation, Node, Scope, Variable

_LONGEST_SUM = 4000  # Each term copies the sum so far, so after this many another begins, with that as its first.
Home = Node | Scope  # Where a value was made. It can be used there and in the blocks inside.


class _Joined:
    """The homes of several references, joined only when they are read. `sum()` would copy them all at each term."""

    def __init__(self, *parts: Iterable[Home]) -> None:
        self.parts = parts

    def __iter__(self) -> Iterator[Home]:
        found: dict[Home, None] = {}
        seen, pending = set(), list(self.parts[::-1])
        while pending:
            if not isinstance(part := pending.pop(), _Joined):
                found.update(dict.fromkeys(part))
            elif part not in seen:
                seen.add(part)
                pending += part.parts[::-1]
        self.parts = (tuple(found),)
        return iter(found)

    def __reduce__(self) -> Any:
        return tuple, (list(self),)  # Copying it as it is could take a level of the stack for each term.


class Ref(Wirable):
    """It has no public attributes, so that every name can be a field of its value."""

    __slots__ = ("_expr", "_homes", "_label", "_node", "_shape")

    def __init__(
        self, expr: Expr, shape: Shape, homes: Iterable[Home] = (), label: str = "", node: Node | None = None
    ) -> None:
        expr = measured(expr)
        if isinstance(expr, Measured) and (excess := expr.excess()):
            expr, shape, homes = ["problem", here().problem(excess)], UNKNOWN, ()
        self._expr, self._shape = expr, shape
        self._homes = homes if isinstance(homes, _Joined) else tuple(homes)
        self._label = label or "this value"
        self._node = node  # Set if this is the whole result of a step.

    def __repr__(self) -> str:
        return f"<reference to {self._label}: {describe(self._shape)}>"

    def __hash__(self) -> int:
        return id(self)

    def _step(self) -> Ref:
        return self

    def _follow(self, earlier: list[Ref]) -> None:
        if self._node is None:
            raise Misuse.here(f"Only a step can come after `>>`, but {self._label} is a value. Name the step.")
        self._node.after += earlier
        if isinstance(self._node, Invocation):
            self._node.wired += earlier

    def __getattr__(self, name: str) -> Ref:
        if name.startswith("_"):
            raise AttributeError(name)
        expr = part_of("attr", self._expr, ["lit", name])
        return derived(expr, lambda: operations.attribute(self._shape, name), self, label=f"{self._label}.{name}")

    def __getitem__(self, key: Any) -> Ref:
        if isinstance(key, slice):
            bounds = [lift(bound) for bound in (key.start, key.stop, key.step)]
            expr = ["slice", self._expr, *(bound._expr for bound in bounds)]
            return derived(expr, lambda: operations.sliced(self._shape), self, *bounds)
        if type(key) is int and is_named_tuple(self._shape) and -len(self._shape[2]) <= key < len(self._shape[2]):
            key = list(self._shape[2])[key]
        index, constant = lift(key), key if type(key) in (str, int) else None
        label = f"{self._label}[{'...' if constant is None else repr(key)}]"
        expr = part_of("get", self._expr, index._expr)
        return derived(expr, lambda: operations.item(self._shape, index._shape, constant), self, index, label=label)

    def __iter__(self) -> Iterator[Ref]:
        if self._shape[0] != "tuple" and not is_named_tuple(self._shape):
            self._refuse("To go through its items, use some_op.map(...) or each(...).")
        count = len(self._shape) - 1 if self._shape[0] == "tuple" else len(self._shape[2])
        return iter([self[at] for at in range(count)])

    def _refuse(self, advice: str) -> NoReturn:
        raise Misuse.here(f"{_to_start_with(self._label)} has no value until the workflow runs. {advice}")

    def __bool__(self) -> NoReturn:
        self._refuse("Branch with `with when(...):`, and write &, | and not_() for `and`, `or` and `not`.")

    def __len__(self) -> NoReturn:
        self._refuse("Take its length in an op, or map over it with some_op.map(...).")

    def __contains__(self, item: object) -> NoReturn:
        self._refuse("Test for a member in an op.")

    def __format__(self, spec: str = "") -> NoReturn:
        self._refuse('Build text with fmt("... {}", value).')

    def __index__(self) -> NoReturn:
        self._refuse("For a range use argo_range(n); convert numbers in an op.")

    def __fspath__(self) -> NoReturn:
        self._refuse("Open files in an op.")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse("Call methods in an op.")

    __str__ = __format__
    __float__ = __round__ = __index__

    def __invert__(self) -> NoReturn:
        raise Misuse.here("`~` does not negate a condition. Write not_(...).")

    def __neg__(self) -> Ref:
        return derived(["neg", self._expr], lambda: operations.applied("-", operator.neg, self._shape), self)

    def __abs__(self) -> Ref:
        return derived(["abs", self._expr], lambda: operations.applied("abs", abs, self._shape), self)


def _to_start_with(label: str) -> str:
    """A capital for words, but not for code."""
    return label[0].upper() + label[1:] if label.startswith(("the ", "this ", "a ", "an ")) else label


def _binary(symbol: str, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Ref:
    left, right = lift(left), lift(right)
    if not (symbol in ("==", "!=") and without_none(left._shape)[0] == without_none(right._shape)[0] == "Enum"):
        left, right = _as_its_value(left), _as_its_value(right)
    # A long sum stays flat. The runtime folds it from the left, as Python does.
    chained = left._expr[0] == symbol and symbol not in operations.COMPARISONS and len(left._expr) <= _LONGEST_SUM
    expr = Measured(left._expr).add(right._expr) if chained else [symbol, left._expr, right._expr]
    return derived(expr, lambda: operations.applied(symbol, function, left._shape, right._shape), left, right)


def _as_its_value(ref: Ref) -> Ref:
    """A member of an IntEnum or a str Enum computes as its value."""
    return ref.value if ref._shape[0] == "Enum" and issubclass(ref._shape[1].cls, (int, str, float)) else ref


def _add_operator(symbol: str, name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Ref, f"__{name}__", lambda self, other: _binary(symbol, function, self, other))
    if symbol not in operations.COMPARISONS:
        setattr(Ref, f"__r{name}__", lambda self, other: _binary(symbol, function, other, self))


for _symbol, _name in {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "&": "and",
    "|": "or",
    "^": "xor",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
}.items():
    _add_operator(_symbol, _name)


def variable_ref(variable: Variable, home: Home, label: str) -> Ref:
    return Ref(["var", variable], variable.shape, [home], label)


def mistake(message: str, place: Place | None = None) -> Ref:
    """Reported if it is used. It fits everywhere, so that nothing downstream is reported too."""
    return Ref(["problem", (place or here()).problem(message)], UNKNOWN)


def derived(expr: Expr, shape: Callable[[], Shape], *operands: Ref, label: str = "") -> Ref:
    """A value computed from others, in the block that is being built."""
    try:
        found = shape()
    except operations.Refused as error:
        first = operands[0]
        label = _to_start_with(first._label)
        return mistake(
            f"{label}, of type {describe(first._shape)}, {str(error).rstrip('.')}{'.' * ('?' not in str(error))}"
        )
    builder = GLOBAL_CONTEXT.builder
    homes = _Joined(*[operand._homes for operand in operands], [builder.scope] if builder else ())
    named = [operand._label.removeprefix("a value computed from ") for operand in operands if operand._homes]
    return Ref(expr, found, homes, label or (f"a value computed from {named[0]}" if named else ""))


def lift(value: Any, expected: Shape | None = None, name: str = "This value") -> Ref:
    """A reference for anything that can be wired: a reference, a step, a literal, or a literal that holds some."""
    if isinstance(value, Ref):
        return value
    if hasattr(value, "_template"):
        return mistake(f"{name} is {value!r} itself. Call it to get its result.")
    if isinstance(value, Wirable) and not isinstance(value, list):
        return value._step()  # type: ignore[no-any-return]
    if expected == UNKNOWN:
        return Ref(["lit", None], UNKNOWN)
    try:
        if literals.holds_references(value):
            return _composite(value, expected, name)
        shape = expected or literals.inferred(value)
        return Ref(literals.literal("", value, shape), shape, label="the literal")
    except Mismatch as error:
        advice = (
            " Wrap it in Path(...)."
            if isinstance(value, str) and expected and without_none(expected) == ["Path"]
            else ""
        )
        return mistake(f"{name}{error}.{advice}")


def _composite(value: Any, expected: Shape | None, name: str) -> Ref:
    if isinstance(value, (set, frozenset)):
        raise Mismatch("is a set that holds references, whose values may be equal. Use a list")
    pairs = list(literals.parts_of(value))
    keys = (
        [lift(key, None, name) for key, _ in pairs]
        if type(value) not in (list, tuple) and not isinstance(value, list)
        else []
    )
    is_record = field_names(type(value)) is not None
    expected = literals.inferred(value) if is_record else expected
    parts = [lift(part, literals.expected_part(expected, value, key), f"{name}[{key!r}]") for key, part in pairs]
    shapes = [part._shape for part in parts]
    named = [side._expr for pair in zip(keys, parts, strict=False) for side in pair]
    if is_record and expected:
        expr = ["record", ["lit", class_name(expected[1])], *named]
        shape = [*expected[:2], dict(zip(expected[2], shapes, strict=True))]
    else:
        kind = "dict" if isinstance(value, dict) else "list" if isinstance(value, list) else "tuple"
        expr = [kind, *(named if kind == "dict" else (part._expr for part in parts))]
        shape = literals.container_shape(value, [key._shape for key in keys], shapes)
    return derived(expr, lambda: shape, *keys, *parts, label=f"the {type(value).__name__}")
