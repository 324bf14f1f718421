"""What became of each call in a run, with its items and turns summed up."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf

from .._runtime.records import Record
from .outline import pattern_of

_BY_URGENCY = ("Running", "Pending", "Failed", "Caught", "Succeeded", "Skipped")


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.started, self.finished = inf, 0.0
        self.retries = self.reused = 0
        self.expected = 0  # How many items there are, where that is known.
        self.if_short = "Running"  # Its status while items are missing.
        self._open: dict[str, tuple[str, int, int]] = {}  # Status, share and attempt of the steps that may change.
        self._faults: dict[str, str] = {}

    def add(self, record: Record) -> None:
        step, status = record["step"], "Caught" if record.get("caught") else record["status"]
        share, attempt = record.get("share", 1), record.get("attempt") or 1
        earlier = 1
        if step in self._open:
            before, counted, earlier = self._open.pop(step)
            self.counts[before] -= counted
            self._faults.pop(step, None)
        self.counts[status] += share
        if status not in ("Succeeded", "Skipped"):
            self._open[step] = status, share, attempt
        self.retries += max(attempt - earlier, 0)
        self.reused += "reused" in record
        self.started = min(self.started, record.get("started", inf))
        self.finished = max(self.finished, record.get("finished", 0))
        if "error" in record:
            self._faults[step] = f"{record['error']['type']}: {record['error']['message']}"

    @property
    def status(self) -> str:
        if self.counts.total() < self.expected and self.if_short:
            return self.if_short
        return next(status for status in _BY_URGENCY if self.counts[status])

    @property
    def fault(self) -> str:
        return next(iter(self._faults.values()), "").partition("\n")[0].removesuffix(": ")

    def items(self) -> str:
        """Such as "7 of 10 succeeded, 1 failed"."""
        others = [f"{self.counts[it]} {it.lower()}" for it in _BY_URGENCY if self.counts[it] and it != "Succeeded"]
        total = max(self.expected, self.counts.total())
        return ", ".join([f"{self.counts['Succeeded']} of {total} succeeded", *others])

    def effort(self) -> list[str]:
        """Its time and retries."""
        end = time.time() if self.status == "Running" else self.finished
        took = [duration(end - self.started)] if end >= self.started else []
        return took + [f"{self.retries} {'retry' if self.retries == 1 else 'retries'}"] * bool(self.retries)


class Tallies:
    """`calls` and `items` are by path, with "*" for each index."""

    def __init__(self, records: Iterable[Record] = (), *, status: str = "Running") -> None:
        self._calls: dict[str, Tally] = defaultdict(Tally)
        self._sizes: dict[str, int] = {}  # Each pod of a map may report its size.
        self.items: dict[str, int] = {}
        self.ended, self.failed = status in ("Succeeded", "Failed"), status == "Failed"
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            pattern = pattern_of(record["step"])
            if "items" in record:
                self.items[pattern] = self.items.get(pattern, 0) + record["items"] - self._sizes.get(record["step"], 0)
                self._sizes[record["step"]] = record["items"]
            else:
                self._calls[pattern].add(record)

    def calls(self) -> dict[str, Tally]:
        for pattern, tally in self._calls.items():
            tally.expected = self.items.get(pattern.rpartition("/*")[0], 0)
            # A step deeper in a map lacks the items that skipped a block around it.
            cut_short = self.failed and pattern.endswith("/*")
            tally.if_short = "Failed" if cut_short else "" if self.ended else "Running"
        return dict(self._calls)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{seconds:.1f}s" if seconds >= 0.1 else f"{max(round(seconds * 1000), 1)}ms"
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
