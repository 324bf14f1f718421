"""Files on their way to and from templates that are not sugarflow's."""

from __future__ import annotations

import os
import shutil

from .blobs import Blobs
from .data import Data
from .files import get_path, put_path
from .protocol import HANDED, HOME


def hand(direction: str, value: Data, blobs: Blobs) -> Data:
    """Outward, `value` is the file. Inward, it is the name to give it."""
    os.makedirs(HOME + "/out", exist_ok=True)
    if direction == "out":
        return shutil.move(get_path(blobs, value, HOME + "/work"), f"{HOME}/out/{HANDED}")
    found = put_path(blobs, f"{HOME}/{HANDED}")
    return {"@file": [found["@file"][0], value, found["@file"][2]]}
