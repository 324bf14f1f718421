"""`Run`: one type for local and cluster runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, overload

from ._errors import SugarflowError, suggest
from ._ops.codecs import use_objects
from ._ops.modules import live_class
from ._ops.shapes import fields_of, parts, splits_into_fields
from ._runtime.api import Failure
from ._runtime.blobs import Blobs, MissingData
from ._runtime.data import Data, Shape, class_name, describe
from ._runtime.declaring import NamedTuple
from ._runtime.records import Record
from ._runtime.values import ANY, Decoder, Encoder, Mismatch

if TYPE_CHECKING:
    from datetime import datetime
    from pathlib import Path

Status = Literal["Pending", "Running", "Succeeded", "Failed"]
Lazy = Mapping[str, Callable[[], Data]]  # Outputs, each fetched when it is called.


class Question(NamedTuple):
    """An approval that a run waits for."""

    step: str
    prompt: str
    shape: Shape

    def advice(self, run: str) -> str:
        value = "" if self.shape == ["bool"] else f" --value <{describe(self.shape)}>"
        return f"Waiting for an answer to {self.prompt!r}. Give it with: sugarflow approve {run} {self.step}{value}"


class Backend(Protocol):
    name: str
    blobs: Blobs
    folder: str  # Where output files go.

    def status(self) -> Status: ...
    def wait(self, timeout: float | None, changed: Callable[[], object]) -> None: ...
    def message(self) -> str: ...
    def trouble(self) -> list[str]: ...
    def records(self, *, detail: bool = True) -> Iterable[Record]: ...
    def failures(self) -> Iterable[Record]: ...
    def outputs(self, record: Record | None = None) -> Lazy: ...
    def logs(self, step: str | None, follow: bool) -> Iterator[tuple[str, str]]: ...
    def source(self) -> str: ...
    def questions(self) -> list[Question]: ...
    def answer(self, question: Question, data: Data) -> None: ...
    def outline(self) -> Any: ...
    def stop(self) -> None: ...


class StepRun(NamedTuple):
    """What became of one step. `status` is Pending, Running, Succeeded, Failed or Skipped."""

    path: str
    status: str
    attempts: int
    started: datetime | None
    finished: datetime | None
    failure: Failure | None
    outputs: Mapping[str, Any]
    reused: str | None  # "earlier run" or "cache", if the op did not run.


class RunFailed(SugarflowError):
    """A run ended without success. `step` and `traceback` are those of its first failure."""

    def __init__(self, run: Run[Any]) -> None:
        failed = sorted(run._backend.failures(), key=lambda it: it.get("finished", 0))
        self.run = run
        self.failures = [_failure(record) for record in failed]
        self.step = failed[0]["step"] if failed else None
        self.traceback = failed[0]["error"]["traceback"] if failed else ""
        if failed:
            first, others = self.failures[0], [failure.step for failure in self.failures[1:]]
            more = f"\nAlso failed: {', '.join(others[:5])}{f' and {len(others) - 5} more' * (len(others) > 5)}" * bool(
                others
            )
            cause = self.traceback.rstrip() or f"{first.error_type}: {first.message}"
            super().__init__(f"Run {run.name} failed at step {first.step!r}:\n{cause}{more}")
        else:
            super().__init__(f"Run {run.name} failed: {run._backend.message()}")


class _Outputs(Mapping[str, Any]):
    """Each is fetched and decoded when it is first read."""

    def __init__(self, lazy: Callable[[], Lazy], decode: Callable[[str, Data], Any]) -> None:
        self._find, self._decode = lazy, decode
        self._values: dict[str, Any] = {}

    @cached_property
    def _lazy(self) -> Lazy:
        return self._find()

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            if name not in self._lazy:
                raise KeyError(f"there is no output {name!r}. {suggest(name, self._lazy)}")
            self._values[name] = self._decode(name, self._lazy[name]())
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._lazy

    def __iter__(self) -> Iterator[str]:
        return iter(self._lazy)

    def __len__(self) -> int:
        return len(self._lazy)

    def __repr__(self) -> str:
        return (
            "{"
            + ", ".join(
                f"{name!r}: {self._values[name]!r}" if name in self._values else f"{name!r}: ..." for name in self
            )
            + "}"
        )


class Run[R]:
    """A run of a workflow, here or on a cluster."""

    def __init__(
        self, backend: Backend, shapes: Mapping[str, Shape] | None = None, result: Shape | None = None
    ) -> None:
        self._backend, self._shapes, self._result = backend, shapes or {}, result
        self._files: dict[tuple[str, ...], Path] = {}
        self._outputs = _Outputs(backend.outputs, lambda name, data: self._decode(data, self._shapes.get(name, ANY)))

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

    def _repr_mimebundle_(self, **wanted: object) -> dict[str, str]:
        from ._pictures.notebook import show_run

        return show_run(self)

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def status(self) -> Status:
        return self._backend.status()

    def wait(self, timeout: float | None = None) -> Run[R]:
        """Return once the run has succeeded. Raises RunFailed if it fails, and TimeoutError after `timeout` seconds."""
        self._backend.wait(timeout, tuple)
        if self.status == "Failed":
            raise RunFailed(self)
        return self

    @property
    def outputs(self) -> Mapping[str, Any]:
        """The outputs by name, once the run has ended. A file is fetched when its output is read."""
        self.wait()
        return self._outputs

    @property
    def result(self) -> R:
        """What the workflow's function returns. For other workflows, the output `result` or else a dict of all."""
        outputs, shape = self.outputs, self._result
        if shape and shape[0] == "record" and splits_into_fields(shape) and set(shape[2]) <= set(outputs):
            fields = {name: self._outputs._lazy[name]() for name in fields_of(shape) or ()}
            return self._decode({"@record": class_name(shape[1]), **fields}, shape)  # type: ignore[no-any-return]
        if list(outputs) == ["result"] and not (shape and splits_into_fields(shape) and list(shape[2]) == ["result"]):
            return outputs["result"]  # type: ignore[no-any-return]
        return dict(outputs) if outputs or (shape and shape != ["None"]) else None  # type: ignore[return-value]

    @property
    def steps(self) -> Mapping[str, StepRun]:
        """Each step so far by its path, such as "refine/3/train/0"."""
        latest: dict[str, Record] = {}
        started: dict[str, float] = {}
        for record in (record for record in self._records() if "items" not in record):
            latest[record["step"]] = record
            if "started" in record:
                started.setdefault(record["step"], record["started"])
        return {path: self._step(record, started.get(path)) for path, record in latest.items()}

    @overload
    def logs(self, step: str | None = None, *, follow: Literal[False] = False) -> str: ...
    @overload
    def logs(self, step: str | None = None, *, follow: Literal[True]) -> Iterator[str]: ...
    def logs(self, step: str | None = None, *, follow: bool = False) -> str | Iterator[str]:
        """What the steps printed, each line after its step's path. With `step`, that of one step or block.

        With `follow`, an iterator of lines that ends when the run does.
        """
        lines = (line if path == step else f"[{path}] {line}" for path, line in self._backend.logs(step, follow))
        return lines if follow else "".join(line + "\n" for line in lines)

    def stop(self) -> None:
        """Send the running ops SIGTERM and start no more. Cleanups and `on_exit` still run, and the run fails."""
        self._backend.stop()

    def approve(self, value: object = True, *, step: str | None = None) -> None:
        """Answer the approval that the run waits for. If it waits for several, `step` says which."""
        question = self._question(step)
        try:
            self._backend.answer(question, Encoder(live_class, str).named("The answer", value, question.shape))
        except Mismatch as error:
            raise SugarflowError(f"{error}. The step {question.step!r} asks: {question.prompt}") from None

    def _question(self, step: str | None) -> Question:
        waiting = {question.step: question for question in self._backend.questions()}
        if not waiting:
            raise SugarflowError(f"The run {self.name} is not waiting for an approval. It is {self.status}.")
        if step not in waiting and (step or len(waiting) > 1):
            raise SugarflowError(f"Name the step to approve. {suggest(step or '', waiting)}")
        return waiting[step or next(iter(waiting))]

    def _records(self, *, detail: bool = True) -> Iterator[Record]:
        """A run that was killed leaves no last record of the steps that it was running, so those count as failed."""
        unfinished = ("Pending", "Running") if self.status in ("Succeeded", "Failed") else ()
        for record in self._backend.records(detail=detail):
            yield {**record, "status": "Failed"} if record["status"] in unfinished else record

    def _step(self, record: Record, started: float | None) -> StepRun:
        from datetime import UTC, datetime

        times = [None if at is None else datetime.fromtimestamp(at, UTC) for at in (started, record.get("finished"))]
        outputs = _Outputs(lambda: self._backend.outputs(record), lambda _, data: self._decode(data, ANY))
        failure = _failure(record) if "error" in record else None
        attempts, reused = record.get("attempt", 0), record.get("reused")
        return StepRun(record["step"], record["status"], attempts, times[0], times[1], failure, outputs, reused)

    def _decode(self, data: Data, shape: Shape) -> Any:
        def without_class(data: Data) -> Any:
            if "@object" in data:
                return self._file(data["file"])
            if "@enum" in data:
                return decoder.convert(data["value"], ANY)
            return {name: decoder.convert(field, ANY) for name, field in data.items() if name[0] != "@"}

        if any(part[0] == "object" for part in parts(shape)):
            use_objects()
        decoder = Decoder(live_class, self._backend.blobs, self._file, without_class)
        try:
            return decoder.named("its value", data, shape)
        except (Mismatch, MissingData, OSError) as error:
            raise SugarflowError(f"An output of the run {self.name} cannot be read: {error}") from None
        except Exception as error:  # Stored data may be anything, and so may a codec's errors.
            raise SugarflowError(f"An output of the run {self.name} cannot be decoded: {error!r}") from error

    def _file(self, data: Data) -> Path:
        from pathlib import Path

        from ._runtime.attempt import remove_tree
        from ._runtime.data import digest
        from ._runtime.files import get_path

        if "@remote" in data:  # A stored value must not choose where this machine sends its credentials.
            raise SugarflowError(f"Only steps fetch remote data, here {data['@remote']}. Return it from an op.")
        key = tuple(data["@file"])
        if key not in self._files:
            folder = os.path.join(self._backend.folder, digest(repr(key))[:12])
            remove_tree(folder)
            self._files[key] = Path(get_path(self._backend.blobs, data, folder))
        return self._files[key]


def _failure(record: Record) -> Failure:
    return Failure(record["step"], record["error"]["type"], record["error"]["message"])


def is_within(path: str, step: str | None) -> bool:
    return step is None or path == step or path.startswith(step + "/")
