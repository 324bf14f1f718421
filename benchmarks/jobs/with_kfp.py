"""The jobs in Kubeflow Pipelines. Usage: SIZE=n python with_kfp.py run|render WORKFLOW

Its fastest local mode is a subprocess a step, with no virtual environment and no `pip install` of KFP itself.
"""

import os
import sys
from pathlib import Path

from kfp import compiler, dsl, local

SIZE = int(os.environ["SIZE"])
WIDTH = 10
component = dsl.component(base_image="python:3.14-slim", install_kfp_package=False)


@component
def add(a: int, b: int) -> int:
    return a + b


@component
def numbers(count: int) -> list[int]:
    return list(range(count))


@component
def total(values: list[int]) -> int:
    return int(sum(values))  # Collected numbers arrive as floats.


def layers():
    layer = list(range(WIDTH))
    for _ in range(SIZE // WIDTH):
        layer = [add(a=layer[column - 1], b=layer[column]).output for column in range(WIDTH)]


def chain() -> int:
    value = 0
    for _ in range(SIZE):
        value = add(a=value, b=1).output
    return value


def fan_out() -> int:
    with dsl.ParallelFor(numbers(count=SIZE).output) as number:
        added = add(a=number, b=1)
    return total(values=dsl.Collected(added.output)).output


if __name__ == "__main__":
    # The decorator traces at once, so only the job that is asked for gets it.
    action, pipeline = sys.argv[1], dsl.pipeline(globals()[sys.argv[2]])
    if action == "render":
        compiler.Compiler().compile(pipeline, "pipeline.yaml")
        print(Path("pipeline.yaml").read_text())
    else:
        local.init(runner=local.SubprocessRunner(use_venv=False))
        print(pipeline().output)
