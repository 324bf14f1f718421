"""Results on standard output."""

from __future__ import annotations

import enum
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._ops.annotations import field_names
from .._runtime import scalars
from .._runtime.api import Outcome


def plain(value: Any) -> Any:
    """A value as strict JSON: files as their paths here, bytes in base64, and the rest in its usual text."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Outcome):
        return plain({"ok": value.ok, "value": value.value if value.ok else None, "failure": value.failure})
    if (names := field_names(type(value))) is not None:
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {
            key if isinstance(key := plain(name), str) else json.dumps(key): plain(part) for name, part in value.items()
        }
    if kind := scalars.kind_of(value):
        return value.total_seconds() if kind == "timedelta" else scalars.encode(value, kind)["@" + kind]
    if isinstance(value, (set, frozenset)):
        return sorted(map(plain, value), key=json.dumps)
    if isinstance(value, os.PathLike) or hasattr(value, "shape") or not isinstance(value, Iterable):
        return str(value)
    return list(map(plain, value))


def print_json(value: Any) -> None:
    print(json.dumps(plain(value)))


def print_outputs(outputs: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(outputs)
    for name, value in plain(outputs).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        print(text if list(outputs) == ["result"] else f"{name}: {text}")
    return None


def print_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    for row in (heads, *rows):
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
