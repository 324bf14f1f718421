"""What a manifest needs in the artifact store before it can run: local files, large literals and large code."""

from __future__ import annotations

from .._runtime.blobs import Blobs
from .._runtime.data import Data, digest
from .._runtime.wire import Packer

_PLACEHOLDER = "sugarflow/uploads/?"


class Uploads:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.files: dict[str, dict[str, str]] = {}  # Key: what lies under it, and where that is here.

    def pack(self, data: Data, budget: int, batch: int | None = None) -> str:
        """A parameter's text. Its key comes from the content, so that nothing is uploaded twice."""
        packer = Packer(self.blobs, _PLACEHOLDER, budget)
        text = packer.value(data, batch)
        if not packer.files:
            return text
        key = _PLACEHOLDER[:-1] + digest(repr(sorted(name.rpartition("/")[0] for name in packer.files)))
        self.files[key] = packer.files
        return text.replace('{"@at":"' + _PLACEHOLDER, '{"@at":"' + key)
