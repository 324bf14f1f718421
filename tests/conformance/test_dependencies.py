"""`requirements=`, against an index that the test serves."""

import fcntl
import os
import sys
import tempfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest
from support import write

from sugarflow import Workflow, WorkflowError, op

PORT = 8901


def add_wheel(name, release, source, needs=()):
    about = f"{name}-{release}.dist-info"
    folder = Path("index", name)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{release}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        requires = "".join(f"Requires-Dist: {need}\n" for need in needs)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{requires}")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


@pytest.fixture
def index():
    """The environment that points a pod's pip at it."""
    add_wheel("leaf", "1.0", "VERSION = 1")
    add_wheel("leaf", "2.0", "VERSION = 2")
    add_wheel("tree", "1.0", "from leaf import VERSION", needs=["leaf"])
    handler = partial(SimpleHTTPRequestHandler, directory=os.path.abspath("index"))
    with Path(tempfile.gettempdir(), f"sugarflow-test-port-{PORT}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with ThreadingHTTPServer(("127.0.0.1", PORT), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            host = os.environ["TEST_HOST_FROM_PODS"]
            yield {"PIP_INDEX_URL": f"http://{host}:{PORT}", "PIP_TRUSTED_HOST": host}
            server.shutdown()


@op
def installed() -> tuple[int, int, bool]:
    import subprocess

    import tree

    child = subprocess.check_output([sys.executable, "-c", "import tree; print(tree.VERSION)"])
    return tree.VERSION, int(child), os.getuid() == 0


@pytest.mark.slow
def test_requirements_install_as_the_pod_starts(cluster, index):
    write("pins.txt", "leaf<2\n")
    file = write("requirements.txt", "-c pins.txt\ntree\n").resolve()
    project = write("pyproject.toml", '[project]\ndependencies = ["tree", "sugarflow"]\n').resolve()
    with Workflow("requirements", env=index) as wf:
        installed.options(name="list", requirements=["tree==1.0"], image="python:3.8-slim")()
        installed.options(name="file", requirements=file, security_context="restricted")()
        installed.options(name="project", requirements=project, timeout=600)()
        installed.options(name="absent", requirements=["tree==9"])()
    error = cluster.fail(wf)
    assert (error.step, "tree==9" in str(error)) == ("absent", True)
    results = {name: tuple(error.run.steps[name].outputs["result"]) for name in ("list", "file", "project")}
    assert results == {"list": (2, 2, True), "file": (1, 1, False), "project": (2, 2, True)}


@op
def dump() -> str:
    import yaml

    return yaml.safe_dump([1])


def test_an_undeclared_package_runs_locally_and_is_a_problem_for_a_cluster():
    with Workflow("undeclared") as wf:
        wf.output("result", dump())
    assert wf.run().result == "- 1\n"
    with pytest.raises(WorkflowError) as caught:
        wf.to_yaml()
    (problem,) = caught.value.problems
    assert f'requirements=["PyYAML=={version("PyYAML")}"]' in problem.message
    assert Path(problem.file).read_text().splitlines()[problem.line - 1].strip() == "import yaml"


@pytest.mark.parametrize("setting", [{"image": "mine:1"}, {"requirements": ["PyYAML"]}])
def test_an_image_or_requirements_answer_for_packages(setting):
    with Workflow("declared", **setting) as wf:
        dump()
    assert "import yaml" in wf.to_yaml()
