"""What `submit` notes on a run, for those who attach to it later."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from .._runtime.records import Record

OUTLINE, SOURCE, ORIGIN, RESUMED = (f"sugarflow/{name}" for name in ("outline", "source", "origin", "resumed"))
REUSED = "sf-reused"


def packed(data: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode())).decode()


def unpacked(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def holder_of(reused: list[Record]) -> dict[str, Any]:
    """A template that nothing calls. The records may be too large for an annotation of the run itself."""
    return {"name": REUSED, "suspend": {}, "metadata": {"annotations": {"records": packed(reused)}}}
