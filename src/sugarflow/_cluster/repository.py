"""Finding a namespace's artifact repository as Argo does, and turning it into settings for obstore."""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import urllib3
import yaml

from .._errors import ClusterError
from .settings import Store
from .transport import Json, Refused
from .ways import Kubernetes

REPOSITORIES = "artifact-repositories"
DEFAULT_KEY = "workflows.argoproj.io/default-artifact-repository"
CONTROLLER_CONFIG = "workflow-controller-configmap"
USUAL_CONTROLLER_NAMESPACE = "argo"
AWS_REGION = re.compile(r"[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?$")


class NoStore(ClusterError):
    """The namespace has no artifact repository that sugarflow can use."""


class StoreForbidden(ClusterError):
    """There may be an artifact repository, but this user cannot get at it."""


def find_repository(way: Kubernetes, workflow: Json | None) -> Store:
    repository = _lookup(way, workflow or {})
    for kind, convert in (("s3", _s3), ("gcs", _gcs), ("azure", _azure)):
        if settings := repository.get(kind):
            try:
                return convert(way, settings)
            except (KeyError, ValueError) as error:
                raise ClusterError(
                    f"The {kind} artifact repository of {way.namespace!r} has a missing or wrong setting: {error}"
                ) from None
    if other := repository.keys() - {"archiveLogs"}:
        raise NoStore(f"The artifact repository of {way.namespace!r} is {min(other)}. Use S3, GCS or Azure.")
    raise NoStore(
        f"Found no artifact repository for the namespace {way.namespace!r}, and files and large values need one. "
        f"Describe it in the ConfigMap {REPOSITORIES}, or apply manifests/minio for a trial. If the controller has "
        "a default that you cannot read, name it with Cluster(store=Store(...))."
    )


def _lookup(way: Kubernetes, workflow: Json) -> Json:
    resolved = workflow.get("status", {}).get("artifactRepositoryRef") or {}
    if resolved.get("artifactRepository") is not None:
        return dict(resolved["artifactRepository"])
    config = way.read("configmaps", REPOSITORIES)
    own = config and _parse(config, config["metadata"].get("annotations", {}).get(DEFAULT_KEY))
    return own or _controller_default(way)


def _controller_default(way: Kubernetes) -> Json:
    for namespace in dict.fromkeys([way.namespace, USUAL_CONTROLLER_NAMESPACE]):
        # Few users may read this, and a refusal is no sign that a default exists.
        with suppress(Refused):
            if config := way.read("configmaps", CONTROLLER_CONFIG, namespace):
                return _parse(config, "artifactRepository") or _parse(config, "config").get("artifactRepository") or {}
    return {}


def _parse(config: Json, key: str | None) -> Json:
    with suppress(yaml.YAMLError):
        if isinstance(parsed := yaml.safe_load(config.get("data", {}).get(key, "")) or {}, dict):
            return parsed
    metadata = config["metadata"]
    raise ClusterError(f"{key} in the ConfigMap {metadata['namespace']}/{metadata['name']} must be a YAML mapping.")


def _secrets(way: Kubernetes, settings: Json, **options: str) -> dict[str, str]:
    """Map each option to the content of the Secret's key that the setting of that name selects, if it is set."""
    selectors = {option: settings[setting] for option, setting in options.items() if settings.get(setting)}
    secrets = {name: way.read("secrets", name) or {} for name in {each["name"] for each in selectors.values()}}
    values = {}
    for option, selector in selectors.items():
        name, key = selector["name"], selector["key"]
        if (encoded := secrets[name].get("data", {}).get(key)) is None:
            raise ClusterError(
                f"The artifact repository needs the key {key} of the Secret {way.namespace}/{name}. Create it."
            )
        values[option] = base64.b64decode(encoded).decode().strip()
    return values


def _s3(way: Kubernetes, settings: Json) -> Store:
    options: dict[str, Any] = _secrets(
        way,
        settings,
        access_key_id="accessKeySecret",
        secret_access_key="secretKeySecret",
        session_token="sessionTokenSecret",
    )
    bucket, host = settings["bucket"], settings["endpoint"]
    # Argo's S3 client reads these from the endpoint, and obstore has to be told.
    named = AWS_REGION.search(host)
    region = settings.get("region") or (named and named[1])
    if host == "s3.amazonaws.com":
        region = region or _aws_region(bucket)
        host = f"s3.{region}.amazonaws.com"
    elif host.endswith(".aliyuncs.com"):
        host, options["virtual_hosted_style_request"] = f"{bucket}.{host}", True
    options["endpoint"] = f"{'http' if settings.get('insecure') else 'https'}://{host}"
    if region:
        options["region"] = region
    encryption = settings.get("encryptionOptions") or {}
    if encryption.get("enableEncryption"):
        if encryption.get("serverSideCustomerKeySecret"):
            raise NoStore(f"The artifact repository of {way.namespace!r} uses SSE-C. Use SSE-S3 or SSE-KMS.")
        options["server_side_encryption"] = "aws:kms" if encryption.get("kmsKeyId") else "AES256"
        if encryption.get("kmsKeyId"):
            options["sse_kms_key_id"] = encryption["kmsKeyId"]
    return Store(f"s3://{bucket}", options=options, client_options=_secrets(way, settings, root_certificate="caSecret"))


def _aws_region(bucket: str) -> str:
    """Ask where the bucket is. Argo follows S3's redirect to that region, and obstore does not."""
    try:
        with urllib3.PoolManager() as pool:
            reply = pool.request("HEAD", f"https://s3.amazonaws.com/{bucket}", redirect=False, timeout=10)
        return reply.headers["x-amz-bucket-region"]
    except urllib3.exceptions.HTTPError, KeyError:
        raise ClusterError(f"Cannot find the region of s3://{bucket}. Set the repository's `region`.") from None


def _gcs(way: Kubernetes, settings: Json) -> Store:
    options = _secrets(way, settings, service_account_key="serviceAccountKeySecret")
    return Store(f"gs://{settings['bucket']}", options=options)


def _azure(way: Kubernetes, settings: Json) -> Store:
    endpoint = urlsplit(settings["endpoint"])
    # An emulator has the account in its path.
    account = endpoint.path.strip("/") or endpoint.netloc.partition(".")[0]
    options = {"endpoint": settings["endpoint"].rstrip("/"), "account_name": account}
    if key := _secrets(way, settings, key="accountKeySecret").get("key"):
        options["sas_key" if "&" in key else "account_key"] = key
    return Store(f"az://{settings['container']}", options=options)
