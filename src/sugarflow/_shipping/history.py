"""The code that a notebook has run, from IPython's record of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .statements import Source, source_of


def cells_that_ran(names: Mapping[str, Any]) -> list[Source | None]:
    """A cell that failed counts up to the statement that raised. Only recent IPythons record failures."""
    failures = getattr(names["get_ipython"]().history_manager, "exceptions", {})
    cells: list[Source | None] = []
    for number, text in enumerate(names["In"]):
        with suppress(SyntaxError):  # It never ran.
            source = source_of(f"In [{number}]", text)
            report = re.sub(r"\x1b\[[\d;]*m", "", "".join(failures.get(number, {}).get("traceback", ())))
            if failed := re.findall(rf"In ?\[{number}\](?:, line |:)(\d+)", report):
                first = next((it.line for it in source.statements if (it.node.end_lineno or 0) >= int(failed[0])), 1)
                source = source_of(source.file, "".join(source.lines[: first - 1]))
            cells.append(source)
    return cells
