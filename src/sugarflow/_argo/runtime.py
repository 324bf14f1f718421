"""The runtime as a manifest holds it: once, as plain text, in the environment of every pod."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache

from .._runtime.pod import HOME

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_runtime")
_PREFIX = "SUGARFLOW_RUNTIME_"
COMMAND = ("python3", "-u", "-c", "import os; exec(os.environ.pop('SUGARFLOW_START'))")
ALWAYS = (
    "pod",
    "attempt",
    "api",
    "blobs",
    "code",
    "data",
    "expressions",
    "markers",
    "outbox",
    "plan",
    "records",
    "scalars",
    "shim",
    "values",
    "wire",
)
FOR_FILES = ("files",)
FOR_GROUPS = ("group", "scheduler", "pool", "worker")
FOR_ON_EXIT = ("ending",)
_START = f"""\
import os, sys
top = "{HOME}/runtime"
os.makedirs(top + "/sugarflow/_runtime")
files = {{"__init__": "from ._runtime.shim import NAMES; globals().update(NAMES)", "_runtime/__init__": ""}}
for name in [name for name in os.environ if name.startswith("{_PREFIX}")]:
    files["_runtime/" + name[{len(_PREFIX)}:]] = os.environ.pop(name)
for name, text in files.items():
    with open(top + "/sugarflow/" + name + ".py", "w") as file:
        file.write(text)
sys.path[:] = [top, *filter(None, sys.path)]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [top, os.environ.get("PYTHONPATH")]))
from sugarflow._runtime.pod import main
main(sys.argv[-1])
"""


@cache
def _module(name: str) -> str:
    with open(os.path.join(_FOLDER, name + ".py"), encoding="ascii") as file:
        return file.read()


def environment(modules: Iterable[str]) -> dict[str, str]:
    return {"SUGARFLOW_START": _START, **{_PREFIX + name: _module(name) for name in modules}}


def pod_patch(modules: Iterable[str]) -> str:
    """A patch is not part of any template, so it takes nothing from the 128 KiB that a template may have."""
    lines = ["# sugarflow's runtime. It is the same for every workflow.", "containers:", "- name: main", "  env:"]
    for name, text in environment(modules).items():
        lines += [f"  - name: {name}", "    value: |", *(line and "      " + line for line in text.splitlines())]
    return "\n".join(lines) + "\n"
