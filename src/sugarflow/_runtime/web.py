"""HTTP with retries and careful redirects, and the op behind `http()`."""

from __future__ import annotations

import json
import os
import random
import re
import time
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, IncompleteRead, InvalidURL
from ssl import SSLCertVerificationError, SSLContext
from typing import Any, Callable, Container
from urllib import request
from urllib.error import URLError
from urllib.parse import quote, urlencode, urljoin, urlsplit

from .api import FatalError, TransientError, context
from .data import Shape
from .declaring import NamedTuple

_LONGEST_WAIT = 600
_HARMLESS = ("accept", "content-type", "git-protocol", "user-agent")  # The headers that another host may see.


class HttpResponse(NamedTuple):
    """Header names are in lower case. `json` is None unless the body is JSON."""

    status: int
    headers: dict[str, str]
    text: str
    json: Any


class HttpError(OSError):
    """An answer that is no success. The message leaves out its body, which may repeat credentials."""

    def __init__(self, message: str, status: int, headers: Any, body: str) -> None:
        super().__init__(message)
        self.status, self.headers, self.body = status, headers, body


class HttpUnavailable(HttpError, TransientError):
    """The server was busy or out of reach every time."""


def shown(url: str) -> str:
    """Without the parts that may hold credentials."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


def origin(url: str) -> tuple[str, str]:
    return urlsplit(url.lower())[:2]


def chunks(response: Any) -> Any:
    yield from iter(lambda: response.read(1 << 20), b"")
    if response.length:  # A read of a given size does not notice that the body was cut short.
        raise IncompleteRead(b"", response.length)


def send(
    method: str,
    url: str,
    headers: Callable[[], dict[str, str]] = dict,
    body: bytes | None = None,
    read: Callable[[Any], Any] = lambda response: response.read(),
    *,
    accept: Container[int] = (),
    timeout: float = 60,
    retries: int = 4,
    tls: SSLContext | None = None,
) -> Any:
    """What `read` makes of the answer. It and `headers` are called for each try, since signatures expire."""
    what, tries = f"{method} {shown(url)}", 0
    while True:
        wait, tries = min(30, 2**tries * random.uniform(0.25, 0.5)), tries + 1
        given = headers()
        try:
            with _open(method, url, given, body, timeout, tls) as response:
                status = response.status
                if 200 <= status < 300 or status in accept:
                    return read(response)
                details = status, response.headers, response.read(1 << 16).decode("utf-8", "replace")
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, SSLCertVerificationError):
                raise FatalError(f"{what} failed: {cause}. Name a file of trusted ones as SSL_CERT_FILE") from None
            if getattr(cause, "filename", None) or getattr(cause, "errno", None) == 28:  # This disk, not the network.
                raise
            fault, details = f"{what} failed: {type(cause).__name__}: {cause}", (0, {}, "")
        else:
            fault = f"{what} was answered with {status}"
            if status not in (408, 429) and status < 500:
                raise HttpError(fault, *details)
            wait = max(wait, _seconds(details[1].get("Retry-After", "")))
        if wait > _LONGEST_WAIT:
            raise HttpUnavailable(f"{fault}, and told to wait {wait:.0f} s. Run it again later", *details)
        if tries > retries:
            raise HttpUnavailable(f"{fault} (try {tries} of {tries})", *details)
        time.sleep(wait)


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0


def _open(method: str, url: str, headers: dict[str, str], body: Any, timeout: float, tls: SSLContext | None) -> Any:
    opener, first = request.OpenerDirector(), url
    for handler in (request.ProxyHandler({} if tls else None), request.HTTPHandler()):
        opener.add_handler(handler)
    for _ in range(10):
        if origin(url)[0] not in ("http", "https") or "@" in origin(url)[1]:
            raise FatalError(f"{shown(url)} must start with http:// or https://, and hold no user name or password")
        if origin(url)[0] == "https":  # Only now, since some Pythons load every trusted certificate for it.
            opener.add_handler(request.HTTPSHandler(context=tls))
        try:
            sent = request.Request(quote(url, "%/:=&?~#+!$,;'@()*[]"), body, headers, method=method)
            response = opener.open(sent, timeout=timeout)
        except (ValueError, InvalidURL):  # Their messages quote the value.
            raise FatalError(f"{shown(url)} or one of its headers holds a character that HTTP forbids") from None
        if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
            return response
        response.close()
        url = urljoin(url, response.headers["Location"])
        if origin(url) != origin(first):
            headers = {name: value for name, value in headers.items() if name.lower() in _HARMLESS}
        if (response.status == 303 and method != "HEAD") or (response.status < 303 and method == "POST"):
            method, body = "GET", None
    raise FatalError(f"{shown(first)} redirects without end")


def http(
    url: str,
    method: str,
    params: dict[str, Any],
    headers: dict[str, str],
    secrets: dict[str, tuple[str, str]],
    payload: Any,
    text: str | None,
    accept: list[int],
    timeout: float,
    retries: int,
    shape: str,
) -> HttpResponse:
    """`secrets` gives for a header the start of its value, and the variable that holds the rest."""
    hidden = {name: os.environ[variable].strip() for name, (_, variable) in secrets.items()}
    sent = {"user-agent": "sugarflow", "idempotency-key": context().idempotency_key}
    if payload is not None:
        text, sent["content-type"] = json.dumps(payload, allow_nan=False), "application/json"
    elif text is not None:
        sent["content-type"] = "text/plain; charset=utf-8"
    sent.update({name.lower(): value for name, value in headers.items()})
    sent.update({name.lower(): secrets[name][0] + value for name, value in hidden.items()})
    if params:
        url = url.partition("#")[0]
        url += ("&" if "?" in url else "?") + urlencode(params, doseq=True)
    body = None if text is None else text.encode()
    try:
        answer: HttpResponse = send(
            method, url, sent.copy, body, _response, accept=accept, timeout=timeout, retries=retries
        )
    except HttpError as error:
        said = error.body
        for value in filter(None, hidden.values()):
            said = said.replace(value, "***")
        error.args = (f"{error}: {said[:500]}" if said else str(error),)
        raise
    if shape and answer.json is None and answer.text.strip() != "null":
        raise ValueError(f"{shown(url)} did not answer with JSON. Leave out returns=, and read `.text`")
    return _declared(answer.json, json.loads(shape)) if shape else answer


def _response(response: Any) -> HttpResponse:
    body = response.read()
    try:
        text = body.decode(response.headers.get_content_charset() or "utf-8", "replace")
    except LookupError:
        text = body.decode("utf-8", "replace")
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    headers = {name.lower(): ", ".join(response.headers.get_all(name)) for name in response.headers}
    headers.pop("set-cookie", None)  # Outputs are stored, and a cookie is often a credential.
    return HttpResponse(response.status, headers, text, value)


def _declared(value: Any, shape: Shape) -> Any:
    """Without the keys that its type does not name, since servers add some over time."""
    kind = shape[0]
    if kind == "union":
        fitting = [it for it in shape[1:] if it[0] != "TypedDict" or _has_the_keys(value, it)]
        kinds = ("list",) if isinstance(value, list) else ("dict", "TypedDict")
        return next((_declared(value, it) for it in fitting if it[0] in kinds), value)
    if kind == "list" and isinstance(value, list):
        return [_declared(item, shape[1]) for item in value]
    if kind == "dict" and isinstance(value, dict):
        return {key: _declared(item, shape[2]) for key, item in value.items()}
    if kind == "TypedDict" and isinstance(value, dict):
        return {key: _declared(item, shape[2][key]) for key, item in value.items() if key in shape[2]}
    return value


def _has_the_keys(value: Any, shape: Shape) -> bool:
    return isinstance(value, dict) and set(shape[2]) <= {*value, *shape[3]}
