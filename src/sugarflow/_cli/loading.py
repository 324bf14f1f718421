"""Finding workflows in a file or module, without starting any."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType

from .._errors import SugarflowError, WorkflowError, suggest
from .._graph.nodes import SubWorkflow, walk
from .._ops.modules import import_root
from .._workflow import Workflow


class _Started(BaseException):
    """Not an Exception, so that the file's own handlers let it through."""


def one_workflow(target: str) -> Workflow:
    found = workflows(target)
    if len(found) > 1:
        raise SugarflowError(
            f"{target} has several workflows. Name one: {', '.join(f'{target}:{name}' for name in found)}"
        )
    return next(iter(found.values()))


def module_of(workflow: Workflow) -> str:
    return import_root(workflow._place.file)[1]


def workflows_in(targets: Sequence[str]) -> list[Workflow]:
    """Those of files, modules and folders. Two may not have the same name."""
    found: dict[str, Workflow] = {}
    for target in targets:
        if os.path.isdir(target):
            some = [it for file in _files_in(target) for it in workflows(file, every=True).values()]
        else:
            some = list(workflows(target).values())
        if not some:
            raise SugarflowError(f"No Python file in {target} defines a workflow at its top level.")
        for workflow in some:
            if (other := found.setdefault(workflow.name, workflow))._template.source is not workflow._template.source:
                places = " and ".join(f"{os.path.relpath(it._place.file)}:{it._place.line}" for it in (other, workflow))
                raise SugarflowError(f"Two workflows are named {workflow.name!r}, at {places}. Give one another name=.")
    return list(found.values())


def _files_in(top: str) -> list[str]:
    """Only files that mention a workflow are imported, and no tests."""
    found = []
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(
            it
            for it in folders
            if it[0] != "." and it != "tests" and not os.path.exists(os.path.join(folder, it, "pyvenv.cfg"))
        )
        for name in sorted(it for it in names if it.endswith(".py") and not it.startswith((".", "test_"))):
            with open(os.path.join(folder, name), "rb") as file:
                found += [file.name] * bool(re.search(rb"@(\w+\.)?workflow\b|\b[Ww]orkflow\(", file.read()))
    return found


def workflows(target: str, *, every: bool = False) -> dict[str, Workflow]:
    """The one that `target` names, or those in it that are not part of another. With `every`, there may be none."""
    source, _, name = target.rpartition(":")
    if not source or os.path.exists(target) or not name.replace("-", "_").isidentifier():
        source, name = target, ""
    module, started = _load(source)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Workflow)}
    if started and started not in found.values():
        found[started.name] = started
    if name:
        matches = {key: value for key, value in found.items() if name in (key, value.name)}
        if not matches:
            raise SugarflowError(f"{source} has no workflow {name!r}. {suggest(name, found)}")
        return {name: matches.get(name) or next(iter(matches.values()))}
    own = {key: value for key, value in found.items() if value._place.file == module.__file__}
    found = {
        key: value for value, key in {value: key for key, value in (own if own or every else found).items()}.items()
    }
    if started and not every:
        return {started.name: started}
    if not found and not every:
        raise SugarflowError(
            f"{source} has no workflow at its top level. Define one with @workflow or `with Workflow() as wf:`, "
            'outside `if __name__ == "__main__":`.'
        )
    if len(found) == 1:
        return found
    parts = []
    for value in found.values():
        with redirect_stdout(sys.stderr), suppress(WorkflowError):  # It is raised again when that one is used.
            parts += [node.template.source for node in walk(value._graph().root) if isinstance(node, SubWorkflow)]
    return {key: value for key, value in found.items() if value._template.source not in parts}


def _load(source: str) -> tuple[ModuleType, Workflow | None]:
    """Run the module up to its first run or submit. What it prints goes to standard error."""

    def stop(workflow: Workflow) -> None:
        raise _Started(workflow)

    file = _file_of(source)
    root, name = import_root(file) if os.path.isfile(source) else (os.getcwd(), source)
    sys.path[:0] = [
        folder
        for folder in dict.fromkeys([root, os.path.dirname(file)])
        if folder not in sys.path and (folder == root or os.path.isfile(source))
    ]
    arguments, sys.argv, Workflow._before_start = sys.argv, [file], stop
    try:
        with redirect_stdout(sys.stderr):
            if "." in name:
                import_module(name.rpartition(".")[0])
            if name not in sys.modules:
                spec = spec_from_file_location(name, file, loader=SourceFileLoader(name, file))
                assert spec
                sys.modules[name] = module = module_from_spec(spec)
                with open(file, "rb") as source_file:  # Not from bytecode, which misses an edit within the second.
                    exec(compile(source_file.read(), file, "exec", dont_inherit=True), vars(module))
            elif os.path.abspath(getattr(sys.modules[name], "__file__", None) or "") != file:
                raise SugarflowError(f"{source} has the name of another module, {name}. Rename the file.")
        return sys.modules[name], None
    except _Started as started:
        import traceback

        from .._shipping.module import LOADED_UP_TO

        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(started.__traceback__)
            if frame.f_code.co_name == "<module>"
        ]
        LOADED_UP_TO.update({frame.f_code.co_filename: line for frame, line in frames})
        if name not in sys.modules or len(frames) > 1:
            place = f"{frames[-1][0].f_code.co_filename}:{frames[-1][1]}"
            raise SugarflowError(
                f'{place} starts a run when it is imported. Put that under `if __name__ == "__main__":`.'
            ) from None
        return sys.modules[name], started.args[0]
    finally:
        sys.argv, Workflow._before_start = arguments, None


def _file_of(source: str) -> str:
    if os.path.isfile(source):
        return os.path.abspath(source)
    if all(part.isidentifier() for part in source.split(".")) and not source.endswith(".py"):
        sys.path[:0] = [os.getcwd()] * (os.getcwd() not in sys.path)
        parent = source.rpartition(".")[0]
        with redirect_stdout(sys.stderr):
            spec = find_spec(source) if not parent or find_spec(source.partition(".")[0]) else None
        if spec and spec.origin:
            return spec.origin
    if os.path.isdir(source):
        raise SugarflowError(f"{source} is a folder. Name a Python file in it.")
    raise SugarflowError(f"There is no file or module {source}. Give FILE, FILE:NAME or package.module:NAME.")
