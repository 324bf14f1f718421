"""The smallest workflow: one input, one step, one output."""

from sugarflow import Workflow, op


@op
def greet(name: str) -> str:
    return f"Hello, {name}!"


with Workflow() as wf:
    name = wf.input("name", str, default="world")
    wf.output("greeting", greet(name))

if __name__ == "__main__":
    print(wf.run().outputs["greeting"])
