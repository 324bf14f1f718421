"""The names that an op's body uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .declaring import NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

T_co = TypeVar("T_co", covariant=True)


class TransientError(Exception):
    """A failure worth another attempt. In `Retry(on=...)` it also stands for a lost pod or worker."""


class FatalError(Exception):
    """A failure that is never retried."""


class Failure(NamedTuple):
    """Why a step failed."""

    step: str
    error_type: str
    message: str


class Outcome(Generic[T_co]):
    """What a step under `catch` gives: its value if `ok`, else its `failure`."""

    def __init__(self, ok: bool, value: Any = None, failure: Failure | None = None) -> None:
        self.ok = ok
        self.failure = failure
        self._value: T_co = value

    @property
    def value(self) -> T_co:
        if not self.ok:
            raise ValueError(f"this Outcome has no value, since its step failed: {self.failure}")
        return self._value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outcome) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Outcome(ok=True, value={self._value!r})" if self.ok else f"Outcome(ok=False, failure={self.failure})"


class Context(NamedTuple):
    """Where an op is running. Attempts count from 1. `status` and `failures` are for an `on_exit` op."""

    run: str
    step: str
    attempt: int
    idempotency_key: str
    status: str = "Running"
    failures: tuple[Failure, ...] = ()
    paths: dict[str, str] | None = None

    def volume(self, mount_path: str) -> Path:
        """Where a volume of `volumes=` is: its mount path in a pod, and a folder in a local run."""
        from pathlib import Path

        if self.paths is not None and mount_path not in self.paths:
            raise FatalError(
                f"this step has no {mount_path or 'checkpoint'}. "
                f"Give it one with {'volumes' if mount_path else 'checkpoint'}="
            )
        return Path(mount_path if self.paths is None else self.paths[mount_path])

    @property
    def checkpoint(self) -> Path:
        """A folder that outlives failed attempts and resumes, for a step with `checkpoint=`."""
        return self.volume("")


# Not a context variable, so that threads which an op starts see it too.
running: list[Context] = []


def context() -> Context:
    """Describe the step that is running. In an op called as a plain function, a step of no run."""
    if running:
        return running[-1]
    from os import urandom

    return Context("", "", 1, urandom(16).hex())
