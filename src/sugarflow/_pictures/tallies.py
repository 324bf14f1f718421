"""What became of each call in a run, with its items and turns summed up."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf

from .._runtime.records import Record
from .formulas import shortened
from .outline import pattern_of

_BY_URGENCY = ("Running", "Pending", "Failed", "Succeeded", "Skipped")


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.started, self.finished = inf, 0.0
        self.retries = 0
        self.expected = 0  # How many items there are, where that is known.
        self.fault = ""
        self.ended = False  # Whether the run has.

    @property
    def status(self) -> str:
        if self.counts.total() < self.expected and not self.ended:
            return "Running"
        return next(status for status in _BY_URGENCY if self.counts[status])

    def lines(self, *, repeated: bool) -> list[str]:
        status = self.status
        if repeated and set(self.counts) != {"Skipped"}:
            others = [f"{self.counts[it]} {it.lower()}" for it in _BY_URGENCY if self.counts[it] and it != "Succeeded"]
            total = max(self.expected, self.counts.total())
            summary = ", ".join([f"{self.counts['Succeeded']} of {total} succeeded", *others])
            tries = f"{self.retries} {'retry' if self.retries == 1 else 'retries'}"
        else:
            summary, tries = status.lower(), f"{self.retries + 1} attempts"
        end = time.time() if status == "Running" else self.finished
        details = [duration(end - self.started)] if end >= self.started else []
        details += [tries] if self.retries else []
        lines = [summary, ", ".join(details)] if repeated else [", ".join([summary, *details])]
        return [line for line in (*lines, self.fault) if line]


class Tallies:
    """`calls` and `items` are by path, with "*" for each index."""

    def __init__(self, records: Iterable[Record], *, ended: bool) -> None:
        self.calls: dict[str, Tally] = defaultdict(Tally)
        self.items: Counter[str] = Counter()
        latest: dict[str, tuple[str, int, int, str]] = {}
        sizes: dict[str, int] = {}  # Each pod of a map may report its size.
        for record in records:
            if "items" in record:
                sizes[record["step"]] = record["items"]
                continue
            tally = self.calls[pattern_of(record["step"])]
            tally.started = min(tally.started, record.get("started", inf))
            tally.finished = max(tally.finished, record.get("finished", 0))
            fault = f"{record['error']['type']}: {record['error']['message']}" if "error" in record else ""
            latest[record["step"]] = record["status"], record.get("share", 1), record.get("attempt", 1), fault
        for path, size in sizes.items():
            self.items[pattern_of(path)] += size
        for path, (status, share, attempt, fault) in latest.items():
            tally = self.calls[pattern_of(path)]
            tally.counts["Failed" if ended and status in ("Pending", "Running") else status] += share
            tally.retries += max(attempt - 1, 0)
            tally.fault = tally.fault or shortened(fault.partition("\n")[0].removesuffix(": "), 48)
        for pattern, tally in self.calls.items():
            tally.expected, tally.ended = self.items.get(pattern.rpartition("/*")[0], 0), ended


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{seconds:.1f}s" if seconds >= 0.1 else f"{max(round(seconds * 1000), 1)}ms"
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
