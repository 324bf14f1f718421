"""`is` cannot be overloaded, so `if limit is None:` in a workflow is found in its source."""

from __future__ import annotations

import ast
import inspect

from .._errors import Place, Problem
from .._ops.definition import Definition
from .._ops.op import OP, template_of
from .._ops.shapes import members
from .._runtime.data import Shape
from .._runtime.values import ANY


def tests_for_none(definition: Definition) -> list[Problem]:
    """Each `is None` on a name that holds an input, or an op's result, which may be None."""
    inputs = {name for name, shape in definition.signature.inputs.items() if _may_be_none(shape)}
    known = {**definition.inner.__globals__, **definition.enclosing}
    code = definition.inner.__code__
    ops = {name for name in (*code.co_names, *code.co_freevars) if _may_give_none(known.get(name))}
    if not inputs and not ops:
        return []
    from textwrap import dedent

    try:
        lines, first = inspect.getsourcelines(definition.inner)
        nodes = list(ast.walk(ast.parse(dedent("".join(lines))).body[0]))
    except OSError, SyntaxError:  # Typed at a prompt, or a lambda in the middle of a line.
        return []
    inner = [it for it in nodes[1:] if isinstance(it, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))]
    shadowed = {arg.arg for it in inner for arg in ast.walk(it.args) if isinstance(arg, ast.arg)}
    bindings = {(name, 0): True for name in inputs}  # By name and line: whether it is to such a reference.
    tests = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(called))) if called in ops:
                bindings[name, node.lineno] = True
            case ast.Name(name, ast.Store()):
                bindings.setdefault((name, node.lineno), False)
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant(None)]) if name not in shadowed:
                tests.append((name, node.lineno))
    return [
        Place(definition.place.file, first + line - 1).problem(
            f"`{name}` has no value until the workflow runs, so `is` never finds None in it. "
            f"Use `with when({name} == None):`, or test it inside an op."
        )
        for name, line in tests
        if bindings.get((name, max((at for other, at in bindings if other == name and at < line), default=0)))
    ]


def _may_be_none(shape: Shape | None) -> bool:
    return shape is not None and (shape == ANY or ["None"] in members(shape))


def _may_give_none(value: object) -> bool:
    return (
        isinstance(value, type)
        and issubclass(value, OP)
        and hasattr(value, "fn")
        and (_may_be_none(template_of(value).source.signature.result))
    )
