"""The plan: a workflow with its sugar gone, as plain data that every back end runs."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Iterator, List, Literal, Mapping, Union

from .data import Data, Shape, digest, dumps
from .declaring import TypedDict

Expr = List[Any]
UNSEEN = "~"  # Starts the name of a level that paths leave out, such as a branch.
IN_THE_RUNTIME = (
    *("image", "requirements", "env", "volumes", "cpu", "gpu", "command_image"),
    *("retry", "timeout", "cache", "checkpoint", "fresh", "released", "batch", "parallelism"),
)
MAX_PODS = 200  # For one map. More items than this share pods.
MAX_BATCHES = 1000  # With `batch`. Argo can keep the results of no more.


class _Optional(TypedDict, total=False):
    executor: str  # The target, among the files under "_executor/", of what runs the op somewhere else.


class Op(_Optional):
    """`target` is "module:name". With `fields`, the result is a record and each field is an output."""

    name: str
    target: str
    code: dict[str, list[tuple[int, str]]]  # File name: (first line, text) of each piece that ships.
    origins: dict[str, str]  # File name: where it is on this machine.
    digest: str
    inputs: dict[str, Shape]
    result: Shape
    fields: bool
    positional: list[str]


class RetryRule(TypedDict):
    attempts: int
    backoff: float
    on: list[str]


class Base(TypedDict):
    name: str  # Its part of a step's path; "" for the one call of a mapped op.
    id: str  # Stands for its place in the data flow, and so outlives renumbering.
    needs: list[str]  # Names of earlier siblings.


class Call(Base):
    kind: Literal["call"]
    op: str
    args: dict[str, Expr]
    outputs: dict[str, str]  # Field: variable.
    settings: dict[str, Any]
    late: dict[str, list[Expr]]  # Settings that are known only at run time.
    catch: list[str]  # Under `catch`, the variables for success and for the failure.


class Evaluate(Base):
    kind: Literal["evaluate"]
    expr: Expr
    output: str


class Block(Base):
    """A sub-workflow, a branch, or the body of a cleanup or a service."""

    kind: Literal["block"]
    nodes: list[Node]
    condition: Expr | None
    taken: str  # The variable that is true once the block has run.
    cleanup: Call | None
    service: Call | None  # Its outputs are "host" and "port".
    settings: dict[str, Any]
    late: dict[str, list[Expr]]


class Map(Base):
    kind: Literal["map"]
    nodes: list[Node]
    sources: dict[str, Expr]  # Item variable: its list.
    gather: dict[str, str]  # List variable: the variable in the body whose values it holds.
    settings: dict[str, Any]
    late: dict[str, list[Expr]]


class Loop(Base):
    kind: Literal["loop"]
    nodes: list[Node]
    first: dict[str, Expr]  # By state variable.
    next: dict[str, Expr]
    last: dict[str, str]  # Result variable: state variable.
    until: Expr
    limit: int


Node = Union[Call, Evaluate, Block, Map, Loop]


class Plan(TypedDict):
    name: str
    source: str  # Where it is defined on this machine, as the command line takes it.
    ops: dict[str, Op]
    shapes: dict[str, Shape]  # By variable.
    inputs: dict[str, str]  # Name: variable.
    defaults: dict[str, Data]
    nodes: list[Node]
    outputs: dict[str, Expr]
    output_shapes: dict[str, Shape]
    result: Shape  # How the outputs make up the result.
    on_exit: Call | None
    settings: dict[str, Any]  # As in a block or map, "pod" has those of the one pod that its steps could share.
    late: dict[str, list[Expr]]
    reads_remote: bool


def children(node: Node) -> list[Node]:
    if node["kind"] == "call" or node["kind"] == "evaluate":
        return []
    if node["kind"] == "block":
        return [*filter(None, [node["service"]]), *node["nodes"], *filter(None, [node["cleanup"]])]
    return node["nodes"]


def walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(children(node))


def address_of(node: Node, parent: str) -> str:
    """A step's address has each level's name and id, and "-" for each index: "/refine.1f2e3d/-/train.4c5b6a"."""
    return f"{parent}/{node['name']}.{node['id']}" if node["name"] else parent


def path_of(address: str, index: tuple[int, ...]) -> str:
    """The path that people see: "refine/3/train"."""
    return _path_pattern(address).format(*index)


@lru_cache(maxsize=1024)
def _path_pattern(address: str) -> str:
    *above, last = address.split("/")
    parts = [*(part for part in above[1:] if not part.startswith(UNSEEN)), last.lstrip(UNSEEN)]
    return "/".join("{}" if part == "-" else part.rpartition(".")[0] for part in parts)


def pod_count(items: int, batch: int) -> int:
    return min(-(-items // batch), MAX_BATCHES) if batch else min(items, MAX_PODS)


def share(pod: int, pods: int, items: int) -> tuple[int, int]:
    """The slice of a map's items that one of its pods takes."""
    return pod * items // pods, (pod + 1) * items // pods


def code_of(op: Op, settings: Mapping[str, Any]) -> str:
    """A digest of all that decides what an op does with its inputs."""
    return digest(
        dumps([op["digest"], *(settings.get(name) for name in ("image", "command_image", "requirements", "env"))])
    )


def limit_reached(limit: int) -> str:
    return f"the loop reached its limit of {limit} turns before `until` held"


def with_outputs_as_nodes(plan: Plan) -> Plan:
    """The same plan, in which a last node computes each output."""
    nodes, outputs, shapes = list(plan["nodes"]), dict(plan["outputs"]), dict(plan["shapes"])
    needs, taken = [node["name"] for node in nodes], {node["name"] for node in nodes}
    for name, expr in plan["outputs"].items():
        if expr[0] != "var":
            variable, label = "output:" + name, UNSEEN + name + "'" * (UNSEEN + name in taken)
            nodes.append(
                {"kind": "evaluate", "name": label, "id": "output", "needs": needs, "expr": expr, "output": variable}
            )
            outputs[name], shapes[variable] = ["var", variable], plan["output_shapes"][name]
    return {**plan, "nodes": nodes, "outputs": outputs, "shapes": shapes}
