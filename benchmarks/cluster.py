"""Against Hera, on the cluster of KUBECONFIG, with kubectl. Meant for Argo's stock pace of 10 s between rounds."""

import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from checks import Check, map_result, result_is, status_has
from environments import HERE, command_line, program, script
from measuring import TIME_LIMIT, Job, JobFailed, medians, record_failure, seconds
from tables import WAYS, duration, memory, print_table, ratio, verdict

TOOLS = ("sugarflow", "hera")
REPEATS = 3
ROUND = 10
# The kubelet clears away deleted pods once a minute. After many, that would slow whichever job came next.
MANY_PODS, CLEARING = 100, 70


@dataclass(frozen=True)
class Figures:
    seconds: float
    pods: int


@dataclass(frozen=True)
class Variant:
    title: str
    workflow: str
    flags: tuple[str, ...]
    target: str
    met: Callable[[Figures, Figures], bool]


def _no_more_pods_or_rounds(ours: Figures, hera: Figures) -> bool:
    # Rounds show only as time: one more would add a whole ROUND.
    return ours.pods <= hera.pods and ours.seconds < hera.seconds + ROUND / 2


def _faster_by(factor: float) -> Callable[[Figures, Figures], bool]:
    return lambda ours, hera: hera.seconds / ours.seconds >= factor


CHAINS = [
    Variant("a pod a step", "chain", (), "no more pods or rounds", _no_more_pods_or_rounds),
    Variant("fused", "chain", ("--fuse",), "15x", _faster_by(15)),
]
MAPS = [
    Variant("a pod an item", "fan_out", (), "within 10%", _faster_by(1 / 1.1)),
    Variant("batched", "batched", (), "3x", _faster_by(3)),
    Variant("fused", "fan_out", ("--fuse",), "8x", _faster_by(8)),
]


def require_access() -> None:
    if not os.environ.get("KUBECONFIG") or not shutil.which("kubectl"):
        sys.exit("The cluster group needs KUBECONFIG set to a cluster with Argo Workflows, and kubectl on PATH.")
    try:
        _kubectl("get", "workflows", "--output=name")
    except JobFailed as error:
        sys.exit(f"The cluster group cannot list workflows: {error}")


def report(quick: bool, repeats: int) -> None:
    print(f"The targets are meant for Argo's stock pace of {ROUND} s between rounds, on an idle cluster.")
    print("A chain only waits for those rounds, so it runs once.\n", flush=True)
    steps, items = (2, 4) if quick else (20, 200)
    print_table(
        ["Job", "Hera", "Pods", "From", "sugarflow", "Pods", "Speed-up", "Target", "Met"],
        [
            *_compared(f"chain of {steps}", "chain", CHAINS, steps, result_is(steps), 1),
            *_compared(f"map of {items}", "fan_out", MAPS, items, map_result(items), repeats),
        ],
    )
    try:
        rows = _runtime_cost(3 if quick else 50)
    except JobFailed as error:
        record_failure("the runtime's cost in a pod", error)
        rows = [["failed", *"-----"]]
    print_table(["A trivial step in a pod", "Bare Python", "sugarflow", "More", "Target", "Met"], rows)
    nodes = 50 if quick else 5000
    print_table(["Job", "sugarflow"], [[f"status of a run of {nodes:,} nodes", duration(_status(nodes))]])


def _compared(
    title: str, workflow: str, variants: list[Variant], size: int, check: Check, repeats: int
) -> Iterator[list[str]]:
    commands = {"hera": script("hera", "submit", workflow)}
    for variant in variants:
        arguments = ("submit", variant.workflow, *variant.flags)
        commands[f"{variant.title}, Python"] = script("sugarflow", *arguments)
        commands[f"{variant.title}, command line"] = command_line(*arguments, "--wait", "--json")
    jobs = {name: Job(command, size, check) for name, command in commands.items()}
    pods: dict[int, int] = {}

    def measure(job: Job) -> float:
        with _temporary_name() as name:
            taken = seconds(replace(job, variables={"WORKFLOW_NAME": name}))
            pods[id(job)] = max(pods.get(id(job), 0), len(_named("pods", name)))
        print(f"  {duration(taken)}", file=sys.stderr)
        time.sleep(CLEARING if pods[id(job)] > MANY_PODS else 0)
        return taken

    times = medians(title, jobs, repeats, measure)
    figures = {name: Figures(taken, pods[id(jobs[name])]) for name, taken in times.items() if taken}
    hera = figures.get("hera")
    for variant in variants:
        for way in WAYS:
            name = f"{variant.title}, {way}"
            ours = figures.get(name)
            outcome = [ratio(times["hera"], times[name]), variant.target]
            met = verdict(ours and hera and variant.met(ours, hera))
            yield [f"{title}, {variant.title}", *_cells(hera), way, *_cells(ours), *outcome, met]


