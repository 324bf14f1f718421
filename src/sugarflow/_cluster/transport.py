"""HTTP for both ways in: credentials, retries, and errors that say what to do."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

import urllib3
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import HTTPError, ReadTimeoutError

from .._errors import ClusterError
from .login import Login, find_login
from .settings import Cluster

Json = dict[str, Any]

SUBMITTER_ROLE = "manifests/submitter.yaml"
RETRY_SECONDS = 30.0
# An address that has never answered is more likely wrong than down.
FIRST_CONTACT_SECONDS = 1.0
CHUNK_BYTES = 1 << 16


class Refused(ClusterError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(ClusterError):
    """A fault that may pass."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Silent(Unavailable):
    """The connection stands, but nothing came in time."""


class WatchEnded(Unavailable):
    """Argo Server's own watch came to an orderly end, which it reports as an error."""


class Outage:
    """Paces the attempts during a run of faults, and gives up once it has lasted `limit` seconds."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._began: float | None = None

    def end(self) -> None:
        self._began = None

    def wait(self, error: ClusterError) -> None:
        if self._began is None:
            self._began = time.monotonic()
        lasted = time.monotonic() - self._began
        if lasted >= self._limit:
            raise Unavailable(f"{error} Gave up after {self._limit:g} s. Check the address and the network.") from None
        asked = error.retry_after if isinstance(error, Unavailable) else 0
        time.sleep(min(max(lasted, asked, 0.1), 5))


class Transport:
    """Each request names its `action`, such as "get workflows", which is also the permission that it needs."""

    def __init__(self, cluster: Cluster) -> None:
        self.login = find_login(cluster)
        self._cluster = cluster
        self._pool = _pool(self.login)
        self._renewing = threading.Lock()
        self._has_answered = False

    def json(self, action: str, method: str, path: str, *, retry: bool = True, **request: Any) -> Json:
        """Send a request that is safe to repeat."""
        outage = Outage(RETRY_SECONDS)
        first_contact = Outage(FIRST_CONTACT_SECONDS)
        while True:
            try:
                with self.open(action, method, path, **request) as response:
                    return self.parse(response.read())
            except Unavailable as error:
                if not retry:
                    raise
                (outage if self._has_answered else first_contact).wait(error)

    def lines(self, action: str, path: str, **request: Any) -> Iterator[bytes]:
        with self.open(action, "GET", path, **request) as response:
            pending = bytearray()
            while chunk := response.read1(CHUNK_BYTES):
                pending += chunk
                if b"\n" in chunk:
                    *whole, pending = pending.split(b"\n")
                    yield from map(bytes, whole)
            if pending:
                yield bytes(pending)

    def parse(self, body: bytes) -> Json:
        try:
            parsed = json.loads(body)
        except ValueError:
            parsed = None
        if isinstance(parsed, dict):
            return parsed
        if body.startswith(b"{"):
            raise Unavailable(f"The reply from {self.login.url} was cut short.")
        raise ClusterError(f"{self.login.url} did not answer with JSON. Check the address and its path prefix.")

    @contextmanager
    def open(
        self,
        action: str,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: Json | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send a request once, or twice if the credentials had to be renewed. Redirects are not followed."""
        login = self.login
        target = urlsplit(login.url).path + path + (f"?{urlencode(query)}" if query else "")

        def send() -> urllib3.BaseHTTPResponse:
            given = {"Content-Type": "application/json", **(headers or {})}
            origin = urlsplit(login.url)
            return self._pool.urlopen(
                method,
                f"http://{origin.netloc}{target}" if login.proxy and origin.scheme == "http" else target,
                body=None if body is None else json.dumps(body).encode(),
                headers=urllib3.HTTPHeaderDict([*given.items(), *self.login.headers()]),
                timeout=urllib3.Timeout(connect=10, read=timeout),
                retries=False,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
            )

        try:
            response = send()
            self._has_answered = True
            if response.status == 401 and self.renew(login):
                response.drain_conn()
                response = send()
            try:
                if response.status >= 400:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self.error(action, response.status, error_message(response.read(CHUNK_BYTES)), retry_after)
                yield response
            finally:
                # A reply that was read to its end has already given its connection back.
                response.close()
                response.release_conn()
        except ReadTimeoutError:
            raise Silent(f"{login.url} sent nothing for {timeout:g} s.") from None
        except HTTPError as error:
            raise _network_error(login, error) from None

    def renew(self, rejected: Login) -> bool:
        """Load the credentials again, and say whether they changed."""
        with self._renewing:
            if self.login is rejected:
                # Switching context in another terminal must not change the cluster or user of a waiting client.
                found = find_login(self._cluster, rejected.context)
                if found.url == rejected.url:
                    self._pool = _pool(found)
                    self.login = replace(found, namespace=rejected.namespace)
            return self.login != rejected

    def error(self, action: str, status: int, message: str, retry_after: str = "") -> ClusterError:
        login = self.login
        if login.authorization:
            message = message.replace(login.authorization.split()[-1], "<token>")
        message = message.rstrip(". \n")
        if status == 401 or (status == 403 and "system:anonymous" in message):
            remedy = "Set ARGO_TOKEN or Cluster(token=...)" if login.is_argo_server else "Log in to the cluster again"
            return Refused(f"{login.url} did not accept the credentials: {message}. {remedy}.", 401)
        # Admission, such as a quota, also answers 403, and no role helps with that.
        if status == 403 and re.search(r"cannot \w+ resource|not allowed|permission denied|^$", message, re.IGNORECASE):
            if denied := re.search(r'cannot (\w+) resource "([^"]+)"', message):
                action = " ".join(denied.groups())
            return Refused(
                f"You may not {action} at {login.url}{': ' if message else ''}{message}. "
                f"Ask an administrator for the role in {SUBMITTER_ROLE}, which grants it.",
                status,
            )
        text = f"Cannot {action} in namespace {login.namespace!r}: {login.url} answered {status}, {message}."
        if (status, message) == (429, "EOF"):
            return WatchEnded(text)
        if status in (408, 429, 502, 503, 504):
            return Unavailable(text, int(retry_after) if retry_after.isdecimal() else 0)
        return Refused(text, status)


