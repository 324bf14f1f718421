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
_MAPPING = [yaml.MappingStartEvent(None, None, True, flow_style=flow) for flow in (False, True)]
_SEQUENCE = [yaml.SequenceStartEvent(None, None, True, flow_style=flow) for flow in (False, True)]
_MAPPING_END, _SEQUENCE_END = yaml.MappingEndEvent(), yaml.SequenceEndEvent()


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
        self.scalars: dict[str, Any] = {}  # Most texts repeat, and so can their events.

    def add(self, data: Any, flow: bool, key: str) -> None:
        events, scalars = self.events, self.scalars
        if isinstance(data, dict):
            events.append(_MAPPING[flow])
            for name, part in data.items():
                events.append(scalars.get(name) or self._text(name))
                if type(part) is str:
                    events.append(scalars.get(part) or self._text(part))
                else:
                    self.add(part, flow, name)
            events.append(_MAPPING_END)
        elif isinstance(data, (list, tuple)):
            events.append(_SEQUENCE[flow or key == "command"])
            for part in data:
                self.add(part, flow or (key in _ONE_LINE and _is_short(part)), "")
            events.append(_SEQUENCE_END)
        elif isinstance(data, str):
            events.append(self._shared(data) if isinstance(data, Shared) else self._text(str(data)))
        else:
            events.append(yaml.ScalarEvent(None, None, (True, False), "null" if data is None else repr(data).lower()))

    def _text(self, text: str) -> Any:
        self.scalars[text] = event = _scalar(text)
        return event

    def _shared(self, text: Shared) -> Any:
        if text not in self.shared:
            return self.shared.setdefault(text, _scalar(str(text)))
        first = self.shared[text]
        if not first.anchor:
            defined = re.findall(r"(?m)^\s*(?:async def|def|class) (\w+)", text) or ["code"]
            name = re.sub(r"\W", "-", defined[-1], flags=re.ASCII)
            self.anchors[name] += 1
            first.anchor = name if self.anchors[name] == 1 else f"{name}-{self.anchors[name]}"
        return yaml.AliasEvent(first.anchor)


def _scalar(text: str) -> Any:
    style = "|" if "\n" in text else "" if _BARE(text) else "|" if len(text) > 60 and "'" in text else "'"
    return yaml.ScalarEvent(None, None, (True, True), text, None, None, style)


def _is_short(entry: Any) -> bool:
    """Whether it is a mapping that reads well on one line."""
    if not isinstance(entry, dict):
        return False
    if len(entry) == 2 and "value" in entry:  # Most are, and `str` is slow.
        return type(value := entry["value"]) is str and len(value) < 80 and "'" not in value
    return len(text := str(entry)) < 110 and text.count("'") < 14
