"""What goes wrong around a run: outages, a full disk, crowds, unruly ops and tampered data."""

import hashlib
import io
import json
import os
import pickle
import random
import shlex
import signal
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from support import PATIENCE, command, eventually, kubectl, python, run_file, statuses, sugarflow, write

from sugarflow import (
    Cluster,
    ClusterError,
    Retry,
    Store,
    SugarflowError,
    TransientError,
    Workflow,
    attach,
    catch,
    context,
    download_artifact,
    op,
    remote,
    workflow,
)


@op
def double(x: int) -> int:
    return 2 * x


@workflow
def doubled(x: int) -> int:
    return double(x)


@op
def same(path: Path) -> Path:
    return path


@workflow
def carried(path: Path) -> Path:
    return same(path)


class FailingStore(BaseHTTPRequestHandler):
    """An empty store that hangs up in the middle of each upload. As Argo Server, it only notes what it is asked."""

    def do_HEAD(self):
        self.send_error(404)

    def do_PUT(self):
        self.server.seen.append(self.path.split("/")[1])
        self.rfile.read(min(100, int(self.headers.get("Content-Length", 0))))

    do_POST = do_PUT

    def log_message(self, *_): ...


@pytest.mark.parametrize("size", [1000, 6 << 20], ids=["whole", "in parts"])
def test_a_store_that_fails_during_an_upload_is_named_and_no_run_starts(size):
    Path("data.bin").write_bytes(bytes(size))
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingStore) as server:
        server.seen, address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        store = Store("s3://bucket", options={"endpoint": address, "access_key_id": "a", "secret_access_key": "hush"})
        with pytest.raises(ClusterError, match=rf"(?s)Cannot upload .*data\.bin to s3://bucket at {address}") as caught:
            carried.submit({"path": Path("data.bin")}, cluster=Cluster(server=address, namespace="a", store=store))
        server.shutdown()
    assert set(server.seen) == {"bucket"}
    assert "hush" not in str(caught.value)


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    if sys.platform != "linux" or command("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk, code=None).returncode:
        pytest.skip("only root on Linux can mount a small disk")
    monkeypatch.setenv("SUGARFLOW_HOME", str(disk / "home"))
    yield disk
    command("umount", "--lazy", disk)


FILLER = """
    import os
    from contextlib import suppress
    from pathlib import Path
    from sugarflow import op, workflow

    @op
    def first() -> Path:
        Path("kept.txt").write_text("kept")
        return Path("kept.txt")

    @op
    def fill(kept: Path, how: str) -> Path:
        if how == "output":
            Path("large").write_bytes(bytes(1_200_000))
            return Path("large")
        if how == "log":
            print("x" * 3_000_000)
        elif "BALLAST" in os.environ:
            with suppress(OSError):
                Path(os.environ["BALLAST"]).write_bytes(bytes(3_000_000))
        return kept

    @op
    def last(kept: Path, other: Path) -> str:
        return kept.read_text()

    @workflow
    def flow(how: str) -> str:
        kept = first()
        return last(kept, fill(kept, how))
"""


@pytest.mark.parametrize("how", ["output", "log", "neighbour"])
def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(small_disk, how):
    environment = {**os.environ, "BALLAST": str(small_disk / "ballast")}
    failed = sugarflow("run", write("flow.py", FILLER), "-p", f"how={how}", code=None, env=environment)
    assert failed.returncode in (1, 2)
    assert "No space left on device" in failed.stderr[-2000:]
    [name] = os.listdir(small_disk / "home" / "runs")
    assert attach(name).status == "Failed"
    command("mount", "-o", "remount,size=20m", small_disk)
    assert json.loads(sugarflow("resume", name, "--json").stdout) == {"result": "kept"}
    [resumed] = set(os.listdir(small_disk / "home" / "runs")) - {name}
    assert attach(resumed).steps["first"].reused == "earlier run"


def test_a_disk_that_is_full_from_the_start_is_named(small_disk):
    with suppress(OSError):
        (small_disk / "ballast").write_bytes(bytes(3_000_000))
    for _ in range(2):
        with pytest.raises(SugarflowError, match="No space left on device"):
            doubled(1)
    (small_disk / "ballast").unlink()
    assert doubled(1) == 2


def test_a_record_that_was_cut_short_does_not_hide_the_others():
    with Workflow() as wf:
        wf.output("result", double(double(1)))
    run = wf.run()
    records = Path(".sugarflow/runs", run.name, "attempts.jsonl")
    *others, last = records.read_bytes().splitlines(keepends=True)
    records.write_bytes(b"".join([*others, last[:40], last]))
    again = wf.run(resume=run)
    assert (again.result, again.steps["double"].reused) == (4, "earlier run")


@op(cache=True)
def table(rows: int) -> Path:
    Path("table").mkdir()
    Path("table/rows.txt").write_text("row\n" * rows)
    return Path("table")


@op(cache=True)
def count_rows(folder: Path) -> list[int]:
    return list(range(len((folder / "rows.txt").read_text().split())))


def test_20_local_runs_share_one_home_and_cache():
    @workflow
    def counted(rows: int) -> list[int]:
        return count_rows(table(rows))

    sizes = [20_000 + at % 2 for at in range(20)]
    with ThreadPoolExecutor(20) as threads:
        runs = list(threads.map(lambda rows: counted.run({"rows": rows}), sizes))
    assert [run.result for run in runs] == [list(range(rows)) for rows in sizes]
    assert len({run.name for run in runs}) == 20
    assert (len(os.listdir(".sugarflow/cache")), list(Path(".sugarflow").rglob("draft-*"))) == (4, [])
    assert {step.reused for step in counted.run({"rows": 20_000}).steps.values()} == {"cache"}


@pytest.mark.slow
def test_30_submissions_at_once(cluster):
    with ThreadPoolExecutor(30) as threads:
        runs = list(threads.map(lambda x: cluster.start(doubled, {"x": x}), range(30)))
    assert [run.wait(PATIENCE).result for run in runs] == list(range(0, 60, 2))


PATIENCE_IN_A_POD = 1200


@op(retry=Retry(5, on=TransientError))
def slow_square(x: int) -> Path:
    Path("square.txt").write_text("unfinished")
    if context().attempt == 1:
        print("in", os.uname().nodename)
        time.sleep(8 if x else PATIENCE_IN_A_POD)
    Path("square.txt").write_text(str(x * x))
    return Path("square.txt")


@pytest.mark.slow
def test_a_map_with_retries_outlives_pods_deleted_at_random(cluster):
    with Workflow("chaos") as wf:
        wf.output("result", slow_square.options(batch=1).map(list(range(6))))
    run, dice, deleted = cluster.start(wf), random.Random(0), set()

    def victims():
        own = f"workflows.argoproj.io/workflow={run.name}"
        alive = kubectl("get", "pods", "-l", own, "-o", "name", "--field-selector=status.phase!=Succeeded").split()
        return sorted({pod for pod in alive if "square" in pod} - deleted)

    for _ in range(4):
        deleted.add(pod := dice.choice(eventually(victims)))
        kubectl("delete", pod, "--wait=false", "--ignore-not-found", f"--grace-period={dice.choice([1, 30])}")
        time.sleep(dice.uniform(0, 3))

    # Argo makes a pending pod again without a retry, so the first item waits to be deleted while it runs.
    def first_is_retried():
        if (step := run.steps.get("slow_square/0")) and step.attempts == 1 and step.status == "Running":
            for pod in run.logs("slow_square/0").split()[1:2]:
                kubectl("delete", "pod", pod, "--wait=false", "--ignore-not-found", "--grace-period=1")
        return step and step.attempts > 1

    eventually(first_is_retried, PATIENCE)
    assert [file.read_text() for file in run.wait(PATIENCE).result] == [str(x * x) for x in range(6)]


@op
def nap(x: int) -> int:
    time.sleep(3)
    return x + 1


@pytest.mark.slow
@pytest.mark.cluster
def test_a_run_outlives_its_controller(cluster):
    restart = os.environ.get("TEST_RESTART_CONTROLLER") or pytest.skip("TEST_RESTART_CONTROLLER is not set")
    with Workflow("restarted") as wf:
        wf.output("result", nap.options(name="then").map([nap(0), 10]))
    run = cluster.start(wf)
    eventually(lambda: statuses(run).get("nap") in ("Running", "Succeeded"))
    command(*shlex.split(restart))
    assert run.wait(PATIENCE).result == [2, 11]
    assert {step.attempts for step in run.steps.values()} == {1}


@op
def misbehave(how: str) -> Path:
    assert os.listdir() == []
    if how == "change folder":
        os.mkdir("inner")
        os.chdir("inner")
    elif how == "remove folder":
        folder = os.getcwd()
        os.rmdir(folder)
        os.chdir("/")
        raise LookupError(how)
    elif how == "print":
        for _ in range(100):
            sys.stdout.write(("x" * 9_999 + "\n") * 100)
    elif how == "close output":
        sys.stdout.close()
    elif how == "exit":
        sys.exit("enough")
    elif how == "vanish":
        os._exit(0)
    elif how == "fork" and not os.fork():
        time.sleep(1200)
        os._exit(0)
    Path("out.txt").write_text(how)
    return Path("out.txt")


@op
def detach() -> int:
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1200)"], start_new_session=True).pid


