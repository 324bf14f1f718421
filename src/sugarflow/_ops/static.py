"""How type checkers see ops and workflows. Nothing here runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, Self, Unpack, overload

if TYPE_CHECKING:
    from .._runtime.markers import OPIO, OPIOSign
    from .op import OP
    from .settings import Settings


class Mappable[**P, R]:
    """What ops and workflow functions have in common. As a Protocol, pyright could not bind `map`."""

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

        # `self` is a Callable here because mypy checks the item types in no other form.
        @overload  # type: ignore[no-overload-impl]
        def map[A, **Q, T](
            self: Callable[Concatenate[A, Q], T], xs: Iterable[A], /, *_: Q.args, **fixed: Q.kwargs
        ) -> list[T]: ...
        @overload
        def map[A, B, **Q, T](
            self: Callable[Concatenate[A, B, Q], T], xs: Iterable[A], ys: Iterable[B], /, *_: Q.args, **fixed: Q.kwargs
        ) -> list[T]: ...
        @overload
        def map[A, B, C, **Q, T](
            self: Callable[Concatenate[A, B, C, Q], T],
            xs: Iterable[A],
            ys: Iterable[B],
            zs: Iterable[C],
            /,
            *more: Iterable[Any],
            **fixed: Any,
        ) -> list[T]: ...

        def options(self, **settings: Unpack[Settings]) -> Self: ...
        def __rshift__(self, other: Any) -> Any: ...
        def __rrshift__(self, other: Any) -> Any: ...
        def __lshift__(self, other: Any) -> Any: ...
        def __rlshift__(self, other: Any) -> Any: ...


class Op[**P, R](Mappable[P, R]):
    """The type of what `@op` returns, for annotating a function that takes an op."""

    __name__: str

    if TYPE_CHECKING:

        @property
        def fn(self) -> Callable[P, R]: ...
        def get_input_sign(self) -> OPIOSign: ...
        def get_output_sign(self) -> OPIOSign: ...
        def execute(self, op_in: OPIO) -> OPIO: ...


class Decorator(Protocol):
    @overload
    def __call__(self, target: type[OP] | OP, /) -> Op[..., dict[str, Any]]: ...
    @overload
    def __call__[**P, T](self, target: Callable[P, Coroutine[Any, Any, T]], /) -> Op[P, T]: ...
    @overload
    def __call__[**P, T](self, target: Callable[P, AsyncIterator[T]], /) -> Op[P, Iterator[T]]: ...
    @overload
    def __call__[**P, T](self, target: Callable[P, T], /) -> Op[P, T]: ...


class OpDecorator(Protocol):
    @overload
    def __call__(self, target: type[OP] | OP, /, **settings: Unpack[Settings]) -> Op[..., dict[str, Any]]: ...
    @overload
    def __call__[**P, T](
        self, target: Callable[P, Coroutine[Any, Any, T]], /, **settings: Unpack[Settings]
    ) -> Op[P, T]: ...
    @overload
    def __call__[**P, T](
        self, target: Callable[P, AsyncIterator[T]], /, **settings: Unpack[Settings]
    ) -> Op[P, Iterator[T]]: ...
    @overload
    def __call__[**P, T](self, target: Callable[P, T], /, **settings: Unpack[Settings]) -> Op[P, T]: ...
    @overload
    def __call__(self, /, **settings: Unpack[Settings]) -> Decorator: ...
