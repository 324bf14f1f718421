"""From settings, environment and kubeconfig to an address and the credentials for it."""

# The kubeconfig loader has no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

import os
import re
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from sugarflow._cluster.settings import Cluster
from sugarflow._errors import ClusterError

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True, kw_only=True)
class Login:
    url: str
    namespace: str = "default"
    is_argo_server: bool = False
    in_cluster: bool = False
    context: str | None = None
    authorization: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    verify: bool = True
    cert_file: str | None = None
    key_file: str | None = None
    tls_name: str | None = None
    proxy: str | None = field(default=None, repr=False)

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = " or ".join(filter(None, [self.ca_file, self.cert_file]))
            raise ClusterError(f"Cannot load {files} for {self.url}: {error}. Give a PEM file.") from None
        # Python 3.13 turns this on, and it rejects the authorities of many older clusters that kubectl accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def find_login(cluster: Cluster) -> Login:
    """Read everything afresh, so that a second call picks up a renewed token."""
    addressed = cluster.server or cluster.kubeconfig or cluster.context
    # ARGO_TOKEN belongs to ARGO_SERVER, and must not follow a Cluster to some other address.
    environ = {} if addressed else dict(os.environ)
    token = cluster.token
    namespace = cluster.namespace or environ.get("ARGO_NAMESPACE")

    if server := cluster.server or _server_url(environ):
        token = token or environ.get("ARGO_TOKEN")
        verify = environ.get("ARGO_INSECURE_SKIP_VERIFY") != "true"
        login = Login(url=server.rstrip("/"), is_argo_server=True, verify=verify)
        may_borrow = cluster.kubeconfig or cluster.context or (not cluster.server and _kubeconfig_files(cluster))
        if may_borrow and not (token and namespace):
            kube = _from_kubeconfig(cluster)
            login = replace(login, namespace=kube.namespace, authorization=kube.authorization, context=kube.context)
    elif addressed or _kubeconfig_files(cluster):
        login = _from_kubeconfig(cluster)
    else:
        login = _from_pod()

    if token:
        # Kubernetes prefers a client certificate to a token.
        login = replace(login, authorization=token, cert_file=None, key_file=None)
    return replace(
        login,
        namespace=namespace or login.namespace,
        authorization=login.authorization and _header(login.authorization),
        ca_file=os.path.expanduser(cluster.ca_file) if cluster.ca_file else login.ca_file,
        verify=cluster.verify and login.verify,
        proxy=login.proxy or _environment_proxy(login.url),
    )


def _environment_proxy(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)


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


def _from_kubeconfig(cluster: Cluster) -> Login:
    place = _kubeconfig_setting(cluster)
    if not (files := _kubeconfig_files(cluster)):
        raise ClusterError(f"There is no kubeconfig at {place}. Set KUBECONFIG or pass Cluster(kubeconfig=...).")

    # Any part of `kubernetes` imports all of it, which takes longer than the rest of a submit.
    import yaml
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    try:
        merged = KubeConfigMerger(os.pathsep.join(files))
        # As for kubectl, the first file that names a context decides. The library would take the last.
        current = (file.get("current-context") for file in merged.config_files.values())
        context = cluster.context or next(filter(None, current), None)
        known = [entry["name"] for entry in merged.config.value["contexts"]]
        if context not in known:
            fault = f"no context {context!r}" if context else "no current context"
            raise ClusterError(f"{place} has {fault}. Pass Cluster(context=...) with one of {known}.")
        # Some providers accept a refresh token only once, so a renewed one has to be written back.
        loader = KubeConfigLoader(merged.config, context, config_base_path=None, config_persister=merged.save_changes)
        loaded = Configuration()
        loader.load_and_set(loaded)
    except (ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        # After a brace the library quotes the whole entry, credentials included.
        cause = " ".join(str(error).partition("{")[0].split())
        raise ClusterError(
            f"Cannot use the kubeconfig {place}: {cause}. Check it with `kubectl config view`."
        ) from None
    chosen = loader.current_context["context"]
    users = {each["name"]: each.value.get("user") or {} for each in merged.config.value["users"]}
    # The library logs a plugin's failure and goes on without credentials.
    if (plugin := users.get(chosen.get("user"), {}).get("exec")) and not (
        loaded.api_key or loaded.cert_file or cluster.token
    ):
        raise ClusterError(
            f"The credential plugin {plugin.get('command')} in {place} failed. Install it, or log in with it again."
        )
    namespace = chosen.get("namespace") or "default"
    return replace(_from_configuration(loaded), namespace=namespace, context=context)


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
        # The library also fills this from the environment, but without applying NO_PROXY.
        proxy=None if loaded.proxy in os.environ.values() else loaded.proxy,
    )
