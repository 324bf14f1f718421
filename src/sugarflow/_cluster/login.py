"""From settings, environment and kubeconfig to an address and the credentials for it."""

# The kubeconfig loader has no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from .._errors import ClusterError
from .settings import Cluster

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True, kw_only=True)
class Login:
    url: str
    namespace: str = "default"
    is_argo_server: bool = False
    in_cluster: bool = False
    context: str | None = None
    authorization: str | None = field(default=None, repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()
    ca_file: str | None = None
    verify: bool = True
    cert_file: str | None = None
    key_file: str | None = None
    tls_name: str | None = None
    proxy: str | None = field(default=None, repr=False)

    def headers(self) -> list[tuple[str, str]]:
        return [*([("Authorization", self.authorization)] if self.authorization else []), *self.impersonation]

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = " or ".join(filter(None, [self.ca_file, self.cert_file]))
            raise ClusterError(f"Cannot load {files} for {self.url}: {error}. Give a PEM file.") from None
        # Python turns this on, and it rejects the authorities of many older clusters that kubectl accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def find_login(cluster: Cluster, context: str | None = None) -> Login:
    """Read everything afresh, so that a second call picks up a renewed token. `context` stands for the current one."""
    addressed = cluster.server or cluster.kubeconfig or cluster.context
    # ARGO_TOKEN belongs to ARGO_SERVER, and must not follow a Cluster to some other address.
    environ = {} if addressed else dict(os.environ)
    server = cluster.server or _server_url(environ)
    # As for the argo command, an empty ARGO_TOKEN means that none is sent.
    token = cluster.token or (environ.get("ARGO_TOKEN") if server else None)
    namespace = cluster.namespace or environ.get("ARGO_NAMESPACE")

    if server and token is not None and namespace:
        login = Login(url=server)
    elif cluster.kubeconfig or cluster.context or (not cluster.server and _kubeconfig_files(cluster)):
        login = _from_kubeconfig(cluster, cluster.context or context, log_in=token is None)
    elif not server or ("KUBERNETES_SERVICE_HOST" in environ and POD_NAMESPACE.exists()):
        login = _from_pod()
    else:
        login = Login(url=server)
    if server:
        login = Login(
            url=server.rstrip("/"),
            is_argo_server=True,
            namespace=login.namespace,
            context=login.context,
            authorization=login.authorization,
            verify=environ.get("ARGO_INSECURE_SKIP_VERIFY") != "true",
        )
    token = login.authorization if token is None else token
    return replace(
        login,
        namespace=namespace or login.namespace,
        authorization=_header(token) if token else None,
        ca_file=os.path.expanduser(cluster.ca_file) if cluster.ca_file else login.ca_file,
        verify=cluster.verify and login.verify,
        proxy=login.proxy or _environment_proxy(login.url),
    )


def _environment_proxy(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    proxies = getproxies()
    # Unlike Python, kubectl allows address ranges in NO_PROXY, and a proxy without a scheme.
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(parts.hostname or "") in ip_network(exempt.strip(), strict=False):
                return None
    proxy = proxies.get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _header(token: str) -> str:
    parts = re.fullmatch(r"(?:(bearer|basic) +)?([!-~]+)", token.strip(), re.IGNORECASE | re.ASCII)
    if not parts:
        raise ClusterError("The token holds a space, a line break or a character that is not ASCII. Copy it again.")
    return f"{(parts[1] or 'Bearer').title()} {parts[2]}"


def _server_url(environ: dict[str, str]) -> str | None:
    if not (host := environ.get("ARGO_SERVER")):
        return None
    scheme = "http" if environ.get("ARGO_SECURE") == "false" else "https"
    url = host if "://" in host else f"{scheme}://{host}"
    return f"{url.rstrip('/')}/{environ.get('ARGO_BASE_HREF', '').strip('/')}"


def _kubeconfig_setting(cluster: Cluster) -> str:
    return os.fspath(cluster.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")


def _kubeconfig_files(cluster: Cluster) -> list[str]:
    paths = map(os.path.expanduser, _kubeconfig_setting(cluster).split(os.pathsep))
    return [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]


def _from_kubeconfig(cluster: Cluster, context: str | None, *, log_in: bool) -> Login:
    place = _kubeconfig_setting(cluster)
    if not (files := _kubeconfig_files(cluster)):
        raise ClusterError(f"There is no kubeconfig at {place}. Set KUBECONFIG or pass Cluster(kubeconfig=...).")

    # Any part of `kubernetes` imports all of it, which takes longer than the rest of a submit.
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    try:
        merged = KubeConfigMerger(os.pathsep.join(files))
        contexts, clusters, users = (
            {entry["name"]: entry.value.get(kind) or {} for entry in merged.config.value[f"{kind}s"]}
            for kind in ("context", "cluster", "user")
        )
        # As for kubectl, the first file that names a context decides. The library would take the last.
        current = (file.get("current-context") for file in merged.config_files.values())
        context = context or next(filter(None, current), None)
        if context not in contexts:
            fault = f"no context {context!r}" if context else "no current context"
            raise ClusterError(f"{place} has {fault}. Pass Cluster(context=...) with one of {list(contexts)}.")
        chosen = contexts[context]
        user = users.get(chosen.get("user"), {})
        if not log_in:
            # A plugin may ask for a password, and Kubernetes would prefer a client certificate to the given token.
            chosen.pop("user", None)
        # Some providers accept a refresh token only once, so a renewed one has to be written back.
        loader = KubeConfigLoader(merged.config, context, config_base_path=None, config_persister=merged.save_changes)
        loaded = Configuration()
        loader.load_and_set(loaded)
    except ClusterError:
        raise
    except Exception as error:  # The library passes on the errors of YAML, HTTP, OAuth and Google's login alike.
        # After a brace it quotes the whole entry, credentials included.
        cause = " ".join(str(error).partition("{")[0].split())
        raise ClusterError(
            f"Cannot use the kubeconfig {place}: {cause}. Check it with `kubectl config view`, or log in again."
        ) from None
    # The library logs a plugin's failure and goes on without credentials.
    if log_in and (plugin := user.get("exec")) and not (loaded.api_key or loaded.cert_file):
        raise ClusterError(
            f"The credential plugin {plugin.get('command')} in {place} failed. Install it, or log in with it again."
        )
    # The library ignores impersonation, and its older releases ignore proxy-url.
    acting_as = [("Impersonate-User", user["as"])] if user.get("as") else []
    return replace(
        _from_configuration(loaded),
        namespace=chosen.get("namespace") or "default",
        context=context,
        impersonation=(*acting_as, *(("Impersonate-Group", group) for group in user.get("as-groups") or ())),
        proxy=clusters[chosen["cluster"]].get("proxy-url"),
    )


def _from_pod() -> Login:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ClusterError(
            f"No cluster is configured: there is no kubeconfig at {_kubeconfig_setting(Cluster())}, and ARGO_SERVER "
            "is not set. Set KUBECONFIG or ARGO_SERVER, or pass Cluster(...)."
        )
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    loaded = Configuration()
    try:
        load_incluster_config(loaded)
        namespace = POD_NAMESPACE.read_text().strip()
    except (ConfigException, OSError) as error:
        raise ClusterError(
            f"Cannot use this pod's service account: {error} Set automountServiceAccountToken, or KUBECONFIG."
        ) from None
    return replace(_from_configuration(loaded), namespace=namespace, in_cluster=True)


def _from_configuration(loaded: Any) -> Login:
    return Login(
        url=loaded.host,
        # The key's name depends on the library's version.
        authorization=next(iter(loaded.api_key.values()), None),
        ca_file=loaded.ssl_ca_cert,
        verify=loaded.verify_ssl,
        cert_file=loaded.cert_file,
        key_file=loaded.key_file,
        tls_name=loaded.tls_server_name,
    )
