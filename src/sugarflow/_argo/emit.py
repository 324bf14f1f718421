"""Manifests as YAML that every reader takes the same way."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import yaml

from .leaf import Shared

# Go reads y, n, on and 1_000 as other types. Text is left bare only if it starts with a letter and is no such word.
_BARE = re.compile(r"(?!(?i:[yn]|yes|no|on|off|true|false|null)$)[a-zA-Z/]").match
_ONE_LINE = {"parameters", "env", "volumes", "volumeMounts"}


def to_yaml(manifests: Iterable[dict[str, Any]]) -> str:
    """Built from events, since PyYAML's own walk over the data takes most of a render's time."""
    events: list[Any] = [yaml.StreamStartEvent()]
    for manifest in manifests:
        document = _Document(events)
        events.append(yaml.DocumentStartEvent(explicit=False))
        document.add(manifest, False, "")
        events.append(yaml.DocumentEndEvent(explicit=False))
    events.append(yaml.StreamEndEvent())
    return yaml.emit(events, Dumper=yaml.CDumper, width=1 << 30, allow_unicode=True)


class _Document:
    def __init__(self, events: list[Any]) -> None:
        self.events = events
        self.shared: dict[str, Any] = {}
        self.anchors: Counter[str] = Counter()

    def add(self, data: Any, flow: bool, key: str) -> None:
        events = self.events
        if isinstance(data, str):
            self._text(data)
        elif isinstance(data, dict):
            events.append(yaml.MappingStartEvent(None, None, True, flow_style=flow))
            for name, part in data.items():
                self._text(name)
                self.add(part, flow, name)
            events.append(yaml.MappingEndEvent())
        elif isinstance(data, (list, tuple)):
            events.append(yaml.SequenceStartEvent(None, None, True, flow_style=flow or key == "command"))
            for part in data:
                self.add(part, flow or (key in _ONE_LINE and _is_short(part)), "")
            events.append(yaml.SequenceEndEvent())
        else:
            events.append(yaml.ScalarEvent(None, None, (True, False), "null" if data is None else repr(data).lower()))

    def _text(self, text: str) -> None:
        if isinstance(text, Shared) and text in self.shared:
            first = self.shared[text]
            if not first.anchor:
                name = re.sub(
                    r"\W",
                    "-",
                    (re.findall(r"(?m)^\s*(?:async def|def|class) (\w+)", text) or ["runtime"])[-1],
                    flags=re.ASCII,
                )
                self.anchors[name] += 1
                first.anchor = name if self.anchors[name] == 1 else f"{name}-{self.anchors[name]}"
            self.events.append(yaml.AliasEvent(first.anchor))
            return
        style = (
            "|" if "\n" in text or (len(text) > 60 and "'" in text and not _BARE(text)) else "" if _BARE(text) else "'"
        )
        self.events.append(yaml.ScalarEvent(None, None, (True, True), str(text), style=style))
        if isinstance(text, Shared):
            self.shared[text] = self.events[-1]


def _is_short(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and not isinstance(entry.get("value"), Shared)
        and len(str(entry)) < 110
        and str(entry).count("'") < 14
    )
