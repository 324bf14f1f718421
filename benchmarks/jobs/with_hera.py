"""The jobs in Hera. Usage: SIZE=n python with_hera.py render|submit WORKFLOW

Inline scripts are Hera's lightest steps, and need no image built. Its own client needs an Argo Server and polls, so
the manifest goes through kubectl, which needs only a kubeconfig and sees the end at once.
"""

import json
import os
import subprocess
import sys

from hera.workflows import DAG, Parameter, Workflow, script

SIZE = int(os.environ["SIZE"])
WIDTH = 10
IMAGE = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"  # sugarflow's default.


@script(image=IMAGE)
def add(a: int, b: int):
    print(a + b)


@script(image=IMAGE)
def numbers(count: int):
    print(list(range(count)))


@script(image=IMAGE)
def total(values: list):
    print(sum(map(int, values)))


def layers():
    layer = []
    for depth in range(SIZE // WIDTH):
        before, layer = layer, []
        values = [task.result for task in before] or range(WIDTH)
        for column in range(WIDTH):
            task = add(name=f"add-{depth}-{column}", arguments={"a": values[column - 1], "b": values[column]})
            if before:
                [before[column - 1], before[column]] >> task
            layer.append(task)


def chain():
    last = add(name="add-0", arguments={"a": 0, "b": 1})
    for number in range(1, SIZE):
        last = last >> add(name=f"add-{number}", arguments={"a": last.result, "b": 1})
    return last


def fan_out():
    listed = numbers(arguments={"count": SIZE})
    added = add(arguments={"a": "{{item}}", "b": 1}, with_param=listed.result)
    return listed >> added >> total(arguments={"values": added.result})


def kubectl(*arguments, stdin=None):
    return subprocess.check_output(["kubectl", *arguments], input=stdin, text=True).strip()


if __name__ == "__main__":
    action, job = sys.argv[1], globals()[sys.argv[2]]
    name = os.environ.get("WORKFLOW_NAME", "benchmark")
    with Workflow(generate_name=f"{name}-", entrypoint="main") as workflow, DAG(name="main") as dag:
        if last := job():
            dag.outputs = [Parameter(name="result", value_from={"parameter": last.result})]
    if action == "render":
        print(workflow.to_yaml())
    else:
        created = kubectl("create", "--output=name", "--filename=-", stdin=workflow.to_yaml())
        kubectl("wait", created, "--for=condition=Completed", "--timeout=30m")
        run = json.loads(kubectl("get", created, "--output=json"))
        if run["status"]["phase"] != "Succeeded":
            sys.exit(f"{created} failed: {run['status'].get('message')}")
        print(run["status"]["nodes"][run["metadata"]["name"]]["outputs"]["parameters"][0]["value"])
