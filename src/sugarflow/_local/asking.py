"""Putting a local run's approvals to the person at the terminal."""

from __future__ import annotations

import sys
import threading
from typing import Any

from .._errors import SugarflowError
from .._run import Question, Run
from .._runtime.data import describe


class Asker:
    def __init__(self) -> None:
        self.asked: set[str] = set()
        self.terminal = threading.Lock()
        self.busy = threading.Event()  # Progress is not drawn over a question.

    def ask_new(self, run: Run[Any]) -> None:
        for question in [it for it in run._backend.questions() if it.step not in self.asked]:
            self.asked.add(question.step)
            if sys.stdin and sys.stdin.isatty():
                threading.Thread(target=self._ask, args=[run, question], daemon=True).start()
            else:
                print(question.advice(run.name), file=sys.stderr)

    def _ask(self, run: Run[Any], question: Question) -> None:
        from .._inputs import read_option

        with self.terminal:
            self.busy.set()
            while question in run._backend.questions():
                hint = "yes or no" if question.shape == ["bool"] else describe(question.shape)
                print(f"\n{question.prompt} ({hint}) ", end="", file=sys.stderr, flush=True)
                # Unbuffered, so that a thread that still waits here cannot hold up the end of the process.
                line = sys.stdin.buffer.raw.readline().decode(errors="replace")  # type: ignore[union-attr]
                try:
                    run.approve(read_option("The answer", line.strip(), question.shape), step=question.step)
                except SugarflowError as error:
                    print(error if line else question.advice(run.name), file=sys.stderr)
                if not line:
                    break
            self.busy.clear()
