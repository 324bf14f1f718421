"""What the places that hold remote data have in common, and the folder that stands in for one locally."""

from __future__ import annotations

import os
import re
import shutil
from base64 import b64encode
from contextlib import suppress
from typing import Any, Callable, Iterator, Mapping
from xml.etree import ElementTree

from .api import FatalError
from .web import HttpError, chunks

PART_SIZE = 16 << 20


class Credentials:
    """The variables that were given as `credentials=`, and behind them those of the environment."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = {name: value.strip() for name, value in given.items()}

    @classmethod
    def under(cls, prefix: str) -> Credentials:
        return cls({name[len(prefix) :]: it for name, it in os.environ.items() if prefix and name.startswith(prefix)})

    def get(self, *names: str) -> str:
        return next((place[name].strip() for place in (self.given, os.environ) for name in names if name in place), "")

    def for_the_web(self, kind: str) -> dict[str, str]:
        """Never from the environment: any host can be named, and would get them."""
        token, user, password = (self.given.get(f"{kind}_{name}", "") for name in ("TOKEN", "USERNAME", "PASSWORD"))
        if token and kind == "HTTP":
            return {"authorization": "Bearer " + token}
        pair = f"{user or 'x-access-token'}:{password or token}"
        return {"authorization": "Basic " + b64encode(pair.encode()).decode()} if user or password or token else {}


def inside(folder: str, key: str) -> str:
    names = key.split("/") if key else []
    if any(name in ("", ".", "..") or os.path.basename(name) != name for name in names):
        raise FatalError(f"the name {key!r} has an empty part, `.` or `..`, so it cannot be a path. Rename it")
    return os.path.join(folder, *names)


def saver(path: str) -> Callable[[Any], None]:
    def save(response: Any) -> None:
        with open(path, "wb") as file:
            file.writelines(chunks(response))

    return save


def parts(path: str) -> Iterator[bytes]:
    size = max(PART_SIZE, os.path.getsize(path) // 10000 + 1)  # S3 takes no more parts than that.
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(size), b"")


def xml(body: bytes) -> ElementTree.Element:
    return ElementTree.fromstring(re.sub(rb' xmlns=("[^"]*"|\'[^\']*\')', b"", body, count=1))


def content_type(key: str) -> str:
    from mimetypes import guess_type

    kind, encoding = guess_type(key)
    return kind if kind and not encoding else "application/octet-stream"


class Store:
    def keys(self, prefix: str) -> Iterator[str]:
        """In order. One that ends in "/" marks a folder."""
        raise NotImplementedError

    def put(self, key: str, path: str) -> None:
        raise NotImplementedError

    def request(self, method: str, key: str, **options: Any) -> Any:
        raise NotImplementedError

    def get(self, key: str, path: str) -> bool:
        """False if there is no such file."""
        try:
            if key:
                self.request("GET", key, read=saver(path))
        except HttpError as error:
            if error.status != 404:
                raise
            return False
        return bool(key)

    def delete(self, key: str) -> None:
        self.request("DELETE", key, accept=[404])


class Folder(Store):
    def __init__(self, top: str) -> None:
        self.top = top

    def keys(self, prefix: str) -> Iterator[str]:
        found = []
        for folder, folders, files in os.walk(self.top, followlinks=True):
            base = os.path.join(folder, "")[len(os.path.join(self.top, "")) :].replace(os.sep, "/")
            if os.path.realpath(folder) in map(os.path.realpath, _above(folder, base.count("/"))):
                raise FatalError(f"{folder} is a link to a folder that holds it. Remove the link")
            folders[:] = [it for it in folders if f"{base}{it}/".startswith(prefix[: len(base + it) + 1])]
            found += [base + name for name in files if (base + name).startswith(prefix)]
        return iter(sorted(found))

    def get(self, key: str, path: str) -> bool:
        source = inside(self.top, key)
        return os.path.isfile(source) and bool(shutil.copyfile(source, path))

    def put(self, key: str, path: str) -> None:
        target = inside(self.top, key)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(shutil.SameFileError):
            shutil.copyfile(path, target)

    def delete(self, key: str) -> None:
        path = inside(self.top, key)
        os.remove(path)
        with suppress(OSError):
            for folder in _above(path, key.count("/")):
                os.rmdir(folder)


def _above(path: str, levels: int) -> Iterator[str]:
    for _ in range(levels):
        path = os.path.dirname(path)
        yield path
