"""A run's steps as they go: a live tree on a terminal, and plain lines in a pipe."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .._pictures.outline import pattern_of
from .._pictures.tallies import duration
from .._runtime.records import Record

_MARKS = {
    "Succeeded": ("✔", "green"),
    "Failed": ("✖", "red"),
    "Running": ("●", "cyan"),
    "Pending": ("◷", "yellow"),
    "Skipped": ("○", "dim"),
}
_DRAW_AFTER = 0.3  # A run that is over by then never loads Rich.
_SUMMARY_EVERY = 5.0


class Row:
    """One call in the user's program, with all its items and turns."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.counts: Counter[str] = Counter()
        self.open: dict[str, tuple[str, int]] = {}  # The steps that may still change.
        self.started, self.finished, self.retries = float("inf"), 0.0, 0
        self.fault, self.reused = "", 0

    def add(self, record: Record) -> None:
        before, share = self.open.pop(record["step"], ("", 0))
        status = record["status"]
        self.counts[before] -= share
        self.counts[status] += record.get("share", 1)
        if status not in ("Succeeded", "Skipped"):
            self.open[record["step"]] = status, record.get("share", 1)
        self.retries += before == "Failed"
        self.reused += "reused" in record
        self.started = min(self.started, record.get("started", self.started))
        self.finished = max(self.finished, record.get("finished", 0))
        if "error" in record:
            self.fault = f"{record['error']['type']}: {record['error']['message']}".splitlines()[0][:200]

    def status(self, total: int) -> str:
        unfinished = "Running" if sum(self.counts.values()) < total and not self.counts["Skipped"] else ""
        return next(
            it
            for it in ("Running", "Pending", "Failed", unfinished, "Succeeded", "Skipped")
            if self.counts[it] or (it and it == unfinished)
        )

    def details(self, total: int) -> str:
        status, parts = self.status(total), []
        if "*" in self.pattern:
            parts += [f"{self.counts['Succeeded']}{f'/{total}' * bool(total)} done"]
            parts += [f"{self.counts[it]} {it.lower()}" for it in ("Failed", "Skipped") if self.counts[it]]
        if status not in ("Pending", "Skipped") and self.started < float("inf"):
            parts.append(duration(max((time.time() if status == "Running" else self.finished) - self.started, 0)))
        parts += [f"{self.retries} {'retry' if self.retries == 1 else 'retries'}"] * bool(self.retries)
        parts += [f"{self.reused} reused" if "*" in self.pattern else "reused"] * bool(self.reused)
        return ", ".join([*parts, *[self.fault] * bool(self.fault and self.counts["Failed"])])


class Rows:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.rows: dict[str, Row] = {}
        self.totals: Counter[str] = Counter()
        self.sizes: dict[str, int] = {}  # Several pods may report the same map.
        for record in records:
            self.add(record)

    def ended(self) -> Rows:
        """A run that was killed leaves no last record of the steps that it was running."""
        for row in self.rows.values():
            row.counts["Failed"] += row.counts.pop("Running", 0) + row.counts.pop("Pending", 0)
        return self

    def add(self, record: Record) -> None:
        pattern = pattern_of(record["step"])
        if "items" in record:
            self.totals[pattern + "/*"] += record["items"] - self.sizes.get(record["step"], 0)
            self.sizes[record["step"]] = record["items"]
        else:
            (self.rows.get(pattern) or self.rows.setdefault(pattern, Row(pattern))).add(record)

    def total(self, row: Row) -> int:
        return self.totals[row.pattern[: row.pattern.rfind("*") + 1]]

    def lines(self) -> dict[str, tuple[str, str]]:
        return {name: (row.status(self.total(row)), row.details(self.total(row))) for name, row in self.rows.items()}

    def tree(self, title: str, height: int | None = None) -> Any:
        from rich.text import Text
        from rich.tree import Tree

        lines = self.lines()
        tree = Tree(Text(title, "bold"))
        finished = [name for name in lines if lines[name][0] in ("Succeeded", "Skipped")]
        hidden = set(finished[: max(len(lines) - (height or len(lines)), 0)])
        if hidden:
            tree.add(Text(f"{len(hidden)} finished steps", "dim"))
        branches = {"": tree}
        for name in [name for name in lines if name not in hidden]:
            *blocks, last = _levels(name)
            for at, block in enumerate(blocks):
                if (key := "/".join(blocks[: at + 1])) not in branches:
                    branches[key] = branches["/".join(blocks[:at])].add(Text(block))
            (status, details), row = lines[name], self.rows[name]
            filled = (
                20 * (row.counts["Succeeded"] + row.counts["Failed"]) // total
                if (total := self.total(row)) and status == "Running"
                else None
            )
            bar = "" if filled is None else f"  {'━' * filled:┄<20}"
            branches["/".join(blocks)].add(
                Text.assemble(_MARKS[status], " ", last, (bar, "cyan"), (f"  {details}", "dim"))
            )
        return tree


@lru_cache(maxsize=4096)
def _levels(pattern: str) -> list[str]:
    return re.findall(r"[^/*]+(?:/\*)*", pattern)


def plain_line(name: str, status: str, details: str) -> str:
    return f"{status:<9}  {name}  {details}".rstrip()


class Progress:
    """Use it as a context manager. Give it each record, or all of them again with `replace`."""

    def __init__(self, title: str, paused: threading.Event | None = None) -> None:
        self.paused = paused or threading.Event()
        self.title, self.rows = title, Rows()
        self.lock, self.ended = threading.RLock(), threading.Event()
        self.live: Any = None
        self.shown: dict[str, tuple[str, str, float]] = {}
        self.thread = threading.Thread(target=self._refresh, daemon=True)

    def __enter__(self) -> Progress:
        self.thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.ended.set()
        self.thread.join()
        if self.live:
            self.live.update(self.rows.tree(self.title, 200))
            self.live.stop()
        else:
            self._print_changes(last=True)

    def add(self, record: Record) -> None:
        with self.lock:
            self.rows.add(record)

    def replace(self, records: Iterable[Record]) -> None:
        self.rows = Rows(records)

    def say(self, text: str) -> None:
        """Show a line above the tree."""
        with self.lock:
            self.live.console.out(text, highlight=False) if self.live else print(text, file=sys.stderr)

    def echo(self, step: str, text: str) -> None:
        self.say("\n".join(f"[{step}] {line}" for line in text.splitlines()))

    def _refresh(self) -> None:
        while not self.ended.wait(_DRAW_AFTER):
            if self.paused.is_set():
                continue
            if not sys.stderr.isatty() and not self.live:
                self._print_changes(last=False)
                continue
            from rich.console import Console
            from rich.live import Live

            with self.lock:
                if not self.live:
                    self.live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
                    self.live.start()
                self.live.update(self.rows.tree(self.title, self.live.console.height - 5), refresh=True)

    def _print_changes(self, *, last: bool) -> None:
        with self.lock:
            now, changed = time.monotonic(), []
            for name, (status, details) in self.rows.lines().items():
                before, count, at = self.shown.get(name, ("", "", 0.0))
                moved = "*" in name and details.partition(",")[0] != count and (last or now - at > _SUMMARY_EVERY)
                if moved or (status != before and ("*" not in name or last or now - at > 1)):
                    self.shown[name] = status, details.partition(",")[0], now
                    changed.append(plain_line(name, status, details if status != "Running" or "*" in name else ""))
            if changed:
                self.say("\n".join(changed))
