"""Keeps a picture readable: fewer arrows, grids for wide fan-outs, and the direction that fits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import isqrt

from .picture import Arrow, Box, Picture, walk

_FEW_ARROWS = 40  # Up to here, every flow of data has its own.
_WIDEST_ROW = 10
_HORIZON = 4096  # Keeps memory linear in the size of the graph.

_End = tuple[Box, bool]  # A box's start, or with True its finish.


def tidy(picture: Picture) -> Picture:
    picture.arrows = _without_implied(picture)
    for boxes in [picture.boxes, *(box.inside for box in walk(picture.boxes) if len(box.inside) > _WIDEST_ROW)]:
        _make_grids(picture, boxes)
    picture.arrows = _without_doubles(picture)
    rows = Counter(row for box, row in rows_of(picture).items() if not box.inside)
    picture.sideways = max(rows.values(), default=0) > _WIDEST_ROW
    return picture


def rows_of(picture: Picture) -> dict[Box, int]:
    """How many boxes come before each, on the longest way to it."""
    following = _following(picture)
    rows = dict.fromkeys(following, 0)
    for (box, is_finish), later in following.items():
        for end in later:
            rows[end] = max(rows[end], rows[box, is_finish] + (end == (box, True)))
    return {box: row for (box, is_finish), row in rows.items() if not is_finish}


def columns_for(count: int) -> int:
    return min(isqrt(count) + 1, _WIDEST_ROW)


def _following(picture: Picture) -> dict[_End, list[_End]]:
    """What comes right after each start and finish, in an order in which they can happen."""

    def ends(boxes: list[Box], around: list[_End]) -> Iterator[tuple[_End, list[_End]]]:
        for box in boxes:
            yield (box, False), [(inner, False) for inner in box.inside] or [(box, True)]
            yield from ends(box.inside, [(box, True)])
            yield (box, True), list(around)

    following = dict(ends(picture.boxes, []))
    for tail, head, kind in picture.arrows:
        if kind != "turn":
            following[tail, True].append((head, False))
    return following


def _without_implied(picture: Picture) -> list[Arrow]:
    following = _following(picture)
    # Bit n stands for the end n places on. An arrow that is longer than the horizon just stays.
    at, horizon = {end: number for number, end in enumerate(following)}, (1 << _HORIZON) - 1
    reached = dict.fromkeys(following, 0)
    indirectly = dict.fromkeys(following, 0)
    for end in reversed(following):
        for later in following[end]:
            if 0 < (distance := at[later] - at[end]) < _HORIZON:
                indirectly[end] |= reached[later] << distance & horizon
                reached[end] |= (reached[later] | 1) << distance & horizon
    needless = ("order", "data") if len(picture.arrows) > _FEW_ARROWS else ("order",)
    return [
        Arrow(tail, head, kind)
        for tail, head, kind in picture.arrows
        if kind not in needless
        or head.look == "output"
        or not indirectly[tail, True] >> abs(at[head, False] - at[tail, True]) & 1
    ]


def _without_doubles(picture: Picture) -> list[Arrow]:
    """An arrow to a frame stands for those to its boxes, and none leads from a box to its own frame."""
    covered: set[tuple[Box, Box]] = set()
    for tail, head, _ in picture.arrows:
        inside = list(walk(head.inside))
        covered.update((tail, box) for box in inside)
        if inside and (tail is head or tail in inside):
            covered.add((tail, head))
    return [arrow for arrow in picture.arrows if arrow[:2] not in covered]


def _make_grids(picture: Picture, boxes: list[Box]) -> None:
    """Many boxes with the same arrows go in one frame, which takes over those arrows."""
    links: dict[Box, set[tuple[str, Box, str]]] = defaultdict(set)
    for tail, head, kind in picture.arrows:
        links[tail].add(("to", head, kind))
        links[head].add(("from", tail, kind))
    alike: dict[object, list[Box]] = defaultdict(list)
    for box in boxes:
        if not box.inside and box.look not in ("input", "output"):
            alike[frozenset(links[box])].append(box)
    frames: dict[Box, Box] = {}
    hidden = []
    for members in (members for members in alike.values() if len(members) > _WIDEST_ROW):
        frame = Box(f"grid_{members[0].id}", "grid", [f"{len(members)} steps side by side"], members)
        frames.update(dict.fromkeys(members, frame))
        columns = columns_for(len(members))
        hidden += [Arrow(above, below, "hidden") for above, below in zip(members, members[columns:], strict=False)]
    boxes[:] = dict.fromkeys(frames.get(box, box) for box in boxes)
    moved = (Arrow(frames.get(tail, tail), frames.get(head, head), kind) for tail, head, kind in picture.arrows)
    picture.arrows = [*dict.fromkeys(moved), *hidden]
