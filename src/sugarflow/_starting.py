"""The options of `run` and `submit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from ._errors import SugarflowError, suggest
from ._runtime.declaring import NamedTuple

if TYPE_CHECKING:
    import os

    from ._cluster.settings import Cluster
    from ._run import Run
    from ._runtime.records import Record


class _Reuse(TypedDict, total=False):
    resume: str | Run[Any] | None  # An earlier run, whose unchanged steps are reused. Its inputs are the defaults.
    keep: str | Sequence[str]  # Patterns of step paths to reuse even if they changed.
    rerun: str | Sequence[str]  # And those to run again even if they did not.
    cache: bool  # False runs cached ops afresh.


class RunOptions(_Reuse, total=False):
    inline: bool  # Run the steps in this process, one at a time, for a debugger.
    target: object  # Run only what this reference needs, and make it the result.
    replace: Mapping[Any, Callable[..., object]]  # For each op, a function to call in its place.
    redirect: Mapping[str, str | os.PathLike[str]]  # For each prefix of remote data, a folder to use.


class SubmitOptions(_Reuse, total=False):
    cluster: Cluster | None
    fuse: bool  # Run all the steps in one pod.


class Reusing(NamedTuple):
    """What a new run may take from earlier ones."""

    resume: str | None
    keep: Sequence[str]
    rerun: Sequence[str]
    cache: bool

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Reusing:
        keep, rerun = (
            [it] if isinstance(it, str) else list(it) for it in (options.get("keep", ()), options.get("rerun", ()))
        )
        resume = options.get("resume")
        if (keep or rerun) and not resume:
            raise SugarflowError("keep= and rerun= choose among the steps of an earlier run. Name it with resume=.")
        return cls(getattr(resume, "name", resume), keep, rerun, options.get("cache", True))

    def check_patterns(self, records: Iterable[Record]) -> None:
        """A mistyped pattern would run a week of steps again without a word."""
        from ._runtime.reuse import matches

        paths = list(dict.fromkeys(record["step"] for record in records))
        for pattern in (*self.keep, *self.rerun):
            if not any(matches(path, [pattern]) for path in paths):
                raise SugarflowError(f"No step of the run {self.resume} matches {pattern!r}. {suggest(pattern, paths)}")
