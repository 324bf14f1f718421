"""What is kept of each attempt, and what follows from its error."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from typing import Iterable

from .data import Data, digest
from .declaring import TypedDict
from .plan import Node, RetryRule, address_of, children, path_of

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
    call: str  # The ids in its address.
    fresh: bool  # It reads data from outside, so its identity does not say what it gives.
    made_by: str  # If it was reused: the key of the step that ran.
    reused: str  # Where its outputs came from, if it did not run.
    started: float
    finished: float
    outputs: dict[str, Data]
    texts: dict[str, str]  # On a cluster: the outputs, as parameters.
    error: Error
    final: bool  # The failure was neither retried nor caught.
    caught: bool
    items: int  # How many a map has. Such a record is about no step.
    share: int  # How many items a pod stands for, in a summary.
    log: tuple[str, int, int]


def new_record(origin: str, address: str, index: tuple[int, ...], code: str, inputs: dict[str, str]) -> Record:
    """`origin` is the first run of a line of resumes, and `code` covers the image too."""
    identity = digest(code + repr(sorted(inputs.items())))
    call = ids_in(address)
    key = digest(f"{origin}{call}{index}{identity}")
    return {
        "step": path_of(address, index),
        "call": call,
        "code": code,
        "inputs": inputs,
        "identity": identity,
        "key": key,
    }


@lru_cache(maxsize=1024)
def ids_in(address: str) -> str:
    """An address without its names, which change when a call is inserted."""
    return re.sub(r"/[^/]*\.", "/", address)


def error_of(error: BaseException, *, fatal: bool = False, secrets: Iterable[str] = ()) -> Error:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith((_RUNTIME, "<frozen importlib"))
    ]
    text = "".join(report.format()) if report.stack else ""
    bases = [cls.__name__ for cls in type(error).__mro__] + [_FATAL] * fatal
    message = f"the op called sys.exit({error.code!r})" if isinstance(error, SystemExit) else str(error).strip()
    for secret in filter(None, secrets):
        text, message = text.replace(secret, "***"), message.replace(secret, "***")
    sys.stderr.write("" if fatal else text)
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


def calls_in(nodes: list[Node], parent: str = "") -> list[str]:
    """The ids of every call."""
    found = []
    for node in nodes:
        address = address_of(node, parent) + "/-" * (node["kind"] in ("map", "loop"))
        found += [ids_in(address)] if node["kind"] == "call" else calls_in(children(node), address)
    return found
