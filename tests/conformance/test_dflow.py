"""Ops in dflow's class form, with only their imports changed."""

from pathlib import Path
from typing import List  # noqa: UP035

import pytest
from support import run_file, write

import sugarflow
from sugarflow import (
    OP,
    OPIO,
    Artifact,
    BigParameter,
    NestedDict,
    OPIOSign,
    Parameter,
    PythonOPTemplate,
    Step,
    Workflow,
    WorkflowError,
    upload_artifact,
)


class Potential:
    def __init__(self, depth):
        self.depth = depth


class Base(OP):
    @classmethod
    def get_input_sign(cls):
        return OPIOSign(
            {
                "seed": Artifact(Path),
                "extra": Artifact(List[Path], optional=True),  # noqa: UP006
                "copies": Parameter(int, default=2, global_name="copies"),
            }
        )

    @classmethod
    def get_output_sign(cls):
        return OPIOSign(
            {
                "tree": Artifact(NestedDict[Path], archive=None),
                "link": Artifact(Path),
                "log": Artifact(Path, optional=True),
                "potential": BigParameter(Potential),
                "config": BigParameter(dict),
            }
        )


class Prepare(Base):
    def __init__(self, prefix, *, depth):
        super().__init__(prefix, depth=depth)
        self.prefix, self.depth = prefix, depth

    @OP.exec_sign_check
    def execute(self, op_in):
        self.progress_current += 1
        paths = [Path(f"{self.prefix}{n}") for n in range(op_in["copies"])]
        for path in paths:
            path.write_text(f"{path} {op_in['extra']}")
        Path("link").symlink_to(op_in["seed"])
        potential = Potential(self.depth)
        return OPIO(tree={"a": {"b": paths}}, link=Path("link"), potential=potential, config={"inner": potential})


class Collect(OP):
    @classmethod
    def get_input_sign(cls):
        names = {"tree": Artifact(NestedDict[Path]), "link": Artifact(str), "log": Artifact(Path, optional=True)}
        return OPIOSign({**names, "potential": BigParameter(Potential), "config": BigParameter(dict)})

    @classmethod
    def get_output_sign(cls):
        return OPIOSign({"seen": list})

    @OP.exec_sign_check
    def execute(self, op_in):
        texts = [path.read_text() for path in op_in["tree"]["a"]["b"]]
        with open(op_in["link"] + "") as file:
            seen = [*texts, file.read(), op_in["log"], op_in["potential"].depth, op_in["config"]["inner"].depth]
        return OPIO({"seen": seen})


@pytest.mark.parametrize("image", ["python:3.8-slim"])
def test_class_form_ops(backend, image):
    Path("seed.txt").write_text("seed")
    wf = Workflow(name="class-form")
    template = PythonOPTemplate(Prepare("task", depth=3), image=image)
    prepare = Step("prepare", template, artifacts={"seed": upload_artifact("seed.txt")})
    collect = Step(
        "collect",
        PythonOPTemplate(Collect, image=image),
        parameters={name: prepare.outputs.parameters[name] for name in ("potential", "config")},
        artifacts={name: prepare.outputs.artifacts[name] for name in ("tree", "link", "log")},
    )
    wf.add(prepare)
    wf.add(collect)
    wf.output("result", collect.outputs.parameters["seen"])
    assert backend.run(wf).result == ["task0 None", "task1 None", "seed", None, 3, 3]


def test_python_packages_ship_whole(backend):
    write("elsewhere/forces/__init__.py", "")
    write("elsewhere/forces/table.txt", "42\n")
    flow = """
        from sugarflow import OP, PythonOPTemplate, Step, Workflow

        @OP.function
        def look_up() -> {"value": int}:
            import pkgutil, forces
            return {"value": int(pkgutil.get_data("forces", "table.txt"))}

        with Workflow() as wf:
            step = Step("look-up", PythonOPTemplate(look_up, python_packages=["../elsewhere/forces"]))
            wf.output("value", step.outputs.parameters["value"])
    """
    assert run_file(backend, write("project/flow.py", flow)) == {"value": 42}


@pytest.mark.parametrize(("name", "instead"), [("Steps", "@workflow"), ("Slices", r"\.map\(")])
def test_a_name_that_is_not_copied_says_what_replaces_it(name, instead):
    with pytest.raises(ImportError, match=instead):
        getattr(sugarflow, name)


@pytest.mark.parametrize(("setting", "instead"), [("key", "resume="), ("slices", r"\.map\("), ("when", r"when\(\)")])
def test_a_setting_that_is_not_copied_says_what_replaces_it(setting, instead):
    with pytest.raises(WorkflowError, match=instead):
        with Workflow("old") as wf:
            Step("prepare", Prepare("task", depth=1), artifacts={"seed": Path(__file__)}, **{setting: "x"})
        wf.validate()
