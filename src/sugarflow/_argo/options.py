"""What a manifest depends on, beside its plan."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .._runtime.declaring import NamedTuple
from .._runtime.plan import walk
from .._runtime.records import Record, ids_in
from .._runtime.wire import keys_in
from .steps import Pod

_MAX_BASES = 16


class DoesNotFit(Exception):
    """A workflow is beyond one of Argo's limits. The text says which, and what to do."""


class Resumed:
    """What an earlier run offers. `settled` has the outputs that are sure to be reused, by call and index."""

    def __init__(self, origin: str, calls: list[str], keep: Sequence[str], rerun: Sequence[str]) -> None:
        self.origin, self.rules = origin, {"calls": calls, "keep": list(keep), "rerun": list(rerun)}
        self.settled: dict[str, dict[str, Record]] = {}
        self.records: list[Record] = []  # For pods to try themselves, once they know their inputs.
        self.taken: set[str] = set()  # The keys of those that need no pod.

    def settled_for(self, address: str) -> dict[str, Record]:
        found = self.settled.get(ids_in(address), {})
        self.taken.update(record["key"] for record in found.values())
        return found

    def candidates(self, codes: list[str], pod: Pod) -> tuple[dict[str, Any] | None, list[str]]:
        """The records that a pod might use, and the keys, less their indices, of their files."""
        from .._runtime.reuse import matches

        names = {node["name"] for node in walk(pod.nodes or [])} | {pod.label}
        records = [
            record
            for record in self.records
            if record["key"] not in self.taken
            and (
                record["code"] in codes
                or (matches(record["step"], self.rules["keep"]) and names & set(record["step"].split("/")))
            )
        ]
        keys = (key for record in records for text in record.get("texts", {}).values() for key in keys_in(text))
        bases = list(dict.fromkeys(map(base_of, keys)))[:_MAX_BASES]
        return ({"records": records, **self.rules}, bases) if any("texts" in it for it in records) else (None, [])


def base_of(key: str) -> str:
    """A store key without its indices, and without what lies below them."""
    return re.sub(r"(/\d+(of\d+)?)*(/items|/list)?$", "", key)


class Options(NamedTuple):
    lines: bool = False  # Tracebacks get the user's files and lines, so any edit changes every op below it.
    callable: bool = False  # Other workflows can call its entry by `templateRef`.
    compact: bool = True  # The runtime is compressed, since Kubernetes takes longer over a large pod.
    use_cache: bool = True
    resumed: Resumed | None = None
