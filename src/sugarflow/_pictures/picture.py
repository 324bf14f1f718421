"""A picture as boxes, frames and arrows, in no format yet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .._runtime.declaring import NamedTuple

# Fill and border, by a box's kind or status.
COLOURS = {
    "step": ("#ffffff", "#57606a"),
    "input": ("#eef1f4", "#8c959f"),
    "output": ("#dfe4ea", "#57606a"),
    "branch": ("#fffbea", "#d4b95e"),
    "map": ("#eff6ff", "#86b0e6"),
    "loop": ("#f7f1ff", "#b599e0"),
    "cleanup": ("#edfafa", "#79bcbc"),
    "workflow": ("#f6f8fa", "#afb8c1"),
    "grid": ("#fcfcfc", "#d0d7de"),
    "Succeeded": ("#d3f5dc", "#1a7f37"),
    "Failed": ("#ffd7d5", "#cf222e"),
    "Caught": ("#ffe5bd", "#bc4c00"),
    "Running": ("#c8e6ff", "#0969da"),
    "Pending": ("#ffffff", "#8c959f"),
    "Skipped": ("#eef0f2", "#c0c7cf"),
}
INK = "#1f2328"


@dataclass(eq=False)
class Box:
    """With boxes inside, it is a frame. The first line is its heading."""

    id: str
    look: str
    lines: list[str]
    inside: list[Box] = field(default_factory=list)


class Arrow(NamedTuple):
    tail: Box
    head: Box
    kind: str  # An outline's link, or "hidden" for one that only places boxes.


@dataclass
class Picture:
    title: str
    boxes: list[Box]
    arrows: list[Arrow]
    sideways: bool = False


def walk(boxes: list[Box]) -> Iterator[Box]:
    for box in boxes:
        yield box
        yield from walk(box.inside)


def printable(text: str) -> str:
    """Neither XML nor Mermaid can hold every character."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
