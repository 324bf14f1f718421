"""Data as the text of an Argo parameter. See docs/architecture.md.

A small value is its JSON. One that needs the artifact store is wrapped in an envelope,
`{"@at":"<key>","@":<data>}`, and Argo loads what lies under each such key.
"""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache
from typing import Any, Iterable, Mapping

from .blobs import Blobs
from .data import Data, tag_of
from .plan import Expr, path_of, pod_count, share

MARK = '{"@at":"'
ALWAYS_INLINE = 80  # So that Argo can compare short values.
MAX_INLINE = 100_000  # A pod's whole template must stay under 128 KiB.
_UNSAFE = "[\x7f-\x9f\u2028\u2029\ud800-\U0010ffff$]|(?<=[{])[{]"
_dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def to_text(data: Data) -> str:
    """JSON that neither Argo nor Kubernetes changes. What they would expand only ever occurs inside strings."""
    text = _dumps(data)
    if text.isascii():
        return text.replace("$", "\\u0024").replace("\x7f", "\\u007f").replace("{" * 2, "\\u007b" * 2)
    return re.sub(_UNSAFE, lambda m: json.dumps(m[0])[1:-1] if m[0] > "~" else f"\\u{ord(m[0]):04x}", text)


def from_text(text: str) -> Data:
    return json.loads(text, object_hook=_unwrap if '"@' in text else None)


def _unwrap(data: dict[str, Data]) -> Data:
    if "@path" in data:
        return path_of(data["@path"][0], index_of(data["@path"][1]))
    return data.get("@", data)


def expression_of(text: str) -> Expr:
    """A parameter holds a value, or "=" and an expression."""
    return from_text(text[1:]) if text.startswith("=") else ["lit", from_text(text)]


def value_of(text: str, blobs: Blobs) -> Data:
    from .expressions import Evaluator, Variables

    return Evaluator(blobs).evaluate(expression_of(text), Variables())


def keys_in(text: str) -> list[str]:
    return [part.partition('"')[0] for part in text.split(MARK)[1:]]


def index_of(text: str) -> tuple[int, ...]:
    """The numbers in "/3/0of4": turn 3, and the first of four pods."""
    return tuple(int(part.partition("of")[0]) for part in text.split("/")[1:])


def parameter_names(names: Iterable[str]) -> Mapping[str, str]:
    """Names that Argo accepts. Those of sugarflow's own parameters start with "sf-"."""
    return _parameter_names(*names)


@lru_cache(1024)
def _parameter_names(*names: str) -> Mapping[str, str]:
    valid = r"(?!sf-)[a-zA-Z_][-\w]{0,62}"
    return {name: name if re.fullmatch(valid, name, re.ASCII) else f"sf-{at}" for at, name in enumerate(names)}


def cost(text: str) -> int:
    """The bytes that a text takes once Argo has quoted it."""
    return len(text.encode()) + text.count('"') + text.count("\\") + 5 * sum(map(text.count, "<>&"))


def facts_of(data: Data, blobs: Blobs) -> dict[str, Any]:
    """What an envelope tells Argo's expressions of a value that they cannot read."""
    if type(data) is list:
        return {"len": blobs.length(data)}
    return {"@number": data["@number"]} if tag_of(data) == "@number" else {}


class Packer:
    """Packs values for the store key `key`. `files` then says what belongs under it."""

    def __init__(self, blobs: Blobs, key: str, budget: int) -> None:
        self.blobs, self.key, self.budget = blobs, key, max(budget, ALWAYS_INLINE)
        self.files: dict[str, str] = {}

    def value(self, data: Data, batch: int | None = None) -> str:
        """With `batch`, a list is laid out so that each pod of a map can load its own share."""
        data = self.blobs.load(data)
        if type(data) is list and '{"@items"' in _dumps(data[:1]):
            data = self._inline_if_small(data)
        facts = facts_of(data, self.blobs)
        if self._fits(data) and not self.blobs.named_in(data):
            return to_text(data)
        if batch is None or type(data) is not list:
            return to_text(self._envelope("", data if self._fits(data) else self.blobs.put_value(data), facts))
        pods, whole, inline = pod_count(facts["len"], batch), [], self._fits(data) and facts["len"] == len(data)
        items = self.blobs.items(data)
        for pod in range(pods):
            part = (next(items) for _ in range(*share(pod, pods, facts["len"])))
            stored = list(part) if inline else self.blobs.put_items(part)
            self._envelope(f"/items/{pod}of{pods}", stored, {})
            whole += stored
        index: Data = whole
        if not self._fits(whole):
            stored = self.blobs.put_value(whole)
            self.include([stored["@stored"]], "/list")
            index = {"@at": self.key + "/list", "@": stored}
        return to_text({"@at": self.key + "/items", "by": pods, **facts, "@": index})

    def items(self, items: list[Data]) -> str:
        """A pod's share of a gathered list. With its final comma it is not JSON, so Argo leaves it as it is."""
        items = self._inline_if_small(items)
        if not self._fits(items):
            single = len(items) == 1 and tag_of(items[0]) != "@items"
            items = [self.blobs.put_value(items[0])] if single else self.blobs.put_items(self.blobs.items(items))
        if self.blobs.named_in(items):
            items = [{**self._envelope("", items, {}), "@": items[0]}, *items[1:]]
        return to_text(items)[1:-1] + ","

    def _inline_if_small(self, items: list[Data]) -> list[Data]:
        sizes = (os.path.getsize(self.blobs.path(item["@items"][0])) for item in items if tag_of(item) == "@items")
        return list(self.blobs.items(items)) if sum(sizes) <= self.budget else items

    def _fits(self, data: Data) -> bool:
        single = data[0] if type(data) is list and len(data) == 1 else data
        if type(single) in (int, float) or tag_of(single) == "@enum":  # Argo compares these.
            return True
        text = _dumps(data)
        return len(text) <= self.budget and cost(to_text(data)) <= self.budget

    def _envelope(self, folder: str, data: Data, facts: dict[str, Any]) -> Data:
        self.include(self.blobs.named_in(data), folder)
        return {"@at": self.key + folder, **facts, "@": data}

    def include(self, digests: Iterable[str], folder: str = "") -> None:
        for key in digests:
            path = self.blobs.path(key)
            self.files[f"{folder}/{key}/{os.path.basename(path)}"[1:]] = path
