"""A run's files as Argo Server serves them, for clients with no route to the store."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from .._errors import ClusterError
from .repository import StoreForbidden
from .transfers import Transfers
from .transport import CHUNK_BYTES, RETRY_SECONDS, SUBMITTER_ROLE, Json, Outage, Refused, Unavailable
from .ways import Way

ACTION = "get workflows"
ARCHIVING = "workflows.argoproj.io/workflow-archiving-status"
# A link's target is escaped ambiguously, since it leaves "%" alone. Its text is not.
LINK_TEXT = re.compile(r'<li><a href="\./[^"]*">([^<]*)</a>')
KEY_FIELDS = {"s3": "key", "gcs": "key", "azure": "blob"}
NO_UPLOAD = (
    "Argo Server cannot upload files, and it does not reveal the store's credentials. "
    "Give your own with Cluster(store=Store('s3://bucket', options={...})), or connect with a kubeconfig."
)


def _artifacts_of(workflow: Json, namespace: str) -> Iterator[tuple[str, str]]:
    """The key of each folder that a pod saved, and its path on the server."""
    metadata = workflow["metadata"]
    # The Workflow itself may be deleted as soon as the archive has it.
    archived = metadata.get("labels", {}).get(ARCHIVING) in ("Archived", "Persisted")
    run = f"archived-workflows/{metadata['uid']}" if archived else f"workflows/{metadata['name']}"
    for node in workflow.get("status", {}).get("nodes", {}).values():
        for artifact in node.get("outputs", {}).get("artifacts", []) if node.get("type") == "Pod" else []:
            path = f"/artifact-files/{namespace}/{run}/{node['id']}/outputs/{artifact['name']}/"
            for kind, field in KEY_FIELDS.items():
                if (key := artifact.get(kind, {}).get(field)) and "none" in artifact.get("archive", {}):
                    yield key.strip("/") + "/", path


class ServerFiles:
    def __init__(self, way: Way, workflows: Iterable[Json]) -> None:
        self._transport = way.transport
        self._artifacts = {key: path for it in workflows for key, path in _artifacts_of(it, way.namespace)}

    def upload(self, prefix: str, files: Mapping[str, Path]) -> None:
        if files:
            raise StoreForbidden(NO_UPLOAD)

    def download(self, prefix: str, folder: Path, only: tuple[str, ...] = ("",)) -> list[str]:
        prefix = prefix.strip("/") + "/"
        # Each folder still to be listed, and each file, by its relative key, with its path on the server.
        folders: dict[str, str] = {}
        files: dict[str, str] = {}
        for key, path in self._artifacts.items():
            if key.startswith(prefix):
                folders[key.removeprefix(prefix)] = path
            elif prefix.startswith(key):
                folders[""] = path + prefix.removeprefix(key)

        def visit(entry: tuple[str, str]) -> None:
            relative, path = entry
            for name in self._patiently(lambda: self._names(path)):
                (folders if name.endswith("/") else files)[relative + name] = path + name

        while folders:
            level = [*folders.items()]
            folders.clear()
            Transfers().run(visit, level)

        transfers = Transfers("Downloading")

        def get(key: str) -> None:
            self._patiently(lambda: transfers.save(folder, key, lambda: self._chunks(files[key])))

        transfers.run(get, [key for key in files if key.endswith(only)])
        return list(files)

    def _names(self, path: str) -> list[str]:
        try:
            page = b"".join(self._chunks(path)).decode()
        except Refused as error:
            if error.status == 404:
                return []
            raise
        return [name for name in map(html.unescape, LINK_TEXT.findall(page)) if name.strip("/") not in ("", ".", "..")]

    def _chunks(self, path: str) -> Iterator[bytes]:
        with self._transport.open(ACTION, "GET", quote(path)) as response:
            if response.status != 200:
                index = response.headers.get("Location", "").endswith("index.html")
                cause = "will not list a folder that holds index.html" if index else "answered with a redirect"
                raise ClusterError(f"Argo Server {cause} ({path}). Download with Cluster(store=Store(...)) instead.")
            yield from response.stream(CHUNK_BYTES, decode_content=False)

    def _patiently[T](self, attempt: Callable[[], T]) -> T:
        outage = Outage(RETRY_SECONDS)
        while True:
            try:
                return attempt()
            except Unavailable as error:
                outage.wait(error)
            except Refused as error:
                if error.status != 500:
                    raise
                raise StoreForbidden(
                    f"Argo Server at {self._transport.login.url} could not read the artifact store. It reads the "
                    "repository's Secret as you, so most likely you may not get that Secret. Ask for the role in "
                    f"{SUBMITTER_ROLE}, or give credentials of your own with Cluster(store=Store(...)) or --store."
                ) from None