@pytest.mark.slow
def test_an_unruly_op_harms_neither_the_run_nor_the_next_item(backend, capfd):
    errors = {"remove folder": "LookupError", "exit": "SystemExit", "vanish": "Crash"}
    ways = ["change folder", "remove folder", "exit", "vanish", "fork", "print", "behave", "close output"]
    with Workflow("unruly") as wf:
        wf.output("outcomes", catch(misbehave).options(batch=len(ways)).map(ways))
        wf.output("detached", detach())
    outputs = backend.run(wf).outputs
    if backend.is_local:
        os.kill(outputs["detached"], signal.SIGKILL)
        assert capfd.readouterr().err.count("x" * 9_999 + "\n") == 10_000
    found = [it.value.read_text() if it.ok else it.failure.error_type for it in outputs["outcomes"]]
    assert found == [errors.get(how, how) for how in ways]


NAMES = [" two  words ", "é", "e\u0301", "line\nbreak", "-rf", "...", "a\\b%20*?#", "训" * 85, os.fsdecode(b"\xff.bin")]


@op
def copy_all(files: list[Path]) -> tuple[list[Path], Path]:
    os.mkdir("all")
    for file in files:
        Path("all", file.name).write_bytes(file.read_bytes())
    return [Path("all", file.name) for file in files], Path("all")


