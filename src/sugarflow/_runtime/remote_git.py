"""One commit of a git repository, over version 2 of the smart HTTP protocol, since images seldom have `git`."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import zlib
from hashlib import sha1
from http.client import IncompleteRead
from pathlib import Path
from typing import Any, BinaryIO, Iterator

from .api import FatalError
from .remote_store import inside
from .web import origin, send

_KINDS = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
_DELTA, _FOLDER, _LINK, _SUBMODULE = 7, b"40000", b"120000", b"160000"


def check_out(uri: str, login: dict[str, str], target: str) -> None:
    """`uri` is git+URL[@ref][//path]."""
    scheme, _, rest = uri[4:].partition("://")
    place, _, path = rest.partition("//")
    repository, _, ref = place.rstrip("/").partition("@")
    with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as scratch:
        server = _Server(f"{scheme}://{repository}", login)
        name = server.resolve(ref or "HEAD")
        objects = _unpack(server.fetch(name, Path(scratch, "pack")))
        while objects[name][0] != b"tree":  # A tag names its commit first, and a commit its tree.
            name = objects[name][1].read_bytes().split()[1].decode()
        mode = _FOLDER
        for part in filter(None, path.split("/")):
            entries = _entries(objects[name][1]) if mode == _FOLDER else {}
            if part not in entries:
                raise FileNotFoundError(f"{repository} has no {path} at {ref or 'HEAD'}")
            mode, name = entries[part]
        if mode == _LINK:
            raise FatalError(f"{path} is a link in {repository}. Name what it leads to")
        links = list(_write(objects, mode, name, target))
    for link, destination in links:  # Last, so that nothing is written through one.
        os.symlink(destination, link)
    top = os.path.join(os.path.realpath(target), "")
    for link in [link for link, _ in links if not os.path.join(os.path.realpath(link), "").startswith(top)]:
        print(f"Left out {os.path.relpath(link, target)}, a link that leads out of {uri}")
        os.remove(link)


class _Server:
    def __init__(self, url: str, login: dict[str, str]) -> None:
        self.headers = {"git-protocol": "version=2", "user-agent": "git/sugarflow"}
        start = url + "/info/refs?service=git-upload-pack"
        found, offer = send("GET", start, {**self.headers, **login}.copy, read=lambda it: (it.url, it.read()))
        if b"version 2" not in offer[:100]:
            raise FatalError(f"{url} is no git repository, or its server lacks version 2 of git's protocol")
        self.url = found.rpartition("/info/refs")[0]
        self.headers.update(login if origin(found) == origin(url) else {})
        self.headers["content-type"] = "application/x-git-upload-pack-request"

    def _ask(self, command: str, arguments: list[str], read: Any) -> Any:
        lines = [b"%04x%s\n" % (len(it) + 5, it) for it in map(str.encode, [f"command={command}", *arguments])]
        body = b"".join([lines[0], b"0001", *lines[1:], b"0000"])
        return send("POST", self.url + "/git-upload-pack", self.headers.copy, body, lambda it: read(_packets(it)))

    def resolve(self, ref: str) -> str:
        if re.fullmatch(r"[0-9a-f]{40}", ref):
            return ref
        names = [ref, f"refs/tags/{ref}", f"refs/heads/{ref}"]
        lines = self._ask("ls-refs", [f"ref-prefix {name}" for name in names], list)
        known = {line.split()[1].decode(): line.split()[0].decode() for line in lines}
        for name in filter(known.__contains__, names):
            return str(known[name])
        raise FileNotFoundError(f"{self.url} has no {ref!r}. Name a branch, a tag, or a commit by all its 40 digits")

    def fetch(self, name: str, pack: Path) -> Path:
        def save(packets: Iterator[bytes]) -> None:
            with open(pack, "wb") as file:
                file.writelines(packet[1:] for packet in packets if packet[:1] == b"\1")

        self._ask("fetch", [f"want {name}", "deepen 1", "no-progress", "done"], save)
        return pack


def _packets(response: Any) -> Iterator[bytes]:
    def exactly(size: int) -> bytes:
        data: bytes = response.read(size)
        if len(data) < size:
            raise IncompleteRead(b"")
        return data

    for size in iter(lambda: int(exactly(4), 16), 0):
        packet = exactly(max(0, size - 4))
        if packet.startswith((b"ERR ", b"\3")):
            raise FatalError("the git server refused: " + packet.lstrip(b"\3").decode("utf-8", "replace"))
        yield packet


def _unpack(pack: Path) -> dict[str, tuple[bytes, Path]]:
    """By name, each object's kind and the file that holds it."""
    objects: dict[str, tuple[bytes, Path]] = {}
    deltas: dict[str, list[Path]] = {}

    def add(kind: bytes, path: Path) -> str:
        name = sha1(b"%s %d\0" % (kind, path.stat().st_size))
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                name.update(chunk)
        objects[name.hexdigest()] = kind, path
        return name.hexdigest()

    with open(pack, "rb") as file:
        for number in range(int.from_bytes(file.read(12)[8:], "big")):
            head, path = _number(file), pack.with_name(str(number))
            kind = head[0] >> 4 & 7
            base = file.read(20).hex() if kind == _DELTA else ""
            _inflate(file, path)
            if base:
                deltas.setdefault(base, []).append(path)
            else:
                add(_KINDS[kind], path)
    names = list(objects)
    for name in names:
        for path in deltas.pop(name, ()):
            _patch(objects[name][1], path)
            names.append(add(objects[name][0], path))
    return objects


def _number(file: BinaryIO) -> bytes:
    found = file.read(1)
    return found + _number(file) if found[0] & 128 else found


def _inflate(file: BinaryIO, path: Path) -> None:
    stream = zlib.decompressobj()
    with open(path, "wb") as out:
        while not stream.eof:
            chunk = file.read(8192)
            if not chunk:
                raise OSError("the git server sent only part of a pack")
            out.write(stream.decompress(chunk))
    file.seek(-len(stream.unused_data), os.SEEK_CUR)


def _patch(base: Path, path: Path) -> None:
    """Replace a delta with the object that it describes."""
    with open(base, "rb") as source, open(path, "rb") as delta, open(f"{path}.new", "wb") as out:
        _number(delta), _number(delta)
        for (code,) in iter(lambda: delta.read(1), b""):
            if code < 128:
                out.write(delta.read(code))
                continue
            span = bytes(delta.read(1)[0] if code >> bit & 1 else 0 for bit in range(7))
            source.seek(int.from_bytes(span[:4], "little"))
            out.write(source.read(int.from_bytes(span[4:], "little") or 1 << 16))
    os.replace(f"{path}.new", path)


def _entries(tree: Path) -> dict[str, tuple[bytes, str]]:
    found = re.findall(rb"(?s)0?(\d+) ([^\0/]+)\0(.{20})", tree.read_bytes())
    return {os.fsdecode(name): (mode, code.hex()) for mode, name, code in found}


def _write(objects: dict[str, tuple[bytes, Path]], mode: bytes, name: str, path: str) -> Iterator[tuple[str, str]]:
    """Write files and folders, and yield the links that remain to be made."""
    if mode == _LINK:
        yield path, os.fsdecode(objects[name][1].read_bytes())
    elif mode in (_FOLDER, _SUBMODULE):
        os.mkdir(path)
        for child, entry in _entries(objects[name][1]).items() if mode == _FOLDER else ():
            if child.lower() != ".git":  # It could make a later `git` run a program.
                yield from _write(objects, *entry, inside(path, child))
    else:
        shutil.copyfile(objects[name][1], path)
        os.chmod(path, 0o755 if mode == b"100755" else 0o644)
