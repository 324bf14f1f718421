"""The runtime as a manifest holds it: once, for the environment of every pod."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache

from .._runtime.data import dumps
from .._runtime.plan import Plan
from .._runtime.protocol import HOME
from .._runtime.shim import ON_DEMAND
from .steps import Pod
from .storage import kinds_in

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_runtime")
_PREFIX = "SUGARFLOW_RUNTIME_"
START, LENT = "SUGARFLOW_START", "SUGARFLOW_LENT"  # A called template's own runtime goes before its caller's.
COMMAND = ("python3", "-u", "-c", f"from os import environ as e; exec(e.pop('{LENT}', '') or e.pop('{START}'))")
_START = f"""\
import os, sys
top = "{HOME}/runtime"
os.makedirs(top + "/sugarflow/_runtime")
# The largest module is compiled first, so that the others reuse that memory.
files = {{"__init__": "from ._runtime import values as _, shim; globals().update(shim.NAMES); del shim"}}
files["_runtime/__init__"] = ""
for name in [name for name in os.environ if name.startswith("{_PREFIX}")]:
    files["_runtime/" + name[{len(_PREFIX)}:]] = os.environ.pop(name)
for name, text in files.items():
    with open(top + "/sugarflow/" + name + ".py", "w") as file:
        file.write(text)
sys.path[:] = [top, *filter(None, sys.path)]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [top, os.environ.get("PYTHONPATH")]))
# Most pods import the runtime once, so saving its bytecode would only cost time.
sys.dont_write_bytecode, as_given = True, sys.dont_write_bytecode
from sugarflow._runtime.pod import main
sys.dont_write_bytecode = as_given
main(sys.argv[-1])
"""
_UNPACK = (
    "import binascii, bz2, json, os; "
    'os.environ.update(json.loads(bz2.decompress(binascii.a2b_base64("{}")))); '
    f'exec(os.environ.pop("{START}"))'
)


def modules_for(plan: Plan, pods: list[Pod], *, resumed: bool) -> list[str]:
    """The parts of the runtime that are imported only when they are needed."""
    ops = plan["ops"].values()
    kinds = {kind for op in ops for shape in (op["result"], *op["inputs"].values()) for kind in kinds_in(shape)}
    code = "".join(
        f"{op['target']} {text}" for op in ops for pieces in [[(0, "")], *op["code"].values()] for _, text in pieces
    )
    settings = {name for pod in pods for name, value in pod.settings.items() if value}
    groups = any(pod.may_schedule for pod in pods)
    wanted = {
        "files": kinds & {"Path", "Any", "object"},
        "objects": kinds & {"object", "field"},
        "group": groups,
        "worker": groups,
        "ending": plan["on_exit"],
        "packages": "requirements" in settings,
        "reuse": "cache" in settings or resumed,
        "commands": "command_image" in settings,
        "executor": any("executor" in op for op in ops),
        "handover": "native" in settings,
        "remote": plan["reads_remote"],
    }
    mentioned = [module for name, module in ON_DEMAND.items() if name in code and re.search(rf"\b{name}\b", code)]
    named = re.findall(r"sugarflow\._runtime\.(\w+)", code + repr([op["inputs"] for op in ops]))
    return [*(module for module, needed in wanted.items() if needed), *mentioned, *named]


@cache
def _module(name: str) -> str:
    with open(os.path.join(_FOLDER, name + ".py"), encoding="utf-8") as file:
        return file.read()


def environment(modules: Iterable[str]) -> dict[str, str]:
    """The modules, and those that they import at their top or that are named after them, such as `remote_s3`."""
    found, known = (
        list(dict.fromkeys(["pod", *modules])),
        sorted(name[:-3] for name in os.listdir(_FOLDER) if name.endswith(".py")),
    )
    for name in found:
        imports = re.findall(r"\nfrom \.(\w*) import (.*)", _module(name))
        named = [part for module, names in imports for part in ([module] if module else names.split(", "))]
        found += [
            it for it in dict.fromkeys([*named, *(it for it in known if it.startswith(name + "_"))]) if it not in found
        ]
    return {START: _START, **{_PREFIX + name: _module(name) for name in sorted(found)}}


def pod_patch(variables: Mapping[str, str]) -> str:
    """A patch is not part of any template, so it takes nothing from the 128 KiB that a template may have."""
    lines = ["# sugarflow's runtime. It is the same for every workflow.", "containers:", "- name: main", "  env:"]
    for name, text in variables.items():
        lines += [f"  - name: {name}", "    value: |", *(line and "      " + line for line in text.splitlines())]
    return "\n".join(lines) + "\n"


def compressed(modules: Iterable[str]) -> str:
    """Code that unpacks the runtime and starts it. Unlike zlib, bzip2 gives the same bytes everywhere."""
    import base64
    import bz2

    lean = {name: _without_prose(text) for name, text in environment(modules).items()}
    return _UNPACK.format(base64.b64encode(bz2.compress(dumps(lean).encode())).decode())


def _without_prose(source: str) -> str:
    """Patterns will do for our own code, and `ast.unparse` differs between releases of Python."""
    source = re.sub(r'(?ms)^( *)"""\S.*?"""$', r'\1""', source)
    return re.sub(r"(?m)(^ *|  )# .*", "", source)
