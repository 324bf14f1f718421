"""Files and large values, kept by the digest of their content as `<digest>/<name>`."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from hashlib import sha256
from itertools import chain, islice
from typing import IO, Any, Callable, Iterable, Iterator

from .data import Data, digest, dumps, tag_of

_REFERENCE = re.compile(r'\{"@(file|items|stored)":\[?"([0-9a-f]{32})"')


class MissingData(Exception):
    """A value names content that is not there, or not as it was stored."""


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.hash = file, sha256()

    def write(self, chunk: bytes) -> int:
        self.hash.update(chunk)
        return self.file.write(chunk)


def copy_file(source: str, target: Any) -> None:
    with open(source, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            target.write(chunk)


def digest_of_file(path: str) -> str:
    with open(os.devnull, "wb") as nowhere:
        copy_file(path, hashing := _Hashing(nowhere))
    return hashing.hash.hexdigest()[:32]


def _parsed(file: IO[bytes], start: int, stop: int) -> Iterator[Data]:
    """Many lines at a time, since a call of the parser costs more than a short line."""
    next(islice(file, start, start), None)
    pieces = (json.loads(b"[%s]" % b",".join(lines)) for lines in iter(lambda: file.readlines(1 << 12), []))
    return islice(chain.from_iterable(pieces), max(stop - start, 0))


class Blobs:
    """Writes to the folder `root`. Reads from there, and from the folders that `add_tree` found."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.elsewhere: dict[str, str] = {}
        self._whole: set[str] = set()

    def add_tree(self, top: str) -> None:
        for folder, _, files in os.walk(top):
            if any(not name.startswith(".") or not name.endswith(".partial") for name in files):
                self.elsewhere[os.path.basename(folder)] = folder

    def path(self, key: str, what: str = "a large value") -> str:
        folder = self.elsewhere.get(key) or os.path.join(self.root, key)
        if not (re.fullmatch("[0-9a-f]{32}", key) and os.path.isdir(folder) and os.listdir(folder)):
            raise MissingData(
                f"{what} is not in the store (content {key}). It was removed, or it belongs to a rendered "
                "manifest and was never uploaded: `sugarflow submit` uploads it."
            )
        return os.path.join(folder, min(os.listdir(folder)))

    def whole(self, key: str, what: str = "a large value") -> str:
        """The path of content that still has its digest. So no stored value can hold itself, either."""
        path = self.path(key, what)
        if key not in self._whole and digest_of_file(path) != key:
            raise MissingData(f"{what} is damaged in the store (content {key}). Run its step again, with rerun=.")
        self._whole.add(key)
        return path

    def put(self, name: str, write: Callable[[Any], object]) -> str:
        """Keep what `write` writes. It appears whole or not at all."""
        draft = os.path.join(self.root, "draft-" + os.urandom(8).hex())
        # Argo Server will not list a folder that holds an index.html.
        path = os.path.join(draft, re.sub(r"[^\w.-]|^\.+\Z", "_", name)[-60:].replace("index.html", "index_.html"))
        os.makedirs(draft)
        try:
            with open(path, "wb") as file:
                hashing = _Hashing(file)
                write(hashing)
            key = hashing.hash.hexdigest()[:32]
            try:
                os.rename(draft, os.path.join(self.root, key))
            except OSError:
                if not os.path.isdir(os.path.join(self.root, key)):
                    raise
                with suppress(OSError):  # This mends a damaged copy. Windows refuses while that is being read.
                    os.replace(path, self.path(key))
            return key
        finally:
            if os.path.exists(path):
                os.remove(path)
            if os.path.exists(draft):
                os.rmdir(draft)

    def put_value(self, data: Data) -> Data:
        return {"@stored": self.put("value.json", lambda file: file.write(dumps(data).encode()))}

    def put_items(self, items: Iterable[Data]) -> list[Data]:
        """A list whose items are in a file, one to a line."""
        count = 0

        def write(file: IO[bytes]) -> None:
            nonlocal count
            for count, item in enumerate(items, 1):  # noqa: B007
                file.write(dumps(item).encode() + b"\n")

        key = self.put("items.jsonl", write)
        return [{"@items": [key, count]}] if count else []

    def load(self, data: Data) -> Data:
        """`data`, read from its file if it was stored."""
        while type(data) is dict and "@stored" in data:
            with open(self.whole(data["@stored"]), "rb") as file:
                data = json.load(file)
        return data

    def length(self, items: list[Data]) -> int:
        return sum(item["@items"][1] if tag_of(item) == "@items" else 1 for item in items)

    def items(self, items: list[Data], start: int = 0, stop: int | None = None) -> Iterator[Data]:
        """A slice of a list, lazily, opening only the files that hold it."""
        at = 0
        for item in items:
            if stop is not None and at >= stop:
                return
            if type(item) is dict and "@items" in item:
                key, count = item["@items"]
                if at + count > start:
                    with open(self.whole(key), "rb") as file:
                        yield from _parsed(file, max(start - at, 0), count if stop is None else stop - at)
                at += count
            else:
                if at >= start:
                    yield item
                at += 1

    def named_in(self, data: Data) -> set[str]:
        """Every digest that `data` needs."""
        found: set[str] = set()
        pending = _REFERENCE.findall(dumps(data))
        while pending:
            kind, key = pending.pop()
            if key not in found and kind != "file":
                with open(self.path(key), encoding="ascii", errors="replace") as file:
                    pending += chain.from_iterable(map(_REFERENCE.findall, file))
            found.add(key)
        return found

    def reads_outside(self, data: Data) -> bool:
        return type(data) in (list, dict) and any('{"@remote"' in piece for piece in self._text(data))

    def identity(self, data: Data) -> str:
        """A digest of the value, whichever parts of it are stored."""
        text = dumps(data)
        if '{"@stored"' not in text and '{"@items"' not in text:
            return digest(text)
        total = sha256()
        for piece in self._text(data):
            total.update(piece.encode())
        return total.hexdigest()[:32]

    def _text(self, data: Data) -> Iterator[str]:
        data = self.load(data)
        text = dumps(data)
        if '{"@stored"' not in text and '{"@items"' not in text:
            yield text
        elif type(data) is list:
            for index, item in enumerate(self.items(data)):
                yield "," if index else "["
                yield from self._text(item)
            yield "]"
        else:
            for index, (key, item) in enumerate(data.items()):
                yield ("," if index else "{") + dumps(key) + ":"
                yield from self._text(item)
            yield "}"
