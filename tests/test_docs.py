"""The manual's examples run. The `python` blocks of a page are one program, `flow.py`, which its commands use.

A block titled "on a cluster" needs one. A `py` block needs something else that tests lack, and is only compiled.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, command, python, sugarflow

import sugarflow as package

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ON_A_CLUSTER = ' title="on a cluster"'


def blocks(page, language, *titles):
    found = re.findall(r"(?ms)^```(\w+)([^\n]*)\n(.*?)^```", page.read_text(encoding="utf-8"))
    return [text for kind, title, text in found if kind == language and title in ("", *titles)]


def follow(page, *titles):
    Path("flow.py").write_text("\n\n".join(blocks(page, "python", *titles)), encoding="utf-8")
    python("flow.py")
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console", *titles))):
        printed = command("sh", "-c", line, env={**os.environ, "PATH": path}).stdout
        assert not shown or printed == shown


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in page.read_text("utf-8")], ids=lambda it: it.stem)
def test_a_page_works_as_written(page):
    follow(page)
    for block in blocks(page, "py"):
        compile(block, page.name, "exec")


@pytest.mark.cluster
def test_the_tutorial_works_on_a_cluster():
    follow(ROOT / "docs/tutorial.md", ON_A_CLUSTER)


def test_the_reference_has_every_name_and_command():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    commands = re.findall(r"(?m)^  (\w+)  ", sugarflow("--help").stdout.partition("Commands:")[2])
    assert len(commands) > 10
    assert [name for name in (*package.__all__, *commands) if not re.search(rf"`{name}\b", text)] == []


def test_the_site_builds_with_no_broken_link(tmp_path):
    python("-m", "mkdocs", "build", "--site-dir", tmp_path / "site", cwd=ROOT)
    assert "Get a cluster" in (tmp_path / "site/tutorial/index.html").read_text("utf-8")