def test_odd_file_names_survive_alone_and_in_folders(backend):
    expected = {name: str(at) for at, name in enumerate(NAMES)}
    with Workflow("names") as wf:
        wf.output("result", copy_all([write(name, text) for name, text in expected.items()]))
    files, folder = download_artifact(backend.run(wf).result, "copy")
    assert {file.name: file.read_text() for file in files} == expected
    assert {file.name: file.read_text() for file in folder.iterdir()} == expected


def test_links_within_a_folder_stay_links_and_others_become_copies():
    write("elsewhere/far.txt", "far")
    write("data/near.txt", "near")
    links = {"near": "near.txt", "dangling": "absent", "here": ".", "file": "../elsewhere/far.txt"}
    for name, target in {**links, "folder": Path("elsewhere").absolute()}.items():
        Path("data", name).symlink_to(target)
    result = carried(Path("data"))
    for _ in range(2):
        copy = download_artifact(result, "copy")
        assert {path.name for path in copy.iterdir() if path.is_symlink()} == {"near", "dangling", "here"}
        assert [(copy / name).read_text() for name in ("near", "file", "folder/far.txt")] == ["near", "far", "far"]
    assert (download_artifact(copy, "copy") / "near").read_text() == "near"


@pytest.mark.parametrize(
    ("target", "cause"), [("..", "a link to a folder that holds it"), ("../absent", "broken link")]
)
def test_a_link_that_cannot_be_copied_is_named(target, cause):
    Path("top/data").mkdir(parents=True)
    Path("top/data/link").symlink_to(target)
    with pytest.raises(SugarflowError, match=cause):
        carried(Path("top/data"))


