"""Resuming, caching and checkpoints. An op's random mark shows whether it ran again."""

import os
import secrets
from pathlib import Path

import pytest
from support import LocalBackend, kubectl, run_file, write

from sugarflow import SugarflowError, Workflow, argo_range, catch, cleanup, context, loop, op, workflow


@op
def mark(x: int, broken: bool = False) -> Path:
    if broken:
        raise ValueError(x)
    Path("mark.txt").write_text(f"{x} {os.urandom(4).hex()} {context().idempotency_key}")
    return Path("mark.txt")


@op
def steady(x: int, note: str = "") -> int:
    return x


@op
def read(files: list[Path]) -> list[str]:
    return [file.read_text() for file in files]


def reused(run):
    return {path for path, step in run.steps.items() if step.reused}


def ran(run):
    return {path for path, step in run.steps.items() if step.attempts}


@op
def step_of(log: Path, number: int) -> Path:
    if number == 2 and os.environ["BROKEN"] == "yes":
        raise ValueError(number)
    log.write_text(f"{log.read_text()} {number}")
    return log


def pipeline(broken_items, *, broken_turn, insert=False):
    def body(state):
        return state[0] + 1, step_of.options(env={"BROKEN": "yes" if broken_turn else "no"})(state[1], state[0])

    with Workflow("resumed") as wf:
        if insert:
            mark.options(name="inserted")(7)
            mark(8)
        first = mark(wf.input("x", int))
        wf.output("marks", read([first, catch(mark).options(name="caught")(9).value]))
        wf.output("items", read.options(name="gather")(mark.options(name="items").map([1, 1, 2], broken_items)))
        wf.output("log", loop(body, (0, first), until=lambda state: state[0] == 3, limit=5)[1])
    return wf


def test_resume_runs_only_what_failed_or_changed_twice_in_a_row(backend):
    first = backend.fail(pipeline([False, True, True], broken_turn=True), {"x": 5}).run
    second = backend.fail(pipeline([False, False, True], broken_turn=True, insert=True), resume=first.name).run
    assert ran(second) == {"inserted", "mark", "items/1", "items/2", "body/2/step_of"}
    assert reused(second) == {"mark-2", "caught", "read", "items/0", "body/0/step_of", "body/1/step_of"}

    # The loop's op has changed, but its finished turns are kept.
    third = backend.run(pipeline([False] * 3, broken_turn=False), resume=second, keep="body/[01]", rerun="caught")
    assert ran(third) == {"caught", "read", "items/2", "gather", "body/2/step_of"}
    original = first.steps["mark"].outputs["result"].read_text()
    assert third.outputs["marks"][0] == original
    assert third.outputs["log"].read_text() == original + " 0 1 2"
    earlier_items = [
        run.steps[path].outputs["result"].read_text() for run, path in ((first, "items/0"), (second, "items/1"))
    ]
    assert third.outputs["items"][:2] == earlier_items
    assert len(set(third.outputs["items"])) == 3
    assert third.outputs["marks"][1].split()[2] == first.steps["caught"].outputs["result"].read_text().split()[2]
    assert not backend.has_a_pod_a_step or len(backend.pods(third)) == len(ran(third))


def test_a_resume_acquires_releases_and_reports_again(backend):
    @workflow(on_exit=steady.options(name="page"))
    def flow(x: int, broken: bool) -> Path:
        lease = steady.options(name="acquire")(x)
        with cleanup(steady.options(name="release"), lease):
            return mark.options(name="work")(steady.options(name="prepare")(lease), broken)

    first = backend.fail(flow, {"x": 1, "broken": True}).run
    second = backend.run(flow, {"broken": False}, resume=first)
    assert (ran(second), reused(second)) == ({"acquire", "work", "release", "page"}, {"prepare"})
    assert ran(backend.run(flow, resume=second, keep="acquire")) == {"release", "page"}


@op
def notes(count: int) -> list[Path]:
    paths = [Path(f"{at}.txt") for at in range(count)]
    return [path for path in paths if path.write_text(path.stem)]


@op
def number_in(file: Path, by: int) -> float:
    return int(file.read_text()) / by


def test_a_fused_run_is_resumed_with_a_pod_a_step(cluster):
    @workflow
    def flow(by: int) -> list[float]:
        return number_in.map(notes(2), by=by)

    cluster.fuse = True
    first = cluster.fail(flow, {"by": 0}).run
    cluster.fuse = False
    second = cluster.run(flow, {"by": 2}, resume=first)
    assert (second.result, reused(second)) == ([0, 0.5], {"notes"})


def test_a_step_is_reused_after_one_that_ran_again_to_the_same_result(backend):
    def flow(note):
        with Workflow("same-result") as wf:
            count = steady(3, note)
            wf.output("result", [read([mark(count)]), read(mark.options(batch=2).map(argo_range(count)))])
        return wf

    first = backend.run(flow("one"))
    second = backend.run(flow("other"), resume=first)
    assert (ran(second), second.result) == ({"steady"}, first.result)
    with pytest.raises(SugarflowError, match=r"No step .* matches 'stedy'\. Did you mean 'steady'\?"):
        backend.run(flow("one"), resume=first, keep="stedy")


