"""The jobs in dflow. Usage: SIZE=n python with_dflow.py run|render WORKFLOW

Its local mode is "debug". No template uploads dflow itself, and the map runs as one group of slices a core.
"""

import math
import os
import sys

from dflow import DAG, Step, Task, Workflow, argo_range, config
from dflow.python import OP, PythonOPTemplate, Slices

SIZE = int(os.environ["SIZE"])
WIDTH = 10


@OP.function
def add(a: int, b: int) -> {"result": int}:
    return {"result": a + b}


@OP.function
def numbers(count: int) -> {"result": list}:
    return {"result": list(range(count))}


@OP.function
def total(values: list) -> {"result": int}:
    return {"result": sum(values)}


def template(op, **settings):
    return PythonOPTemplate(op, image="python:3.14-slim", upload_dflow=False, **settings)


def result(step):
    return step.outputs.parameters["result"]


def layers():
    dag, adder, layer = DAG(), template(add), list(range(WIDTH))
    for depth in range(SIZE // WIDTH):
        tasks = [
            Task(f"add-{depth}-{column}", adder, parameters={"a": layer[column - 1], "b": layer[column]})
            for column in range(WIDTH)
        ]
        dag.add(tasks)
        layer = [result(task) for task in tasks]
    return Workflow("layers", dag=dag)


def chain():
    workflow, adder, value = Workflow("chain"), template(add), 0
    for number in range(1, SIZE + 1):
        step = Step("last" if number == SIZE else f"add-{number}", adder, parameters={"a": value, "b": 1})
        workflow.add(step)
        value = result(step)
    return workflow


def fan_out():
    group_size = math.ceil(SIZE / os.cpu_count())
    slices = Slices("{{item}}", input_parameter=["a"], output_parameter=["result"], group_size=group_size, pool_size=1)
    listed = Step("numbers", template(numbers), parameters={"count": SIZE})
    parameters = {"a": result(listed), "b": 1}
    added = Step("add", template(add, slices=slices), parameters=parameters, with_param=argo_range(SIZE))
    workflow = Workflow("fan-out")
    for step in (listed, added, Step("last", template(total), parameters={"values": result(added)})):
        workflow.add(step)
    return workflow


if __name__ == "__main__":
    action, job = sys.argv[1], globals()[sys.argv[2]]
    if action == "render":
        print(job().to_yaml())
    else:
        config["mode"] = "debug"
        workflow = job()
        workflow.submit()
        workflow.wait(interval=0.01)
        print(result(workflow.query_step(name="last")[0]).value)
