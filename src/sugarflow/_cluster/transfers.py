"""Moving many files at once, whatever is at the other end."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, ClassVar

from .._errors import ClusterError

WORKERS = 8


class Transfers:
    """One batch. The first failure, or Ctrl-C, stops the other transfers at their next chunk."""

    listener: ClassVar[Callable[[str, int, int], object] | None] = None  # Hears the verb, and bytes done and in all.

    def __init__(self, verb: str = "", total: int = 0) -> None:
        self._abandoned = threading.Event()
        self._verb, self._done, self._total = verb, 0, total

    def advance(self, size: int) -> None:
        self._done += size
        if Transfers.listener:
            Transfers.listener(self._verb, self._done, self._total)

    def run[T](self, transfer: Callable[[T], None], items: Iterable[T]) -> None:
        pool = ThreadPoolExecutor(WORKERS, "sugarflow-transfer")
        try:
            for future in as_completed([pool.submit(transfer, item) for item in items]):
                future.result()
        finally:
            self._abandoned.set()
            pool.shutdown(cancel_futures=True)

    def stoppable(self, chunks: Iterable[Any]) -> Iterator[Any]:
        for chunk in chunks:
            if self._abandoned.is_set():
                raise CancelledError
            self.advance(len(chunk))
            yield chunk

    def save(self, folder: Path, key: str, fetch: Callable[[], Iterable[Any]]) -> None:
        """Write the fetched chunks to `key` in `folder`, whole or not at all, unless that file is there."""
        path = folder / key
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ClusterError(f"The stored file {key!r} would land outside {folder}. Download to an empty folder.")
        if path.is_file():
            return
        partial = path.parent / f".{secrets.token_hex(8)}.partial"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
                    file.writelines(self.stoppable(fetch()))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise ClusterError(f"Cannot download to {path}: {error}.") from None
