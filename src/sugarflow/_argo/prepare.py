"""From a plan's nodes to the steps that Argo runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from .._lengths import known_length
from .._runtime import plan as nodes
from .._runtime.data import Shape
from .._runtime.plan import MAX_BATCHES, MAX_PODS, Expr, Node, Plan, address_of, limit_reached, with_outputs_as_nodes
from .._runtime.wire import keys_in
from .groups import for_a_pod, readers_of, variables_set
from .names import output_names
from .options import Resumed, base_of
from .steps import Fan, Nest, Pod, Repeat, Step, choices, rewritten, walk
from .storage import INTO_ONE_POD, Storage, kinds_in
from .uploads import Uploads
from .values import Level, Values, large_literals

_WHEN_LOST = {"attempts": 2, "backoff": 0, "on": ["TransientError"]}  # Its steps are retried inside it.


class Preparation:
    def __init__(self, plan: Plan, uploads: Uploads, resumed: Resumed | None) -> None:
        self.resumed = resumed
        plan = with_outputs_as_nodes(plan) if plan["settings"].get("fuse") else plan
        self.plan, self.shapes = plan, dict(plan["shapes"])
        self.storage = Storage(self.shapes)
        self.values = Values(plan, self.shapes, self.storage, uploads)
        self.length_of: dict[str, str] = {}  # Lists that one map gathered are equally long.
        level = Level("", {}, False)
        if plan["settings"].get("fuse"):
            level.add(self._group(plan["name"], "", plan["nodes"], plan, level))
        else:
            self._fill(level, plan["nodes"])
        self.outputs = {name: self.values.output(name, expr, level) for name, expr in plan["outputs"].items()}
        self.steps = level.steps
        self._spread_by_op()
        self.on_exit = plan["on_exit"] and self._call(plan["on_exit"], Level("", {}, False))

    @cached_property
    def readers(self) -> dict[str, set[int]]:
        return readers_of(self.plan)

    def _spread_by_op(self) -> None:
        """Calls of an op share a template, so if one lays out a list for a map, all do."""
        spread = self.storage.spread
        outputs = [((it.op, *pair)) for it in walk(self.steps) if isinstance(it, Pod) for pair in it.outputs.items()]
        batches = {(op, field): spread[variable] for op, field, variable in reversed(outputs) if variable in spread}
        spread.update({variable: batches[op, field] for op, field, variable in outputs if (op, field) in batches})

    def _fill(self, level: Level, given: list[Node]) -> list[Step]:
        made: dict[str, Step] = {}
        for node in given:
            level.needs, level.owner = [made[name] for name in node["needs"]], address_of(node, "")
            build: Callable[[Any, Level], Step] = getattr(self, "_" + node["kind"])
            made[node["name"]] = build(node, level)
            level.add(made[node["name"]])
        level.needs, level.owner = _ends(level.steps), ""
        return level.steps

    def _call(self, node: nodes.Call, level: Level, *, in_shares: bool = False) -> Pod:
        op = self.plan["ops"][node["op"]]
        pod = Pod(node["name"] or op["name"], address_of(node, ""), node["settings"])
        crowd = large_literals(node["args"].values())
        pod.inputs = {
            name: self.values.narrow(self.values.bound(expr, level, crowd=crowd), level)
            for name, expr in node["args"].items()
        }
        pod.op, pod.outputs, pod.catch, pod.late = (
            node["op"],
            node["outputs"],
            node["catch"],
            self.values.late(node, level),
        )
        self._writes(pod, level.address)
        if "native" in pod.settings:
            self._native(pod, op, level)
        elif pod.settings.get("cache") and not in_shares:
            self._cached(pod, level)
        self._settled(pod, level.address + pod.address)
        if pod.catch:
            self.storage.written[pod.catch[1]] = f"{level.address}{pod.address}/sf-failure"
        return pod

    def _native(self, pod: Pod, op: nodes.Op, level: Level) -> None:
        """What is not sugarflow's pod cannot evaluate expressions, nor undo the escapes in text."""
        kind, pod.helper_settings = pod.settings["native"]["kind"], self.values.helper_settings
        for name, expr in pod.inputs.items() if kind in ("approval", "template") else ():
            shape = op["inputs"][name]
            if shape[0] != "Path":
                checked = (
                    ["inert", expr] if kind == "template" and "str" in kinds_in(shape) and shape[0] == "str" else expr
                )
                pod.inputs[name] = self.values.simple(checked, shape, level)
                self.values.read_by_argo(pod.inputs[name], INTO_ONE_POD)

    def _cached(self, pod: Pod, level: Level, batch: int = 0) -> None:
        """Name the part of the cache to load. Argo can, from the text of plain values; otherwise a pod does."""
        calls = [node["settings"] for node in nodes.walk(pod.nodes or []) if node["kind"] == "call"]
        if not any(settings.get("cache") for settings in calls or [dict(pod.settings)]) or "native" in pod.settings:
            return
        pod.settings, pod.bucket = (
            {**pod.settings, "cache": pod.settings.get("cache") or True},
            list(pod.inputs.values()),
        )
        if pod.over:
            items = [f"it{at or ''}" for at in range(len(pod.over))]
            row = ["digest", *(["var", item] for item in items if pod.nodes is not None), *pod.bucket]
            rows = ["each", items, row, ["lit", True], *pod.over.values()]
            pod.bucket = [self.values.computed(["buckets", rows, ["lit", batch]], ["str"], level)]
            self.values.read_by_argo(pod.bucket[0], INTO_ONE_POD)
        elif any(expr[0] not in ("var", "lit", "text") for expr in pod.bucket):
            pod.bucket = [self.values.computed(["digest", *pod.bucket], ["str"], level)]

    def _settled(self, pod: Pod, address: str) -> None:
        for index, record in self.resumed.settled_for(address).items() if self.resumed else ():
            pod.settled[index] = {pod.outputs[field]: text for field, text in record["texts"].items()}
            for variable, text in pod.settled[index].items():
                self.storage.earlier.setdefault(variable, {}).update(dict.fromkeys(map(base_of, keys_in(text))))

    def _writes(self, pod: Pod, address: str) -> None:
        for field, parameter in output_names(pod).items():
            self.storage.written[pod.outputs[field]] = f"{address}{pod.address}/{parameter}"

    def _evaluate(self, node: nodes.Evaluate, level: Level) -> Pod:
        return self.values.evaluation(node["name"], self.values.bound(node["expr"], level), node["output"], level)

    def _block(self, node: nodes.Block, level: Level) -> Step:
        address = address_of(node, "")
        if node["settings"].get("fuse"):
            pod = self._group(node["name"] or "fused", address, node["nodes"], node, level)
            pod.settings = {
                **pod.settings,
                **{k: v for k, v in node["settings"].items() if k in ("mutexes", "semaphores")},
            }
            return pod
        inner = level.inside(address)
        nest = Nest(node["name"] or "steps", address, self._fill(inner, node["nodes"]), node["settings"])
        nest.late = self.values.late(node, level)
        if node["condition"]:
            nest.condition = self.values.simple(self.values.bound(node["condition"], level), ["bool"], level, "truth")
            nest.taken = node["taken"]
        if node["service"]:
            nest.service = self._call({**node["service"], "outputs": {}}, level)
            nest.served = node["service"]["outputs"]
        if node["cleanup"]:
            nest.cleanup = self._call(node["cleanup"], level)
        return nest

    def _group(self, label: str, address: str, inside: list[Node], owner: Any, level: Level, items: Any = ()) -> Pod:
        """One pod for all of `inside`. Its outputs are the variables that anything outside reads."""
        pod = Pod(
            label,
            address,
            {**owner["settings"]["pod"], "parallelism": owner["settings"].get("parallelism", 0) * (not items)},
        )
        inner = {id(node) for node in nodes.walk(inside)}
        made = [name for node in nodes.walk(inside) for name in variables_set(node)]

        def outside(leaf: Expr) -> Expr:
            if leaf[0] == "var" and (leaf[1] in known or leaf[1] not in self.shapes):
                return leaf
            if (bound := self.values.bound(leaf, level, crowd=8)) is leaf and leaf[0] == "lit":
                return leaf
            pod.inputs[name := leaf[1] if leaf[0] == "var" else f"{len(pod.inputs)}:literal"] = bound
            return ["var", name]

        known = {*made, *items}
        pod.nodes = [for_a_pod(node, lambda expr: rewritten(expr, outside)) for node in inside]
        pod.outputs = {name: name for name in made if not self.readers.get(name, set()) <= inner}
        if items:  # The same body may also run item by item, with the variables that it has there.
            pod.outputs = {
                name: self.values.variable(name.rpartition(":")[2], self.shapes[name]) for name in pod.outputs
            }
        pod.late = self.values.late(owner, level)
        pod.settings = {**pod.settings, "retry": _WHEN_LOST}
        self._writes(pod, level.address)
        if not items:
            self._cached(pod, level)
        return pod

    def _map(self, node: nodes.Map, level: Level) -> Fan:
        settings, body, address = node["settings"], node["nodes"], address_of(node, "")
        batch, shares = settings.get("batch", 0), "pod" in settings
        sources = {item: self._source(expr, self.shapes[item], batch, level) for item, expr in node["sources"].items()}
        distinct = {self.length_of.get(it[1], it[1]) if it[0] == "var" else repr(it): it for it in sources.values()}
        count: Expr = ["length", *distinct.values()]
        known = known_length(count[1]) if len(set(map(known_length, count[1:]))) == 1 else None
        if not shares and (known is None or known > MAX_BATCHES):
            message = (
                f"this map has over {MAX_BATCHES} items, and its steps cannot share a pod. Map over groups of items"
            )
            count = ["if", [">", count, ["lit", MAX_BATCHES]], ["fail", ["lit", "LimitError"], ["lit", message]], count]
            known = None
        fan = Fan(
            node["name"],
            address,
            ["lit", known] if known is not None else self.values.simple(count, ["int"], level),
            settings,
        )
        only = body[0] if len(body) == 1 else None
        if shares and only and only["kind"] == "call" and not only["catch"]:
            short = {item: ["var", f"it{at or ''}"] for at, item in enumerate(sources)}
            inner = level.inside(address + "/-", short)
            fan.pod = self._call({**only, "late": {}}, inner, in_shares=True)
            fan.pod.late, fan.pod.address = self.values.late(node, level), "/-" + fan.pod.address
            fan.pod.over = {short[item][1]: expr for item, expr in sources.items()}
            if inner.steps:
                raise TooWide(node["name"])
            fan.gather = {outer: (None, source) for outer, source in node["gather"].items()}
        else:
            whole = only and only["kind"] == "block" and only["settings"].get("fuse")
            if shares and (batch > 1 or whole or known is None or known > MAX_PODS):
                fan.pod = self._group(node["name"] or "items", address + "/-", body, node, level, sources)
                fan.pod.address, fan.pod.over = "/-", sources
            if not shares or not (batch > 1 or whole or (known or 0) > MAX_PODS):
                own = self._items(fan, node, sources, level)
            fan.gather = {
                outer: (own[source] if fan.steps is not None else None, fan.pod.outputs[source] if fan.pod else None)
                for outer, source in node["gather"].items()
            }
        if fan.pod:
            self._cached(fan.pod, level, batch)
        for outer, variables in fan.gather.items():
            self.storage.gathered[outer], self.length_of[outer] = list(filter(None, variables)), level.address + address
            fan.keys[outer] = [it.removeprefix(level.address + address) for it in self.storage.places(outer) or ()]
        return fan

    def _source(self, expr: Expr, item: Shape, batch: int, level: Level) -> Expr:
        """A list that a map reads. One with files must be laid out in the store, for each pod to load its share."""
        expr = self.values.bound(expr, level, batch)
        if expr[0] not in ("var", "lit", "text", "range") and (expr[0] == "if" or kinds_in(item) & {"Path", "object"}):
            expr = self.values.simple(expr, ["list", item], level)
        for leaf in choices(expr):
            for _, variable, *_ in self.storage.behind(leaf[1]) if leaf[0] == "var" else ():
                self.storage.spread.setdefault(variable, batch)
        return expr

    def _items(self, fan: Fan, node: nodes.Map, sources: Mapping[str, Expr], level: Level) -> dict[str, str]:
        """Give `fan` the steps of one item. Returns, for each variable that is gathered, the one to take."""
        fan.index, bindings = self.values.variable("index", ["int"]), {}
        for item, source in sources.items():
            if source[0] in ("var", "lit", "text") or (source[0] == "if" and kinds_in(self.shapes[item]) & {"Path"}):
                fan.lists[name := self.values.variable("items", ["list", self.shapes[item]])] = source
                self.storage.chosen[name], source = choices(source), ["var", name]
            index: Expr = ["var", fan.index]
            plain_range = source[0] == "range" and len(source) <= 3
            bindings[item] = (
                ["get", source, index] if not plain_range else ["+", source[1], index] if len(source) == 3 else index
            )
        inner = level.inside(fan.address + "/-", bindings)
        fan.steps, own = self._fill(inner, node["nodes"]), {}
        for at, wanted in enumerate(dict.fromkeys(node["gather"].values())):
            places = self.storage.places(wanted)
            inner.owner = f"/~copy.{at}"
            foreign = places is None or not all(
                place.startswith((inner.address + "/", "sugarflow/")) for place in places
            )
            own[wanted] = (
                self.values.computed(["var", wanted], self.shapes[wanted], inner, copy=True)[1] if foreign else wanted
            )
        return own

    def _loop(self, node: nodes.Loop, level: Level) -> Repeat:
        repeat = Repeat(node["name"], address_of(node, ""), node["limit"])
        repeat.first = {
            name: self.values.simple(self.values.bound(it, level), self.shapes[name], level)
            for name, it in node["first"].items()
        }
        self.storage.chosen.update({name: choices(expr) for name, expr in repeat.first.items()})
        inner = level.inside(repeat.address + "/-", {})
        repeat.steps = self._fill(inner, node["nodes"])
        ends, computed = inner.needs, []
        for name, expr in node["next"].items():
            inner.needs, inner.owner = ends, "/next.0"
            repeat.next[name] = self.values.simple(self.values.bound(expr, inner), self.shapes[name], inner)
            self.storage.chosen[name] = self.storage.chosen[name] + choices(repeat.next[name])
            computed.append((expr, repeat.next[name]))
        inner.needs, inner.owner = _ends(inner.steps), "/until.0"
        repeat.until = self.values.simple(
            self.values.bound(_reusing(node["until"], computed), inner), ["bool"], inner, "truth"
        )
        for name, spread in [(name, self.storage.spread[name]) for name in repeat.next if name in self.storage.spread]:
            self.storage.spread.update(
                {it[1]: spread for it in self.storage.behind(name) if it[1] not in self.storage.spread}
            )
        repeat.last = node["last"]
        self.storage.chosen.update({result: choices(repeat.next[state]) for result, state in node["last"].items()})
        repeat.give_up = Pod("limit", "", self.values.helper_settings)
        repeat.give_up.inputs = {"value": ["fail", ["lit", "LimitError"], ["lit", limit_reached(node["limit"])]]}
        return repeat


class TooWide(Exception):
    """A mapped op is given more separate values than one pod can load."""


def _ends(steps: list[Step]) -> list[Step]:
    needed = {need for step in steps for need in step.needs}
    return [step for step in steps if step not in needed]


def _reusing(expr: Expr, computed: list[tuple[Expr, Expr]]) -> Expr:
    """`expr`, reading the values that have been computed already."""
    for original, result in computed:
        if repr(expr) == repr(original):
            return result
    return expr if expr[0] in ("var", "lit", "each") else [expr[0], *(_reusing(part, computed) for part in expr[1:])]
