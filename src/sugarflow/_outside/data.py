"""Data that exists outside the run, and results that outlive it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from .._errors import SugarflowError
from .._graph.flow import each
from .._graph.refs import Ref, derived, lift, mistake
from .._home import temporary_folder
from .._ops.building import GLOBAL_CONTEXT, Misuse
from .._ops.options import Secret
from .._ops.setting_checks import secret
from .._ops.shapes import accepts
from .._runtime import remote as runtime
from .._runtime.data import describe, digest, dumps
from .._runtime.remote_store import Credentials
from .ready import ready_op

if TYPE_CHECKING:
    from .._ops.settings import Settings

Variables = Mapping[str, str | Secret]


def remote(uri: str, credentials: Variables | None = None) -> Path:
    """A file or folder at s3://, gs://, az://, http(s):// or git+https://, which each step that reads it fetches.

    `credentials` maps the provider's usual variables, such as AWS_ACCESS_KEY_ID, to secrets or text.
    Outside a workflow it is fetched at once, to a temporary folder.
    """
    if not GLOBAL_CONTEXT.builder:
        return Path(runtime.download(_checked_now(uri, "remote"), _read_here(credentials), temporary_folder()))
    where = _checked(uri, "remote")
    prefix, entries = _as_env(credentials)
    expr = ["remote", where._expr, ["lit", prefix], ["lit", entries]]
    return derived(expr, lambda: ["Path"], where, label="remote()")  # type: ignore[return-value]


def list_remote(pattern: str, credentials: Variables | None = None, **settings: Unpack[Settings]) -> list[Path]:
    """The files in a bucket that match a glob, sorted. A pattern that ends in "/" matches folders."""
    if GLOBAL_CONTEXT.builder:
        uris = _step(runtime.list_remote, credentials, settings, _checked(pattern, "list_remote"))
    else:
        uris = runtime.matches(_checked_now(pattern, "list_remote"), _read_here(credentials))
    return each(lambda uri: remote(uri, credentials), uris)


def publish(path: Path, uri: str, credentials: Variables | None = None, **settings: Unpack[Settings]) -> str:
    """Make `uri` in a bucket a copy of the file or folder, and give `uri`. Other files under it are removed."""
    if not GLOBAL_CONTEXT.builder:
        return runtime.upload(os.fspath(path), _checked_now(uri, "publish"), _read_here(credentials))
    return _step(runtime.publish, credentials, settings, path, _checked(uri, "publish"))  # type: ignore[no-any-return]


def _step(fn: Any, credentials: Variables | None, settings: Mapping[str, Any], *args: Any) -> Any:
    prefix, entries = _as_env(credentials)
    return ready_op(fn, fn.__name__, **settings, _env=entries, _fresh=True, _executor=None)(*args, prefix)


def _checked(uri: Any, use: str) -> Ref:
    where = lift(uri, ["str"], f"The URI of {use}()")
    if not accepts(["str"], where._shape):
        return mistake(f"{use}() takes its URI as a str, not {describe(where._shape)}. Build one with fmt().")
    known = _outline(where._expr)
    fault = runtime.fault_of(known, use) if where._expr[0] == "lit" or re.match(r"[+a-z0-9]+://", known) else ""
    return mistake(fault) if fault else where


def _outline(expr: Any) -> str:
    """The text of a URI, with "_" for each part that is known only at run time."""
    return "".join(map(_outline, expr[1:])) if expr[0] == "+" else str(expr[1]) if expr[0] == "lit" else "_"


def _checked_now(uri: str, use: str) -> str:
    if fault := runtime.fault_of(uri, use):
        raise SugarflowError(fault)
    return uri


def _as_env(credentials: Variables | None) -> tuple[str, dict[str, Any]]:
    """A prefix keeps apart the credentials of two sources that one step reads."""
    entries: dict[str, Any] = {}
    if not isinstance(credentials, Mapping | None):
        raise Misuse.here('credentials= maps variables to secrets, as in {"AWS_ACCESS_KEY_ID": Secret(name, key)}.')
    for name, value in sorted((credentials or {}).items()):
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name) or not isinstance(value, str | Secret):
            raise Misuse.here(f"In credentials=, {name!r} must be a variable's name, with a Secret or plain text.")
        try:  # Optional, since a local run that redirects the data needs none.
            entries[name] = (
                value if isinstance(value, str) else {**secret(value), "local": value.local or name, "optional": True}
            )
        except ValueError as error:
            raise Misuse.here(f"In credentials=, the Secret for {name} {error}.") from None
    prefix = f"REMOTE_{digest(dumps(entries))[:8].upper()}_" if entries else ""
    return prefix, {prefix + name: entry for name, entry in entries.items()}


def _read_here(credentials: Variables | None) -> Credentials:
    prefix, entries = _as_env(credentials)
    values = {name: it if isinstance(it, str) else os.environ.get(it["local"]) for name, it in entries.items()}
    return Credentials({name.removeprefix(prefix): value for name, value in values.items() if value is not None})
