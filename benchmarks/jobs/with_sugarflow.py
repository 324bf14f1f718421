"""The jobs in sugarflow. Usage: SIZE=n python with_sugarflow.py run|render|submit WORKFLOW [--fuse]"""

import os
import sys

from sugarflow import op, workflow

SIZE = int(os.environ["SIZE"])
NAME = os.environ.get("WORKFLOW_NAME")
WIDTH = 10


@op
def add(a: int, b: int) -> int:
    return a + b


@op
def numbers(count: int) -> list[int]:
    return list(range(count))


@op
def total(values: list[int]) -> int:
    return sum(values)


@workflow(name=NAME)
def layers() -> None:
    layer = list(range(WIDTH))
    for _ in range(SIZE // WIDTH):
        layer = [add(layer[column - 1], layer[column]) for column in range(WIDTH)]


@workflow(name=NAME)
def chain() -> int:
    value = 0
    for _ in range(SIZE):
        value = add(value, 1)
    return value


@workflow(name=NAME)
def fan_out() -> int:
    return total(add.map(numbers(SIZE), b=1))


@workflow(name=NAME)
def batched() -> int:
    return total(add.options(batch=50).map(numbers(SIZE), b=1))


if __name__ == "__main__":
    action, job = sys.argv[1], globals()[sys.argv[2]]
    if action == "render":
        print(job.to_yaml())
    elif action == "run":
        print(job.run().result)
    else:
        print(job.submit(fuse="--fuse" in sys.argv).wait().result)