def test_a_download_replaces_links_in_its_way_and_does_not_write_through_them():
    outside = write("outside/file.txt", "untouched").absolute()
    value = [
        write("data/inner/file.txt", "new").parents[1],
        write("one/x", "new"),
        write("two/x", "new"),
        write("y", ""),
    ]
    Path("copy/data").mkdir(parents=True)
    for name, target in {"data/inner": outside.parent, "0": outside.parent, "y": outside}.items():
        Path("copy", name).symlink_to(target)
    download_artifact(value, "copy")
    assert (os.listdir("outside"), outside.read_text()) == (["file.txt"], "untouched")
    assert Path("copy/data/inner/file.txt").read_text() == Path("copy/0/x").read_text() == "new"


def stored(content):
    key = hashlib.sha256(content).hexdigest()[:32]
    Path(".sugarflow/blobs", key).mkdir(parents=True, exist_ok=True)
    Path(".sugarflow/blobs", key, "content").write_bytes(content)
    return key


def stored_folder(*entries):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    return {"@file": [stored(content.getvalue()), "folder", "folder"]}


def tampered(outputs):
    """The name of a finished run whose stored outputs have been replaced."""
    summary = Path(".sugarflow/runs", doubled.run({"x": 1}, inline=True).name, "run.json")
    summary.write_text(json.dumps({**json.loads(summary.read_text()), "outputs": outputs}))
    return summary.parent.name


def test_a_tampered_file_never_lands_outside_its_folder(tmp_path):
    outside = write("outside/file.txt", "untouched").absolute().parent
    up = "../" * 6 + "outside"
    file, link = tarfile.REGTYPE, tarfile.SYMTYPE
    values = [
        *({"@file": [stored(b"x"), name, "file"]} for name in (f"{outside}/new", f"{up[3:]}/new", "..", "")),
        {"@file": ["../../outside", "file.txt", "file"]},
        stored_folder((f"{up}/new", file, "")),
        stored_folder((f"{outside}/new", file, "")),
        stored_folder(("link", link, str(outside)), ("link/new", file, "")),
        stored_folder(("link", link, str(outside)), ("link/new", link, "x")),
        stored_folder(("link", link, up)),
        stored_folder(("here", link, "."), ("link", link, "here/..")),
        stored_folder(("hard", tarfile.LNKTYPE, f"{outside}/file.txt")),
        stored_folder(("pipe", tarfile.FIFOTYPE, "")),
    ]
    outputs = attach(tampered({str(at): value for at, value in enumerate(values)})).outputs
    for name in outputs:
        with pytest.raises(SugarflowError, match=r"would lead out of|is not in the store|neither a file|No such file"):
            download_artifact(outputs[name], "copy")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file.txt": "untouched"}
    assert sorted(os.listdir(tmp_path)) == [".sugarflow", "outside"]


def test_a_tampered_output_name_never_leads_out_of_the_folder():
    name = tampered({"../outside": {"@file": [stored(b"x"), "new", "file"]}})
    assert "would land outside" in sugarflow("outputs", name, "-o", "copy", code=2).stderr
    assert not Path("outside").exists()


@op
def produce(kind: str) -> Any:
    if kind == "file":
        Path("file").write_text("x" * 100_000)
    return {"file": Path("file"), "text": "x" * 100_000, "list": ["x"] * 100_000}[kind]


