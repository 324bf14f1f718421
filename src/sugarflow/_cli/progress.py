"""A run's steps as they go: a live tree on a terminal, and plain lines in a pipe."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .._pictures.tallies import Tallies, Tally
from .._runtime.records import Record

_MARKS = {
    "Succeeded": ("✔", "green"),
    "Failed": ("✖", "red"),
    "Caught": ("✖", "yellow"),
    "Running": ("●", "cyan"),
    "Pending": ("◷", "yellow"),
    "Skipped": ("○", "dim"),
}
_DRAW_AFTER = 0.3  # A run that is over by then never loads Rich.
_SUMMARY_EVERY = 5.0


def _details(pattern: str, tally: Tally) -> str:
    repeated = "*" in pattern
    parts = [tally.items()] * repeated + tally.effort()
    parts += [f"{tally.reused} reused" if repeated else "reused"] * bool(tally.reused)
    return ", ".join(filter(None, [*parts, tally.fault[:200]]))


def plain_line(pattern: str, tally: Tally) -> str:
    quiet = tally.status == "Running" and "*" not in pattern
    return f"{tally.status:<9}  {pattern}  {'' if quiet else _details(pattern, tally)}".rstrip()


def tree(title: str, tallies: Tallies, height: int | None = None) -> Any:
    from rich.text import Text
    from rich.tree import Tree

    calls, top = tallies.calls(), Tree(Text(title, "bold"))
    finished = [pattern for pattern, tally in calls.items() if tally.status in ("Succeeded", "Skipped")]
    hidden = set(finished[: max(len(calls) - (height or len(calls)), 0)])
    if hidden:
        top.add(Text(f"{len(hidden)} finished steps", "dim"))
    branches = {"": top}
    for pattern, tally in (call for call in calls.items() if call[0] not in hidden):
        *blocks, last = _levels(pattern)
        for at, block in enumerate(blocks):
            if (key := "/".join(blocks[: at + 1])) not in branches:
                branches[key] = branches["/".join(blocks[:at])].add(Text(block))
        done = tally.counts.total() - tally.counts["Running"] - tally.counts["Pending"]
        bar = f"  {'━' * (20 * done // tally.expected):┄<20}" if tally.expected and tally.status == "Running" else ""
        branches["/".join(blocks)].add(
            Text.assemble(_MARKS[tally.status], " ", last, (bar, "cyan"), (f"  {_details(pattern, tally)}", "dim"))
        )
    return top


@lru_cache(maxsize=4096)
def _levels(pattern: str) -> list[str]:
    return re.findall(r"[^/*]+(?:/\*)*", pattern)


class Progress:
    """Use it as a context manager. Give it new records, or all of them again with `replace`."""

    def __init__(self, title: str, paused: threading.Event | None = None) -> None:
        self.paused = paused or threading.Event()
        self.title, self.tallies = title, Tallies()
        self.lock, self.ended = threading.RLock(), threading.Event()
        self.live: Any = None
        self.shown: dict[str, tuple[str, int, float]] = {}
        self.thread = threading.Thread(target=self._refresh, daemon=True)

    def __enter__(self) -> Progress:
        self.thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.ended.set()
        self.thread.join()
        self.tallies.ended = error[0] is None
        if self.live:
            self.live.update(tree(self.title, self.tallies, 200))
            self.live.stop()
        else:
            self._print_changes(last=True)

    def add(self, records: Iterable[Record]) -> None:
        with self.lock:
            self.tallies.add(records)

    def replace(self, records: Iterable[Record]) -> None:
        self.tallies = Tallies(records)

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
                self.live.update(tree(self.title, self.tallies, self.live.console.height - 5), refresh=True)

    def _print_changes(self, *, last: bool) -> None:
        with self.lock:
            now, changed = time.monotonic(), []
            for pattern, tally in self.tallies.calls().items():
                status, done, at = self.shown.get(pattern, ("", 0, 0.0))
                pause = 0 if last or "*" not in pattern else 1 if tally.status != status else _SUMMARY_EVERY
                if (tally.status, tally.counts["Succeeded"]) != (status, done) and now - at >= pause:
                    self.shown[pattern] = tally.status, tally.counts["Succeeded"], now
                    changed.append(plain_line(pattern, tally))
            if changed:
                self.say("\n".join(changed))
