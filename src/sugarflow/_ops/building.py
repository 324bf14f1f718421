"""Which workflow is being built, and what ops, steps and workflows share in order to join it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol

from .._errors import Place, WorkflowError, here
from .._runtime.declaring import NamedTuple


class Misuse(WorkflowError, TypeError):
    """A mistake that building cannot go on from, raised at the line that makes it."""

    @classmethod
    def here(cls, message: str) -> Misuse:
        return cls([here().problem(message)])


class Template(NamedTuple):
    """What a call adds to a workflow."""

    source: Any  # An op's Definition, or a workflow.
    layers: tuple[tuple[Mapping[str, Any], Place], ...] = ()  # Settings and where they were given. Later ones win.
    catch: Mapping[str, Any] | None = None

    def with_settings(self, settings: Mapping[str, Any]) -> Template:
        return self._replace(layers=(*self.layers, (dict(settings), here()))) if settings else self


class Builder(Protocol):
    """The block that steps are added to."""

    workflow: Any
    scope: Any

    def call(self, template: Template, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...
    def map(self, template: Template, lists: Sequence[Any], fixed: Mapping[str, Any]) -> Any: ...
    def inside(self, scope: Any) -> Builder: ...
    def bare(self, template: Template) -> Any: ...


class GlobalContext:
    """The workflow that is being built in this thread or asyncio task."""

    def __init__(self) -> None:
        self._stack: ContextVar[tuple[Builder | None, ...]] = ContextVar("sugarflow", default=(None,))

    @property
    def in_context(self) -> bool:
        return self.builder is not None

    @property
    def current_workflow(self) -> Any:
        return self.builder and self.builder.workflow

    @property
    def builder(self) -> Builder | None:
        return self._stack.get()[-1]

    def required(self, what: str) -> Builder:
        if self.builder is None:
            raise Misuse.here(f"{what} is for building a workflow. Use it in `with Workflow():` or a @workflow.")
        return self.builder

    def push(self, builder: Builder | None) -> None:
        self._stack.set((*self._stack.get(), builder))

    def pop(self) -> None:
        self._stack.set(self._stack.get()[:-1])

    @contextmanager
    def using(self, builder: Builder | None) -> Iterator[None]:
        self.push(builder)
        try:
            yield
        finally:
            self.pop()


GLOBAL_CONTEXT = GlobalContext()


def block[**P, T](steps: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """`contextmanager` for a block of a workflow. Calling it without `with` is a reported problem."""

    @wraps(steps)
    def start(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        problems = GLOBAL_CONTEXT.required(f"{steps.__name__}()").scope.problems
        problems.append(problem := here().problem(f"{steps.__name__}() starts a block of steps. Put `with` before it."))

        @contextmanager
        def entered() -> Iterator[T]:
            problems.remove(problem)
            yield from steps(*args, **kwargs)

        return entered()

    return start


class Wirable:
    """What `>>` and `<<` join."""

    __slots__ = ()

    def _step(self) -> Any:
        """The reference to its step."""
        raise NotImplementedError

    def __rshift__(self, other: Any) -> Any:
        return _wire(self, other)[1]

    def __rrshift__(self, other: Any) -> Any:
        return _wire(other, self)[1]

    def __lshift__(self, other: Any) -> Any:
        return _wire(other, self)[0]

    def __rlshift__(self, other: Any) -> Any:
        return _wire(self, other)[0]


class _Steps(Wirable, list[Any]):
    """A list that can be wired on, also to another list."""


def steps_in(end: Any) -> list[Any]:
    """References to the steps at one end of `>>`, or in `after=`."""
    if isinstance(end, (list, tuple)):
        return [step for part in end for step in steps_in(part)]
    if not isinstance(end, Wirable):
        raise Misuse.here(f"Only ops, steps and lists of them can be put in order, not {type(end).__name__} {end!r}.")
    return [type(end)._step(end)]


def _wire(earlier: Any, later: Any) -> list[Any]:
    ends = steps_in(earlier), steps_in(later)
    for step in ends[1]:
        step._follow(ends[0])
    return [
        _Steps(steps) if isinstance(end, (list, tuple)) else end if hasattr(type(end), "outputs") else steps[0]
        for end, steps in zip((earlier, later), ends, strict=True)
    ]
