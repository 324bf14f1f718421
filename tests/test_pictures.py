"""`sugarflow graph`, and what Jupyter shows."""

import re
from pathlib import Path
from typing import TypedDict
from xml.etree import ElementTree

import pytest
from jupyter_client.manager import run_kernel
from support import LocalBackend, command, eventually, kubectl, sugarflow, tool, write

from sugarflow import (
    Retry,
    RunFailed,
    Workflow,
    argo_range,
    catch,
    cleanup,
    context,
    each,
    loop,
    merge,
    not_,
    op,
    otherwise,
    when,
    workflow,
)


class Score(TypedDict):
    best: float
    tags: list[str]


@op
def numbers(size: int) -> list[int]:
    return list(range(size))


@op
def total(values: list[int]) -> int:
    return sum(values)


@op
def halve(n: int) -> int:
    return n // 2


@op
def keep(n: int) -> int:
    return n


@op
def add(a: int, b: int) -> int:
    return a + b


@op
def score() -> Score:
    return {"best": 0.5, "tags": []}


@op
def notify() -> None: ...


@op
def size_of(file: Path, token: str) -> int:
    return file.stat().st_size


@op
def invert(n: int) -> int:
    if not n:
        raise ValueError("zero")
    return 12 // n


@op(retry=Retry(1, backoff=0))
def flaky(n: int) -> int:
    if context().attempt == 1:
        raise OSError("not yet")
    return n


@op
def wait_for(file: str) -> int:
    import time

    while not Path(file).exists():
        time.sleep(0.02)
    return 1


@workflow
def report(n: int) -> int:
    return add(halve(n), 1)


@workflow(on_exit=notify.options(name="goodbye"))
def survey(size: int = 20) -> int:
    whole = total(keep.map(numbers(size)))
    with when(whole > 100):
        small = loop(halve, whole, until=lambda n: n < 50, limit=9)
    with otherwise():
        same = keep.options(name="same")(whole)
    with cleanup(notify):
        return report(merge(small, same))


class Chart:
    """A Mermaid flowchart, by the first line of each label. A name in a group comes after the group's and " / "."""

    def __init__(self, text):
        self.text, self.details, self.arrows = text, {}, set()
        names, groups = {}, []
        for line in map(str.strip, text.splitlines()):
            if found := re.fullmatch(r'(subgraph )?(\w+) ?\(?\["(.*)"\]\)?', line):
                name, *details = map(self.unescaped, found[3].split("<br>"))
                names[found[2]] = name
                self.details[" / ".join([*groups, name])] = "; ".join(details)
                groups += [name] if found[1] else []
            elif line == "end":
                groups.pop()
            elif found := re.fullmatch(r"(\w+) (-.*>) (\w+)", line):
                self.arrows.add(f"{names[found[1]]} {found[2]} {names[found[3]]}")

    @staticmethod
    def unescaped(text):
        named = {"lt": "<", "gt": ">", "quot": '"', "amp": "&"}
        return re.sub(r"#(\w+);", lambda found: named.get(found[1]) or chr(int(found[1])), text)


@pytest.fixture
def chart(monkeypatch):
    """What a notebook shows where there is no Graphviz."""

    def chart(shown):
        with monkeypatch.context() as patch:
            patch.setenv("PATH", "")
            return Chart(shown._repr_mimebundle_()["text/vnd.mermaid"])

    return chart


def failed_run(wf):
    with pytest.raises(RunFailed) as caught:
        wf.run()
    return caught.value.run


