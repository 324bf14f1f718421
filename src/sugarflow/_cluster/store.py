"""The way to a namespace's files: a store that the user named, its repository, or Argo Server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from .api import Api
from .bucket import Bucket
from .repository import NoStore, StoreForbidden, find_repository
from .server_files import NO_UPLOAD, ServerFiles
from .transport import Json, Refused
from .tunnel import find_service, proxy_to
from .ways import Kubernetes

__all__ = ["Files", "NoStore", "StoreForbidden", "open_store"]


class Files(Protocol):
    """Prefixes are absolute in the bucket, like the keys of Argo's key-only artifacts."""

    def upload(self, prefix: str, files: Mapping[str, Path]) -> None:
        """Put each file at `prefix/key`, unless an object of its size is there."""

    def download(self, prefix: str, folder: Path, only: tuple[str, ...] = ("",)) -> list[str]:
        """Fetch what is under `prefix/`, ends with one of `only` and is not yet in `folder`. Gives every key there.

        Each file appears whole or not at all.
        """


@contextmanager
def open_store(api: Api, workflow: Json | None = None, resumed: Callable[[], list[Json]] = list) -> Iterator[Files]:
    """Open the store of a run, or else the one that a new run would use. Argo Server needs the runs it `resumed`."""
    if api.cluster.store:
        yield Bucket(api.cluster.store)
    elif isinstance(api.way, Kubernetes):
        with ExitStack() as stack:
            yield _open_repository(api.way, workflow, stack)
    elif workflow:
        yield ServerFiles(api.way, [*resumed(), workflow])
    else:
        raise StoreForbidden(NO_UPLOAD)


def _open_repository(way: Kubernetes, workflow: Json | None, stack: ExitStack) -> Bucket:
    step = "read the artifact repository's ConfigMap or Secret"
    try:
        store = find_repository(way, workflow)
        endpoint = urlsplit(store.options.get("endpoint", ""))
        step = f"port-forward to the artifact store at {endpoint.netloc}"
        host = endpoint.hostname
        if not host or way.transport.login.in_cluster or not (service := find_service(way, host)):
            return Bucket(store)
        port = endpoint.port or (443 if endpoint.scheme == "https" else 80)
        return Bucket(store, proxy=stack.enter_context(proxy_to(way, service, port)))
    except Refused as error:
        if error.status != 403:
            raise
        raise StoreForbidden(
            f"Cannot {step} in {way.namespace!r}. {error} Or reach the store directly, which needs no such "
            "permission: Cluster(store=Store('s3://bucket', options={'endpoint': ..., 'access_key_id': ..., "
            "'secret_access_key': ...}))."
        ) from None
