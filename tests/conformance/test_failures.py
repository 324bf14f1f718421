"""Retries, timeouts, caught failures, cleanups and stopping."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import PATIENCE, eventually, kubectl, statuses

from sugarflow import (
    FatalError,
    Outcome,
    Retry,
    RunFailed,
    TransientError,
    Workflow,
    attach,
    catch,
    cleanup,
    context,
    each,
    merge,
    op,
    otherwise,
    successes,
    when,
    workflow,
)

FOREVER = 1200


class BusyError(ConnectionError): ...


@op
def attempt(how: str, until: int = 99) -> tuple[int, str]:
    if context().attempt < until:
        print(context().idempotency_key)
        if how == "exit":
            sys.exit(0)
        if how == "crash":
            os._exit(3)
        if how == "vanish":
            os._exit(0)
        if how == "hang":
            time.sleep(600)
        raise {"value": ValueError, "busy": BusyError, "fatal": FatalError, "transient": TransientError}[how](
            "it {{broke}}"
        )
    return context().attempt, context().idempotency_key


RETRIES = {
    "any": ("value", 3, {"retry": 2}, 3, None),
    "spent": ("value", 99, {"retry": 1}, 2, "ValueError"),
    "fatal": ("fatal", 99, {"retry": 2}, 1, "FatalError"),
    "listed": ("busy", 2, {"retry": Retry(2, backoff="1s", on=[KeyError, ConnectionError])}, 2, None),
    "unlisted": ("value", 99, {"retry": Retry(2, on=TransientError)}, 1, "ValueError"),
    "transient": ("transient", 2, {"retry": Retry(2, on=TransientError)}, 2, None),
    "lost": ("crash", 2, {"retry": Retry(2, on=TransientError)}, 2, None),
    "lost-unlisted": ("crash", 99, {"retry": Retry(2, on=ValueError)}, 1, "Crash"),
    "vanished": ("vanish", 99, {}, 1, "Crash"),
    "exited": ("exit", 99, {}, 1, "SystemExit"),
    "slow": ("hang", 99, {"timeout": 1}, 1, "TimeoutError"),
    "slow-once": ("hang", 2, {"timeout": "3s", "retry": 1}, 2, None),
}


def test_what_is_retried_and_what_is_caught(backend):
    with Workflow("retries") as wf:
        for name, (how, until, settings, _, _) in RETRIES.items():
            wf.output(name, catch(attempt).options(name=name, **settings)(how, until))
    run = backend.run(wf)
    found = {
        name: (run.steps[name].attempts, outcome.failure and outcome.failure.error_type)
        for name, outcome in run.outputs.items()
    }
    assert found == {name: case[3:] for name, case in RETRIES.items()}
    assert run.outputs["spent"].failure == ("spent", "ValueError", "it {{broke}}")
    assert run.outputs["vanished"].failure.step == "vanished"
    assert [name for name in RETRIES if "exit status" in run.logs(name) and RETRIES[name][0] != "crash"] == []
    assert run.logs("any").count(run.outputs["any"].value[1]) == 2
    assert (run.steps["listed"].finished - run.steps["listed"].started).total_seconds() >= 1


@op
def invert(x: int) -> Path:
    if x < 0:
        os._exit(1)
    Path("out.txt").write_text(str(1 / x))
    return Path("out.txt")


@op
def describe(outcomes: list[Outcome[Path]]) -> list[str]:
    return [outcome.value.read_text() if outcome.ok else " ".join(outcome.failure[:2]) for outcome in outcomes]


@op
def note(text: str) -> str:
    print(text)
    return text


@pytest.mark.parametrize("batch", [None, 4])
def test_failed_items_keep_their_place(backend, batch):
    with Workflow("outcomes") as wf:
        outcomes = catch(invert, max_failures=2).options(batch=batch).map([1, 0, -1, 2])
        wf.output("described", describe(outcomes))
        wf.output("files", successes(outcomes))
        single = catch(invert)(0)
        with when(single.ok):
            good = note(single.value.name)
        with otherwise():
            bad = note(single.failure.message)
        wf.output("handled", merge(good, bad))
    outputs = backend.run(wf).outputs
    assert outputs["described"] == ["1.0", "invert/1 ZeroDivisionError", "invert/2 Crash", "0.5"]
    assert [file.read_text() for file in outputs["files"]] == ["1.0", "0.5"]
    assert outputs["handled"] == "division by zero"


@op(timeout=2, batch=4)
def noisy(item: int) -> int:
    print("item", item)
    if item == 0:
        sys.stdout.close()
    time.sleep(600 if item == 2 else 0)
    return item


def test_an_item_that_closes_its_output_or_times_out_harms_no_other_and_keeps_its_log(backend):
    with Workflow("noisy") as wf:
        wf.output("result", successes(catch(noisy).map([0, 1, 2, 3])))
    run = backend.run(wf)
    assert run.result == [0, 1, 3]
    assert [run.logs(f"noisy/{item}") for item in range(4)] == [f"item {item}\n" for item in range(4)]


def test_too_many_failed_items_fail_the_run(backend):
    with Workflow("too-many") as wf:
        describe(catch(invert, min_success_ratio=0.6).map([1, 0]))
        invert.options(name="uncaught", batch=3).map([0, 1, 0])
    error = backend.fail(wf)
    assert sorted(failure[:2] for failure in error.failures) == [
        ("invert_failures", "LimitError"),
        ("uncaught/0", "ZeroDivisionError"),
        ("uncaught/2", "ZeroDivisionError"),
    ]
    assert "1 of 2 items of invert failed, and min_success_ratio is 0.6" in {
        failure.message for failure in error.failures
    }
    assert (error.run.steps["describe"].status, error.run.steps["uncaught/1"].status) == ("Skipped", "Succeeded")


@op
def last_word(name: str, unused: int = 0) -> None:
    print(name, context().status, [tuple(failure) for failure in context().failures])


@workflow(on_exit=last_word)
def guarded(name: str, x: int, released: int = 1) -> Path:
    release, inner = note.options(name="release"), invert.options(name="inner")
    with cleanup(release, note("lease") + " released"), cleanup(inner, released):
        result = invert(x)
    catch(attempt)("value")
    return result


@pytest.mark.parametrize(("x", "released", "failed"), [(2, 1, None), (0, 1, "invert"), (2, 0, "inner")])
def test_cleanups_and_on_exit_run_whatever_happened(backend, x, released, failed):
    inputs = {"name": "job {{1}}", "x": x, "released": released}
    run = backend.fail(guarded, inputs).run if failed else backend.run(guarded, inputs)
    failures = [(failed, "ZeroDivisionError", "division by zero")] * bool(failed)
    assert run.logs("release") == "lease released\n"
    assert run.logs("inner").count("Traceback") == (failed == "inner")
    assert run.logs("last_word") == f"job {{{{1}}}} {run.status} {failures}\n"
    assert {path for path, status in statuses(run).items() if status != "Succeeded"} == {
        "attempt",
        *[failed] * bool(failed),
    }
    assert failed or run.result.read_text() == "0.5"


@op
def release_either(lease: Path, label: str) -> None:
    print(lease.read_text(), label)


@pytest.mark.parametrize(("renew", "said"), [(True, "0.25 new {{x}}\n"), (False, "0.5 old\n")])
def test_a_cleanup_after_a_failure_takes_merged_values(backend, renew, said):
    with Workflow("merged-cleanup") as wf:
        old = invert.options(name="old")(2)
        with when(wf.input("renew", bool)):
            new, label = invert.options(name="new")(4), note("new {{x}}")
        with cleanup(release_either, merge(new, default=old), merge(label, default="old")):
            invert(0)
    error = backend.fail(wf, {"renew": renew})
    assert [failure.step for failure in error.failures] == ["invert"]
    assert error.run.logs("release_either") == said


@op
def wait_for_a_signal(_: int = 0) -> None:
    def leave(*_):
        print("got SIGTERM")
        sys.exit(1)

    signal.signal(signal.SIGTERM, leave)
    print("waiting")
    time.sleep(FOREVER)


def test_stop_signals_the_op_and_still_cleans_up(backend):
    def item(x):
        with cleanup(note.options(name="inner"), "inner cleanup"):
            catch(wait_for_a_signal.options(retry=3))(x)

    with Workflow("stopped", on_exit=last_word) as wf:
        wf.input("name", str, default="job")
        with cleanup(note.options(name="outer"), "outer cleanup"):
            note.options(name="never", after=each(item, [1]))("never")
    run = backend.start(wf)
    eventually(lambda: "waiting" in run.logs() and "Running" in statuses(run).values())
    run.stop()
    with pytest.raises(RunFailed):
        run.wait(PATIENCE)
    logs = run.logs()
    assert logs.count("waiting") == 1
    assert [
        text for text in ("got SIGTERM", "inner cleanup", "outer cleanup", "job Failed", "never") if text in logs
    ] == [
        "got SIGTERM",
        "inner cleanup",
        "outer cleanup",
        "job Failed",
    ]


@op
def release_slowly() -> None:
    print("releasing")
    time.sleep(15)
    print("released")


def test_a_stop_does_not_cut_a_cleanup_short(unfused):
    with Workflow("stopped-late") as wf, cleanup(release_slowly):
        note("work")
    run = unfused.start(wf)
    eventually(lambda: "releasing" in run.logs() and statuses(run).get("release_slowly") == "Running")
    run.stop()
    with suppress(RunFailed):
        run.wait(PATIENCE)
    assert "released" in run.logs()
    assert run.steps["release_slowly"].status == attach(run.name).steps["release_slowly"].status == "Succeeded"


@op(retry=Retry(1, on=TransientError))
def survive() -> int:
    print("waiting")
    time.sleep(FOREVER if context().attempt == 1 else 0)
    return context().attempt


@pytest.mark.parametrize("settings", [{}, {"timeout": "1h"}], ids=["plain", "timed"])
def test_a_deleted_pod_is_retried(cluster, settings):
    with Workflow("deleted") as wf:
        wf.output("result", survive.options(**settings)())
    run = cluster.start(wf)
    eventually(lambda: "waiting" in run.logs() and "Running" in statuses(run).values())
    kubectl("delete", "pod", "-l", f"workflows.argoproj.io/workflow={run.name}", "--wait=false")
    assert run.wait(PATIENCE).result == 2


@op
def linger() -> str:
    print("waiting")
    time.sleep(25)
    return socket.gethostname()


def test_a_deleted_fused_pod_starts_the_group_again(cluster):
    with Workflow("deleted-group", fuse=True) as wf:
        wf.output("result", linger.options(after=invert(1))())
    run = cluster.start(wf)
    # A pod that Argo has not yet seen running is made again under the same name.
    eventually(lambda: "waiting" in run.logs() and cluster.pods(run)[0]["phase"] == "Running")
    first = kubectl("get", "pod", "-l", f"workflows.argoproj.io/workflow={run.name}", "-o", "name")
    kubectl("delete", first, "--wait=false")
    assert run.wait(PATIENCE).result not in first
    assert len(cluster.pods(run)) == 2


@op
def unruly() -> int:
    import threading

    threading.Thread(target=time.sleep, args=[FOREVER]).start()
    sys.stdout.write("x" * 3_000_000 + "\n")
    sys.stdout.buffer.write(b"\xff not text\n")
    assert sys.stdin.read() == ""
    return subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({FOREVER})"]).pid


def test_an_op_that_leaves_threads_and_children_still_ends(backend):
    with Workflow("unruly") as wf:
        wf.output("result", unruly())
    run = backend.run(wf)
    assert "not text" in run.logs("unruly")
    assert not backend.is_local or eventually(lambda: not is_running(run.result))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
