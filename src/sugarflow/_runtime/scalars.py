"""Single values that JSON lacks. Their modules are imported only when one turns up."""

from __future__ import annotations

import sys
from typing import Any

from .data import Data

# kind: (module, class). A datetime is a date, so it comes first.
CLASSES = {
    "bytes": ("builtins", "bytes"),
    "datetime": ("datetime", "datetime"),
    "date": ("datetime", "date"),
    "time": ("datetime", "time"),
    "timedelta": ("datetime", "timedelta"),
    "Decimal": ("decimal", "Decimal"),
    "UUID": ("uuid", "UUID"),
}
_FLOAT_RANGE = 1 << 1000


def kind_of(value: object) -> str:
    for kind, (module, name) in CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return kind
    return ""


def encode_number(value: float) -> Data:
    """Beyond a float's range, "@number" holds what Argo can compare."""
    if isinstance(value, int):
        if -_FLOAT_RANGE < value < _FLOAT_RANGE:
            return int(value)
        return {"@number": "inf" if value > 0 else "-inf", "int": hex(value)}
    return float(value) if value - value == 0 else {"@number": repr(float(value))}


def decode_number(data: Data) -> float:
    return int(data["int"], 16) if "int" in data else float(data["@number"])


def encode(value: Any, kind: str) -> Data:
    if kind == "bytes":
        from binascii import b2a_base64

        return {"@bytes": b2a_base64(value, newline=False).decode()}
    if kind == "timedelta":
        return {"@timedelta": [value.days, value.seconds, value.microseconds]}
    if kind in ("Decimal", "UUID"):
        return {"@" + kind: str(value)}
    data = {"@" + kind: value.isoformat()}
    if getattr(getattr(value, "tzinfo", None), "key", None):
        data["zone"] = value.tzinfo.key
    if getattr(value, "fold", 0):
        data["fold"] = 1
    return data


def decode(data: Data, kind: str) -> Any:
    body = data["@" + kind]
    if kind == "bytes":
        from binascii import a2b_base64

        return a2b_base64(body)
    module, name = CLASSES[kind]
    cls = getattr(__import__(module), name)
    if kind == "timedelta":
        return cls(*body)
    if kind in ("Decimal", "UUID"):
        return cls(body)
    value = cls.fromisoformat(body.replace("Z", "+00:00"))
    if "zone" in data:
        from zoneinfo import ZoneInfo

        value = value.replace(tzinfo=ZoneInfo(data["zone"]))
    return value.replace(fold=1) if "fold" in data else value
