"""What is kept of each attempt, and what follows from its error."""

from __future__ import annotations

import os
import re
import sys
from typing import TypedDict

from .data import Data, digest
from .plan import RetryRule, path_of

_FATAL, _TRANSIENT = "FatalError", "TransientError"
_RUNTIME = os.path.dirname(os.path.abspath(__file__))


class Error(TypedDict):
    type: str
    message: str
    traceback: str
    bases: list[str]  # Names of the classes that it is an instance of.


class Record(TypedDict, total=False):
    step: str
    status: str  # Running, Succeeded, Failed or Skipped.
    attempt: int
    code: str
    inputs: dict[str, str]
    identity: str  # Of code, image and inputs: equal for attempts that can stand for each other.
    key: str
    started: float
    finished: float
    outputs: dict[str, Data]
    texts: dict[str, str]  # On a cluster: the outputs, as parameters.
    error: Error
    final: bool  # The failure was neither retried nor caught.
    items: int  # How many a map has. Such a record is about no step.
    share: int  # How many items a pod stands for, in a summary.
    log: tuple[str, int, int]


def new_record(origin: str, address: str, index: tuple[int, ...], code: str, inputs: dict[str, str]) -> Record:
    """`origin` is the first run of a line of resumes, and `code` covers the image too."""
    identity = digest(code + repr(sorted(inputs.items())))
    place = re.sub(r"/[^/]*\.", "/", address)  # Ids alone: names change when a call is inserted.
    key = digest(f"{origin}{place}{index}{identity}")
    return {"step": path_of(address, index), "code": code, "inputs": inputs, "identity": identity, "key": key}


def error_of(error: BaseException, *, fatal: bool = False) -> Error:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith((_RUNTIME, "<frozen importlib"))
    ]
    text = "".join(report.format()) if report.stack else ""
    sys.stderr.write("" if fatal else text)
    bases = [cls.__name__ for cls in type(error).__mro__] + [_FATAL] * fatal
    message = f"the op called sys.exit({error.code!r})" if isinstance(error, SystemExit) else str(error).strip()
    return {"type": bases[0], "message": message[:2000], "traceback": text[-4000:], "bases": bases}


def crash(message: str) -> Error:
    return {"type": "Crash", "message": message, "traceback": "", "bases": [_TRANSIENT, "Exception"]}


def timed_out(seconds: float) -> Error:
    message = f"the op ran longer than its timeout of {seconds:g} s"
    return {"type": "TimeoutError", "message": message, "traceback": "", "bases": ["TimeoutError", "Exception"]}


def stopped() -> Error:
    return {"type": "Stopped", "message": "the run was stopped", "traceback": "", "bases": [_FATAL]}


def will_retry(rule: RetryRule | None, attempt: int, error: Error) -> bool:
    if not rule or attempt > rule["attempts"] or _FATAL in error["bases"]:
        return False
    return not rule["on"] or any(name in error["bases"] for name in rule["on"])


def failure_of(record: Record) -> Data:
    error = record["error"]
    return {"@record": "Failure", "step": record["step"], "error_type": error["type"], "message": error["message"]}
