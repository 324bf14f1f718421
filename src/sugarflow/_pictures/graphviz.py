"""A picture as DOT, and as an image through Graphviz."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Iterator

from .._errors import SugarflowError
from .picture import COLOURS, INK, Box, Picture, printable, walk
from .tidying import columns_for, rows_of

_ARROWS = {
    "data": [],
    "order": ["style=dashed"],
    "turn": ['style=dashed color="#8250df" fontcolor="#8250df" label=" next turn" dir=back'],
    "hidden": ["style=invis weight=100"],
}
_FONT = 'fontname="Helvetica,Arial,sans-serif"'


def to_dot(picture: Picture) -> str:
    lines = [
        f"graph [label={_label([picture.title])} labelloc=t rankdir={'LR' if picture.sideways else 'TB'}]",
        f'graph [compound=true nodesep=0.25 ranksep=0.4 pad=0.2 {_FONT} fontsize=14 fontcolor="{INK}"]',
        f'node [shape=box style="rounded,filled" height=0.35 margin="0.15,0.06" {_FONT} fontsize=12 fontcolor="{INK}"]',
        f'edge [color="#6e7781" arrowsize=0.7 {_FONT} fontsize=10]',
        *_boxes(picture.boxes),
        *_arrows(picture),
    ]
    return "digraph workflow {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_image(picture: Picture, kind: str, timeout: float | None = None) -> bytes:
    """`kind` is "svg" or "png"."""
    program = shutil.which("dot")
    if not program:
        raise SugarflowError(
            f"Writing {kind.upper()} needs Graphviz, and its `dot` is not on PATH. Install it, for example with "
            "`apt install graphviz` or `brew install graphviz`. Mermaid and DOT text need nothing."
        )
    try:
        done = subprocess.run(
            [program, f"-T{kind}"], input=to_dot(picture).encode(), capture_output=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SugarflowError(f"Graphviz could not draw the picture: {error}") from None
    if done.returncode:
        raise SugarflowError(f"Graphviz could not draw the picture: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _boxes(boxes: list[Box]) -> Iterator[str]:
    for box in boxes:
        fill, border = COLOURS[box.look]
        shared = f'label={_label(box.lines)} fillcolor="{fill}" color="{border}"'
        if box.inside:
            yield f"subgraph cluster_{box.id} {{"
            yield f'  graph [{shared} style="rounded,filled" labeljust=l fontsize=11 margin=12]'
            yield from (f"  {line}" for line in _boxes(box.inside))
            if box.look == "grid":  # Graphviz keeps a row in order only along edges.
                first_row = box.inside[: columns_for(len(box.inside))]
                yield f"  {{rank=same {' -> '.join(inner.id for inner in first_row)} [style=invis]}}"
            yield "}"
        else:
            yield f"{box.id} [{shared}{' shape=ellipse margin=0.03' * (box.look in ('input', 'output'))}]"


def _arrows(picture: Picture) -> Iterator[str]:
    rows = rows_of(picture)

    def anchor(box: Box, *, last: bool) -> str:
        """An arrow cannot end at a cluster, only at a node in it: the middle one of its first or last row."""
        leaves = [leaf for leaf in walk([box]) if not leaf.inside]
        row = (max if last else min)(rows[leaf] for leaf in leaves)
        leaves = [leaf for leaf in leaves if rows[leaf] == row]
        return leaves[len(leaves) // 2].id

    for tail, head, kind in picture.arrows:
        if kind == "turn":  # Written the other way round, so that the steps keep their order.
            tail, head = head, tail
        ends = [f"{side}=cluster_{box.id}" for side, box in (("ltail", tail), ("lhead", head)) if box.inside]
        settings = " ".join([*_ARROWS[kind], *ends, *["minlen=2"] * bool(ends)])
        yield f"{anchor(tail, last=True)} -> {anchor(head, last=False)}" + f" [{settings}]" * bool(settings)


def _label(lines: list[str]) -> str:
    # Graphviz expands \N and the like even in an HTML label.
    heading, *rest = (html.escape(printable(line)).replace("\\", "\\\\") for line in lines)
    return f"<<b>{heading}</b>" + "".join(f'<br/><font point-size="10">{line}</font>' for line in rest) + ">"
