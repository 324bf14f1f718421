"""Checks of one use of a value: that it can be seen from there, and that it fits."""

from __future__ import annotations

import inspect
import os
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._errors import Place, Problem
from .._ops.modules import live_class
from .._ops.shapes import accepts, field_faults, fields_of, holds_files, item_of, parts, without_none
from .._runtime.blobs import Blobs
from .._runtime.data import Shape, describe
from .._runtime.expressions import leaves
from .._runtime.plan import Expr
from .._runtime.values import Decoder, Mismatch
from .branches import closed_blocks, scope_of
from .exprs import NONE
from .literals import with_files
from .nodes import Branch, Invocation, Node, Scope
from .refs import Ref


def use_problems(ref: Ref, scope: Scope, place: Place, user: str, *, order_only: bool = False) -> Iterator[Problem]:
    """`user` names what uses the value, such as "train()"."""
    for leaf in leaves(ref._expr):
        if leaf[0] == "problem":
            yield leaf[1]
        elif leaf[0] == "local":
            paths: list[str] = []
            with_files(leaf[1], paths.append)
            for path in [path for path in paths if not os.path.exists(path)][:3]:
                yield place.problem(
                    f"{user} is given {path}, which does not exist. Relative paths start at the current folder."
                )
    for home in ref._homes:
        made_in = scope_of(home)
        if made_in is scope:
            continue
        if isinstance(home, Node) and made_in is None:
            yield home.place.problem(f"The step {home.label}() is used, but was never added. Add it with wf.add(step).")
        elif made_in and made_in.chain()[-1] is not scope.chain()[-1]:
            yield place.problem(
                f"{user} uses {ref._label}, which belongs to another workflow. Call the op in this one, or call "
                "that workflow here as a sub-workflow."
            )
        elif not order_only and (blocks := closed_blocks(home, scope)):
            block = blocks[-1]
            advice = (
                "which may not run. Use merge(value, default=...)."
                if isinstance(block, Branch)
                else "Return it from there."
            )
            where = f"the {block.label}() block" if isinstance(block, Branch) else f"the body of {block.label}"
            joint = ", " if isinstance(block, Branch) else ". "
            yield place.problem(f"{user} uses {ref._label} outside {where} of line {block.place.line}{joint}{advice}")
        else:
            continue
        return


def narrowed(ref: Ref, scope: Scope) -> Shape:
    """The shape of a value, without None where a branch around its use has ruled that out."""
    conditions = [level.owner.condition._expr for level in scope.chain() if isinstance(level.owner, Branch)]
    return without_none(ref._shape) if any(_implies_value(it, ref._expr) for it in conditions) else ref._shape


def _implies_value(condition: Expr, value: Expr) -> bool:
    if condition[0] == "&" or (condition[0] == "if" and condition[3] == ["lit", False]):
        return any(_implies_value(part, value) for part in condition[1:])
    return condition in (value, ["!=", value, NONE], ["not", ["==", value, NONE]], ["not", ["not", value]])


def misfit(target: Shape, source: Shape, label: str) -> str | None:
    """The rest of a sentence such as "train() needs data: Path", if `source` does not fit."""
    if accepts(target, source):
        return None
    return f", but {label} is {describe(source)}. {_advice(target, source)}"


def _advice(target: Shape, source: Shape) -> str:
    fitting = [name for name, field in (fields_of(source) or {}).items() if accepts(target, field)]
    files = [holds_files(shape) for shape in (target, source)]
    if source[0] == "Outcome" and "value" in fitting:
        return "Pass its `.value`, under `with when(outcome.ok):`."
    if source[0] == "list" and source[1][0] == "Outcome" and accepts(target, ["list", source[1][1]]):
        return "Pass successes(...) of it."
    if target[0] == source[0] and target[0] in ("record", "TypedDict") and (faults := field_faults(target, source)):
        return f"I{'; '.join(faults[:3])[1:]}."  # Each starts with "it".
    if target[2:] == ["pickle"] or source[2:] == ["pickle"]:
        return "Both sides must say Pickled[...], of the same class or a base of it."
    if accepts(target, without_none(source)):
        return "Accept None too, or use it under `with when(value != None):`."
    if fitting:
        return f"Pass one of its fields, such as [{fitting[0]!r}]."
    if (item := item_of(source)) and accepts(target, item):
        return "To run on each item, use .map(...)."
    if target[0] == "Any":
        return "Any carries only built-in types: declare the type."
    if files[0] != files[1]:
        return (
            "One is a file and the other a value. "
            + ("Write it to a file" if files[0] else "Read the file")
            + " in an op."
        )
    return "Change one of the annotations, or convert the value in an op."


def own_check(check: Callable[..., Any], node: Invocation, args: Mapping[str, Ref]) -> Iterator[Problem]:
    """What an op's `check=` finds. It is asked only when the arguments that it requires are known now."""
    from pathlib import Path

    known = {name: value for name, value in node.signature.defaults.items() if name not in args}
    decoder = Decoder(live_class, Blobs(""), lambda data: Path(data["@file"]))
    for name, ref in args.items():
        if ref._expr[0] in ("lit", "local") and all(part[0] != "object" for part in parts(ref._shape)):
            try:
                data = with_files(ref._expr[1], lambda path: {"@file": path})
                known[name] = decoder.convert(data, node.signature.inputs[name])
            except Mismatch:
                return
    wanted = inspect.signature(check, annotation_format=Format.FORWARDREF).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in wanted.values())
    required = [name for name, it in wanted.items() if it.default is it.empty and it.kind != it.VAR_KEYWORD]
    if strange := [name for name in required if name not in node.signature.inputs]:
        yield node.template.source.place.problem(
            f"The check of {node.label}() takes {strange[0]!r}, which is none of its inputs."
        )
    elif all(name in known for name in required):
        try:
            found = check(**{name: value for name, value in known.items() if takes_all or name in wanted})
        except (ValueError, AssertionError) as error:
            found = str(error) or "its check failed"
        for finding in [found] if isinstance(found, str) else found or ():
            yield node.place.problem(f"{node.label}(): {finding}")
