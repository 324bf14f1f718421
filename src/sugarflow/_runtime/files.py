"""Files and folders into blobs and out again. A folder is one tar, since object stores drop modes and empty folders."""

from __future__ import annotations

import os
from typing import Any

from .blobs import Blobs, copy_file
from .data import Data


def put_path(blobs: Blobs, path: str) -> Data:
    path = os.path.abspath(path)
    name = os.path.basename(path)
    if os.path.isdir(path):
        return {"@file": [blobs.put(name + ".tar", lambda out: _pack(path, blobs.root, out)), name, "folder"]}
    return {"@file": [blobs.put(name, lambda out: copy_file(path, out)), name, _kind(path)]}


def get_path(blobs: Blobs, data: Data, folder: str) -> str:
    """Make a copy of its own in `folder`."""
    if "@remote" in data:
        from .remote import fetch

        return fetch(data["@remote"], data["credentials"], folder)
    key, name, kind = data["@file"]
    source, target = blobs.whole(key, f"the file {name!r}"), _inside(folder, [name])
    os.makedirs(folder, exist_ok=True)
    if kind == "folder":
        _unpack(source, target)
    else:
        with open(target, "wb") as file:
            copy_file(source, file)
        os.chmod(target, 0o755 if kind == "program" else 0o644)
    return target


def _kind(path: str) -> str:
    if not os.path.isfile(path):
        raise OSError(f"{path} is a broken link, or neither a file nor a folder")
    return "program" if os.stat(path).st_mode & 0o100 else "file"


def _inside(folder: str, names: list[str]) -> str:
    if any(name in ("", ".", "..") or os.path.basename(name) != name for name in names):
        raise OSError(f"the stored name {'/'.join(names)!r} would lead out of {folder}")
    return os.path.join(folder, *names)


def _stays_inside(link: str, top: str) -> bool:
    target = os.readlink(link)
    ends = (os.path.realpath(link), os.path.normpath(os.path.join(os.path.dirname(link), target)))
    return not os.path.isabs(target) and all((end + os.sep).startswith(top + os.sep) for end in ends)


def _pack(top: str, store: str, out: Any) -> None:
    import tarfile

    def add(folder: str, prefix: str, above: tuple[str, ...]) -> None:
        real = os.path.realpath(folder)
        if real in above:
            raise OSError(f"{folder} is a link to a folder that holds it")
        for name in sorted(os.listdir(folder)):
            path, entry = os.path.join(folder, name), tarfile.TarInfo(prefix + name)
            if os.path.islink(path) and (real + os.sep).startswith(top + os.sep) and _stays_inside(path, top):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(entry)
            elif not os.path.isdir(path):
                entry.mode, entry.size = 0o755 if _kind(path) == "program" else 0o644, os.path.getsize(path)
                with open(path, "rb") as file:
                    tar.addfile(entry, file)
            elif path != home:  # A folder may hold the very store that it is being copied to.
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
                add(path, entry.name + "/", (*above, real))

    top, home = os.path.realpath(top), os.path.dirname(os.path.realpath(store))
    with tarfile.open(fileobj=out, mode="w|", format=tarfile.PAX_FORMAT, bufsize=1 << 16) as tar:
        add(top, "", ())


def _unpack(archive: str, top: str) -> None:
    import shutil
    import tarfile

    os.mkdir(top)
    top = os.path.realpath(top)
    links = {}
    with tarfile.open(archive, "r:") as tar:
        for entry in tar:
            path = _inside(top, entry.name.split("/"))
            if entry.isdir():
                os.mkdir(path)
            elif entry.issym():
                links[path] = entry.linkname
            elif not entry.isfile():
                raise OSError(f"the stored {entry.name!r} is neither a file, a folder nor a link")
            else:
                source: Any = tar.extractfile(entry)
                with open(path, "xb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                os.chmod(path, entry.mode & 0o755)
    # Links come last and only in real folders, so that nothing is written through one.
    for path, target in links.items():
        if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
            raise OSError(f"the stored link {path} would lead out of {top}")
        os.symlink(target, path)
    for path in links:  # Only now, since one link may lead through another.
        if not _stays_inside(path, top):
            shutil.rmtree(top)
            raise OSError(f"the stored link {path} would lead out of {top}")
