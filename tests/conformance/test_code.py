"""A project's code reaches its steps, and nothing else of it runs there."""

import json
import os
import sys
from pathlib import Path

import pytest
from IPython.core.history import HistoryManager
from jupyter_client.manager import run_kernel
from support import PATIENCE, python, run_file, write

DATA = {"rates.csv": b"a,{{1}}\r\n$(HOME)\n", "blank.txt": b"x\n\n\n", "empty": b"", "logo.bin": bytes(range(256))}
PROJECT = {
    "__init__.py": "from .prices import RATE\n",
    "prices.py": """
        RATE = 2

        def price(n):
            return n * RATE
    """,
    "tool.py": """
        from shop.prices import price

        if __name__ == "__main__":
            print(price(50))
    """,
    "steps/late.py": "WORD = 'late'\n",
    "steps/sell.py": """
        import multiprocessing
        import subprocess
        import sys
        from pathlib import Path

        from sugarflow import op

        from .. import prices, tool

        prices.RATE = 3

        def square(n):
            return n * n

        @op
        def children() -> list[int]:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                squares = pool.map(square, [2, 3])
            return [*squares, int(subprocess.check_output([sys.executable, "-m", tool.__name__]))]

        @op(include="../data")
        def read() -> dict[str, str]:
            from . import late

            found = {path.name: path.read_bytes().hex() for path in (Path(__file__).parents[1] / "data").iterdir()}
            return {**found, late.WORD: str(prices.price(1))}
    """,
    "flow.py": """
        from sugarflow import Workflow, op

        from .steps.sell import children, read

        def scaler(factor):
            @op
            def scale(n: int) -> int:
                return n * factor

            return scale

        with Workflow("shop") as wf:
            wf.output("children", children())
            wf.output("read", read())
            wf.output("scaled", scaler(10)(scaler(2)(1)))
    """,
}


def test_a_package_in_a_src_layout(backend):
    for name, text in PROJECT.items():
        write(f"src/shop/{name}", text)
    Path("src/shop/data").mkdir()
    for name, content in DATA.items():
        Path("src/shop/data", name).write_bytes(content)
    assert run_file(backend, "src/shop/flow.py") == {
        "children": [4, 9, 100],
        "read": {**{name: content.hex() for name, content in DATA.items()}, "late": "3"},
        "scaled": 20,
    }


def start_with(backend):
    """Source that starts `wf` as a user would."""
    return "wf.run()" if backend.is_local else f"wf.submit(fuse={backend.fuse}).wait({PATIENCE})"


def test_a_scripts_other_code_runs_only_here(backend):
    write("helper.py", "def greeting():\n    import script\n    return script.WORD\n")
    script = f"""
        import argparse, json, os
        from pathlib import Path
        from sugarflow import Workflow, op
        import helper

        parser = argparse.ArgumentParser()
        parser.add_argument("name")
        args = parser.parse_args()
        print("top level")
        Path("written").write_text("top level")
        WORD = "hello"

        @op
        def greet(name: str) -> list[str]:
            return [helper.greeting(), name, *os.listdir()]

        with Workflow() as wf:
            wf.output("result", greet(args.name))
        run = {start_with(backend)}
        print(json.dumps([run.name, run.result, run.logs()]))
    """
    first, last = python(write("script.py", script), "you").stdout.splitlines()
    name, result, logs = json.loads(last)
    if not backend.is_local:
        backend.adopt(name)
    assert (first, result, logs.strip()) == ("top level", ["hello", "you"], "")


@pytest.mark.slow
def test_a_notebook_ships_its_latest_definitions(backend, monkeypatch):
    failing = ["RATE = 1 / 0", "WORDS.append('newer')\n1 / 0\nWORDS.append('never')"]
    failing *= hasattr(HistoryManager, "exceptions")  # IPython 8 keeps no record of failures.
    cells = [
        "import asyncio, json\nfrom dataclasses import dataclass\nfrom sugarflow import Workflow, op",
        "%xmode plain\nRATE = 2\nFIRST = RATE * 10\nWORDS = ['old']\nWORDS.append('older')",
        "def helper(n):\n    return 0",
        "@op\ndef price(n: int) -> int:\n    return -1",
        "this is not Python",
        "await asyncio.sleep(0)\nprint('top level')",
        "@dataclass\nclass Bill:\n    total: int\n    words: list[str]",
        "@op\ndef price(n: int) -> Bill:\n    return Bill(helper(n) + FIRST, WORDS)",
        "def helper(n):\n    return n * RATE",
        "RATE = 3\nWORDS = []\nWORDS.append('new')",
        *(failing or ["WORDS.append('newer')"]),
        "with Workflow() as wf:\n    wf.output('bill', price(2))",
        f"run = {start_with(backend)}",
        "bill = run.outputs['bill']",
        "open('seen.json', 'w').write(json.dumps([run.name, bill == price(2), vars(bill), run.logs()]))",
    ]
    monkeypatch.setenv("IPYTHONDIR", os.path.abspath("ipython"))
    monkeypatch.setenv("JUPYTER_PATH", os.path.abspath("jupyter"))
    spec = {"argv": [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"], "language": "python"}
    write("jupyter/kernels/here/kernel.json", json.dumps(spec))
    with run_kernel(kernel_name="here") as kernel:
        replies = [kernel.execute(cell, reply=True, stop_on_error=False, timeout=PATIENCE) for cell in cells]
    errors = [reply["content"] for reply in replies if reply["content"]["status"] != "ok"]
    assert [error["ename"] for error in errors] == ["NameError", *["ZeroDivisionError"] * len(failing)], errors[-2:]
    name, *seen = json.loads(Path("seen.json").read_text())
    if not backend.is_local:
        backend.adopt(name)
    assert seen == [True, {"total": 26, "words": ["new", "newer"]}, ""]


def test_code_too_large_to_embed(backend):
    write("table.py", f"ROWS = {list(range(60_000))}\n")
    flow = """
        from sugarflow import op, workflow
        from table import ROWS

        @op
        def row(at: int) -> int:
            return ROWS[at]

        @workflow
        def rows() -> int:
            return row(row(-1))
    """
    assert run_file(backend, write("flow.py", flow)) == {"result": 59_999}


def test_steps_share_nothing_through_the_standard_library_and_a_module_may_take_one_of_its_names(backend):
    write("csv.py", "OWNER = 'the user'\n")
    flow = """
        import csv, logging, random, tempfile
        from sugarflow import op, workflow

        @op
        def step(seen: list[str]) -> list[str]:
            assert csv.OWNER == "the user" and not logging.root.handlers and tempfile.tempdir is None
            number = random.random()
            random.seed(1), logging.basicConfig(), tempfile.gettempdir()
            return [*seen, str(number)]

        @workflow
        def steps() -> list[str]:
            return step(step(step([])))
    """
    assert len(set(run_file(backend, write("flow.py", flow))["result"])) == 3
