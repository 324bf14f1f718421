"""`when`, `otherwise` and `merge`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

from .._ops.building import GLOBAL_CONTEXT, block
from .._ops.shapes import UNKNOWN, common
from .._runtime.data import describe
from .._runtime.markers import NO_DEFAULT
from .._runtime.plan import Expr
from .exprs import NONE, all_of, failure
from .extent import measured
from .nodes import Branch, Loop, Map, Scope, has_steps
from .refs import Home, Ref, derived, lift, mistake


@block
def when(condition: object) -> Iterator[None]:
    """Run the steps of this block only if `condition`, a reference, is true in Python's sense."""
    builder = GLOBAL_CONTEXT.required("when()")
    node = Branch("when", as_condition(condition, "when()"), [])
    builder.scope.add(node)
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        yield


@block
def otherwise() -> Iterator[None]:
    """Run the steps of this block only if none of the `when` blocks just before it ran."""
    builder = GLOBAL_CONTEXT.required("otherwise()")
    rivals: list[Branch] = []
    for earlier in reversed(builder.scope.nodes):
        if not isinstance(earlier, Branch) or earlier.label != "when" or earlier.merged:
            break
        rivals.insert(0, earlier)
    expr = all_of([["not", rival.condition._expr] for rival in rivals]) if rivals else NONE
    node = Branch("otherwise", Ref(expr, ["bool"]), rivals)
    if not rivals:
        node.report("otherwise() must come right after a `with when(...):` block, with no step or merge between.")
    builder.scope.add(node)
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        yield


def as_condition(value: object, user: str) -> Ref:
    if type(value) is bool:
        return mistake(
            f"{user} got a plain {value}, which is decided before the run. `ref is None` gives one: write "
            "`ref == None`. For a choice that is known now, use `if`."
        )
    condition = lift(value, None, f"The condition of {user}")
    if condition._shape[0] in ("Outcome", "Iterator") or (condition._expr[0] == "lit" and not isinstance(value, Ref)):
        advice = "Test its `.ok`." if condition._shape[0] == "Outcome" else "Give a comparison of references."
        return mistake(f"{user} got {describe(condition._shape)}, which decides nothing. {advice}")
    return condition


def not_(value: object) -> bool:
    """`not value`, for a reference."""
    if not hasattr(value, "_step"):
        return not value
    ref = lift(value)
    return derived(["not", ref._expr], lambda: ["bool"], ref)  # type: ignore[return-value]


def scope_of(home: Home) -> Scope | None:
    return home if isinstance(home, Scope) else home.scope


def closed_blocks(home: Home, user: Scope) -> list[Branch | Map | Loop]:
    """The blocks around `home` that `user` is outside of, and that may run never or often."""
    around, scope = user.chain(), scope_of(home)
    owners = [level.owner for level in scope.chain() if level not in around] if scope else []
    return [owner for owner in owners if isinstance(owner, (Branch, Map, Loop))]


def merge[T](first: T, /, *others: T, default: T = NO_DEFAULT) -> T:
    """The first argument whose branch ran, else `default`. With neither, the step that reads it fails."""
    scope = GLOBAL_CONTEXT.required("merge()").scope
    given = [lift(value, None, "An argument of merge()") for value in (first, *others)]
    fallback = None if default is NO_DEFAULT else lift(default, None, "The default of merge()")
    for left in (it for ref in given for home in ref._homes for it in closed_blocks(home, scope)):
        if isinstance(left, Branch):
            left.merged = True
    return merged(given, fallback, scope, "merge()")  # type: ignore[return-value]


def merged(given: list[Ref], fallback: Ref | None, scope: Scope, what: str) -> Ref:
    everything = [*given, *([fallback] if fallback is not None else ())]
    shape: Any = reduce(lambda one, other: one and common(one, other), (ref._shape for ref in everything))
    if shape is None:
        kinds = " and ".join(dict.fromkeys(describe(ref._shape) for ref in everything))
        return mistake(f"{what} is given unlike types: {kinds}. Make the branches give the same type.")
    expr: Expr = fallback._expr if fallback is not None else failure("ValueError", f"no branch of {what} ran")
    homes: list[Home] = [scope, *(fallback._homes if fallback is not None else ())]
    arms = [[it.inner for home in ref._homes for it in closed_blocks(home, scope)[:1]] for ref in given]
    if fallback is None and always_runs(scope, [arm[0] for arm in arms if len(set(arm)) == 1]):
        expr = given[-1]._expr  # One of the branches is sure to run.
    for ref in reversed(given):
        blocks = [closed_blocks(home, scope) for home in ref._homes]
        guards = dict.fromkeys(found[0] for found in blocks if found and all(isinstance(b, Branch) for b in found))
        homes += [home for home, found in zip(ref._homes, blocks, strict=True) if not found or found[0] not in guards]
        if guards:
            ran = all_of([_ran(branch, scope) for branch in guards])
            expr = expr if expr is ref._expr else measured(["if", ran, ref._expr, expr])
        elif ref is everything[-1] or shape == UNKNOWN or any(blocks):
            expr = ref._expr
        else:
            return mistake(
                f"{what} would always give {ref._label}, which comes from no branch. Put it last, or in default=."
                + " A plain Python value belongs to no block: make it there with an op or fmt()." * (not ref._homes)
            )
    return Ref(expr, shape, dict.fromkeys(homes), what)


def _ran(branch: Any, user: Scope) -> Expr:
    if has_steps(branch):
        return ["var", branch.taken]
    return all_of([*(_ran(outer, user) for outer in closed_blocks(branch, user)[:1]), branch.condition._expr])


def always_runs(scope: Scope, setters: list[Scope]) -> bool:
    """Whether one of `setters` runs whenever `scope` does."""
    if scope in setters:
        return True
    around = {level.owner for setter in setters for level in setter.chain()}
    for node in (node for node in around if node and node.scope is scope):
        arms = [node, *node.rivals] if isinstance(node, Branch) else [node]
        certain = node.label == "otherwise" if isinstance(node, Branch) else not isinstance(node, (Map, Loop))
        if certain and all(arm.inner and always_runs(arm.inner, setters) for arm in arms):
            return True
    return False
