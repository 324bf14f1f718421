"""The command line, for local and cluster runs alike."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, ClusterBackend, run_file, sugarflow, unique, write

FLOW = """
    import os, time
    from pathlib import Path
    from sugarflow import op, workflow

    print("loading")

    @op
    def part(n: int, pause: float) -> Path:
        print("part", n)
        time.sleep(pause)
        Path("out.txt").write_text(str(10 // n))
        return Path("out.txt")

    @op
    def join(files: list[Path]) -> Path:
        Path("all.txt").write_text(" ".join(file.read_text() for file in files))
        return Path("all.txt")

    @workflow
    def tens(numbers: list[int] = [1, 2], pause: float = 0) -> {"all": Path, "count": int}:
        return {"all": join(part.map(numbers, pause=pause)), "count": 2}

    tens.submit()
    raise SystemExit("never reached")
"""


@pytest.fixture(params=["local", *(pytest.param(way, marks=pytest.mark.cluster) for way in ("kubernetes", "server"))])
def start(request, monkeypatch):
    """The words that start a run, and wait for it."""
    if request.param == "server":
        monkeypatch.setenv("ARGO_SERVER", os.environ["TEST_ARGO_SERVER"].removeprefix("http://"))
        monkeypatch.setenv("ARGO_TOKEN", os.environ["TEST_ARGO_ADMIN_TOKEN"].removeprefix("Bearer "))
        monkeypatch.setenv("ARGO_SECURE", "false")
        monkeypatch.setenv("ARGO_NAMESPACE", "argo")
        monkeypatch.setenv("KUBECONFIG", os.devnull)
    name = unique("cli")
    write("flow.py", FLOW.replace("@workflow", f"@workflow(name={name!r})"))
    yield ["run", "flow.py"] if request.param == "local" else ["submit", "flow.py", "--wait"]
    with ClusterBackend(fuse=False) as cluster:
        for run in json.loads(sugarflow("list", "--json", "--limit", 500).stdout):
            if run["name"].startswith(name) and run["where"] != "local":
                cluster.adopt(run["name"])


def name_in(progress):
    return next(line.split()[1] for line in progress.splitlines() if line.startswith("Run "))


def test_a_failed_run_is_looked_at_mended_and_resumed(start):
    failed = sugarflow(*start, "-p", "numbers=[5, 0]", "--json", code=1)
    name = name_in(failed.stderr)
    assert failed.stdout == ""
    assert 'flow.py", line 11, in part' in failed.stderr
    assert "_cli" not in failed.stderr
    assert [
        (run["status"]) for run in json.loads(sugarflow("list", "--json", "--limit", 500).stdout) if run["name"] == name
    ] == ["Failed"]
    shown = sugarflow("status", name, code=1).stdout.splitlines()
    assert shown[0] == f"{name}: Failed"
    assert shown[1].startswith("Failed     part/*  1 of 2 succeeded, 1 failed")
    steps = json.loads(sugarflow("status", name, "--json", code=1).stdout)["steps"]
    assert {step["path"]: step["status"] for step in steps} == {
        "part/0": "Succeeded",
        "part/1": "Failed",
        "join": "Skipped",
    }
    assert sugarflow("logs", name, "part/0").stdout == "part 5\n"
    assert "Did you mean 'part/0'?" in sugarflow("logs", name, "prat/0", code=2).stderr
    assert Path(json.loads(sugarflow("outputs", name, "part/0", "--json").stdout)["result"]).read_text() == "2"
    assert "'part/1' has no outputs" in sugarflow("outputs", name, "part", code=2).stderr

    resumed = sugarflow("resume", name, "-p", "numbers=[5, 1]", "--wait", "--json")
    assert Path(json.loads(resumed.stdout)["all"]).read_text() == "2 10"
    assert "1 reused" in resumed.stderr
    parts = json.loads(sugarflow("outputs", name_in(resumed.stderr), "part/*", "--json").stdout)["result"]
    assert [Path(part).read_text() for part in parts] == ["2", "10"]
    assert (
        sugarflow("outputs", name_in(resumed.stderr), "-o", "saved").stdout
        == f"all: {Path('saved/all/all.txt')}\ncount: 2\n"
    )
    assert Path("saved/all/all.txt").read_text() == "2 10"


def background(*arguments, **options):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([sys.executable, "-m", "sugarflow", *arguments], preexec_fn=hear_ctrl_c, **streams)


def test_a_run_is_followed_and_stopped_from_another_process(start):
    runner = background(*start, "-p", "numbers=[1]", "-p", "pause=600")
    name = next(line.split()[1] for line in runner.stderr if line.startswith("Run "))
    follower = background("logs", name, "--follow")
    assert follower.stdout.readline() == "[part/0] part 1\n"
    if start[0] == "submit":
        runner.send_signal(signal.SIGINT)
        assert f"sugarflow status {name} --watch" in runner.communicate()[1]
    assert sugarflow("status", name).stdout.startswith(f"{name}: Running")
    sugarflow("stop", name)
    assert "Stopped" in sugarflow("status", name, "--watch", code=1).stderr
    assert "part 1" not in follower.communicate()[0]
    assert runner.wait() == (130 if start[0] == "submit" else 1)


def test_a_terminal_gets_a_live_tree():
    ours, theirs = os.openpty()
    arguments = ["run", write("flow.py", FLOW), "-p", "pause=0.5", "-p", "numbers=[1,2,3,4,5,6]"]
    runner = background(*arguments, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    screen = b""
    while b"join" not in screen:
        screen += os.read(ours, 1 << 16)
    assert runner.wait() == 0
    assert all(text in screen.decode(errors="replace") for text in ("└──", "━", "6 of 6 succeeded", "[part/0] part 1"))


def test_a_local_run_resumes_after_kill_9_at_any_moment():
    write("flow.py", FLOW)
    arguments = ["run", "flow.py", "-p", f"numbers={list(range(1, 41))}", "-p", "pause=0.02"]
    for lines in (2, 9, 5):
        runner = background(*arguments)
        name = next(line.split()[1] for line in runner.stderr if line.startswith("Run "))
        for _ in range(lines):
            runner.stderr.readline()
        runner.kill()
        runner.wait()
        arguments = ["resume", name]
    done = sugarflow(*arguments, "--json")
    assert Path(json.loads(done.stdout)["all"]).read_text().split() == [str(10 // n) for n in range(1, 41)]
    assert "reused" in done.stderr


def test_a_map_that_was_cut_short_does_not_show_as_succeeded():
    name = name_in(sugarflow("run", write("flow.py", FLOW), "-p", "numbers=[1, 2, 3]").stderr)
    folder = Path(".sugarflow/runs", name)
    # What a kill leaves between two items.
    lines = (folder / "attempts.jsonl").read_text().splitlines(keepends=True)
    (folder / "attempts.jsonl").write_text("".join(it for it in lines if json.loads(it)["step"] in ("part", "part/0")))
    (folder / "run.json").write_text(json.dumps({**json.loads((folder / "run.json").read_text()), "status": "Running"}))
    os.utime(folder / "run.json", (0, 0))
    assert "Failed     part/*  1 of 3 succeeded" in sugarflow("status", name, code=1).stdout


def test_clean_frees_old_runs_and_keeps_the_rest():
    write("flow.py", FLOW)
    old, new = (name_in(sugarflow("run", "flow.py", "-p", f"numbers=[1, {n}]").stderr) for n in (2, 3))
    for path in Path(".sugarflow").rglob("*"):
        if new not in path.parts:
            os.utime(path, (0, 0))
    assert json.loads(sugarflow("clean", "--json").stdout)["runs"] == 1
    assert os.listdir(".sugarflow/runs") == [new]
    assert sorted(path.read_text() for path in Path(".sugarflow/blobs").glob("*/*")) == ["10", "10 3", "3"]
    assert f"There is no local run {old}" in sugarflow("outputs", old, code=2).stderr


TYPED = """
    import enum
    from dataclasses import dataclass
    from datetime import date, timedelta
    from pathlib import Path
    from typing import Any
    from sugarflow import op, workflow

    class Mode(enum.Enum):
        ON = "on"

    @dataclass
    class Limits:
        low: float
        tags: set[str]

    @op
    def show(code: str, flag: bool, n: int, day: date, mode: Mode, limits: Limits,
              note: str | None, wait: timedelta, file: Path, extra: Any) -> str:
        return repr([code, flag, n, day, mode, limits, note, wait, file.read_text(), extra])

    @workflow
    def typed(code: str, flag: bool, n: int, day: date, mode: Mode, limits: Limits,
              note: str | None, wait: timedelta, file: Path, extra: Any) -> str:
        return show(code, flag, n, day, mode, limits, note, wait, file, extra)
"""
YAML = (
    "code: 007\nflag: no\nn: 007\nday: 2024-02-29\nmode: on\nlimits: {low: 1e-5, tags: [no]}\n"
    "note: ~\nwait: 1h30m\nfile: data.txt\nextra: [1, '1', no]\n"
)
JSON = (
    '{"code": "007", "flag": false, "n": 7, "day": "2024-02-29", "mode": "on", '
    '"limits": {"low": 1e-5, "tags": ["no"]},\n\t'
    '"note": null, "wait": 5400, "file": "data.txt", "extra": [1, "1", "no"]}'
)
PAIRS = (
    "code=007|flag=no|n=007|day=2024-02-29|mode=on|limits={low: 1e-5, tags: [no]}|"
    'note=null|wait=90m|file=saved/data.txt|extra=[1, "1", "no"]'
)
SHOWN = (
    "['007', False, 7, datetime.date(2024, 2, 29), <Mode.ON: 'on'>, Limits(low=1e-05, tags={'no'}), "
    "None, datetime.timedelta(seconds=5400), 'data', [1, '1', 'no']]\n"
)


@pytest.fixture
def typed():
    write("saved/data.txt", "data")
    return write("typed.py", TYPED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("in.yaml", YAML), ("in.json", JSON)], ids=["yaml", "json"])
def test_an_inputs_file_is_read_by_the_declared_types(typed, name, text, encoding):
    Path("saved", name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert sugarflow("run", typed, "--inputs", f"saved/{name}").stdout == SHOWN


def test_options_are_read_by_the_declared_types(typed):
    assert sugarflow("run", typed, *(word for pair in PAIRS.split("|") for word in ("-p", pair))).stdout == SHOWN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n: 007", "n: 1,200", "n is '1,200', not int. Write digits only"),
        ("2024-02-29", "01/02/2024", "day is '01/02/2024', not date. Write it as 2024-01-31"),
        ("low:", "lwo:", "limits['lwo'] is no field of Limits. Did you mean 'low'?"),
        ("code: 007", "code:", "code has no value, but must be str"),
        ("flag: no", "flag: no\nflag: yes", "has the key 'flag' twice"),
        ("flag: no", "\tflag: no", "is not YAML at line 2"),
        ("mode: on\n", "", "Add -p mode=..."),
        ("code:", "cod:", "cod is no input of the workflow. Did you mean 'code'?"),
    ],
)
def test_a_bad_inputs_file_names_the_cause(typed, old, new, message):
    assert message in sugarflow("run", typed, "--inputs", write("saved/in.yaml", YAML.replace(old, new)), code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "absent.py"], 2, "There is no file or module absent.py"),
        (["run", "two.py"], 2, "two.py has several workflows. Name one: two.py:first, two.py:second"),
        (["run", "two.py:frist"], 2, "Did you mean 'first'?"),
        (["run", "empty.py"], 2, "has no workflow at its top level"),
        (["run", "two.py:first", "-p", "x"], 2, "Write -p name=value"),
        (["submit", "two.py:first"], 3, "No cluster is configured"),
        (["render", "two.py", "--check"], 2, "Add -o DIR"),
        (["rnu"], 2, "No such command"),
    ],
)
def test_a_users_mistake_gets_a_message_and_no_traceback(arguments, code, message):
    flows = "".join(f"@workflow\ndef {name}() -> None:\n    nothing()\n" for name in ("first", "second"))
    write("two.py", f"from sugarflow import op, workflow\n@op\ndef nothing() -> None: ...\n{flows}")
    write("empty.py", "")
    errors = sugarflow(*arguments, code=code, env={**os.environ, "KUBECONFIG": os.devnull}).stderr
    assert message in errors
    assert "Traceback" not in errors


def test_an_error_in_the_users_file_shows_only_their_lines():
    errors = sugarflow("run", write("broken.py", "def f():\n    1 / 0\nf()\n"), code=2).stderr
    assert [line.split(",")[1].strip() for line in errors.splitlines() if line.startswith("  File")] == [
        "line 3",
        "line 2",
    ]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("hello", {"greeting": "Hello, world!"}),
        ("active_learning", {"result": [1.40625, 1.4375]}),
        ("explicit", {"msg": "HelloHelloHello", "bar": "Hi\nHi\nHi\n"}),
        ("wordcount", {"result": "Hi\n"}),
    ],
)
def test_examples(backend, example, expected):
    inputs = ["-p", f"text={ROOT / 'examples' / 'foo.txt'}"] * (example == "wordcount")
    outputs = run_file(backend, ROOT / "examples" / f"{example}.py", *inputs)
    assert {name: Path(value).read_text() if name == "bar" else value for name, value in outputs.items()} == expected


def test_the_etl_example(backend):
    summary, rows = run_file(backend, ROOT / "examples" / "etl.py")["result"]
    assert (summary, len(Path(rows).read_text().splitlines())) == ("busy: 4,950 sold", 100)


@pytest.mark.cluster
def test_doctor_finds_what_works_and_gives_the_fix_for_what_does_not():
    report = json.loads(sugarflow("doctor", "--json", "--timeout", 900).stdout)
    assert {check["status"] for check in report.values()} == {"ok"}
    assert report["version"]["detail"].startswith("Argo ")
    as_user = {**os.environ, "KUBECONFIG": os.environ["TEST_USER_KUBECONFIG"]}
    report = json.loads(sugarflow("doctor", "--json", "--timeout", 900, code=1, env=as_user).stdout)
    assert [name for name, check in report.items() if check["status"] != "ok"] == ["store"]
    assert "manifests/submitter.yaml" in report["store"]["detail"]


def test_validate_reports_a_workflow_that_is_too_large_to_submit():
    flow = """
        from sugarflow import op, workflow

        @op
        def step(number: int) -> None: ...

        @workflow
        def flow() -> None:
            for number in range(3000):
                step(number)
    """
    assert "With its 3000 steps" in sugarflow("validate", write("flow.py", flow), code=2).stdout


@pytest.mark.cluster
def test_validate_asks_the_cluster():
    flow = """
        from sugarflow import Secret, Volume, op, workflow

        @op(env={"A": Secret("minio", "accesskey"), "B": Secret("absent", "key")},
            volumes={"/data": Volume.claim("gone")})
        def step() -> None: ...

        @workflow(service_account="nobody", argo={"spec": {"priorty": 1}})
        def flow(required: int) -> None:
            step()
    """
    sugarflow("validate", write("flow.py", flow))
    report = sugarflow("validate", "flow.py", "--cluster", code=2).stdout
    assert "has 4 problems" in report
    assert all(
        text in report for text in ("Secret 'absent'", "volume claim 'gone'", "service account 'nobody'", "priorty")
    )
    sugarflow("validate", ROOT / "examples" / "wordcount.py", "--cluster")
