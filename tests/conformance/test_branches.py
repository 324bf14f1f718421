"""Expressions, conditions, branches and loops mean what Python means."""

import enum
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TypedDict

import pytest
from support import manifest_of, statuses

from sugarflow import Workflow, each, fmt, loop, merge, not_, op, otherwise, when, workflow


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@op
def same(x: int) -> int:
    return x


NAN, INF, BIG = float("nan"), float("inf"), 2**63
SIMPLE = [
    *(
        (str, text, lambda x, other=other: x == other)
        for text in ("eu-west-1", "it's", "1", "")
        for other in (text, "1")
    ),
    (str, "{{x}} $$ \\ é🙂", lambda x: x == "{{x}} $$ \\ é🙂"),
    (str, "x" * 9000, lambda x: x != "x"),
    *((str, text, lambda x: x) for text in ("", "0", "false")),
    *((str | None, value, lambda x: x == None) for value in (None, "null", "")),  # noqa: E711
    *((int | None, value, lambda x: x) for value in (None, 0, -1)),
    *((int, value, lambda x: x > 10_000) for value in (10_000, 10_001, BIG, -BIG, 10**400, -(10**400))),
    *((int, value, lambda x: x % 3 == 2) for value in (-7, 7, -1)),
    *((int, value, lambda x: (x // -2 == 3) | (x * 2 - 1 < -14)) for value in (-7, -6, -8, 6)),
    *((float, value, lambda x: x < 1e-05) for value in (2e-05, 1e-06, NAN, -INF, 0)),
    *((float, value, lambda x: x != 1) for value in (1.0, NAN)),
    *((float, value, not_) for value in (0.0, NAN)),
    *((bool, value, lambda x: not_(x) & (x != True)) for value in (True, False)),  # noqa: E712
    *((list[int], value, lambda x: x) for value in ([], [0])),
    *((Size, value, lambda x: x == Size.LARGE) for value in Size),
]
NEEDS_PYTHON = [
    *((int, value, lambda x: x == BIG + 1) for value in (BIG, BIG + 1)),
    *((int, value, lambda x: x % 2 == 1) for value in (BIG, BIG + 1)),
    (str, "b", lambda x: x > "a"),
    (Level, Level.HIGH, lambda x: x > 1),
    (date, date(2024, 3, 1), lambda x: (x - timedelta(days=1)).day == 29),
    (dict[str, list[int]], {"a": [1, 2]}, lambda x: x["a"][-1] == 2),
]


@pytest.mark.parametrize("cases", [SIMPLE, NEEDS_PYTHON], ids=["simple", "hard"])
def test_conditions_decide_as_python_would(backend, cases):
    with Workflow("conditions") as wf:
        same(0)
        for at, (annotation, _, condition) in enumerate(cases):
            with when(condition(wf.input(f"x{at}", annotation))):
                wf.output(f"y{at}", True)
            with otherwise():
                wf.output(f"y{at}", False)
    run = backend.run(wf, {f"x{at}": value for at, (_, value, _) in enumerate(cases)})
    assert dict(run.outputs) == {f"y{at}": bool(condition(value)) for at, (_, value, condition) in enumerate(cases)}
    assert not backend.has_a_pod_a_step or cases is NEEDS_PYTHON or len(backend.pods(run)) == 1


@dataclass
class Stats:
    rows: int
    name: str
    day: date


@op
def stats() -> Stats:
    return Stats(-7, "it's", date(2024, 1, 31))


@op
def write(text: str) -> Path:
    Path("note.txt").write_text(text)
    return Path("note.txt")


@op
def shown(values: list[object]) -> str:
    return repr(values)


def expressions(s, file):
    return [
        *(s.rows % 3, s.rows // 2, s.rows / 2, -s.rows, abs(s.rows), 2**s.rows, s.rows * 1.0, 10 - s.rows - 1),
        *(s.name + "!", s.name[1:3], s.name * 2),
        *(s.day + timedelta(days=30), s.day.month, (s.rows < 0) & (s.name != ""), file.suffix),
        fmt("{} rows {0!r:>{width}} {s.day:%b} {{x}}".replace("{0", "{n"), s.rows, n=s.name, width=8, s=s),
        {"nested": (s.rows, [s.name])},
    ]


def test_expressions_cost_no_pod_as_arguments(backend):
    with Workflow("expressions") as wf:
        wf.output("result", shown(expressions(stats(), write("x"))))
    run = backend.run(wf)
    assert run.result == repr(expressions(stats(), Path("note.txt")))
    assert not backend.has_a_pod_a_step or len(backend.pods(run)) == 3


def test_an_error_in_an_expression_fails_the_step_that_reads_it(backend):
    with Workflow("by-zero") as wf:
        zero = same(0)
        same(1 // zero)
        with when(1 / zero > 1):
            same(2)
    failures = backend.fail(wf).failures
    assert sorted(failure[:2] for failure in failures) == [
        ("same-2", "ZeroDivisionError"),
        ("when", "ZeroDivisionError"),
    ]


@op
def read(file: Path) -> str:
    return file.read_text()


@workflow
def route(x: int) -> {"file": Path, "text": str, "first": int, "shifted": int}:  # noqa: F821
    size = same(x)
    with when(size > 10):
        big = write("big")
        with when(size > 100):
            huge = same.options(name="huge")(1000)
            each(same, [1, 2])
            loop(same, 1, until=lambda n: n > 0, limit=2)
        shifted = size + 1
    with when(size > 5):
        medium = write.options(name="medium")("medium")
    with otherwise():
        small = write.options(name="small")("small")
    file = merge(big, medium, small)
    return {"file": file, "text": read(file), "first": merge(huge, default=-1), "shifted": merge(shifted, default=0)}


@pytest.mark.parametrize(
    ("x", "text", "shifted", "skipped"),
    [
        (20, "big", 21, {"huge", "same-2", "same-3", "small"}),
        (0, "small", 0, {"write", "huge", "same-2", "same-3", "medium"}),
    ],
)
def test_merge_gives_the_first_that_ran_and_the_rest_is_skipped(backend, x, text, shifted, skipped):
    run = backend.run(route, {"x": x})
    assert {**run.result, "file": run.result["file"].read_text()} == {
        "file": text,
        "text": text,
        "first": -1,
        "shifted": shifted,
    }
    assert {path for path, status in statuses(run).items() if status == "Skipped"} == skipped
    assert not backend.has_a_pod_a_step or len(backend.pods(run)) == sum(
        status == "Succeeded" for status in statuses(run).values()
    )


@op
def stamp(draft: Path, mark: str) -> Path:
    draft.write_text(draft.read_text() + mark)
    return draft


@workflow
def optional_stages(wanted: int) -> list[str]:
    draft = write("start")
    for at, mark in enumerate((" {{a}}", " $$b", " 'c'", " d")):
        with when(wanted != at), when(wanted > 0):
            stamped = stamp(draft, mark)
        draft = merge(stamped, default=draft)
    return each(lambda mark: read(stamp(draft, mark)), ["!"])


def test_optional_stages_pass_on_the_last_file_that_was_made(backend):
    assert backend.run(optional_stages, {"wanted": 3}).result == ["start {{a}} $$b 'c'!"]


def test_a_step_loads_only_the_file_that_a_merge_picks():
    (template,) = (it for it in manifest_of(optional_stages)["spec"]["templates"] if it["name"] == "stamp")
    assert [it["name"] for it in template["inputs"]["artifacts"] if it["name"].startswith("draft")] == ["draft-0"]


@pytest.mark.parametrize(("loud", "greeting"), [(True, "hi {{x}}!"), (False, "hi")])
def test_a_text_formatted_from_plain_values_belongs_to_its_branch(backend, loud, greeting):
    with Workflow("plain-fmt") as wf:
        with when(wf.input("loud", bool)):
            shouted = fmt("{}!", "hi {{x}}")
        wf.output("result", read(write(merge(shouted, default="hi"))))
    assert backend.run(wf, {"loud": loud}).result == greeting


def test_a_merge_of_which_nothing_ran_fails(backend):
    with Workflow("no-branch") as wf:
        with when(wf.input("flag", bool, default=False)):
            value = same(1)
        wf.output("value", merge(value))
    error = backend.fail(wf)
    assert (error.step, error.failures[0].message) == ("value", "no branch of merge() ran")


class State(TypedDict):
    turns: int
    log: Path
    seed: Path


@op
def extend(log: Path, numbers: list[int]) -> Path:
    log.write_text(log.read_text() + str(numbers))
    return log


def test_a_loop_carries_values_and_files_through_maps_and_branches(backend):
    def turn(state):
        with when(state["turns"] != 1):
            longer = extend(state["log"], same.map([state["turns"], outer]))
        return {"turns": state["turns"] + 1, "log": merge(longer, default=state["log"]), "seed": state["seed"]}

    Path("seed.txt").write_text("seed ")
    with Workflow("loop") as wf:
        outer = same(9)
        first: State = {"turns": 0, "log": Path("seed.txt"), "seed": Path("seed.txt")}
        wf.output("result", loop(turn, first, until=lambda state: state["turns"] >= 3, limit=5))
    run = backend.run(wf)
    assert [run.result["turns"], run.result["log"].read_text(), run.result["seed"].read_text()] == [
        3,
        "seed [0, 9][2, 9]",
        "seed ",
    ]
    assert (run.steps["turn/2/same/1"].status, run.steps["turn/1/extend"].status) == ("Succeeded", "Skipped")
    assert not backend.has_a_pod_a_step or len(backend.pods(run)) == 1 + 2 * 3


@op
def halve(n: int) -> int:
    return n // 2


def test_loops_inside_a_map_gather_their_files(backend):
    def shrink(start):
        def turn(state):
            return halve(state[0]), write(fmt("was {}", state[0]))

        return loop(turn, (start, blank), until=lambda state: state[0] < 2, limit=4)[1]

    with Workflow("loop-in-map") as wf:
        blank = write("")
        wf.output("result", each(shrink, [1, 5]))
    assert [file.read_text() for file in backend.run(wf).result] == ["was 1", "was 2"]


def test_reaching_the_limit_fails_the_run(backend):
    with Workflow("endless") as wf:
        same(loop(halve, 100, until=lambda n: n < 0, limit=2))
    error = backend.fail(wf)
    assert error.failures == [("halve", "LimitError", "the loop reached its limit of 2 turns before `until` held")]
    assert statuses(error.run) == {"halve/0": "Succeeded", "halve/1": "Succeeded", "halve": "Failed", "same": "Skipped"}


@pytest.mark.slow
def test_150_turns(backend):
    def turn(state):
        count, total = state
        with when(count % 70 == 0):  # A pod in every turn would take the cluster a quarter of an hour.
            more = same(total + count)
        return count + 1, merge(more, default=total)

    with Workflow("long-loop") as wf:
        wf.output("result", loop(turn, (0, 1), until=lambda state: state[0] == 150, limit=150))
    assert backend.run(wf).result == (150, 211)
