"""Results that need not be computed again: those of the run that is being resumed, and those in the cache."""

from __future__ import annotations

import json
import os
import threading
import time
from fnmatch import fnmatchcase
from typing import Iterable, Sequence

from .blobs import Blobs, MissingData, copy_file, digest_of_file
from .data import Data, dumps
from .records import Record


def matches(path: str, patterns: Sequence[str]) -> bool:
    """A pattern for a block covers the steps in it."""
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*") for pattern in patterns)


class Earlier:
    """The records of earlier runs, oldest first. `calls` are those that the workflow has now."""

    def __init__(
        self, records: Iterable[Record], calls: Iterable[str], keep: Sequence[str], rerun: Sequence[str]
    ) -> None:
        self.calls, self.keep, self.rerun = set(calls), keep, rerun
        self.by_key: dict[str, Record] = {}
        self.by_path: dict[str, Record] = {}
        self.by_identity: dict[str, list[Record]] = {}
        self.seen: dict[str, str] = {}  # For each path, the identity that it had.
        self.claimed: set[str] = set()
        self.lock = threading.Lock()
        for record in (record for record in records if "key" in record):
            self.seen[record["step"]] = record["identity"]
            if record["status"] == "Succeeded" and ("outputs" in record or "texts" in record):
                self.by_key[record["key"]] = self.by_path[record["step"]] = record
                self.by_identity.setdefault(record["identity"], []).append(record)

    def find(self, wanted: Record, fields: Iterable[str]) -> Record | None:
        if matches(wanted["step"], self.rerun):
            return None
        with self.lock:
            found = self.by_key.get(wanted["key"]) or self._kept(wanted, fields) or self._moved(wanted)
            self.claimed.update([_made_by(found)] if found else ())
        return found

    def _kept(self, wanted: Record, fields: Iterable[str]) -> Record | None:
        found = self.by_path.get(wanted["step"]) if matches(wanted["step"], self.keep) else None
        return found if found and set(found.get("outputs", found.get("texts", ()))) == set(fields) else None

    def _moved(self, wanted: Record) -> Record | None:
        """The same work from a call that is gone, or from another item. Each result stands in for one step only."""
        shifted = self.seen.get(wanted["step"], wanted["identity"]) != wanted["identity"]
        newest_first = self.by_identity.get(wanted["identity"], ())[:-101:-1]
        for record in sorted(newest_first, key=lambda it: it["step"] != wanted["step"]):
            gone, same_place = record["call"] not in self.calls, _indices(record) == _indices(wanted)
            if (
                (gone or record["call"] == wanted["call"])
                and (shifted or same_place)
                and _made_by(record) not in self.claimed
            ):
                return record
        return None


def _indices(record: Record) -> list[str]:
    return [part for part in record["step"].split("/") if part.isdigit()]


def _made_by(record: Record) -> str:
    """The key of the step that really ran."""
    return record.get("made_by", record["key"])


class Cache:
    """Entries are `<identity>/entry.json`. With `copies`, each has its files beside it, to travel together."""

    def __init__(self, source: str, target: str, blobs: Blobs, *, copies: bool) -> None:
        self.source, self.target, self.blobs, self.copies = source, target, blobs, copies

    def find(self, identity: str, max_age: float) -> dict[str, Data] | None:
        """The outputs, if they are recent and every file of them is there and whole."""
        folder = os.path.join(self.source, identity)
        try:
            with open(os.path.join(folder, "entry.json"), "rb") as file:
                entry = json.load(file)
            if time.time() - entry["made"] > max_age:
                return None
            for number, digest in enumerate(entry["blobs"]):
                where = os.path.join(folder, str(number))
                path = os.path.join(where, min(os.listdir(where))) if self.copies else self.blobs.path(digest)
                if digest_of_file(path) != digest:
                    return None
                self.blobs.elsewhere.update({digest: where} if self.copies else {})
            return entry["outputs"]  # type: ignore[no-any-return]
        except (OSError, ValueError, MissingData):
            return None

    def add(self, identity: str, outputs: dict[str, Data]) -> None:
        folder, digests = os.path.join(self.target, identity), sorted(self.blobs.named_in(outputs))
        os.makedirs(folder, exist_ok=True)
        # Numbered, so that a newer result replaces an expired one.
        for number, digest in enumerate(digests if self.copies else ()):
            os.makedirs(os.path.join(folder, str(number)), exist_ok=True)
            with open(os.path.join(folder, str(number), "content"), "wb") as file:
                copy_file(self.blobs.path(digest), file)
        draft = os.path.join(folder, "draft-" + os.urandom(8).hex())
        with open(draft, "w") as entry:
            entry.write(dumps({"made": time.time(), "blobs": digests, "outputs": outputs}))
        os.replace(draft, os.path.join(folder, "entry.json"))


class Reuse:
    """Without `serve`, the cache is only written."""

    def __init__(self, blobs: Blobs, earlier: Earlier | None, cache: Cache | None, *, serve: bool = True) -> None:
        self.blobs, self.earlier, self.cache, self.serve = blobs, earlier, cache, serve

    def find(self, wanted: Record, settings: dict[str, Data], fields: Iterable[str]) -> Record | None:
        """What a step that need not run adds to its record."""
        if wanted.get("fresh") or settings.get("fresh"):
            return None
        found = None
        if self.earlier and (not settings.get("released") or matches(wanted["step"], self.earlier.keep)):
            found = self.earlier.find(wanted, fields)
        outputs, source = self._outputs(found) if found else None, "earlier run"
        forced = not self.serve or (self.earlier and matches(wanted["step"], self.earlier.rerun))
        if outputs is None and self.cache and settings.get("cache") and not forced:
            age = float("inf") if settings["cache"] is True else settings["cache"]
            outputs, source = self.cache.find(wanted["identity"], age), "cache"
        now = time.time()
        made_by = _made_by(found) if found and source != "cache" else wanted["key"]
        return (
            None
            if outputs is None
            else {"outputs": outputs, "reused": source, "made_by": made_by, "started": now, "finished": now}
        )

    def _outputs(self, record: Record) -> dict[str, Data] | None:
        """None if their files are gone or damaged."""
        from .wire import value_of

        try:
            outputs = record.get("outputs") or {
                field: value_of(text, self.blobs) for field, text in record.get("texts", {}).items()
            }
            for digest in self.blobs.named_in(outputs):
                self.blobs.whole(digest)
        except MissingData:
            return None
        return outputs

    def add(self, record: Record, settings: dict[str, Data]) -> None:
        if self.cache and settings.get("cache") and not record.get("fresh") and not record.get("reused"):
            self.cache.add(record["identity"], record["outputs"])
