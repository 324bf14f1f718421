"""Workflows and runs as pictures."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._runtime.blobs import Blobs
from .formulas import shortened
from .outline import TOP, Outline, Part, outline_of
from .picture import Arrow, Box, Picture
from .tallies import Tallies, Tally
from .tidying import tidy

if TYPE_CHECKING:
    from .._run import Run


class _NoBlobs(Blobs):
    """A picture needs no file's content, so none is read."""

    def put(self, name: str, write: Callable[[Any], object]) -> str:
        return "0" * 32


def draw_workflow(workflow: Any) -> Picture:
    """Raises WorkflowError if it has problems."""
    plan, _ = workflow._checked(shipping=False).plan(_NoBlobs(""))
    outline = outline_of(plan)
    return _picture(outline["name"], outline, _boxes(outline))


def draw_run(run: Run[Any]) -> Picture:
    status = run.status
    ended = status in ("Succeeded", "Failed")
    tallies = Tallies(run._records(), status=status)
    calls, stored = tallies.calls(), run._backend.outline()
    outline = _with_other_steps(stored, calls) if stored else _from_times(run.name, calls)
    boxes = _boxes(outline)
    for part, box in zip(outline["parts"], boxes, strict=True):
        tally = calls.get(part["path"])
        if part["kind"] == "step" and tally:
            box.look = tally.status
            box.lines += _lines(tally, repeated="*" in part["path"])
        elif part["kind"] == "step":
            reason = _why_no_record(part, outline, calls, tallies.items) or ("not run" if ended else "waiting")
            box.look = "Pending" if reason in ("waiting", "no record yet") else "Skipped"
            box.lines.append(reason)
        elif tally and tally.status != "Skipped":  # A loop at its limit, or a pod that stands for all its steps.
            box.look = "Failed" if tally.counts["Failed"] else box.look
            box.lines += _lines(tally, repeated=False)
    return _picture(f"{run.name}: {status}" + ("" if stored else " (order taken from times)"), outline, boxes)


def _lines(tally: Tally, *, repeated: bool) -> list[str]:
    if repeated and tally.status != "Skipped":
        lines = [tally.items(), ", ".join(tally.effort())]
    else:
        lines = [", ".join([tally.status.lower(), *tally.effort()])]
    return list(filter(None, [*lines, shortened(tally.fault, 48)]))


def _boxes(outline: Outline) -> list[Box]:
    return [
        Box(f"n{number}", part["kind"], [part["name"], *filter(None, part["note"].split("\n"))])
        for number, part in enumerate(outline["parts"])
    ]


def _picture(title: str, outline: Outline, boxes: list[Box]) -> Picture:
    picture = Picture(title, [], [Arrow(boxes[tail], boxes[head], kind) for tail, head, kind in outline["edges"]])
    for part, box in zip(outline["parts"], boxes, strict=True):
        (picture.boxes if part["within"] == TOP else boxes[part["within"]].inside).append(box)
    return tidy(picture)


def _why_no_record(part: Part, outline: Outline, calls: dict[str, Tally], items: dict[str, int]) -> str:
    """What the groups around a step say of it."""
    while part["within"] != TOP:
        part = outline["parts"][part["within"]]
        if tally := calls.get(part["path"]):
            return {"Skipped": "skipped", "Failed": ""}.get(tally.status, "no record yet")
        if items.get(part["path"]) == 0:
            return "no items"
    return ""


def _with_other_steps(outline: Outline, calls: dict[str, Tally]) -> Outline:
    """Failures can have a path that is no call's, such as that of a loop's `until`."""
    known = {part["path"]: number for number, part in enumerate(outline["parts"]) if part["path"]}
    others = []
    for path, tally in calls.items():
        if path not in known and tally.counts["Failed"]:
            group, _, name = path.removesuffix("/*").rpartition("/")
            others.append(_step(name, path, known.get(group.removesuffix("/*"), TOP)))
    return {**outline, "parts": [*outline["parts"], *others]}


def _from_times(name: str, tallies: dict[str, Tally]) -> Outline:
    """For a run that has no outline: a step follows the last ones that had finished when it started."""
    calls = sorted(tallies.items(), key=lambda call: (call[1].started, call[1].finished))
    outline: Outline = {"name": name, "parts": [_step(path, path, TOP) for path, _ in calls], "edges": []}
    for number, (_, tally) in enumerate(calls):
        before = {at: other for at, (_, other) in enumerate(calls[:number]) if _precedes(other, tally)}
        latest = max((other.started for other in before.values()), default=0)
        outline["edges"] += [(at, number, "order") for at, other in before.items() if other.finished >= latest]
    return outline


def _precedes(one: Tally, other: Tally) -> bool:
    return 0 < one.finished <= other.started < float("inf")


def _step(name: str, path: str, within: int) -> Part:
    return {"kind": "step", "within": within, "name": name, "note": "", "path": path}
