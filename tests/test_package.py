"""What strangers install works, away from the checkout."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, command, tool
from uv import find_uv_bin


def uv(*arguments):
    return command(find_uv_bin(), *arguments)


def wheel(project):
    uv("build", "--wheel", "--out-dir", "dist", project)
    return next(Path("dist").glob("*.whl"))


def git_url(project):
    git = [tool("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        command(*git, *arguments)
    return f"git+{project.absolute().as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_runs_a_workflow(unfused, source):
    project = Path("project")
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    uv("venv", "--python", sys.executable, "clean")
    uv("pip", "install", "--python", "clean", source(project))
    shutil.rmtree(project)
    assert len(list(Path("clean").rglob("sugarflow/py.typed"))) == 1

    how = ["run"] if unfused.is_local else ["submit", "--wait", "--fuse"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    example = shutil.copy(ROOT / "examples/etl.py", ".")
    done = command(next(Path("clean").glob("*/sugarflow")), *how, example, "--json", env=environment)
    summary, rows = json.loads(done.stdout)["result"]
    assert (summary, len(Path(rows).read_text().splitlines())) == ("busy: 4,950 sold", 100)
