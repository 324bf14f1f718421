"""Imports point one way, and the runtime stands alone."""

import ast
import base64
import bz2
import json
import re
import sys

from support import ROOT

from sugarflow._argo.runtime import compressed

SOURCE = ROOT / "src/sugarflow"
# A part may import those on earlier lines, and so none on its own.
LAYERS = """
    _runtime
    _errors _lengths
    _documents _home _ops
    _graph _shipping _argo _inputs _download _pictures
    _outside _planning _run _starting
    _render
    _gitops
    _local _cluster
    _runs _workflow _names
    _cli
    __init__ __main__
"""
HEIGHT = {part: height for height, line in enumerate(LAYERS.splitlines()) for part in line.split()}


def imports(node):
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        yield node
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from imports(child)


def test_each_part_imports_only_those_below_it():
    wrong = []
    for file in SOURCE.rglob("*.py"):
        parts = file.relative_to(SOURCE).with_suffix("").parts
        for node in imports(ast.parse(file.read_bytes())):
            if getattr(node, "level", 0) == len(parts):
                used = (node.module or node.names[0].name).partition(".")[0]
                wrong += [f"{file.name} imports {used}"] * (HEIGHT.get(used, 0) >= HEIGHT[parts[0]])
    assert wrong == []


def test_the_runtime_loads_with_the_standard_library_alone():
    loaded = {
        (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
        for file in (SOURCE / "_runtime").glob("*.py")
        for node in ast.parse(file.read_bytes(), feature_version=(3, 8)).body
        if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0)
    }
    assert "os" in loaded
    assert loaded <= sys.stdlib_module_names


def test_the_compressed_runtime_differs_from_its_source_only_in_prose():
    def code_of(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value = ast.Constant("")
        return ast.dump(tree)

    files = [file for file in (SOURCE / "_runtime").glob("*.py") if file.stem != "__init__"]
    encoded = re.search(r'a2b_base64\("(.*?)"', compressed(file.stem for file in files))[1]
    shipped = json.loads(bz2.decompress(base64.b64decode(encoded)))
    for file in files:
        assert code_of(shipped["SUGARFLOW_RUNTIME_" + file.stem]) == code_of(file.read_bytes()), file.name
    assert sum(map(len, shipped.values())) < 0.95 * sum(file.stat().st_size for file in files)
