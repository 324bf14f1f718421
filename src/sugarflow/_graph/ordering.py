"""Which steps wait for which. Only siblings wait for each other: a block waits for all that its steps need."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping

from .._errors import Problem
from .nodes import Cleanup, Map, Node, Scope, has_steps


def lineage(node: Node, cleanups: Mapping[Node, Cleanup]) -> list[Node]:
    """The node and those around it, outermost first."""
    if node in cleanups:
        return lineage(cleanups[node], cleanups)
    owner = node.scope and node.scope.owner
    return [*lineage(owner, cleanups), node] if owner else [node]


def sibling_needs(sources: Mapping[Node, Iterable[Node]]) -> dict[Node, dict[Node, None]]:
    """From the nodes that each node reads or comes after, wherever they are."""
    cleanups: dict[Node, Cleanup] = {node.call: node for node in sources if isinstance(node, Cleanup)}
    lines = {node: lineage(node, cleanups) for node in sources}
    needs: dict[Node, dict[Node, None]] = {node: {} for node in sources}
    for node, earlier in sources.items():
        for source in earlier:
            if source is node:
                needs[node][node] = None
            for ours, theirs in zip(lines[node], lines.get(source, ()), strict=False):
                if ours is not theirs:
                    gate = theirs.gate if isinstance(theirs, Map) and theirs.gate is not ours else None
                    needs[ours][gate or theirs] = None
                    break
    return needs


def in_order(scope: Scope, needs: Mapping[Node, Mapping[Node, None]], problems: list[Problem]) -> list[Node]:
    """The scope's nodes, each after those that it needs, and otherwise as they were written."""
    position = {node: at for at, node in enumerate(scope.nodes)}
    waiting = {node: len(needs[node]) for node in scope.nodes}
    followers: dict[Node, list[Node]] = {node: [] for node in scope.nodes}
    for node in scope.nodes:
        for need in needs[node]:
            followers[need].append(node)
    ready, ordered = [at for node, at in position.items() if not waiting[node]], []
    while ready:
        ordered.append(node := scope.nodes[heapq.heappop(ready)])
        for follower in followers[node]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, position[follower])
    stuck = {node: None for node in scope.nodes if waiting[node]}
    while stuck:
        problems += _cycle(stuck, needs, followers, position)
    return ordered


def _cycle(
    stuck: dict[Node, None],
    needs: Mapping[Node, Mapping[Node, None]],
    followers: Mapping[Node, list[Node]],
    position: Mapping[Node, int],
) -> list[Problem]:
    """Report one cycle, and take it out of `stuck` with all that waits for it."""
    trail: dict[Node, int] = {}
    node = next(iter(stuck))
    while node not in trail:
        trail[node] = len(trail)
        node = next(need for need in needs[node] if need in stuck)
    cycle = list(trail)[trail[node] :][::-1]
    start = cycle.index(min(cycle, key=position.__getitem__))
    cycle = cycle[start:] + cycle[: start + 1]
    pending = list(cycle)
    while pending:
        if (node := pending.pop()) in stuck:
            del stuck[node]
            pending += followers[node]
    path = " >> ".join(node.label for node in cycle)
    return [cycle[0].place.problem(f"These steps wait for each other: {path}. Remove one of the links.")]


def real_needs(node: Node, needs: Mapping[Node, Mapping[Node, None]]) -> list[Node]:
    """What a node needs, seen through the blocks that have no steps."""
    is_real: dict[Node, bool] = {}
    pending = [*needs[node]][::-1]
    while pending:
        if (need := pending.pop()) not in is_real:
            is_real[need] = has_steps(need)
            pending += () if is_real[need] else [*needs[need]][::-1]
    return [need for need in is_real if is_real[need]]