def texts_in(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_groups_and_arrows():
    drawn = Chart(sugarflow("graph", f"{__file__}:survey").stdout)
    assert {
        "map, over numbers / keep",
        "when total > 100 / loop, until halve < 50, at most 9 turns / halve",
        "otherwise / same",
        "with cleanup / report / add",
        "with cleanup / notify",
    } < set(drawn.details)
    assert drawn.arrows == {
        "size --> numbers",
        "numbers --> keep",
        "keep --> total",
        "total --> when total > 100",
        "total --> otherwise",
        "halve -. next turn .-> halve",
        "halve --> halve",
        "same --> halve",
        "halve --> add",
        "report -.-> notify",
        "with cleanup -.-> goodbye",
        "add --> result",
    }


def test_order_is_drawn_only_where_nothing_implies_it(chart):
    with Workflow("order") as wf:
        first = keep(1)
        second = halve(first)
        third = add.options(after=[first])(first, second)
        notify.options(after=[first, third])()
    assert chart(wf).arrows == {"keep --> halve", "keep --> add", "halve --> add", "add -.-> notify"}


def test_a_map_over_a_count_and_a_map_in_a_loop(chart):
    def turn(values: list[int]) -> list[int]:
        return keep.map(halve.map(values))

    with Workflow("nested") as wf:
        counted = each(lambda _: add(1, 2), argo_range(total([2])))
        loop(turn, counted, until=lambda values: values[0] == 0, limit=5)
    assert chart(wf).arrows == {
        "total --> map each, over total",
        "add --> halve",
        "halve --> keep",
        "keep -. next turn .-> halve",
    }


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (lambda n, it: (n + 1) * 2 >= -n, "(n + 1) * 2 >= -n"),
        (lambda n, it: (it["best"] > 0.9) & not_(n == 3), "(score.best > 0.9) & (not n == 3)"),
        (lambda n, it: it["tags"][0] != "draft", "score.tags[0] != 'draft'"),
        (lambda n, it: it["tags"][n] == "long " * 9, "score.tags[n] == …"),
        (lambda n, it: catch(keep)(n).ok, "keep.ok"),
    ],
)
def test_conditions_read_like_python(chart, condition, text):
    with Workflow("conditions") as wf, when(condition(wf.input("n", int), score())):
        notify()
    assert f"when {text} / notify" in chart(wf).details


@pytest.mark.parametrize(
    "text", ['"]; <b>&lt;</b>', "\\N `a` **b** $$c$$", "direction TB %%{#35;}", "训练\x00\n\ud800"]
)
def test_text_stays_text(chart, text):
    tool("dot")
    with Workflow("text") as wf, when(wf.input("word", str) == text):
        notify()
    title = f"when word == {text!r}"
    assert title in texts_in(wf._repr_mimebundle_()["image/svg+xml"])
    assert title in chart(wf).details
    assert not re.search(r"<b>|[`*$%\\]|direction TB", chart(wf).text)


def test_arguments_are_not_shown_or_kept_and_files_are_not_read(chart, monkeypatch):
    with Workflow("private") as wf:
        size_of(write("data.txt", "x"), "hunter2")
    assert "hunter2" not in Path(".sugarflow/runs", wf.run().name, "outline.json").read_text()
    monkeypatch.setattr("sugarflow._runtime.files.copy_file", pytest.fail)
    assert list(chart(wf).details) == ["size_of"]


def test_a_wide_fan_out_is_a_grid(chart):
    with Workflow("wide") as wf:
        first = halve(1)
        total([add(first, n) for n in range(198)])
    drawn = chart(wf)
    assert drawn.arrows == {"halve --> 198 steps side by side", "198 steps side by side --> total"}
    assert len(drawn.details) == 201
    assert "flowchart TB" in drawn.text


def test_many_chains_go_sideways_without_implied_arrows(chart):
    with Workflow("chains") as wf:
        first = halve(1)
        total([add(keep(first + n), first) for n in range(30)])
    drawn = chart(wf)
    assert "flowchart LR" in drawn.text
    assert len(drawn.arrows) == 90


def test_a_run_shows_status_time_and_attempts(unfused):
    with Workflow("pictured") as wf:
        whole = flaky(4)
        catch(invert).map([0, 1, 2])
        with when(whole > 100):
            halve.map([1, 2])
        keep(invert.options(name="broken")(whole - 4))
    drawn = Chart(sugarflow("graph", unfused.fail(wf).run.name).stdout)
    assert ": Failed" in drawn.text
    assert {name: re.sub(r"[\d.]+m?s\b|\d+m\d+s", "TIME", it) for name, it in drawn.details.items() if it} == {
        "flaky": "succeeded, TIME, 1 retry",
        "map / invert": "may fail; 2 of 3 succeeded, 1 caught; TIME; ValueError: zero",
        "when flaky > 100 / map / halve": "skipped",
        "broken": "failed, TIME; ValueError: zero",
        "keep": "skipped",
    }