class _UnverifiedConnection(HTTPSConnection):
    """Spares a user who turned verification off a warning for every request, without a global filter."""

    def connect(self) -> None:
        super().connect()
        self.is_verified = True


def _pool(login: Login) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"maxsize": 8}
    secure = login.url.startswith("https:")
    if secure:
        options.update(ssl_context=login.tls(), server_hostname=login.tls_name)
    try:
        if login.proxy:
            account = urllib3.util.parse_url(login.proxy).auth
            headers = urllib3.make_headers(proxy_basic_auth=account and unquote(account))
            pool = urllib3.ProxyManager(login.proxy, proxy_headers=headers, **options).connection_from_url(login.url)
        else:
            pool = urllib3.connection_from_url(login.url, **options)
    except HTTPError as error:
        raise ClusterError(f"Cannot use {login.url} ({type(error).__name__}). Check it and any proxy.") from None
    if secure and not login.verify:
        pool.ConnectionCls = _UnverifiedConnection
    return pool


def error_message(body: bytes) -> str:
    try:
        reply = json.loads(body)
        return str(reply["error"]["message"] if isinstance(reply.get("error"), dict) else reply["message"])
    except ValueError, KeyError, AttributeError:
        return " ".join(body.decode(errors="replace").split())[:300]


def _network_error(login: Login, error: HTTPError) -> ClusterError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return ClusterError(f"Cannot trust {login.url}: {error}. Pass its authority as Cluster(ca_file=...).")
    if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)):
        return ClusterError(f"{login.url} does not speak TLS. Use http://, or set ARGO_SECURE=false.")
    return Unavailable(f"Cannot reach {login.url}: {error.__cause__ or error}.")
