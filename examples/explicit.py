"""dflow's explicit form: a decorated function, a template and a named step."""

from pathlib import Path

from sugarflow import OP, Artifact, PythonOPTemplate, Step, Workflow, upload_artifact


@OP.function
def duplicate(msg: str, num: int, foo: Artifact(Path)) -> {"msg": str, "bar": Artifact(Path)}:  # noqa: F821
    Path("bar.txt").write_text(foo.read_text() * num)
    return {"msg": msg * num, "bar": Path("bar.txt")}


with Workflow(name="python-sugar") as wf:
    step = Step(
        name="step",
        template=PythonOPTemplate(duplicate, image="python:3.11"),
        parameters={"msg": "Hello", "num": 3},
        artifacts={"foo": upload_artifact(Path(__file__).with_name("foo.txt"))},
    )
    wf.output("msg", step.outputs.parameters["msg"])
    wf.output("bar", step.outputs.artifacts["bar"])
