"""One web server for the tests of outside data: files, git, a chat endpoint, and buckets in memory."""

import base64
import fcntl
import json
import os
import secrets
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from support import kubectl

PORT_FOR_PODS = 8902
GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        _, _, path, query, _ = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            target=self.path,
            path=unquote(path),
            query=dict(parse_qsl(query, keep_blank_values=True)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        self.server.requests.append(request)
        request.count = len(self.server.seen(request.path))
        status, headers, body = self.server.routes.get(path.split("/")[1], lambda _: (404, {}, ""))(request)
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments): ...


@contextmanager
def serving(routes, backend=None):
    """A route is the first part of a path, and a function from a request to (status, headers, body)."""
    for_pods = backend and not backend.is_local
    with open(Path(tempfile.gettempdir(), f"sugarflow-port-{PORT_FOR_PODS}.lock"), "w") as lock:
        if for_pods:
            fcntl.flock(lock, fcntl.LOCK_EX)
        with ThreadingHTTPServer(("127.0.0.1", PORT_FOR_PODS if for_pods else 0), _Handler) as server:
            server.routes, server.requests = routes, []
            server.seen = lambda path: [request for request in server.requests if request.path == path]
            server.url = f"http://{os.environ['TEST_HOST_FROM_PODS'] if for_pods else '127.0.0.1'}:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()


@contextmanager
def secret_with(backend, monkeypatch, key, variable, value):
    """The name of a Secret that holds `value`. A local run finds it in `variable`."""
    name = f"outside-{secrets.token_hex(4)}"
    if backend.is_local:
        monkeypatch.setenv(variable, value)
        yield name
        return
    kubectl("create", "secret", "generic", name, f"--from-literal={key}={value}")
    try:
        yield name
    finally:
        kubectl("delete", "secret", name)


def git_server(root, login):
    def route(request):
        if request.headers.get("authorization") != "Basic " + base64.b64encode(login.encode()).decode():
            return 401, {}, ""
        env = {
            **GIT_ENV,
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers["git-protocol"],
            "PATH_INFO": request.path.removeprefix("/git"),
            "QUERY_STRING": urlsplit(request.target).query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body

    return route


def bucket_server(objects):
    """Enough of the S3 and Azure protocols for small files, with two names a page."""

    def route(request):
        key, query = request.path.partition("/")[2].partition("/")[2], request.query
        if request.method == "PUT":
            objects[key] = request.body
        elif request.method == "DELETE":
            del objects[key]
        elif key:
            return (200, {}, objects[key]) if key in objects else (404, {}, "")
        else:
            after = query.get("marker") or query.get("continuation-token", "")
            names = [escape(it) for it in sorted(objects) if it.startswith(query.get("prefix", "")) and it > after]
            last, page = names[1] if names[2:] else "", names[:2]
            if "comp" in query:
                blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in page)
                return 200, {}, f"<R><Blobs>{blobs}</Blobs><NextMarker>{last}</NextMarker></R>"
            keys = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in page)
            return 200, {}, f"<R xmlns='urn:test'>{keys}<NextContinuationToken>{last}</NextContinuationToken></R>"
        return 200, {"ETag": '"1"'}, ""

    return route