@pytest.mark.parametrize("kind", ["file", "text", "list"])
def test_content_that_changed_in_the_store_is_refused_until_it_is_made_again(kind):
    with Workflow() as wf:
        wf.output("result", produce(kind))
    run = wf.run()
    [blob] = Path(".sugarflow/blobs").glob("*/*")
    content = blob.read_bytes()
    blob.write_bytes(content.replace(b"x", b"y", 1))
    with pytest.raises(SugarflowError, match="is damaged"):
        attach(run.name).result  # noqa: B018
    wf.run()
    assert attach(run.name).result
    assert blob.read_bytes() == content


class Trap:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("sprung"),)


@op
def receive(anything: Any) -> str:
    return repr(anything)


def test_a_tampered_value_never_imports_or_runs_what_it_names(tmp_path, monkeypatch):
    write("trap.py", f"import os\nos.mkdir({str(tmp_path / 'sprung')!r})\nclass Trap: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    bomb = {"@file": [stored(pickle.dumps(Trap())), "value.pkl", "file"]}
    values = [
        {"@record": "trap:Trap"},
        {"@record": "trap.Trap", "@more": {"__class__": "trap:Trap"}},
        {"@enum": "trap:Trap", "name": "A", "value": 1},
        {"@trap": "Trap"},
        {"@datetime": "2024-01-01T00:00:00", "zone": "trap/Trap"},
        *({"@object": form, "file": bomb, "main": "trap"} for form in ("pickle", "npy", "codec:trap", "codec of Trap")),
    ]
    outputs = attach(tampered({str(at): value for at, value in enumerate(values)})).outputs
    for name in outputs:
        with suppress(SugarflowError):
            outputs[name]

    with Workflow() as wf:
        wf.output("result", catch(receive).map(wf.input("values", list[Any])))
    summary = Path(".sugarflow/runs", wf.run({"values": []}).name, "run.json")
    summary.write_text(json.dumps({**json.loads(summary.read_text()), "inputs": {"values": values}}))
    assert [it.ok for it in wf.run(resume=summary.parent.name).result] == [False] * len(values)
    assert not Path("sprung").exists()


WITHOUT_POSIX = """
    # The standard library chooses its ways by the platform, so it goes first.
    import asyncio, os, shutil, signal, subprocess, sys, tarfile, tempfile

    for name in "fork forkpty killpg setsid setpgid getpgid getuid geteuid getgid chown mkfifo uname".split():
        delattr(os, name)
    for name in "sched_getaffinity register_at_fork WNOHANG WIFSIGNALED".split():
        vars(os).pop(name, None)
    for name in "SIGCHLD SIGHUP SIGALRM SIGPIPE SIGWINCH alarm setitimer pthread_sigmask".split():
        delattr(signal, name)
    sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios", "tty", "pty"]))
"""
PORTABLE = """
    import os
    from pathlib import Path
    from sugarflow import context, op, workflow

    @op(retry=1, timeout=600)
    def pack(text: str) -> Path:
        if context().attempt == 1:
            os._exit(1)
        os.mkdir("folder")
        Path("folder/file").write_text(text)
        return Path("folder")

    @workflow
    def flow(text: str = "hello") -> Path:
        return pack(text)
"""


@pytest.fixture
def without_posix(tmp_path, monkeypatch):
    write("site/sitecustomize.py", WITHOUT_POSIX)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert "fcntl" in python("-c", "import fcntl", code=1).stderr


def test_the_client_needs_nothing_that_only_posix_has(unfused, without_posix):
    result = run_file(unfused, write("flow.py", PORTABLE))["result"]
    assert Path(result, "file").read_text() == "hello"
    assert "kind: Workflow" in sugarflow("render", "flow.py").stdout
    assert json.loads(sugarflow("clean", "--older-than", "0s", "--json").stdout)["runs"] == unfused.is_local


def test_the_client_fetches_no_address_that_an_output_names():
    with Workflow("named") as wf:
        double(1)
        wf.output("result", remote("http://127.0.0.1:9/data"))
    with pytest.raises(SugarflowError, match="Only steps fetch remote data"):
        wf.run().outputs["result"]
