"""Running programs from an op: here, or in the image that `command_image=` names."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import time
from typing import Any, Mapping

from . import api

# What the other container runs: each script that appears, in turn, until the pod ends.
SERVE = """trap 'trap "" TERM; kill -TERM 0; exit 0' TERM; umask 000; mkdir -p "$0"; touch "$0/ready"
while :; do for job in "$0"/*.sh; do [ -e "$job" ] && mv "$job" "$job.run" && { sh "$job.run" & }; done
sleep 0.1 2>/dev/null || sleep 1; done"""
sidecar: list[str] = []


class CommandError(Exception):
    """A program ended with an exit code other than 0."""

    def __init__(self, message: str, returncode: int) -> None:
        super().__init__(message)
        self.returncode = returncode


def command(
    program: Any, /, *arguments: Any, stdin: Any = None, stdout: Any = None, env: Mapping[str, Any] | None = None
) -> str:
    """Run a program, and give what it printed. Each argument stays one argument, whatever it holds.

    `stdin` and `stdout` are paths of files. With `stdout`, the result is "". Standard error goes to the step's log.
    """
    words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in (program, *arguments)]
    variables = {name: str(value) for name, value in (env or {}).items()}
    run = _in_the_sidecar if sidecar and api.running else _here
    code, output = run(words, os.path.abspath(stdin or os.devnull), stdout and os.path.abspath(stdout), variables)
    if code:
        sys.stdout.write(output)
        hint = " It was not found: install it, or name an image that has it as command_image=." * (code == 127)
        if code == 127 and " " in words[0]:
            hint = ' Give each argument by itself, as in command("wc", "-l", path), or use shell().'
        raise CommandError(f"{words[0]} ended with exit code {code}.{hint}", code)
    return output


def shell(script: str, /, **variables: Any) -> str:
    """Run a script with `sh -eu`, and give what it printed. It reads the variables as "$name", so they stay data."""
    return command("sh", "-euc", script, env=variables)


def _here(words: list[str], stdin: str, stdout: str | None, variables: dict[str, str]) -> tuple[int, str]:
    with open(stdin, "rb") as source, open(stdout or os.devnull, "wb") as target:
        try:
            done = subprocess.run(
                words, stdin=source, stdout=target if stdout else subprocess.PIPE, env={**os.environ, **variables}
            )
        except FileNotFoundError:
            return 127, ""
    return done.returncode, (done.stdout or b"").decode("utf-8", "replace")


def _in_the_sidecar(words: list[str], stdin: str, stdout: str | None, variables: dict[str, str]) -> tuple[int, str]:
    job, quote = os.path.join(sidecar[0], os.urandom(8).hex()), shlex.quote
    _await(os.path.join(sidecar[0], "ready"), patience=600)
    os.chmod(".", 0o777)  # The two images may have different users.
    # Both containers start with the same variables. Those set since then go along.
    with open("/proc/self/environ", "rb") as file:
        first = set(os.fsdecode(file.read()).split("\0"))
    added = {k: v for k, v in os.environ.items() if f"{k}={v}" not in first and k.isidentifier() and k != "PATH"}
    variables = {**added, **variables}
    exports = "".join(f"export {quote(name + '=' + value)}\n" for name, value in variables.items())
    streams = f"<{quote(stdin)} >{quote(stdout or job + '.out')} 2>>{job}.err"
    with open(job + ".new", "wb") as file:
        script = (
            f"cd {quote(os.getcwd())}\n{exports}(exec {shlex.join(words)}) {streams}\n"
            f"echo $? >{job}.tmp\nmv {job}.tmp {job}.code\n"
        )
        file.write(os.fsencode(script))
    with open(job + ".err", "w+b") as errors:
        os.chmod(job + ".err", 0o666)
        os.rename(job + ".new", job + ".sh")
        _await(job + ".code", errors)
    with open(job + ".code") as code, open(os.devnull if stdout else job + ".out", "rb") as output:
        return int(code.read()), output.read().decode("utf-8", "replace")


def _await(path: str, errors: Any = None, patience: float = float("inf")) -> None:
    deadline = time.monotonic() + patience
    while True:
        there = os.path.exists(path)
        if errors:
            sys.stderr.buffer.write(errors.read())
        if there:
            return
        # Argo notes here how each container has ended.
        if time.monotonic() > deadline or os.path.exists("/var/run/argo/ctr/command/exitcode"):
            raise api.TransientError(
                "the container of command_image= has ended. It may lack `sh`, or have run out of memory"
            )
        time.sleep(0.05)


def serve(words: list[Any]) -> None:
    """Run a service's command, with all that it prints in the log."""
    command("sh", "-c", 'exec "$@" >&2', "sh", *words, env={"PORT": os.environ["PORT"]})
