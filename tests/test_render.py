"""Rendered manifests: valid for every supported Argo, readable, and the same everywhere."""

import json
import os
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from manifest_rules import check_outputs_exist
from support import PATIENCE, ROOT, command, kubectl, manifest_of, python, sugarflow, tool, write

from sugarflow import Cluster, Workflow, op

EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py"))
SCHEMAS = Path(os.environ.get("TEST_ARGO_SCHEMAS", ROOT.parent / "shared" / "argo-schemas"))


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.stem)
def rendered(request):
    return write("rendered.yaml", sugarflow("render", request.param).stdout)


def test_examples_fit_each_schema(rendered):
    schemas = sorted(SCHEMAS.glob("schema-v*.json")) or pytest.skip(f"Argo's schemas are not in {SCHEMAS}")
    manifests = list(yaml.load_all(rendered.read_text(), yaml.CSafeLoader))
    check_outputs_exist(manifests[0]["spec"])
    for path in schemas:
        definitions = json.loads(path.read_text())["definitions"]
        for definition in definitions.values():
            definition.update({"additionalProperties": False} if "properties" in definition else {})
        for manifest in manifests:
            kind = f"#/definitions/io.argoproj.workflow.v1alpha1.{manifest['kind']}"
            jsonschema.Draft7Validator({"definitions": definitions, "$ref": kind}).validate(manifest)


@pytest.mark.cluster
def test_examples_pass_argos_linter_and_the_clusters_validation(rendered):
    assert "no linting errors" in command(tool("argo"), "lint", "--offline", rendered).stdout
    assert "created" in kubectl("create", "--dry-run=server", "--validate=strict", "-f", rendered)


@op
def greet(name: str, y: int, on: bool) -> {"greeting": str, "n": int, "items": list[str]}:  # noqa: F821
    return {"greeting": f"Hello, {name}!", "n": y + on, "items": [name]}


@op
def other() -> None: ...


def greetings(calls=1):
    with Workflow("greetings") as wf:
        name, y, on = wf.input("name", str), wf.input("y", int, default=1), wf.input("on", bool, default=False)
        for _ in range(calls):
            result = greet(name, y, on)
        for field in ("greeting", "n", "items"):
            wf.output(field, result[field])
    return wf


def test_steps_and_code_come_first_and_the_runtime_once_and_last():
    text = greetings(calls=5).to_yaml()
    source = '            return {"greeting": f"Hello, {name}!", "n": y + on, "items": [name]}\n'
    assert text.count(source) == text.count("class Decoder") == 1
    assert text.index("name: greet-5") < text.index(source) < text.index("class Decoder")
    assert list(yaml.safe_load(text)["spec"])[-1] == "podSpecPatch"
    assert "def other" not in text
    assert "class Scheduler" not in text


def test_source_appears_once_for_each_set_of_pod_settings():
    with Workflow() as wf:
        for cpu in (1, 1, 2):
            other.options(cpu=cpu)()
    sources = [template["script"]["source"] for template in manifest_of(wf)["spec"]["templates"][1:]]
    assert [source.count("def other") for source in sources] == [1, 1]


def test_the_runtime_holds_nothing_that_argo_would_expand():
    for path in (ROOT / "src" / "sugarflow" / "_runtime").glob("*.py"):
        assert not [pair for pair in ("{{", "$$", "$(") if pair in path.read_text(encoding="ascii")], path


def test_the_same_bytes_from_any_folder_hash_seed_or_way_of_loading():
    source = (
        ROOT / "examples" / "etl.py"
    ).read_text() + '\nif __name__ == "__main__":\n    print(etl.to_yaml(), end="")\n'
    for folder in ("one", "another/place"):
        write(f"{folder}/project/etl.py", source)
        write(f"{folder}/project/__init__.py", "")
    seeds = ({**os.environ, "PYTHONHASHSEED": str(seed)} for seed in range(4))
    texts = {
        python("one/project/etl.py", env=next(seeds)).stdout,
        python("-m", "project.etl", cwd="another/place", env=next(seeds)).stdout,
        sugarflow("render", "etl.py:etl", cwd="one/project", env=next(seeds)).stdout,
        sugarflow("render", "project.etl:etl", cwd="one", env=next(seeds)).stdout,
    }
    assert len(texts) == 1
    assert os.getcwd() not in texts.pop()


def test_editing_one_op_changes_only_that_op():
    path = Path(shutil.copy(ROOT / "examples" / "wordcount.py", "."))
    before = yaml.safe_load(sugarflow("render", path).stdout)["spec"]["templates"]
    path.write_text(
        path.read_text().replace("    lines = text", "    # One more line.\n    print(parts)\n    lines = text")
    )
    after = yaml.safe_load(sugarflow("render", path).stdout)["spec"]["templates"]
    assert [old["name"] for old, new in zip(before, after, strict=True) if old != new] == ["split"]


def test_the_committed_manifest_is_current():
    text = sugarflow("render", ROOT / "examples" / "hello.py").stdout
    image = "python:{}.{}-slim".format(*sys.version_info)
    assert text.replace(image, "python:3.14-slim") == (ROOT / "examples" / "hello.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["hello", '"007" costs $$5 $(HOME)'])
def test_argo_submit_takes_and_shows_plain_values(cluster, name):
    path = write("greetings.yaml", greetings().to_yaml())
    options = ["-p", f"name={name}", "-p", "y=41", "-p", "on=true"]
    run = cluster.adopt(command(tool("argo"), "submit", path, *options, "-o", "name").stdout.strip(), Cluster())
    assert dict(run.wait(PATIENCE).outputs) == {"greeting": f"Hello, {name}!", "n": 42, "items": [name]}
    shown = {it["name"]: it["value"] for it in cluster.status(run)["nodes"][run.name]["outputs"]["parameters"]}
    assert (shown["greeting"], shown["n"], json.loads(shown["items"])) == (f"Hello, {name}!", "42", [name])
