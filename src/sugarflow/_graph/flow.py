"""`each`, `loop`, `catch`, `successes`, `cleanup` and `fmt`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

from .._ops.building import GLOBAL_CONTEXT, Misuse, block
from .._ops.definition import Definition
from .._ops.op import generate, template_of
from .._ops.shapes import NOTHING, UNKNOWN, accepts, common, fields_of, holds_files, parts, splits_into_fields
from .._runtime.api import Outcome
from .._runtime.data import Shape, describe
from .._runtime.plan import Expr
from .branches import as_condition
from .calls import composed, invoke, signature_of
from .exprs import NONE, part_of, substitute
from .literals import holds_references
from .maps import map_function, successes_of
from .nodes import Branch, Call, Cleanup, Loop, Variable
from .refs import Ref, derived, lift, mistake

if TYPE_CHECKING:
    from .._ops.static import Op

MAX_TURNS = 1000


@overload
def each[A, T](fn: Callable[[A], T], xs: Iterable[A], /, *, batch: int = ..., parallelism: int = ...) -> list[T]: ...
@overload
def each[A, B, T](
    fn: Callable[[A, B], T], xs: Iterable[A], ys: Iterable[B], /, *, batch: int = ..., parallelism: int = ...
) -> list[T]: ...
@overload
def each[T, A, B, C](
    fn: Callable[..., T],
    xs: Iterable[A],
    ys: Iterable[B],
    zs: Iterable[C],
    /,
    *more: Iterable[Any],
    batch: int = ...,
    parallelism: int = ...,
) -> list[T]: ...
def each(fn: Any, /, *lists: Any, **settings: Any) -> Any:
    """`fn` applied to each item of the lists, which are zipped. It is traced once, with references for the items."""
    builder = GLOBAL_CONTEXT.builder
    if not builder:
        return [fn(*row) for row in zip(*lists, strict=True)]
    if hasattr(fn, "_template"):
        return builder.map(fn._template.with_settings(settings), lists, {})
    return map_function(builder, fn, lists, settings)


def loop[T](fn: Callable[[T], T], state: T, *, until: Callable[[T], object], limit: int = 0) -> T:
    """Apply `fn` to the state until `until(state)` holds after a turn. Reaching `limit` turns fails the run."""
    builder = GLOBAL_CONTEXT.required("loop()")
    name = getattr(fn, "__name__", "")
    node = Loop(name if name.isidentifier() else "loop", hasattr(fn, "_template"), limit)
    builder.scope.add(node)
    if type(limit) is not int or not 1 <= limit <= MAX_TURNS:
        node.report(
            f"loop() needs limit=, a plain int from 1 to {MAX_TURNS}, as the most turns that it may take."
            + " For more, do several turns in one op." * (type(limit) is int and limit > MAX_TURNS)
        )
    declared = _declared_state(fn)
    node.first = lift(state, declared, "The first state of loop()")
    shape = declared if declared and accepts(declared, node.first._shape) else node.first._shape
    variables = {key: Variable(node, str(key), part) for key, part in _split(shape).items()}
    before: Any = Ref(_joined(shape, variables), shape, [node.inner], "the state")
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        node.next = after = lift(fn(before), None if not declared else shape, f"What {node.label} returns")
        final = _settled(shape, after._shape)
        if final is None:
            node.report(
                f"The state of this loop changes type, from {describe(shape)} to {describe(after._shape)}. "
                f"Start it with the same type, or annotate the parameter of {node.label}."
            )
        final = final or UNKNOWN
        reached: Any = Ref(after._expr, final, after._homes, "the state")
        node.until = as_condition(until(reached), "until=")
    if final == UNKNOWN:
        return Ref(NONE, UNKNOWN, [node], node=node)  # type: ignore[return-value]
    last = {}
    for key, variable in variables.items():
        first, following = (
            ref._expr if key == () else part_of("get", ref._expr, ["lit", key]) for ref in (node.first, after)
        )
        variable.shape = _split(final).get(key, final if key == () else variable.shape)
        last[key] = Variable(node, f"last-{variable.field}" if key != () else "result", variable.shape)
        variable.field = variable.field if key != () else "state"
        node.state.append((variable, first, following, last[key]))
    unchanged = {result: first for variable, first, following, result in node.state if following == ["var", variable]}
    return Ref(substitute(_joined(shape, last), unchanged), final, [node], f"{node.label}()", node)  # type: ignore[return-value]


def _declared_state(fn: Any) -> Shape | None:
    if not hasattr(fn, "_template") and not hasattr(fn, "__code__"):
        return None
    signature = signature_of(fn._template) if hasattr(fn, "_template") else Definition(fn).signature
    shape = next(iter(signature.inputs.values()), UNKNOWN)
    return None if shape == UNKNOWN else shape


def _settled(before: Shape, after: Shape) -> Shape | None:
    """The type of a state that starts as `before` and becomes `after`, if those agree."""
    if splits_into_fields(before) and before[0] == after[0] == "TypedDict" and set(before[2]) == set(after[2]):
        fields = {name: _settled(field, after[2][name]) for name, field in before[2].items()}
        return None if None in fields.values() else [*before[:2], fields, []]
    if before[0] == after[0] == "tuple" and len(before) == len(after):
        items = list(map(_settled, before[1:], after[1:], strict=True))
        return None if None in items else ["tuple", *items]
    if accepts(before, after) and NOTHING not in parts(before):
        return before
    return common(before, after) if accepts(before, after) or accepts(after, before) else None


def _split(shape: Shape) -> dict[Any, Shape]:
    """The parts of a state that travel alone, by key. The key () is the whole."""
    if shape[0] == "tuple":
        return dict(enumerate(shape[1:]))
    return (fields_of(shape) or {}) if splits_into_fields(shape) else {(): shape}


def _joined(shape: Shape, variables: dict[Any, Variable]) -> Expr:
    exprs: dict[Any, Expr] = {key: ["var", variable] for key, variable in variables.items()}
    return exprs[()] if () in exprs else ["tuple", *exprs.values()] if shape[0] == "tuple" else composed(shape, exprs)


def catch[**P, T](
    some_op: Callable[P, T], *, max_failures: int | None = None, min_success_ratio: float | None = None
) -> Op[P, Outcome[T]]:
    """An op whose failure does not fail the run. With `.map`, the run does fail beyond the limits given here."""
    if not (max_failures is None or (type(max_failures) is int and max_failures >= 0)):
        raise Misuse.here(f"max_failures={max_failures!r} is not a count. Give a plain int, 0 or more.")
    if not (min_success_ratio is None or (type(min_success_ratio) in (int, float) and 0 <= min_success_ratio <= 1)):
        raise Misuse.here(f"min_success_ratio={min_success_ratio!r} is not a ratio. Give a plain number from 0 to 1.")
    given = {"max_failures": max_failures, "min_success_ratio": min_success_ratio}
    template = template_of(some_op)._replace(catch={name: limit for name, limit in given.items() if limit is not None})
    return generate(template) if isinstance(template.source, Definition) else template.source._variant(template)  # type: ignore[no-any-return]


def successes[T](outcomes: Iterable[Outcome[T]]) -> list[T]:
    """The values of the outcomes that are ok, in order."""
    if holds_references(outcomes):
        return successes_of(outcomes)  # type: ignore[return-value]
    return [outcome.value for outcome in outcomes if outcome.ok]


@block
def cleanup[**P](some_op: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[None]:
    """Run the op when this block ends, whether its steps succeeded, failed or were stopped."""
    builder = GLOBAL_CONTEXT.required("cleanup()")
    template = template_of(some_op)
    if not isinstance(template.source, Definition) or template.catch is not None:
        raise Misuse.here("cleanup() takes a plain op, then its arguments.")
    call = invoke(None, template, args, kwargs)
    assert isinstance(call, Call)
    node = Cleanup(call)
    call.scope = builder.scope
    builder.scope.add(node)
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        yield


def fmt(template: str, /, *args: object, **kwargs: object) -> str:
    """`template.format(...)`, for arguments that may be references."""
    if not holds_references([args, kwargs]):
        known, builder = template.format(*args, **kwargs), GLOBAL_CONTEXT.builder
        if builder and any(isinstance(level.owner, Branch) for level in builder.scope.chain()):
            # A plain text would not know its branch, for `merge`.
            return derived(["lit", known], lambda: ["str"], label="fmt()")  # type: ignore[return-value]
        return known
    from itertools import count
    from string import Formatter

    operands: list[Ref] = []
    numbers = count()

    def text(pattern: str) -> Expr:
        pieces: Expr = ["+", ["lit", ""]]
        for literal, field, spec, conversion in Formatter().parse(pattern):
            pieces += [["lit", literal]] * bool(literal)
            if field is not None:
                field = f"{next(numbers)}{field}" if field[:1] in ("", ".", "[") else field
                operands.append(value := lift(Formatter().get_field(field, args, kwargs)[0]))
                if holds_files(value._shape):
                    raise ValueError("a file has no place until a step reads it. Use its `.name`")
                pieces.append(["format", value._expr, ["lit", conversion], text(spec or "")])
        return pieces[-1] if len(pieces) <= 3 else ["+", *pieces[2:]]

    try:
        return derived(text(template), lambda: ["str"], *operands, label="fmt()")  # type: ignore[return-value]
    except (LookupError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else "it has a field that no argument fills"
        return mistake(f"fmt() cannot use {template!r}: {cause}.")  # type: ignore[return-value]
