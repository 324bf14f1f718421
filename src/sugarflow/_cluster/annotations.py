"""What `submit` notes on a run, for those who attach to it later."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

OUTLINE = "sugarflow/outline"


def packed(data: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode())).decode()


def unpacked(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))
