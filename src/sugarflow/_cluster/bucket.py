"""Files in S3, GCS or Azure."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

from .._errors import ClusterError
from .repository import StoreForbidden
from .settings import Store
from .transfers import Transfers

KINDS = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}

# S3's limits for an upload in parts.
MIN_PART_BYTES = 5 << 20
MAX_PARTS = 10_000


class Bucket:
    def __init__(self, store: Store, proxy: str | None = None) -> None:
        options = dict(store.options)
        endpoint = options.get("endpoint")
        self._place = f"{store.url} at {endpoint}" if endpoint else store.url
        # Each upload in parts holds several of them in memory.
        self._large_uploads = threading.Semaphore(2)
        client: Any = {
            # The endpoint may come from the environment, but these options replace the rest of what that says.
            "allow_http": not str(endpoint).startswith("https://"),
            # The default limit is on the whole request, which a large download outlasts.
            "timeout": "7d",
            "read_timeout": "120s",
            **({"proxy_url": proxy} if proxy else {}),
            **store.client_options,
        }
        kind, _, name = store.url.rstrip("/").partition("://")
        _shield_from_environment(kind, options)
        with self._explained("open"):
            self._store: ObjectStore = KINDS[kind](
                name, client_options=client, retry_config={"max_retries": 6}, **options
            )

    def upload(self, prefix: str, files: Mapping[str, Path]) -> None:
        transfers = Transfers("Uploading", sum(path.stat().st_size for path in files.values() if path.exists()))

        def put(relative: str) -> None:
            key, path = f"{prefix.rstrip('/')}/{relative}", files[relative]
            with self._explained(f"upload {path} to"), path.open("rb") as file:
                size = path.stat().st_size
                if self._size(key) == size:
                    return
                if size <= MIN_PART_BYTES:
                    self._store.put(key, path, use_multipart=False)
                    transfers.advance(size)
                    return
                part = max(MIN_PART_BYTES, size // MAX_PARTS + 1)
                with self._large_uploads:
                    parts = transfers.stoppable(iter(lambda: file.read(part), b""))
                    self._store.put(key, parts, chunk_size=part, max_concurrency=3)

        transfers.run(put, files)

    def download(self, prefix: str, folder: Path, only: tuple[str, ...] = ("",)) -> list[str]:
        prefix = prefix.strip("/") + "/"

        def get(key: str) -> None:
            with self._explained(f"download {key} from"):
                transfers.save(folder, key.removeprefix(prefix), lambda: self._store.get(key).stream(1 << 20))

        with self._explained(f"list {prefix} in"):
            sizes = {entry["path"]: entry["size"] for page in self._store.list(prefix) for entry in page}
        # Some stores list a folder as an empty object.
        folders = {key.rpartition("/")[0] for key in sizes}
        keys = [key for key in sizes if key.startswith(prefix) and (sizes[key] or key not in folders)]
        wanted = [key for key in keys if key.endswith(only)]
        transfers = Transfers("Downloading", sum(sizes[key] for key in wanted))
        transfers.run(get, wanted)
        return keys

    def _size(self, key: str) -> int | None:
        try:
            return self._store.head(key)["size"]
        # To those who may not list the bucket, S3 reports a missing key as forbidden.
        except FileNotFoundError, PermissionDeniedError:
            return None

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            fault = f"Cannot {action} {self._place}: {str(error).partition('Debug source')[0].strip().rstrip('.')}."
            if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in fault:
                raise StoreForbidden(f"{fault} Check the credentials in the Secret or in Store(...).") from None
            remedy = "" if isinstance(error, OSError) and error.errno else " Check the store's bucket and endpoint."
            raise ClusterError(fault + remedy) from None


def _shield_from_environment(kind: str, options: dict[str, Any]) -> None:
    """Keep variables that are meant for some other account from mixing with explicit settings."""
    if "account_key" in options or "sas_key" in options:
        options.setdefault("credential_type", "access_key" if "account_key" in options else "sas_token")
    if kind == "s3" and "endpoint" in options and "AWS_ENDPOINT_URL_S3" in os.environ:
        # The variable outranks `endpoint`, and obstore accepts the option only in this spelling.
        options.setdefault("AWS_ENDPOINT_URL_S3", options["endpoint"])
    if "access_key_id" in options and "secret_access_key" in options:
        credential = {
            "access_key_id": options.pop("access_key_id"),
            "secret_access_key": options.pop("secret_access_key"),
            "token": options.pop("session_token", None),
            "expires_at": None,
        }
        options["credential_provider"] = lambda: credential
