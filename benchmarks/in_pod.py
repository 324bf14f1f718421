"""Measure a step's command against `python3 -c pass`, inside the step's own pod. Arguments: REPEATS COMMAND...

The image, environment, script and volumes are those that Argo made from the rendered manifest. The two commands take
turns, each timed from fork to exit, with the peak resident memory that the kernel reports for it. Pod start-up and
Argo's own containers are not counted.

A real pod starts once, so no repeat may gain from the one before: what the step wrote is removed, and no bytecode is
saved. The runtime saves none of its own in any case. The disk cache is warm for both. The figures belong to the
image: one whose standard library has no bytecode compiles each module that the runtime imports.
"""

import os
import sys
import time

VOLUME = "/sugarflow"


def measure(kind, command, variables):
    started = time.perf_counter()
    # With vfork, as in subprocess, the child's peak would start at this process's whole size.
    pid = os.fork()
    if not pid:
        os.execvpe(command[0], command, variables)
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"The {kind} command ended with the wait status {status}.")
    print("sample", kind, seconds, usage.ru_maxrss * 1024 / 1e6, flush=True)


def main(repeats, *command):
    variables = dict(os.environ, PYTHONDONTWRITEBYTECODE="1")
    bare_variables = {name: value for name, value in variables.items() if not name.startswith("SUGARFLOW_")}
    given = set(os.listdir(VOLUME))
    for _ in range(int(repeats)):
        for name in set(os.listdir(VOLUME)) - given:
            os.spawnlp(os.P_WAIT, "rm", "rm", "-rf", os.path.join(VOLUME, name))
        measure("bare", ["python3", "-c", "pass"], bare_variables)
        measure("step", command, variables)


main(*sys.argv[1:])
