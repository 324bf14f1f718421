"""`Workflow` and `@workflow`: where building meets the back ends. Each is imported when it is first used."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, overload

from ._errors import Place, here, suggest
from ._ops.building import GLOBAL_CONTEXT, Misuse, Template, Wirable
from ._ops.definition import Definition
from ._ops.modules import import_root
from ._ops.op import redefinitions
from ._ops.static import Mappable
from ._runtime.markers import NO_DEFAULT
from ._starting import Reusing, RunOptions, SubmitOptions

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ._graph.nodes import Graph, SubWorkflow
    from ._graph.refs import Ref
    from ._graph.step import Step
    from ._local.runner import Runner
    from ._ops.settings import Settings, WorkflowSettings
    from ._ops.signatures import Signature
    from ._planning import Checked
    from ._run import Run

Inputs = Mapping[str, Any] | None


class Workflow(Wirable):
    """Steps that run together. Inside `with`, every call of an op adds one."""

    # The command line sets this while it loads a file, to stop at a top-level run or submit.
    _before_start: ClassVar[Callable[[Workflow], None] | None] = None

    def __init__(self, name: str | None = None, **settings: Unpack[WorkflowSettings]) -> None:
        from ._graph.nodes import Graph

        self._place = here()
        self.name = _derived_name(_module_at(self._place.file)) if name is None else name
        self._template = Template(self).with_settings(settings)
        self._built = Graph()

    def __enter__(self) -> Self:
        from ._graph.builder import Building

        GLOBAL_CONTEXT.push(Building(self, self._graph().root))
        return self

    def __exit__(self, *error: object) -> None:
        GLOBAL_CONTEXT.pop()

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    def _repr_mimebundle_(self, **wanted: object) -> dict[str, str]:
        from ._pictures.notebook import show_workflow

        return show_workflow(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def add(self, step: Step | list[Step]) -> None:
        """Add steps that were made outside the workflow's `with` block. Adding one again does nothing."""
        from ._graph.declaring import add_step

        for one in step if isinstance(step, (list, tuple)) else [step]:
            add_step(self._graph(), self._scope(), one)

    def input[T](self, name: str, type: TypeForm[T], default: T = NO_DEFAULT) -> T:
        """Declare an input, and get the reference to it."""
        from ._graph.declaring import declare_input

        return declare_input(self._graph(), name, type, default)  # type: ignore[return-value]

    def output(self, name: str, value: object) -> None:
        """Give the run an output. It may be set once in each of several branches."""
        from ._graph.declaring import declare_output

        declare_output(self._graph(), self._scope(), name, value)

    def validate(self) -> None:
        """Raise WorkflowError with every problem. `to_yaml` and `submit` add those that need a cluster."""
        self._checked()

    def to_yaml(self) -> str:
        """The Argo Workflow manifest. The same workflow always gives the same text."""
        with _without_collecting():
            from ._render import rendered

            return rendered(self._checked(cluster=True)).yaml()

    def run(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """Run on this machine, and return when it has ended. Raises RunFailed if it fails."""
        return self._local(inputs, options).execute().wait()

    async def arun(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """`run`, without blocking the event loop. Cancelling it stops the run."""
        import asyncio

        runner = self._local(inputs, options)
        ended = asyncio.get_running_loop().run_in_executor(None, runner.execute)
        try:
            return (await asyncio.shield(ended)).wait()
        except asyncio.CancelledError:
            runner.stop()
            await ended
            raise

    def submit(self, inputs: Inputs = None, **options: Unpack[SubmitOptions]) -> Run[Any]:
        """Start a run on a cluster, by default the one of the kubeconfig or the argo CLI's variables."""
        reusing = self._starting(options, SubmitOptions)
        from ._cluster.submit import submit

        workflow = self._variant(self._template.with_settings({"fuse": True})) if options.get("fuse") else self
        return submit(partial(workflow._checked, inputs=inputs or {}, cluster=True), options.get("cluster"), reusing)

    def options(self, **settings: Unpack[Settings]) -> Self:
        """A copy with other settings."""
        return self._variant(self._template.with_settings(settings))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Inside another workflow, a sub-workflow. Anywhere else, the result of a local run."""
        if builder := GLOBAL_CONTEXT.builder:
            return builder.call(self._template, args, kwargs)
        names = self._signature().ordered
        if len(args) > len(names) or (twice := set(names[: len(args)]) & set(kwargs)):
            fault = (
                f"takes {len(names)} inputs by position, but got {len(args)}"
                if len(args) > len(names)
                else f"got {min(twice)!r} twice"
            )
            raise Misuse.here(f"The workflow {self.name!r} {fault}.")
        return self.run({**dict(zip(names, args, strict=False)), **kwargs}).result

    def _map(self, /, *lists: Any, **fixed: Any) -> Any:
        if builder := GLOBAL_CONTEXT.builder:
            return builder.map(self._template, lists, fixed)
        return [self(*row, **fixed) for row in zip(*lists, strict=True)]

    if not TYPE_CHECKING:
        map = _map

    def _step(self) -> Any:
        return GLOBAL_CONTEXT.required("`>>`").bare(self._template)

    def _variant(self, template: Template) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _template=template)
        return variant

    def _graph(self) -> Graph:
        return self._built

    def _signature(self) -> Signature:
        from ._graph.tracing import signature_of_graph

        return signature_of_graph(self._built)

    def _nest(self, node: SubWorkflow) -> Ref:
        from ._graph.tracing import nest_graph

        if self._built.root in node.inner.chain():
            raise Misuse.here(f"The workflow {self.name!r} cannot be a step of itself. Use loop() to repeat steps.")
        return nest_graph(self._built, node)

    def _scope(self) -> Any:
        builder = GLOBAL_CONTEXT.builder
        return builder.scope if builder and builder.workflow is self else self._graph().root

    def _checked(self, **how: Any) -> Checked:
        with _without_collecting():
            from ._planning import Checked

            return Checked(self.name, self._graph(), self._template, self._place, **how)

    def _starting(self, options: Mapping[str, Any], known: Any) -> Reusing:
        for name in options.keys() - known.__annotations__:
            advice = (
                f'Inputs go in one mapping, as in {{"{name}": ...}}.'
                if name in self._signature().inputs
                else suggest(name, known.__annotations__)
            )
            raise Misuse.here(f"There is no option {name!r}. {advice}")
        if Workflow._before_start:
            Workflow._before_start(self)
        return Reusing.of(options)

    def _local(self, inputs: Inputs, options: RunOptions) -> Runner:
        reusing, inline = self._starting(options, RunOptions), options.get("inline", False)
        check = partial(
            self._checked,
            inputs=inputs or {},
            target=options.get("target"),
            shipping=not inline,
            replace=options.get("replace", {}),
        )
        with _without_collecting():
            from ._runtime.process import WorkerProcess

            first = None if inline else WorkerProcess({})  # It starts while the rest is imported and checked.
            from ._local.runner import Runner

            return Runner(check, first, reusing=reusing, redirect=options.get("redirect", {}))


class WorkflowFunction[**P, R](Mappable[P, R], Workflow):
    """A workflow whose inputs and outputs are those of a function."""

    def __init__(self, fn: Callable[P, R], name: str | None, settings: Mapping[str, Any], place: Place) -> None:
        self._definition = Definition(fn)
        self.name = _derived_name(self._definition.name) if name is None else name
        self.fn, self.__name__, self.__doc__ = fn, self._definition.name, fn.__doc__
        self._place, self._template = place, Template(self, ((settings, place),))
        self._traced: dict[int, Graph] = {}

    def _graph(self) -> Graph:
        from ._graph.tracing import traced

        # In a notebook, an op that is defined again must take the place of the old one.
        graph = self._traced.get(redefinitions[0]) or traced(self, self._definition)
        self._traced.clear()
        self._traced[redefinitions[0]] = graph
        return graph

    def _signature(self) -> Signature:
        return self._definition.signature

    def _nest(self, node: SubWorkflow) -> Ref:
        from ._graph.tracing import nest_function

        return nest_function(self, self._definition, node)

    if TYPE_CHECKING:

        def run(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> Run[R]: ...
        async def arun(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> Run[R]: ...
        def submit(self, inputs: Inputs = None, **options: Unpack[SubmitOptions]) -> Run[R]: ...


@overload
def workflow[**P, T](
    fn: Callable[P, T], /, *, name: str | None = None, **settings: Unpack[WorkflowSettings]
) -> WorkflowFunction[P, T]: ...
@overload
def workflow[**P, T](
    *, name: str | None = None, **settings: Unpack[WorkflowSettings]
) -> Callable[[Callable[P, T]], WorkflowFunction[P, T]]: ...
def workflow(fn: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
    """Make a function a workflow. It is called once, with references for its parameters, to find the steps."""
    place = here()
    if fn is not None and not callable(fn):
        raise Misuse.here(f"@workflow takes settings by name, such as @workflow(name={fn!r}).")
    return WorkflowFunction(fn, name, settings, place) if fn else lambda fn: WorkflowFunction(fn, name, settings, place)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Checking and rendering make many objects and few garbage cycles. Looking for those takes a fifth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _module_at(file: str) -> str:
    return import_root(file)[1].rpartition(".")[2] if os.path.isfile(file) and "ipykernel" not in file else "workflow"


def _derived_name(text: str) -> str:
    """A valid name. Where letters are lost, a digest keeps it distinct."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if 0 < len(name) <= 52 and text.isascii():
        return name
    from ._runtime.data import digest

    return f"{name[:45].strip('-') or 'workflow'}-{digest(text)[:6]}"
