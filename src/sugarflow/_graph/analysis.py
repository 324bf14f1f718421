"""A finished graph, read whole: its arguments, settings, order and outputs, and every problem in it."""

from __future__ import annotations

from typing import Any

from .._errors import Place, Problem, suggest
from .._ops import formats
from .._ops.building import Template
from .._ops.definition import Definition
from .._ops.settings import AT_RUN_TIME, INHERITED, Settings, WorkflowSettings, is_reference, layered
from .._ops.shapes import UNKNOWN, accepts, holds_files
from .._runtime.data import describe
from .._runtime.expressions import leaves, variables_in
from .._runtime.markers import with_defaults
from .._runtime.plan import Expr
from .branches import always_runs, merged
from .calls import invoke
from .checks import misfit, narrowed, own_check, use_problems
from .credentials import credentials_in, credentials_of_loops
from .exprs import substitute
from .nodes import Branch, Call, Cleanup, Graph, Invocation, Loop, Map, Node, Require, Scope, SubWorkflow, walk
from .ordering import in_order, sibling_needs
from .refs import Ref, lift
from .sharing import shared_pods
from .wiring import filled

_EITHER = type("Either", (), {"__annotations__": {**Settings.__annotations__, **WorkflowSettings.__annotations__}})


class Analysis:
    def __init__(self, graph: Graph, template: Template, place: Place) -> None:
        self.graph, self.place = graph, place
        self.problems: list[Problem] = list(graph.problems)
        self.nodes = walk(graph.root)
        self.args: dict[Node, dict[str, Ref]] = {}
        self.aliases: dict[Any, Expr] = {}
        self.sources: dict[Node, list[Node]] = {}  # The nodes that each reads or comes after.
        self.settings: dict[Node | None, dict[str, Any]] = {}  # None is the workflow.
        self._layers: dict[tuple[int, Any], dict[str, Any]] = {}
        self._of_loops = credentials_of_loops(self.nodes)
        self.settings[None] = self._own_settings(template, WorkflowSettings)
        self.on_exit = self._on_exit()
        for node in [*self.nodes, *([self.on_exit] if self.on_exit else ())]:
            self._read(node)
        self._pair_with_cleanups()
        self.needs = sibling_needs(self.sources)
        scopes = [graph.root, *(node.inner for node in self.nodes if node.inner)]
        self.order = {scope: in_order(scope, self.needs, self.problems) for scope in scopes}
        self.outputs = self._outputs()
        self.shared_pod = shared_pods(graph.root, self.nodes, self.settings, place, self.problems)
        self._check_whole()

    def resolved(self, expr: Expr) -> Expr:
        while self.aliases and any(variable in self.aliases for variable in variables_in(expr)):
            expr = substitute(expr, self.aliases)
        return expr

    def _own_settings(self, template: Template | None, kind: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for given, place in [layer for layer in template.layers if layer[0]] if template else ():
            if (id(given), kind) not in self._layers:
                from .._ops.setting_checks import checked

                self._layers[id(given), kind] = checked(given, place, kind, self.problems)
            found = layered(found, self._layers[id(given), kind])
        return found

    def _on_exit(self) -> Call | None:
        handler = self.settings[None].get("on_exit")
        if handler is None or not isinstance(handler._template.source, Definition):
            self.problems += [self.place.problem("on_exit= takes an op, not a workflow.")] * (handler is not None)
            return None
        signature = handler._template.source.signature
        node = invoke(
            None, handler._template, (), {k: ref for k, ref in self.graph.inputs.items() if k in signature.inputs}
        )
        node.scope, node.place = self.graph.root, self.place
        for name in [name for name in signature.inputs if name not in (*node.args, *signature.defaults)]:
            node.report(
                f"{node.label}(), the on_exit op, takes {name!r}, which is no input of the workflow. "
                f"{suggest(name, self.graph.inputs)}"
            )
            node.args[name] = lift(None, UNKNOWN)
        return node if isinstance(node, Call) else None

    def _read(self, node: Node) -> None:
        assert node.scope
        self.problems += [*node.problems, *(node.inner.problems if node.inner else ())]
        around = {name: value for name, value in self.settings[node.scope.owner].items() if name in INHERITED}
        from_workflow = node.template and node.template.source and not isinstance(node.template.source, Definition)
        own = self._own_settings(node.template, _EITHER if from_workflow else Settings)
        self.settings[node] = layered(around, own)
        if "on_exit" in own:
            self.problems.append(
                node.place.problem(f"{node.label} has on_exit=, which is for a whole run. Use cleanup() in it.")
            )
        if isinstance(node, Invocation):
            self._read_arguments(node)
        if isinstance(node, Call):
            self._add_what_it_needs(node, self.settings[node])
        uses = self.uses(node)
        if node is not self.on_exit:
            self.sources[node] = self._sources(node, uses)
        for ref, scope in uses:
            self.problems += use_problems(ref, scope, node.place, f"{node.label}()")
        for ref in node.after:
            self.problems += use_problems(ref, node.scope, node.place, f"{node.label}()", order_only=True)
        for name, ref in self.late_settings(node):
            expected = (
                ["str"] if name in ("image", "mutexes") else ["int"] if name == "gpu" else ["union", ["str"], ["float"]]
            )
            if fault := misfit(expected, ref._shape, ref._label):
                self.problems.append(node.place.problem(f"The setting {name} needs {describe(expected)}{fault}"))

    def _read_arguments(self, node: Invocation) -> None:
        assert node.scope
        signature = node.signature
        self.problems += signature.problems
        self.args[node] = args = filled(node, self.problems)
        for name in [name for name in signature.defaults if name not in args] if isinstance(node, Call) else ():
            default, shape = signature.defaults[name], signature.inputs[name]
            annotated = not node.template.source.is_class and with_defaults({name: signature.annotations.get(name)}, {})
            if annotated or (default is not None and holds_files(shape)):  # Other defaults are evaluated in the pod.
                args[name] = lift(default, shape, f"The default of {name!r} in {node.label}()")
        for name, ref in args.items():
            target = signature.inputs[name]
            if not accepts(target, ref._shape) and (fault := misfit(target, narrowed(ref, node.scope), ref._label)):
                self.problems.append(node.place.problem(f"{node.label}() needs {name}: {describe(target)}{fault}"))
        if isinstance(node, SubWorkflow):
            self.aliases.update(
                {variable: args[name]._expr for name, variable in node.parameters.items() if name in args}
            )
        elif "check" in self.settings[node]:
            self.problems += own_check(self.settings[node]["check"], node, args)

    def _add_what_it_needs(self, node: Call, settings: dict[str, Any]) -> None:
        """The credentials of the remote data that it may read, and the packages of its executor."""
        for found in filter(None, [credentials_in(ref._expr, self._of_loops) for ref in self.args[node].values()]):
            settings["env"] = {**settings.get("env", {}), **found}
        if needed := getattr(settings.get("executor"), "requirements", ()):
            settings["requirements"] = [*settings.get("requirements", ()), *needed]

    def _pair_with_cleanups(self) -> None:
        """A cleanup runs in every run, and so does the step that made what it releases."""
        cleanups = [node.call for node in self.nodes if type(node) is Cleanup]
        for call in filter(None, [*cleanups, self.on_exit]):
            self.settings[call].update(fresh=True, cache=False)
        made = [it for call in cleanups for ref in self.args[call].values() for it in variables_in(ref._expr)]
        for variable in made:
            if isinstance(variable.node, Map) and variable in variable.node.gather:
                made.append(variable.node.gather[variable])
            elif isinstance(variable.node, Call) and variable.node in self.settings:
                self.settings[variable.node]["released"] = True

    def late_settings(self, node: Node) -> list[tuple[str, Ref]]:
        """The settings that are references."""
        return [
            (name, lift(part))
            for name, value in (self.settings[node].items() if isinstance(node, (Call, SubWorkflow)) else ())
            if name in AT_RUN_TIME
            for part in (value if type(value) is list else [value])
            if is_reference(part)
        ]

    def uses(self, node: Node) -> list[tuple[Ref, Scope]]:
        """Each value that a node reads, and the scope that it reads it in."""
        outer = [*self.args.get(node, {}).values(), *[ref for _, ref in self.late_settings(node)]]
        inner = [node.returned] if isinstance(node, (Map, SubWorkflow)) and node.returned is not None else []
        if isinstance(node, Branch):
            outer += [node.condition]
        elif isinstance(node, Map):
            outer += node.lists
        elif isinstance(node, Loop):
            outer, inner = [node.first], [node.next, node.until]
        return [(ref, scope) for refs, scope in ((outer, node.scope), (inner, node.inner)) if scope for ref in refs]

    def makers(self, ref: Ref) -> list[Node]:
        made = [leaf[1].node for leaf in leaves(ref._expr) if leaf[0] == "var"]
        return [node for node in (*made, *ref._homes) if isinstance(node, Node)]

    def _sources(self, node: Node, uses: list[tuple[Ref, Scope]]) -> list[Node]:
        read = [maker for ref, scope in uses for maker in self.makers(ref) if maker is not node or scope is node.scope]
        if isinstance(node, Require):
            read += [variable.node for variable in variables_in(node.expr)]
        return [*read, *(maker for ref in node.after for maker in ([ref._node] if ref._node else self.makers(ref)))]

    def _outputs(self) -> dict[str, Ref]:
        settings: dict[str, list[tuple[Ref, Scope, Place]]] = {}
        for name, ref, scope, place in self.graph.outputs:
            self.problems += use_problems(ref, scope, place, f"The output {name!r}")
            if scope in (other for _, other, _ in settings.get(name, ())):
                self.problems.append(place.problem(f"The output {name!r} is set twice. Give each output its own name."))
            else:
                settings.setdefault(name, []).append((ref, scope, place))
        return {name: self._output(name, found) for name, found in settings.items()}

    def _output(self, name: str, settings: list[tuple[Ref, Scope, Place]]) -> Ref:
        root, place = self.graph.root, settings[0][2]
        if [scope for _, scope, _ in settings] == [root]:
            return settings[0][0]
        if not always_runs(root, [scope for _, scope, _ in settings]):
            self.problems.append(
                place.problem(
                    f"The output {name!r} is not set on every path. Set it in an otherwise() too, or merge(..., "
                    "default=)."
                )
            )
            return settings[0][0]
        settings.sort(key=lambda setting: setting[1] is root)
        ref = merged(
            [Ref(ref._expr, ref._shape, [scope]) for ref, scope, _ in settings], None, root, f"the output {name!r}"
        )
        self.problems += [place.problem(ref._expr[1].message)] if ref._expr[0] == "problem" else []
        return ref

    def _check_whole(self) -> None:
        for name, default in self.graph.defaults.items():
            self.problems += use_problems(default, self.graph.root, self.graph.places[name], f"The input {name!r}")
        if not self.problems and not any(isinstance(node, Call) for node in self.nodes):
            self.problems.append(self.place.problem("The workflow has no steps. Call an op inside it, or add a Step."))
        self._check_names(self.graph.root, {})
        self._check_triggers(self.settings[None])
        sizes: dict[str, Any] = {}
        for node in self.nodes:
            for volume in self.settings[node].get("volumes", {}).values():
                if volume["kind"] == "run" and sizes.setdefault(volume["name"], volume["size"]) != volume["size"]:
                    self.problems.append(
                        node.place.problem(f"The run's volume {volume['name']!r} has two sizes. Give it one.")
                    )

    def _check_names(self, scope: Scope, taken: dict[str, Node]) -> None:
        for node in [step for it in scope.nodes for step in ([it, it.call] if isinstance(it, Cleanup) else [it])]:
            name = self.settings[node].get("name")
            if name and taken.setdefault(name, node) is not node:
                message = f"The step name {name!r} is taken by line {taken[name].place.line}. Give each step its own."
                self.problems.append(node.place.problem(message))
            if node.inner:
                self._check_names(node.inner, taken if node.unseen else {})

    def _check_triggers(self, settings: dict[str, Any]) -> None:
        inputs, timed = self.graph.inputs, settings.get("schedule", {}).get("time_input")
        for name in [*([timed] if timed else ()), *settings.get("webhook", {}).get("inputs", ())]:
            if name not in inputs:
                self.problems.append(
                    self.place.problem(
                        f"A trigger sets the input {name!r}, which does not exist. {suggest(name, inputs)}"
                    )
                )
                return
        if timed and inputs[timed]._shape[0] not in ("date", "datetime", "unknown"):
            self.problems.append(
                self.place.problem(f"The schedule's time_input {timed!r} must be a date or a datetime.")
            )
        unset = [name for name in inputs if name != timed and name not in self.graph.defaults]
        if "schedule" in settings and unset:
            self.problems.append(
                self.place.problem(f"A scheduled run has no value for the input {unset[0]!r}. Give it a default.")
            )


def name_problem(name: object, limit: int, place: Place) -> list[Problem]:
    try:
        formats.object_name(name, limit)
    except ValueError as error:
        return [place.problem(f"The workflow name {name!r} {error}.")]
    return []
