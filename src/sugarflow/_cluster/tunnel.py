"""Reaching a Service inside the cluster, by port-forward through the Kubernetes API."""

# Parts of websocket-client have no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

import ipaddress
import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

import websocket

from .._errors import ClusterError
from .transport import Json, Refused, error_message
from .ways import Kubernetes

FRAME_BYTES = 1 << 18
# Each message starts with its channel. The other channel carries errors.
DATA = b"\0"
NO_HOST = "none.invalid"


def find_service(way: Kubernetes, host: str) -> Json | None:
    """Return the Service that `host` means to the namespace's pods, or None if it is an ordinary address."""
    if address := _ip_address(host):
        if address.is_private and not address.is_loopback:
            with suppress(Refused):
                return next((each for each in way.read_all("services") if each["spec"].get("clusterIP") == host), None)
        return None
    name, *domain = host.split(".")
    if domain[1:2] == ["svc"]:
        if service := way.read("services", name, domain[0]):
            return service
        raise ClusterError(f"The artifact repository is at {host}, but there is no such Service. Correct its endpoint.")
    if len(domain) > 1 or host == "localhost":
        return None
    try:
        return way.read("services", name, *domain)
    except Refused:
        # "minio.argo" and "example.com" look alike.
        with suppress(OSError):
            socket.getaddrinfo(host, None)
            return None
        raise


@contextmanager
def proxy_to(way: Kubernetes, service: Json, port: int) -> Iterator[str]:
    """Yield the URL of a local HTTP proxy that sends every request to the Service.

    As a proxy, rather than a plain forward, it lets clients keep the real host name, which TLS certificates name.
    """
    tunnel = _Tunnel(way, *_ready_pod(way, service, port))
    # A refusal is raised here. Later it would only show as a dropped connection.
    tunnel.dial().shutdown()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        acceptor = threading.Thread(target=tunnel.serve, args=[listener], name="sugarflow-tunnel", daemon=True)
        acceptor.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            tunnel.closing.set()
            # Closing a listener does not wake a thread that waits on it. A connection does.
            with suppress(OSError):
                socket.create_connection(listener.getsockname()).close()
            acceptor.join()


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _ready_pod(way: Kubernetes, service: Json, port: int) -> tuple[str, int]:
    """Return the path of a pod behind the Service, and the pod's own number for the port."""
    namespace, spec = service["metadata"]["namespace"], service["spec"]
    target = next((each["targetPort"] for each in spec.get("ports", []) if each["port"] == port), None)
    selector = ",".join(f"{key}={value}" for key, value in spec.get("selector", {}).items())
    for pod in way.read_all("pods", namespace, query={"labelSelector": selector}) if target and selector else []:
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
        named = {p.get("name"): p["containerPort"] for c in pod["spec"]["containers"] for p in c.get("ports", [])}
        number = target if isinstance(target, int) else named.get(target)
        if ready and number and not pod["metadata"].get("deletionTimestamp"):
            return way.core_path("pods", pod["metadata"]["name"], namespace), number
    raise ClusterError(
        f"The artifact repository's Service {namespace}/{service['metadata']['name']} has no ready pod for port "
        f"{port}. Start the store, or give another address for it with Cluster(store=Store(...))."
    )


class _Tunnel:
    """The `kubernetes` package has a forwarder too, but it buffers without limit when one side is slower."""

    def __init__(self, way: Kubernetes, pod_path: str, port: int) -> None:
        self.closing = threading.Event()
        self._transport = way.transport
        self._target = f"{pod_path}/portforward?ports={port}"

    def dial(self, may_renew: bool = True) -> websocket.WebSocket:
        login = self._transport.login
        # websocket-client reads the proxy variables itself, unless it is given both a proxy and exceptions to it.
        proxy = urlsplit(login.proxy or f"http://{NO_HOST}")
        account = (unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None
        try:
            return websocket.create_connection(
                f"ws{login.url.removeprefix('http')}{self._target}",
                timeout=60,
                header=[f"{name}: {value}" for name, value in login.headers()],
                subprotocols=["v4.channel.k8s.io"],
                sslopt={"context": login.tls(), "server_hostname": login.tls_name},
                suppress_origin=True,
                redirect_limit=0,
                http_proxy_host=proxy.hostname,
                http_proxy_port=proxy.port or 80,
                http_proxy_auth=account,
                http_no_proxy=[NO_HOST if login.proxy else "*"],
            )
        except websocket.WebSocketBadStatusException as error:
            if error.status_code == 401 and may_renew and self._transport.renew(login):
                return self.dial(may_renew=False)
            message = error_message(getattr(error, "resp_body", None) or b"")
            raise self._transport.error("get pods/portforward", error.status_code, message) from None
        except (OSError, websocket.WebSocketException) as error:
            raise ClusterError(
                f"Cannot port-forward through {login.url}: {error}. Any proxy on the way must allow WebSockets."
            ) from None

    def serve(self, listener: socket.socket) -> None:
        relays: list[tuple[socket.socket, threading.Thread]] = []
        while True:
            client, _ = listener.accept()
            if self.closing.is_set():
                client.close()
                break
            relay = threading.Thread(target=self._relay, args=[client], name="sugarflow-tunnel", daemon=True)
            relay.start()
            relays = [*(pair for pair in relays if pair[1].is_alive()), (client, relay)]
        for client, relay in relays:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            relay.join()

    def _relay(self, client: socket.socket) -> None:
        # After a fault the store's client sees its connection drop, and tries again on a new one.
        with client, suppress(OSError, websocket.WebSocketException, ClusterError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if client.recv(8, socket.MSG_PEEK | socket.MSG_WAITALL) == b"CONNECT ":
                with client.makefile("rb") as request:
                    while request.readline().strip():
                        pass
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            remote = self.dial()
            try:
                _pump(client, remote)
            finally:
                remote.shutdown()


def _pump(client: socket.socket, remote: websocket.WebSocket) -> None:
    """Copy both ways until either side ends. Writes block, so a slow side holds the other back."""
    wire = remote.sock
    assert wire is not None
    for _ in range(2):
        remote.recv_data()  # Each channel opens with the port's number.
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ)
        selector.register(wire, selectors.EVENT_READ)
        while True:
            # What TLS has already decrypted does not make the socket readable.
            decrypted = isinstance(wire, ssl.SSLSocket) and wire.pending()
            if decrypted or any(key.fileobj is wire for key, _ in selector.select()):
                opcode, message = remote.recv_data(control_frame=True)
                if opcode == websocket.ABNF.OPCODE_BINARY and message.startswith(DATA):
                    client.sendall(memoryview(message)[1:])
                elif opcode not in (websocket.ABNF.OPCODE_PING, websocket.ABNF.OPCODE_PONG):
                    return
            elif data := client.recv(FRAME_BYTES):
                remote.send_binary(DATA + data)
            else:
                return