def _cells(figures: Figures | None) -> list[str]:
    return [duration(figures.seconds), str(figures.pods)] if figures else ["failed", "-"]


def _runtime_cost(repeats: int) -> list[list[str]]:
    """Run a rendered one-step workflow with in_pod.py, which describes the method, in front of the step's command."""
    print("the runtime's cost in a pod", file=sys.stderr)
    with _temporary_name() as name:
        # A template has the runtime compressed, as a submitted run does.
        rendered = _output(command_line("render", "chain", "--kind", "WorkflowTemplate"), SIZE="1", WORKFLOW_NAME=name)
        manifest = json.loads(_kubectl("create", "--dry-run=client", "--output=json", "--filename=-", stdin=rendered))
        manifest.update(kind="Workflow", metadata={"generateName": name + "-"})
        (step,) = (template["script"] for template in manifest["spec"]["templates"] if "script" in template)
        step["command"] = ["python3", "-B", "-c", (HERE / "in_pod.py").read_text(), str(repeats), *step["command"]]
        created = _kubectl("create", "--output=name", "--filename=-", stdin=json.dumps(manifest)).strip()
        _kubectl("wait", created, "--for=condition=Completed", f"--timeout={TIME_LIMIT}s")
        (pod,) = _named("pods", name)
        log = _kubectl("logs", pod, "--container=main")
        result = "{.status.nodes.*.outputs.parameters[?(@.name=='result')].value}"
        if set(_kubectl("get", created, f"--output=jsonpath={result}").split()) != {"1"}:
            raise JobFailed(f"the step did not give 1\n{log[-1500:]}")
    samples = [line.split()[1:] for line in log.splitlines() if line.startswith("sample ")]

    def row(title: str, column: int, show: Callable[[float], str], limit: float) -> list[str]:
        bare, ours = (
            statistics.median(float(sample[column]) for sample in samples if sample[0] == kind)
            for kind in ("bare", "step")
        )
        return [title, show(bare), show(ours), show(ours - bare), f"under {show(limit)}", verdict(ours - bare < limit)]

    return [row(f"time, median of {repeats}", 1, duration, 0.06), row("peak memory", 2, memory, 10)]


def _status(nodes: int) -> float | None:
    with _temporary_name() as name:
        submit = command_line("submit", "mostly_skipped", "--wait", file="at_scale.py")
        if medians("a run of many nodes", {"submit": Job(submit, nodes, None, {"WORKFLOW_NAME": name})}, 1)["submit"]:
            run = _named("workflows", name)[0].partition("/")[2]
            job = Job([program("sugarflow", "sugarflow"), "status", run], check=status_has(5, 5, 5))
            return medians("its status", {"status": job}, 5)["status"]
    return None


@contextmanager
def _temporary_name() -> Iterator[str]:
    """A name that no other workflow has, so that ours can be found and deleted even if its job fails."""
    name = f"benchmark-{secrets.token_hex(4)}"
    try:
        yield name
    finally:
        for workflow in _named("workflows", name):
            # Waiting for its pods to go keeps them out of the next job's time.
            _kubectl("delete", workflow, "--cascade=foreground")


def _named(kind: str, name: str) -> list[str]:
    return [found for found in _kubectl("get", kind, "--output=name").split() if f"/{name}-" in found]


def _kubectl(*arguments: str, stdin: str = "") -> str:
    return _output(["kubectl", *arguments], stdin)


def _output(command: list, stdin: str = "", **variables: str) -> str:
    done = subprocess.run(command, input=stdin, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode:
        raise JobFailed(done.stderr[-1500:])
    return done.stdout
