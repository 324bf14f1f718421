"""The small text formats in settings. Each raises ValueError with what a right one looks like."""

from __future__ import annotations

import re
from typing import Any

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FACTORS = {
    "": 1.0,
    "m": 1e-3,
    **{unit: 1000.0**power for power, unit in enumerate("kMGTPE", 1)},
    **{unit + "i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)},
}
_NUMBER = r"(\d{1,18}(?:\.\d{1,9})?|\.\d{1,9})"
_IMAGE = (
    r"(?:[\w-]+(?:\.[\w-]+)*(?::\d+)?/)?[a-z0-9]+(?:(?:[./]|__?|-+)[a-z0-9]+)*"
    r"(?::\w[\w.-]{0,127})?(?:@[a-z0-9]+:[0-9a-f]{32,})?"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_CRON = [
    ("minute", 0, 59, []),
    ("hour", 0, 23, []),
    ("day", 1, 31, []),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 6, _DAYS),
]


def seconds(value: Any) -> float:
    found = -1.0
    if hasattr(value, "total_seconds"):
        found = value.total_seconds()
    elif type(value) in (int, float) and 0 <= value < 1e10:
        found = value
    elif isinstance(value, str) and re.fullmatch(rf"(?:{_NUMBER}(?:ms|[smhd]) ?){{1,5}}", value, re.ASCII):
        found = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(rf"{_NUMBER}(ms|[smhd])", value))
    if not 0 <= found < 1e10:
        raise ValueError('is not a duration. Give seconds, a timedelta, or text such as "90s" or "1h30m"')
    return found


def amount(value: Any) -> float:
    """The number that a Kubernetes quantity stands for."""
    text = f"{value:.3f}" if type(value) is float else str(value) if type(value) in (int, str) else ""
    match = re.fullmatch(rf"{_NUMBER}([kmMGTPE]|[KMGTPE]i|)", text, re.ASCII)
    if not match or not float(match[1]):
        raise ValueError('is not a quantity. Give a positive number, or text such as "500m", "512Mi" or "2G"')
    return float(match[1]) * _FACTORS[match[2]]


def cores(value: Any) -> str:
    if amount(value) > 10_000:
        raise ValueError('is more processors than any node has. Give a count, such as 2 or "500m"')
    return f"{value:.3f}".rstrip("0").rstrip(".") if type(value) is float else str(value)


def size(value: Any) -> str:
    if amount(value) < 1 << 20:
        raise ValueError(f'means {amount(value):g} bytes. Give a unit, such as "512Mi" or "4Gi"')
    if amount(value) >= 1 << 63:
        raise ValueError('is more than Kubernetes can count. Give a size such as "4Gi"')
    return str(int(value) if type(value) is float else value)


def image(value: Any) -> str:
    if not (isinstance(value, str) and len(value) < 512 and re.fullmatch(_IMAGE, value, re.ASCII)):
        raise ValueError('is not an image name, such as "python:3.12-slim" or "registry.example.com/team/tool:1.0"')
    return value


def object_name(value: Any, limit: int = 253) -> str:
    if not (
        isinstance(value, str)
        and re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", value)
    ):
        raise ValueError("is not a Kubernetes name. Use lower-case letters, digits and inner hyphens")
    if len(value) > limit:
        raise ValueError(f"has {len(value)} characters, and at most {limit} fit. Shorten it")
    return value


def cron(value: Any) -> str:
    """The expression with numbers for names, which some releases of Argo refuse."""
    if value in ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"):
        return str(value)
    fields = value.lower().split() if isinstance(value, str) else []
    if len(fields) != len(_CRON):
        raise ValueError('is not a cron expression. Give minute, hour, day, month and weekday, such as "0 3 * * 1-5"')
    for at, (what, low, high, names) in enumerate(_CRON):
        for number, name in enumerate(names, low):
            fields[at] = re.sub(rf"(?<![^,-]){name}\b", str(number), fields[at])
        for part in fields[at].split(","):
            match = re.fullmatch(r"(?:[*?]|(\d\d?)(?:-(\d\d?))?)(?:/([1-9]\d?))?", part, re.ASCII)
            if not match or not low <= int(match[1] or low) <= int(match[2] or high) <= high:
                raise ValueError(f"has {part!r} as its {what}, which runs from {low} to {high}")
    return " ".join(fields)


def time_zone(value: Any) -> str:
    from zoneinfo import available_timezones

    from .._errors import closest

    if value != "UTC" and value not in (known := available_timezones()):
        like = [zone for zone in sorted(known) if zone.lower().endswith("/" + str(value).lower())]
        match = like[0] if like else closest(value, known)
        raise ValueError(
            "is not a time zone. " + (f"Did you mean {match!r}?" if match else 'Give one like "Europe/Paris"')
        )
    return str(value)
