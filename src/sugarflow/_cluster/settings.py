"""What a user can say about where workflows run and where their files go."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Store:
    """An artifact store to use directly, for people who may not read the repository's Secret.

    `url` names the bucket that the namespace's repository uses: `s3://bucket`, `gs://bucket` or `az://container`.
    `options` is obstore's configuration for that kind of store, such as `endpoint` and `access_key_id`, and
    `client_options` is for its HTTP client. What they leave out comes from the provider's environment variables.
    """

    url: str
    _: KW_ONLY
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    client_options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        # The value stays out of the message, since a wrong URL may hold credentials.
        if not re.fullmatch(r"(s3|gs|az)://[\w.-]+/?", self.url):
            raise ValueError(
                "Store.url must be s3://bucket, gs://bucket or az://container, with no path. "
                "Give an address as options={'endpoint': ...}."
            )


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Where to submit workflows. What is left out is found as the `argo` command finds it.

    `server` is the URL of Argo Server. Without it, `kubeconfig` and `context` choose a Kubernetes API. With none of
    the three, `ARGO_SERVER` is used if it is set, else the default kubeconfig, else the pod's own service account.
    `token`, `ca_file` and `verify` apply to either way in.
    """

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None
    server: str | None = None
    token: str | None = field(default=None, repr=False)
    ca_file: str | os.PathLike[str] | None = None
    verify: bool = True
    store: Store | None = None

    def __post_init__(self) -> None:
        if self.server is not None and not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", self.server):
            raise ValueError("Cluster.server must be a URL such as https://argo.example.com:2746, with no password.")
