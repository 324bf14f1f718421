"""Checks a workflow with its code and inputs, and lowers it to a plan."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ._errors import Place, Problem, WorkflowError, closest, here, suggest
from ._graph.analysis import Analysis, name_problem
from ._graph.checks import use_problems
from ._graph.literals import with_files
from ._graph.lowering import lower
from ._graph.nodes import Call, Graph, Node
from ._graph.refs import Ref, lift
from ._ops.building import GLOBAL_CONTEXT, Template
from ._ops.definition import Definition
from ._ops.op import template_of
from ._runtime.blobs import Blobs
from ._runtime.data import Data, describe
from ._runtime.plan import Plan
from ._shipping.ops import Shipper

_ONLY_ON_A_CLUSTER = (
    *("image", "command_image", "requirements", "memory", "ephemeral_storage", "node_selector", "tolerations"),
    *("affinity", "service_account", "security_context", "priority", "sidecars", "semaphores", "argo"),
)


class Checked:
    """A workflow that has no problems: making one raises WorkflowError otherwise."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        template: Template,
        place: Place,
        *,
        inputs: Mapping[str, Any] | None = None,
        target: Any = None,
        shipping: bool = True,
        cluster: bool = False,
        inherited: Sequence[str] = (),
        replace: Mapping[Any, Any] | None = None,
    ) -> None:
        """Without `shipping`, ops run from memory. With `cluster`, images must have what ops import."""
        self.name, self.place = name, place
        with GLOBAL_CONTEXT.using(None):
            self.analysis = analysis = Analysis(graph, template, place)
            self.problems = [
                *analysis.problems,
                *name_problem(name, 52 if "schedule" in analysis.settings[None] else 63, place),
            ]
            self.inputs = {} if inputs is None else self._inputs(graph, inputs, inherited)
            self.target = None if target is None else lift(target, None, "The target")
        if self.target is not None:
            self.problems += use_problems(self.target, graph.root, here(), "target=")
        calls = [node for node in (*analysis.nodes, analysis.on_exit) if isinstance(node, Call)]
        self.definitions: dict[Node, Definition] = {call: call.template.source for call in calls}
        self.replaced: set[Node] = set()
        for original, stand_in in (replace or {}).items():
            self._replace(original, stand_in)
        self.shipped = Shipper().ship_all(
            {call: (it, analysis.settings[call]) for call, it in self.definitions.items()}
        )
        for call, shipped in self.shipped.items() if shipping else ():
            if call in self.replaced:
                continue
            if cluster and analysis.settings[call].get("native", {}).get("kind") == "template":
                continue  # Its body is only a stand-in for local runs.
            self.problems += shipped.problems
            if cluster and shipped.packages and not {"image", "requirements"} & set(analysis.settings[call]):
                self.problems.append(_needs_packages(call, shipped.packages))
        if self.problems:
            raise WorkflowError(self.problems, name)

    def _replace(self, original: Any, stand_in: Any) -> None:
        """The stand-in takes the op's signature. Its results are neither cached nor reused."""
        if not callable(original):
            self.problems.append(here().problem(f"The keys of replace= are ops themselves, not {original!r}."))
            return
        if not callable(stand_in):
            self.problems.append(here().problem(f"The stand-in {stand_in!r} is no function. Give a lambda or a Mock."))
            return
        replaced = template_of(original).source
        calls = [call for call, it in self.definitions.items() if it.target is getattr(replaced, "target", None)]
        if not calls:
            self.problems.append(here().problem(f"replace= names {original!r}, which is no op of this workflow."))
            return
        function = stand_in.fn if isinstance(stand_in, type) and hasattr(stand_in, "fn") else stand_in
        definition = Definition(function if inspect.isfunction(function) else lambda **kwargs: function(**kwargs))
        signature = replaced.signature
        definition.name, definition.signature = f"the stand-in for {replaced.name}", signature
        self.replaced.update(calls)
        for call in calls:
            self.definitions[call] = definition
            kept = {
                name: it
                for name, it in self.analysis.settings[call].items()
                if name not in ("executor", "native", "env")
            }
            self.analysis.settings[call] = {**kept, "fresh": True, "cache": False}
            for name in signature.defaults.keys() - self.analysis.args[call].keys():
                self.analysis.args[call][name] = lift(signature.defaults[name], signature.inputs[name])

    def _inputs(self, graph: Graph, given: Mapping[str, Any], inherited: Sequence[str]) -> dict[str, Ref]:
        place, found = here(), {}
        if not isinstance(given, Mapping):
            raise TypeError(f'the inputs are one mapping, such as {{"name": value}}, not {type(given).__name__}')
        lacking = [
            name for name in graph.inputs if name not in given and name not in (*graph.defaults, *inherited, "*")
        ]
        for name, value in given.items():
            if name in graph.inputs:
                found[name] = lift(value, graph.inputs[name]._shape, f"The input {name!r}")
                self.problems += use_problems(found[name], graph.root, place, f"The input {name!r}")
            else:
                self.problems.append(
                    place.problem(f"The workflow has no input {name!r}. {suggest(name, graph.inputs)}")
                )
                lacking = [other for other in lacking if other != closest(name, graph.inputs)]
        for name in lacking:
            wanted = f"{name}: {describe(graph.inputs[name]._shape)}"
            self.problems.append(place.problem(f"The input {wanted} has no value. Give it one, or a default."))
        return found

    def plan(self, blobs: Blobs) -> tuple[Plan, dict[str, Data]]:
        """The plan and the inputs that were given. Local files are copied to `blobs`."""
        put = _putter(blobs, self.place, self.name)
        plan = lower(self.analysis, self.name, {call: it.op for call, it in self.shipped.items()}, put, self.target)
        plan["source"] = f"{os.path.abspath(self.place.file)}:{self.name}"
        return plan, {
            name: with_files(ref._expr[1], put) if ref._expr[0] == "local" else ref._expr[1]
            for name, ref in self.inputs.items()
        }

    def ignored_here(self) -> list[str]:
        """The settings that were given and that mean nothing on this machine."""
        given = [it for it in self.analysis.settings.values() if "executor" not in it]
        return [name for name in _ONLY_ON_A_CLUSTER if any(name in it for it in given)]

    def functions(self, calls: Iterable[Node]) -> dict[str, Any]:
        """What these calls run, by name and digest, for running it in this process."""
        return {"{name}.{digest}".format_map(self.shipped[call].op): self.definitions[call].target for call in calls}


def _putter(blobs: Blobs, place: Place, name: str) -> Callable[[str], Data]:
    def put(path: str) -> Data:
        from ._runtime.files import put_path

        try:
            return put_path(blobs, path)
        except OSError as error:
            raise WorkflowError(
                [place.problem(f"The input file {os.path.relpath(path)} cannot be copied: {error}.")], name
            ) from None

    return put


def _needs_packages(call: Node, packages: Mapping[str, Place]) -> Problem:
    from importlib.metadata import packages_distributions, version

    known = packages_distributions()
    wanted = sorted({f"{known[name][0]}=={version(known[name][0])}" if name in known else name for name in packages})
    return next(iter(packages.values())).problem(
        f"{call.label}() imports {', '.join(sorted(packages))}, which the default image lacks. "
        f"Add requirements=[{', '.join(f'{chr(34)}{it}{chr(34)}' for it in wanted)}], or an image= that has it."
    )
