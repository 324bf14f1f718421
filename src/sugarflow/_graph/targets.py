"""The steps that `target=` needs."""

from __future__ import annotations

from .._runtime.expressions import variables_in
from .analysis import Analysis
from .nodes import Cleanup, Loop, Map, Node, SubWorkflow, walk
from .refs import Ref


def needed_for(analysis: Analysis, target: Ref) -> set[Node]:
    wanted: set[Node] = set()
    made = [variable.node for variable in variables_in(target._expr) if variable.node]
    pending = [target._node] if target._node else made
    pending += walk(target._node.inner) if target._node and target._node.inner else []
    while pending:
        if (node := pending.pop()) in wanted:
            continue
        wanted.add(node)
        # Those that are read are found by name.
        inside = set(walk(node.inner) if isinstance(node, SubWorkflow) else ())
        pending += [source for source in analysis.sources[node] if source not in inside]
        silent = [ref._node for ref in analysis.args.get(node, {}).values() if not variables_in(ref._expr)]
        pending += [step for block in silent if block and block.inner for step in walk(block.inner)]
        pending += [step for ref in node.after if ref._node and ref._node.inner for step in walk(ref._node.inner)]
        pending += [node.scope.owner] if node.scope and node.scope.owner else []
        pending += (
            walk(node.inner) if isinstance(node, (Map, Loop)) else [node.call] if isinstance(node, Cleanup) else []
        )
        pending += [node.gate] if isinstance(node, Map) and node.gate else []
    return wanted
