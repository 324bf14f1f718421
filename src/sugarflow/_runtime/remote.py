"""Data outside the run: fetch it, list it and replace it."""

from __future__ import annotations

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

from .api import FatalError
from .remote_azure import Azure
from .remote_gcs import Gcs
from .remote_git import check_out
from .remote_s3 import S3
from .remote_store import Credentials, Folder, Store, inside, saver
from .web import HttpError, send, shown

_BUCKETS: dict[str, Callable[[str, Credentials], Store]] = {"s3": S3, "gs": Gcs, "az": Azure}
_WEB = ("http", "https", "git+http", "git+https")
_WILDCARD = r"((?<![^/])\*\*/|\*\*|\*|\?|\[!?[^]/!][^]/]*\])"


def fault_of(uri: str, use: str) -> str:
    """Why the function named `use` cannot take this URI, or ""."""
    scheme, _, rest = uri.partition("://")
    host, _, key = rest.partition("/")
    schemes = [*_BUCKETS, *(_WEB if use == "remote" else ())]
    if "@" in host:
        return f"The URI of {use}() holds a user name or password, which runs would show. Give it in credentials=."
    if scheme not in schemes:
        return f"{use}() cannot use {shown(uri)!r}. Start it with one of {', '.join(it + '://' for it in schemes)}."
    if not host or (scheme in _BUCKETS and not re.fullmatch(r"[-.\w$]+", host, re.ASCII)):
        return f"{use}() cannot use {shown(uri)!r}. Name one bucket or host after {scheme}://."
    if use == "publish" and not key.strip("/"):
        return f"publish() would replace all of the bucket {host!r}. Name a file or folder in it."
    if scheme in _BUCKETS and (key[:1] == "/" or "//" in key or {".", ".."} & set(key.split("/"))):
        return f"{use}() cannot use {uri!r}, which has an empty part, `.` or `..`. Write the plain path."
    return ""


def fetch(uri: str, prefix: str, folder: str) -> str:
    """Copy a file or folder into `folder`. `prefix` starts the names of the variables that hold its credentials."""
    return download(uri, Credentials.under(prefix), folder)


def list_remote(pattern: str, prefix: str) -> list[str]:
    return matches(pattern, Credentials.under(prefix))


def publish(path: Path, uri: str, prefix: str) -> str:
    return upload(str(path), uri, Credentials.under(prefix))


def download(uri: str, credentials: Credentials, folder: str) -> str:
    with _opened(uri, credentials, "remote") as (store, key):
        name = (shown(uri) if uri.startswith("http") else uri).rstrip("/").rpartition("/")[2]
        target = inside(folder, name)
        os.makedirs(folder, exist_ok=True)
        if store is None and uri.startswith("git+"):
            check_out(uri, credentials.for_the_web("GIT"), target)
        elif store is None:
            send("GET", uri, credentials.for_the_web("HTTP").copy, read=saver(target))
        elif key.endswith("/") or not store.get(key, target):
            _download_folder(store, _below(key), target, uri)
        return target


def _download_folder(store: Store, prefix: str, top: str, uri: str) -> None:
    paths = {key: inside(top, key[len(prefix) :].rstrip("/")) for key in store.keys(prefix)}
    if not paths:
        place = f"{store.top}, to which it is redirected" if isinstance(store, Folder) else "the bucket"
        raise FileNotFoundError(f"{uri} is neither a file nor a folder in {place}. Check the name, or wait for it")

    def get(key: str) -> None:
        os.makedirs(paths[key] if key.endswith("/") else os.path.dirname(paths[key]), exist_ok=True)
        if not key.endswith("/") and not store.get(key, paths[key]):
            raise FileNotFoundError(f"{key} was removed while {uri} was being read. Read it again")

    _side_by_side(get, paths)


def matches(pattern: str, credentials: Credentials) -> list[str]:
    with _opened(pattern, credentials, "list_remote") as (store, glob):
        pieces = re.split(_WILDCARD, glob)
        wanted = re.compile("".join(_regex(it) if at % 2 else re.escape(it) for at, it in enumerate(pieces)), re.S)
        keys = {key for key in store.keys(pieces[0]) if glob.endswith("/") or not key.endswith("/")}
        if glob.endswith("/"):
            keys = {folder + "/" for key in keys for folder in _folders_of(key)}
        return sorted(pattern[: len(pattern) - len(glob)] + key for key in keys if wanted.fullmatch(key))


def _regex(wildcard: str) -> str:
    if wildcard[0] != "[":
        return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}[wildcard]
    negated = wildcard[1] == "!"
    return "(?!/)[" + "^" * negated + "-".join(map(re.escape, wildcard[1 + negated : -1].split("-"))) + "]"


def upload(path: str, uri: str, credentials: Credentials) -> str:
    with _opened(uri, credentials, "publish") as (store, key):
        key, prefix = key.rstrip("/"), _below(key)
        if not os.path.isdir(path):
            if uri.endswith("/") or _holds_files(store, prefix):
                raise FatalError(f"{uri} is a folder, which one file must not replace. Add the file's name to the URI")
            store.put(key, path)
            return uri
        files = {prefix + name: inside(path, name) for name in Folder(path).keys("")}
        folders = {folder for name in files for folder in _folders_of(name)}
        if key and next(store.keys(key), None) == key:
            store.delete(key)
        stale = set(store.keys(prefix)) - set(files)
        # Some stores cannot hold a file and a folder of one name. All else stays until the new files are there.
        in_the_way = {it for it in stale if it in folders or not files.keys().isdisjoint(_folders_of(it))}
        _side_by_side(store.delete, in_the_way)
        _side_by_side(lambda name: store.put(name, files[name]), files)
        _side_by_side(store.delete, stale - in_the_way)
        return uri


def _holds_files(store: Store, prefix: str) -> bool:
    try:
        return any(store.keys(prefix))
    except HttpError as error:
        if error.status != 403:  # A login may be allowed to write, but not to list.
            raise
        return False


def _below(key: str) -> str:
    return key and key.rstrip("/") + "/"


def _folders_of(key: str) -> list[str]:
    return [key[:at] for at, letter in enumerate(key) if letter == "/"]


def _side_by_side(act: Callable[[str], object], keys: Iterable[str]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act, keys))


@contextmanager
def _opened(uri: str, credentials: Credentials, use: str) -> Iterator[tuple[Any, str]]:
    """The store, or None for the web, and the key in it. Refusals get a cause and a way out."""
    if fault_of(uri, use):
        raise FatalError(fault_of(uri, use))
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    redirects = json.loads(os.environ.get("SUGARFLOW_REDIRECT", "{}"))
    prefix = max((it for it in redirects if (uri + "/").startswith(it.rstrip("/") + "/")), key=len, default="")
    try:
        if prefix:
            yield Folder(redirects[prefix]), uri[len(prefix) :].lstrip("/")
        else:
            yield _BUCKETS[scheme](bucket, credentials) if scheme in _BUCKETS else None, key
    except HttpError as error:
        code = "".join(f" ({it})" for it in re.findall(r"<Code>(\w+)<", error.body)[:1])
        advice = {401: ". Check credentials=", 403: ". Check credentials=", 404: ". Check the name"}
        error.args = (f"{use}() of {shown(uri)}: {error}{code}{advice.get(error.status, '')}",)
        if error.status == 404:
            raise FileNotFoundError(str(error)) from None
        raise
