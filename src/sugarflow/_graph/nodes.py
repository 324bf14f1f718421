"""The graph: scopes of nodes, and the variables that nodes set."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import Place, Problem, here
from .._ops.building import Template
from .._ops.signatures import Signature
from .._runtime.data import Shape
from .._runtime.plan import Expr

if TYPE_CHECKING:
    from .refs import Ref


class Variable:
    """One value of a run. `node` is None for an input of the workflow."""

    __slots__ = ("field", "node", "shape")

    def __init__(self, node: Node | None, field: str, shape: Shape) -> None:
        self.node, self.field, self.shape = node, field, shape


class Scope:
    """The steps of a workflow, or of one block in it."""

    def __init__(self, owner: Node | None = None) -> None:
        self.owner = owner
        self.nodes: list[Node] = []
        self.problems: list[Problem] = []
        self.bare: dict[int, tuple[Template, Ref]] = {}  # The step of each op that `>>` names without calling it.

    def add(self, node: Node) -> None:
        node.scope = self
        self.nodes.append(node)

    def chain(self) -> list[Scope]:
        """This scope and those around it, innermost first."""
        outer = self.owner and self.owner.scope
        return [self, *outer.chain()] if outer else [self]


class Node:
    scope: Scope | None = None  # None until it is added to a workflow.
    inner: Scope | None = None
    template: Template | None = None
    unseen = False  # Whether step paths leave it out.

    def __init__(self, label: str) -> None:
        self.label, self.place = label, here()
        self.problems: list[Problem] = []
        self.after: list[Ref] = []

    def report(self, message: str) -> None:
        self.problems.append(self.place.problem(message))


class Invocation(Node):
    """A node that takes named inputs, which `>>` may fill."""

    template: Template
    result: Ref

    def __init__(self, label: str, template: Template, signature: Signature) -> None:
        super().__init__(label)
        self.template, self.signature = template, signature
        self.args: dict[str, Ref] = {}
        self.wired: list[Ref] = []


class Call(Invocation):
    def __init__(self, label: str, template: Template, signature: Signature) -> None:
        super().__init__(label, template, signature)
        self.outputs: dict[str, Variable] = {}
        self.catch: list[Variable] = []


class SubWorkflow(Invocation):
    inner: Scope

    def __init__(self, label: str, template: Template, signature: Signature) -> None:
        super().__init__(label, template, signature)
        self.inner = Scope(self)
        self.parameters: dict[str, Variable] = {}  # Stand for arguments that were not known when it was traced.
        self.returned: Ref | None = None


class Branch(Node):
    inner: Scope
    unseen = True

    def __init__(self, label: str, condition: Ref, rivals: list[Branch]) -> None:
        """`rivals` are the `when` blocks that an `otherwise` completes."""
        super().__init__(label)
        self.inner, self.condition, self.rivals = Scope(self), condition, rivals
        self.merged = False  # Then a later `otherwise` has nothing to do with it.
        self.taken = Variable(self, "taken", ["bool"])


class Cleanup(Node):
    inner: Scope
    unseen = True

    def __init__(self, call: Call) -> None:
        super().__init__("cleanup")
        self.inner, self.call = Scope(self), call


class Service(Cleanup):
    """Like a cleanup, it has a call beside its steps. This one starts before them."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.label = "service"


class Map(Node):
    inner: Scope

    def __init__(self, label: str, direct: bool) -> None:
        """A direct map's body is one call, which takes the map's name."""
        super().__init__(label)
        self.inner, self.direct = Scope(self), direct
        self.lists: list[Ref] = []
        self.sources: dict[Variable, Expr] = {}
        self.gather: dict[Variable, Variable] = {}
        self.returned: Ref | None = None
        self.gate: Node | None = None  # What must pass before the map's results are used.


class Loop(Node):
    inner: Scope
    first: Ref
    next: Ref
    until: Ref

    def __init__(self, label: str, direct: bool, limit: Any) -> None:
        super().__init__(label)
        self.inner, self.direct, self.limit = Scope(self), direct, limit
        self.state: list[tuple[Variable, Expr, Expr, Variable]] = []  # Each part: variable, first, next, result.


class Require(Node):
    """Fails the run unless its expression can be evaluated."""

    def __init__(self, label: str, expr: Expr) -> None:
        super().__init__(label)
        self.expr = expr


class Graph:
    """What one workflow is made of."""

    def __init__(self) -> None:
        self.root = Scope()
        self.inputs: dict[str, Ref] = {}
        self.defaults: dict[str, Ref] = {}
        self.places: dict[str, Place] = {}
        self.outputs: list[tuple[str, Ref, Scope, Place]] = []
        self.result: Shape | None = None  # Set where the outputs are a function's result.
        self.problems = self.root.problems


def has_steps(node: Node) -> bool:
    """False for a block that only computes expressions, which need no step."""
    if isinstance(node, (Call, Loop, Cleanup, Require)):
        return True
    return bool(node.inner and any(map(has_steps, node.inner.nodes)))


def walk(scope: Scope) -> list[Node]:
    found: list[Node] = []
    for node in scope.nodes:
        found += [node, *(walk(node.inner) if node.inner else ()), *([node.call] if isinstance(node, Cleanup) else ())]
    return found