def test_a_run_sums_up_turns_and_shows_failures_outside_ops(chart):
    with Workflow("limits") as wf:
        loop(flaky, 1, until=lambda n: n > 1, limit=3)
        catch(invert, max_failures=0).map([0, 1])
        keep.map(numbers(0))
    drawn = chart(failed_run(wf))
    [turns] = [name for name in drawn.details if name.endswith("/ flaky")]
    assert "LimitError" in turns
    assert re.fullmatch("3 of 3 succeeded; .*, 3 retries", drawn.details[turns])
    assert "1 of 2 items" in drawn.details["invert_failures"]
    assert drawn.details["map, over numbers / keep"] == "no items"


def test_a_run_that_is_still_going(chart, tmp_path):
    with Workflow("going") as wf:
        keep(wait_for(str(tmp_path / "go")))
    run = LocalBackend().start(wf)
    try:
        eventually(lambda: run.steps)
        drawn = chart(run)
    finally:
        write("go", "")
        run.wait()
    assert drawn.details["wait_for"].startswith("running")
    assert drawn.details["keep"] == "waiting"


def test_a_run_from_rendered_yaml_is_ordered_by_its_times(cluster):
    with Workflow("rendered") as wf:
        keep(halve(4))
    name = kubectl("create", "-f", "-", "-o", "jsonpath={.metadata.name}", stdin=wf.to_yaml())
    cluster.adopt(name).wait()
    drawn = Chart(sugarflow("graph", name).stdout)
    assert drawn.arrows == {"halve -.-> keep"}
    assert "order taken from times" in drawn.text


def test_files_by_their_ending():
    dot, target = tool("dot"), f"{__file__}:survey"
    for ending in ("svg", "png", "dot", "mmd"):
        assert not sugarflow("graph", target, "-o", f"survey.{ending}").stdout
    assert "when total > 100" in texts_in(Path("survey.svg").read_bytes())
    assert Path("survey.png").read_bytes().startswith(b"\x89PNG")
    assert "flowchart TB" in Path("survey.mmd").read_text()
    assert Path("survey.dot").read_text() == sugarflow("graph", target, "--format", "dot").stdout
    assert not command(dot, "-Tsvg", "survey.dot").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "survey.svg"], "needs Graphviz"),
        (["-o", "survey.jpg"], "End it with one of"),
        (["-o", "survey.png", "--format", "dot"], "does not suit"),
        (["-o", "missing/survey.mmd"], "cannot be written"),
    ],
)
def test_a_file_that_cannot_be_made(monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", "")
    assert message in sugarflow("graph", f"{__file__}:survey", *arguments, code=2).stderr
    assert not list(Path().glob("survey.*"))


def test_a_notebook_shows_workflows_runs_and_problems():
    tool("dot")
    cells = [
        "from sugarflow import op, workflow",
        "@op\ndef double(n: int) -> int:\n    return 2 * n",
        "@workflow\ndef twice() -> int:\n    return double(2)\ntwice",
        "twice.run(inline=True)",
        "@workflow\ndef wrong() -> int:\n    return double('2')\nwrong",
        "import os; os.environ['PATH'] = ''; twice",
    ]
    messages = []
    with run_kernel() as kernel:
        for cell in cells:
            kernel.execute_interactive(cell, output_hook=messages.append, timeout=300)
    assert [it["content"] for it in messages if it["msg_type"] == "error"] == []
    plan, run, wrong, plain = (it["content"]["data"] for it in messages if it["msg_type"] == "execute_result")
    assert "double" in texts_in(plan["image/svg+xml"])
    assert "succeeded" in run["image/svg+xml"]
    assert "has 1 problem" in wrong["text/plain"]
    assert set(plain) == {"text/plain", "text/vnd.mermaid"}