LINUX = {"kubernetes.io/os": "linux"}


def test_the_cache_serves_later_runs(backend):
    cached = mark.options(cache=True, env={"SALT": secrets.token_hex(8)})

    @workflow
    def flow(xs: list[int]) -> list[str]:
        large = cached.options(name="large", cpu="100m", memory=["64Mi", "1Gi"], retry=1, node_selector=LINUX)(7)
        return read([cached(0), cached(steady(1) + 9), large]) + read(cached.options(name="items").map(xs))

    first, again = backend.run(flow, {"xs": [1, 2]}), backend.run(flow, {"xs": [1, 2]})
    assert (again.result, reused(first)) == (first.result, set())
    assert reused(again) == {"mark", "mark-2", "large", "items/0", "items/1"}
    assert (again.steps["large"].reused, first.steps["large"].attempts) == ("cache", 1)
    more = backend.run(flow, {"xs": [3, 2]})
    assert reused(backend.run(flow, {"xs": []}, cache=False)) == set()
    assert "items/0" in ran(more)
    assert "items/1" in reused(more) or not (backend.is_local or backend.has_a_pod_a_step)
    if backend.has_a_pod_a_step:
        asked = "jsonpath={.items[*].spec.containers[?(@.name=='main')].resources.limits}"
        found = [
            kubectl("get", "pods", "-l", f"workflows.argoproj.io/workflow={it.name}", "-o", asked)
            for it in (first, again)
        ]
        assert found == ['{"cpu":"100m","memory":"64Mi"}', ""]


CACHED = """
    import os
    from pathlib import Path
    from sugarflow import op, workflow

    FACTOR = 2

    def helper(n):
        return n * FACTOR

    def unrelated(): ...

    @op(cache="1h", image="python:3.11-slim", requirements=[])
    def compute(n: int, data: Path) -> tuple[int, str]:
        return helper(n) + len(data.read_text()), os.urandom(8).hex()

    @workflow
    def flow(n: int = 1) -> tuple[int, str]:
        return compute(n, Path("data.txt"))
"""


@pytest.mark.parametrize(
    ("old", "new", "hits"),
    [
        ("def unrelated(): ...", "def unrelated():\n        return 1", True),
        ('cache="1h"', 'cache="2h", retry=1', True),
        ("+ len", "- len", False),
        ("n * FACTOR", "FACTOR * n", False),
        ("FACTOR = 2", "FACTOR = 3", False),
        ("n: int = 1", "n: int = 2", False),
        ("3.11-slim", "3.12-slim", False),
        ("requirements=[]", 'requirements=["six"]', False),
        ('cache="1h"', 'cache="1ms"', False),
        ("data", "bytes", False),
    ],
)
def test_what_misses_the_cache(old, new, hits):
    write("data.txt", "data")
    first = run_file(LocalBackend(), write("flow.py", CACHED))
    write("data.txt", "bytes") if old == "data" else write("flow.py", CACHED.replace(old, new))
    assert (run_file(LocalBackend(), "flow.py") == first) == hits


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("half")], ids=["removed", "half written"])
def test_a_cached_result_whose_file_is_damaged_is_not_served(unfused, damage):
    with Workflow("damaged") as wf:
        wf.output("result", mark.options(cache=True, env={"SALT": secrets.token_hex(8)})(1))
    run = unfused.run(wf)
    text = run.result.read_text()
    if unfused.is_local:
        [path] = Path(".sugarflow/blobs").glob("*/mark.txt")
        damage(path)
    else:
        store = unfused.store()
        [key] = [
            it["path"]
            for page in store.list("sugarflow/cache")
            for it in page
            if it["size"] == len(text) and bytes(store.get(it["path"]).bytes()) == text.encode()
        ]
        store.delete(key) if damage is Path.unlink else store.put(key, b"half")
    again = unfused.run(wf)
    assert reused(again) == set()
    assert again.result.read_text().startswith("1 ")


def test_a_local_resume_makes_a_damaged_file_again():
    with Workflow("mended") as wf:
        wf.output("result", read([mark(1)]))
    first = wf.run()
    next(Path(".sugarflow/blobs").glob("*/mark.txt")).write_text("half")
    again = wf.run(resume=first.name)
    assert ran(again) == {"mark", "read"}
    assert again.result[0].startswith("1 ")


@op(checkpoint=True, retry=1)
def long_job(x: int, attempts_needed: int = 2) -> str:
    folder = context().checkpoint
    for old in folder.glob("latest-*"):
        old.rename(folder / old.name.replace("latest", "old"))
    done = len(list(folder.iterdir())) + 1
    (folder / f"latest-{x}-{done}").touch()
    if done < attempts_needed:
        raise OSError("interrupted")
    return " ".join(sorted(os.listdir(folder)))


def test_a_checkpoint_outlives_retries_and_resumes_for_each_item(backend):
    with Workflow("checkpoints") as wf:
        wf.output("result", long_job.map([1, 2], [2, 3]))
    first = backend.fail(wf).run
    assert first.steps["long_job/0"].outputs["result"] == "latest-1-2 old-1-1"
    assert backend.run(wf, resume=first).result == ["latest-1-2 old-1-1", "latest-2-3 old-2-1 old-2-2"]
