"""A picture as a Mermaid flowchart."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from .picture import COLOURS, INK, Box, Picture, printable, walk

_ARROWS = {"data": "-->", "order": "-.->", "turn": "-. next turn .->", "hidden": "~~~"}
# All that Mermaid could read as syntax, HTML or Markdown. It finds "direction TB" even between quotes.
_SPECIAL = re.compile(r"[^\w ,.=/'()+…-]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=direction) |(?<=www)\.|(?<=\d)[.)](?= )")
_CONFIG = "config: {flowchart: {wrappingWidth: 400}}"
_ENTITIES = {"<": "lt", ">": "gt", '"': "quot", "&": "amp"}


def to_mermaid(picture: Picture) -> str:
    title = json.dumps(printable(picture.title), ensure_ascii=False)
    lines = [*_boxes(picture.boxes), *(f"{tail.id} {_ARROWS[kind]} {head.id}" for tail, head, kind in picture.arrows)]
    by_look = defaultdict(list)
    for box in walk(picture.boxes):
        by_look[box.look].append(box.id)
    for look, ids in by_look.items():
        fill, border = COLOURS[look]
        lines += [f"classDef sf_{look} fill:{fill},stroke:{border},color:{INK}", f"class {','.join(ids)} sf_{look}"]
    head = f"---\ntitle: {title}\n{_CONFIG}\n---\nflowchart {'LR' if picture.sideways else 'TB'}\n"
    return head + "".join(f"  {line}\n" for line in lines)


def _boxes(boxes: list[Box]) -> Iterator[str]:
    for box in boxes:
        lines = list(map(_escaped, box.lines))
        if box.inside:
            # Mermaid leaves room for only one line above a group's boxes.
            yield f'subgraph {box.id} ["{", ".join(lines)}"]'
            yield from (f"  {line}" for line in _boxes(box.inside))
            yield "end"
        else:
            label = f'"{"<br>".join(lines)}"'
            yield f"{box.id}([{label}])" if box.look in ("input", "output") else f"{box.id}[{label}]"


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"#{_ENTITIES.get(found[0], ord(found[0]))};", printable(text))
