"""What a picture needs of a plan. It is kept with each run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from typing import Literal, TypedDict

from .._runtime.expressions import variables_in
from .._runtime.plan import UNSEEN, Block, Call, Expr, Loop, Map, Node, Plan, address_of, path_of
from .formulas import formula, shortened

Kind = Literal["input", "output", "step", "branch", "map", "loop", "cleanup", "workflow"]
Link = Literal["data", "order", "turn"]
TOP = -1
_INDEX = re.compile(r"(?<=/)\d+(?=/|$)")


class Part(TypedDict):
    kind: Kind
    within: int  # The number of the group around it, or TOP.
    name: str
    note: str
    path: str  # With "*" for each index.


class Outline(TypedDict):
    """Parts are numbered by position. Groups come before their parts, and only "turn" edges point backwards."""

    name: str
    parts: list[Part]
    edges: list[tuple[int, int, Link]]


def outline_of(plan: Plan) -> Outline:
    return _Outliner(plan).outline()


class _Outliner:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.parts: list[Part] = []
        self.edges: dict[tuple[int, int, Link], None] = {}
        self.makers: dict[str, list[int]] = {}  # By variable: the parts that its value comes from.
        self.readers: dict[str, list[int]] = {}
        self.names: dict[str, str] = {}  # By variable: what a formula calls it.
        self.fed: set[tuple[int, int]] = set()  # Siblings with data passing between them, at any depth.

    def outline(self) -> Outline:
        plan = self.plan
        for name, variable in plan["inputs"].items():
            self.makers[variable], self.names[variable] = [self._add("input", TOP, name)], name
        last = self._nodes(plan["nodes"], TOP, "", "")
        if plan["on_exit"]:
            self._order(last, self._call(plan["on_exit"], TOP, "", "", "on exit"))
        for name, expr in plan["outputs"].items():
            self._feed([expr], self._add("output", TOP, name))
        return {"name": plan["name"], "parts": self.parts, "edges": list(self.edges)}

    def _add(self, kind: Kind, within: int, name: str, note: str = "", address: str = "") -> int:
        self.parts.append({"kind": kind, "within": within, "name": name, "note": note, "path": _pattern_at(address)})
        return len(self.parts) - 1

    def _nodes(self, nodes: list[Node], within: int, parent: str, owner: str) -> list[int]:
        """Gives the parts that no sibling waits for. `owner` names the single call of a map or loop."""
        drawn: dict[str, list[int]] = {}
        awaited: set[int] = set()
        for node in nodes:
            needs = [part for name in node["needs"] for part in drawn[name]]
            if node["kind"] == "evaluate":
                drawn[node["name"]], self.makers[node["output"]] = needs, self._makers([node["expr"]])
                continue
            if node["kind"] == "block" and not node["name"]:
                return self._nodes(node["nodes"], within, parent, owner)
            part = getattr(self, "_" + node["kind"])(node, within, parent, owner)
            drawn[node["name"]] = [part]
            if node["kind"] != "loop":
                self._feed(chain.from_iterable(node["late"].values()), part)
            self._order(needs, part)
            awaited.update(needs)
        return [part for parts in drawn.values() for part in parts if part not in awaited]

    def _call(self, node: Call, within: int, parent: str, owner: str, note: str = "") -> int:
        name = node["name"] or owner
        part = self._add("step", within, name, "may fail" if node["catch"] else note, address_of(node, parent))
        self._feed(node["args"].values(), part)
        has_fields = self.plan["ops"][node["op"]]["fields"]
        for field, variable in chain(node["outputs"].items(), zip(("ok", "failure"), node["catch"], strict=False)):
            self.makers[variable] = [part]
            self.names[variable] = f"{name}.{field}" if has_fields or field != "result" else name
        return part

    def _block(self, node: Block, within: int, parent: str, owner: str) -> int:
        address, condition, cleanup = address_of(node, parent), node["condition"], node["cleanup"]
        if condition:
            is_otherwise = node["name"].startswith(UNSEEN + "otherwise")
            title = "otherwise" if is_otherwise else f"when {formula(condition, self.names)}"
            part = self._add("branch", within, title, "", address)
            self._feed([condition], part)
        elif cleanup:
            part = self._add("cleanup", within, "with cleanup")
        else:
            part = self._add("workflow", within, node["name"], "", address)
        last = self._nodes(node["nodes"], part, address, "")
        if cleanup:
            self._order(last, self._call(cleanup, part, address, "", "cleanup"))
        return part

    def _map(self, node: Map, within: int, parent: str, owner: str) -> int:
        address, name, sources = address_of(node, parent), node["name"] or owner, node["sources"]
        lists = dict.fromkeys(self.names.get(used, "") for expr in sources.values() for used in variables_in(expr))
        over = shortened(", ".join(filter(None, lists)))
        part = self._add("map", within, _title("map", node), f"over {over}" if over else "", address)
        for variable, expr in sources.items():
            self.makers[variable] = self._makers([expr])
        self._nodes(node["nodes"], part, address + "/-", name)
        self._pass_through(sources, part)
        for gathered, variable in node["gather"].items():
            self.makers[gathered], self.names[gathered] = self.makers.get(variable, []), self.names.get(variable, name)
        return part

    def _loop(self, node: Loop, within: int, parent: str, owner: str) -> int:
        address, name = address_of(node, parent), node["name"] or owner
        part = self._add("loop", within, _title("loop", node), "", address)
        for variable, expr in node["first"].items():
            self.makers[variable], self.names[variable] = self._makers([expr]), _field_of(variable)
        self._nodes(node["nodes"], part, address + "/-", name)
        self._pass_through(node["first"], part)
        self.parts[part]["note"] = f"until {formula(node['until'], self.names)}\nat most {node['limit']} turns"
        following = {variable: self._makers([expr]) for variable, expr in node["next"].items()}
        for variable, makers in following.items():
            readers = self.readers.get(variable, ())
            self.edges.update({(maker, reader, "turn"): None for maker in makers if maker > part for reader in readers})
        for result, variable in node["last"].items():
            field = _field_of(variable)
            self.makers[result] = following[variable]
            self.names[result] = name + (field[5:] if field.partition("[")[0] == "state" else f".{field}")
        return part

    def _makers(self, exprs: Iterable[Expr]) -> list[int]:
        used = chain.from_iterable(map(variables_in, exprs))
        return list(dict.fromkeys(maker for variable in used for maker in self.makers.get(variable, ())))

    def _feed(self, exprs: Iterable[Expr], part: int) -> None:
        for variable in chain.from_iterable(map(variables_in, exprs)):
            self.readers.setdefault(variable, []).append(part)
            for maker in self.makers.get(variable, ()):
                self._link(maker, part)

    def _pass_through(self, sources: dict[str, Expr], group: int) -> None:
        """Whoever reads an item or a state reads its source. If no step does, the group itself is the reader."""
        for variable, expr in sources.items():
            for used in variables_in(expr):
                self.readers.setdefault(used, []).extend(self.readers.get(variable, [group]))
        for maker in self._makers(sources.values()):
            if self._siblings(maker, group) not in self.fed:
                self._link(maker, group)

    def _link(self, maker: int, part: int) -> None:
        self.edges[maker, part, "data"] = None
        self.fed.add(self._siblings(maker, part))

    def _order(self, earlier: list[int], part: int) -> None:
        self.edges.update({(other, part, "order"): None for other in earlier if (other, part) not in self.fed})

    def _siblings(self, one: int, other: int) -> tuple[int, int]:
        """The two parts, or the groups around them that are side by side."""
        while (around_one := self.parts[one]["within"]) != (around_other := self.parts[other]["within"]):
            one, other = (around_one, other) if around_one > around_other else (one, around_other)
        return one, other


def pattern_of(path: str) -> str:
    """What the items and turns of one call share: "refine/*/train"."""
    return _INDEX.sub("*", path)


def _pattern_at(address: str) -> str:
    return pattern_of(path_of(address, (0,) * address.count("/-"))) if address else ""


def _title(word: str, node: Map | Loop) -> str:
    is_one_call = all(inner["kind"] == "call" and not inner["name"] for inner in node["nodes"])
    return word if is_one_call or node["name"] == word else f"{word} {node['name']}"


def _field_of(variable: str) -> str:
    field = variable.rpartition(":")[2].rstrip("'")
    return f"state[{field}]" if field.isdigit() else field
