"""The nodes in a Workflow's status as records of steps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from .._argo.compile import COUNT
from .._render import LABEL
from .._runtime.plan import UNSEEN, path_of, share
from .._runtime.protocol import CAUGHT, FAILURE, INDEX, OVER, RECORD, STEP
from .._runtime.records import Record, crash, stopped
from .._runtime.wire import index_of

Node = dict[str, Any]


def parameters(node: Node, side: str) -> dict[str, str]:
    return {it["name"]: it["value"] for it in node.get(side, {}).get("parameters", ()) if "value" in it}


def spec_of(workflow: dict[str, Any]) -> dict[str, Any]:
    return workflow.get("status", {}).get("storedWorkflowTemplateSpec") or workflow["spec"]  # type: ignore[no-any-return]


def seconds(text: str | None) -> float | None:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() if text else None


class Nodes:
    def __init__(self, workflow: dict[str, Any]) -> None:
        self.workflow = workflow
        self.nodes: dict[str, Node] = workflow.get("status", {}).get("nodes") or {}
        self.templates = {template["name"]: template for template in spec_of(workflow).get("templates", ())}
        self.retried = {
            it: node for node in self.nodes.values() if node["type"] == "Retry" for it in node.get("children", ())
        }

    def pods(self) -> list[Node]:
        """With approvals and existing templates, in the order that they started in."""
        kinds = [node for node in self.nodes.values() if node["type"] in ("Pod", "Suspend") or self._is_existing(node)]
        # An existing template is one step of the run, even if it is sugarflow's. A hand-written run has only those.
        by_hand = LABEL not in self.workflow["metadata"].get("labels", {})
        own = [node for node in kinds if by_hand or node.get("templateScope", "local").startswith("local")]
        pods = [node for node in own if STEP in parameters(node, "inputs")]
        return sorted(pods, key=lambda node: (node.get("startedAt") or "~", node["name"]))

    def _is_existing(self, node: Node) -> bool:
        tasks = self.templates.get(node.get("templateName", ""), {}).get("dag", {}).get("tasks", ())
        return node["type"] == "DAG" and len(tasks) < 50 and any("templateRef" in task for task in tasks)

    def only_missed_the_cache(self, node: Node) -> bool:
        return str(node.get("message", "")).endswith(": not in the cache")

    def is_group(self, node: Node) -> bool:
        return '"nodes":' in self._spec(node)[:100_000] or self._spec(node).startswith('{"@stored"')

    def _spec(self, node: Node) -> str:
        env = self.templates.get(node.get("templateName", ""), {}).get("script", {}).get("env", ())
        return next((it.get("value", "") for it in env if it["name"].endswith("_SPEC")), "")

    def is_helper(self, node: Node) -> bool:
        """Whether it only computes an expression."""
        return self._spec(node).startswith('{"settings"') and not re.search(r'"ops?":\{', self._spec(node))

    def record(self, node: Node) -> tuple[Record, str]:
        """The pod's own record, and the text of those of the steps inside it."""
        given, text = parameters(node, "inputs"), parameters(node, "outputs").get(RECORD, "null")
        phase = node.get("phase") or "Pending"
        if self._served(node):
            phase, text = "Succeeded", "null"
        record: Record = {
            "step": path_of(given[STEP], index_of(given.get(INDEX, ""))),
            "attempt": self._attempt(node) - ('"probe":true' in self._spec(node)),
        }
        times = {"started": seconds(node.get("startedAt")), "finished": seconds(node.get("finishedAt"))}
        record.update({key: at for key, at in times.items() if at})  # type: ignore[typeddict-item]
        inner = "[]"
        if is_mapped(node):  # The pod may stand for several items.
            owner = self.nodes[node["boundaryID"]]
            owner = owner if COUNT in parameters(owner, "inputs") else self.nodes[owner["boundaryID"]]
            count = int(parameters(owner, "inputs")[COUNT])
            start, stop = share(*map(int, given[INDEX].rpartition("/")[2].split("of")), count)  # type: ignore[call-arg]
            record.update({"step": path_of(given[STEP], (*index_of(given[INDEX])[:-1], start)), "share": stop - start})
        if text != "null":
            own, end = json.JSONDecoder().raw_decode(text, 1)
            record.update(own)
            inner = text[end + 1 : -1]
        if phase in ("Failed", "Error") and ("error" not in record or self._was_stopped(node)):
            inside = (
                [it for it in self.nodes.values() if it.get("boundaryID") == node["id"]]
                if node["type"] == "DAG"
                else []
            )
            message = "; ".join(filter(None, (it.get("message") for it in (node, *inside) if it.get("phase") == phase)))
            record["error"] = stopped() if self._was_stopped(node) else crash(_explained(message))
        if phase == "Succeeded" and inner == "[]" and node["type"] != "Suspend":
            record["texts"] = self._texts(node)
        record["step"] = record["step"] or self.workflow["metadata"]["name"]
        record["status"] = "Failed" if phase == "Error" else phase
        last = record["status"] == "Failed" and not self._is_retried(node)
        record["caught"] = last and bool(given.get(CAUGHT)) and not self._was_stopped(node)
        record["final"] = last and not record["caught"]
        return record, inner

    def _served(self, node: Node) -> bool:
        """Argo ends a service once its block has succeeded, and may then take that end for a failure."""
        daemon = self.templates.get(node.get("templateName", ""), {}).get("daemon")
        return bool(daemon) and self.nodes.get(node.get("boundaryID", ""), {}).get("phase") == "Succeeded"

    def _texts(self, node: Node) -> dict[str, str]:
        fields = json.loads(spec).get("outputs", {}) if (spec := self._spec(node)).startswith('{"settings"') else {}
        texts = {
            fields.get(name, name): text
            for name, text in parameters(node, "outputs").items()
            if name not in (RECORD, FAILURE)
        }
        return {name: text[:-1] if is_mapped(node) else text for name, text in texts.items()}

    def _was_stopped(self, node: Node) -> bool:
        return bool(re.search("workflow shutdown with strategy|Step exceeded its deadline", node.get("message", "")))

    def _attempt(self, node: Node) -> int:
        match = re.search(r"\((\d+)\)$", node["name"]) if node["id"] in self.retried else None
        return int(match[1]) + 1 if match else 1

    def _is_retried(self, node: Node) -> bool:
        retry = self.retried.get(node["id"])
        return retry is not None and (
            retry.get("phase") not in ("Failed", "Error")
            or f"{retry['name']}({self._attempt(node)})" in self._names(retry)
        )

    def _names(self, node: Node) -> list[str]:
        return [self.nodes[child]["name"] for child in node.get("children", ()) if child in self.nodes]

    def maps(self) -> Iterator[Record]:
        for given in (parameters(node, "inputs") for node in self.nodes.values() if node["type"] == "DAG"):
            if given.get(COUNT, "").isdigit():
                yield {
                    "step": path_of(given[STEP], index_of(given.get(INDEX, ""))),
                    "status": "Running",
                    "items": int(given[COUNT]),
                }

    def skipped(self) -> Iterator[Record]:
        if self.workflow["spec"].get("shutdown"):
            return
        for node in self.nodes.values():
            boundary = self.nodes.get(node.get("boundaryID", ""))
            if node.get("phase") in ("Skipped", "Omitted") and boundary:
                given = parameters(boundary, "inputs")
                tasks = self.templates.get(boundary.get("templateName", ""), {}).get("dag", {}).get("tasks", ())
                for task in (task for task in tasks if task["name"] == node["displayName"]):
                    for path in self._paths(task, given):
                        yield {"step": path, "status": "Skipped"}

    def _paths(self, task: dict[str, Any], outer: dict[str, str]) -> Iterator[str]:
        """The user's steps that a task stands for."""
        template = self.templates.get(task["template"], {})
        if (
            "withSequence" in task
            or not task.get("arguments", {}).get("parameters")
            or task["name"] in ("next", "limit")
            or self.is_helper({"templateName": task["template"]})
        ):
            return
        given = {
            it["name"]: re.sub(r"\{\{inputs\.parameters\.([-\w]+)\}\}", lambda tag: outer.get(tag[1], ""), it["value"])
            for it in task["arguments"]["parameters"]
            if it["name"] in (STEP, INDEX)
        }
        unseen = (
            given[STEP].rpartition("/")[2].startswith(UNSEEN)
            or task["name"].startswith("part-")
            or "if-needed" in task["template"]
        )
        if (
            "dag" in template
            and (unseen or given[STEP] == outer.get(STEP))
            and "continueOn" not in template["dag"]["tasks"][0]
            and "-existing" not in task["template"]
        ):
            for inner in template["dag"]["tasks"]:
                yield from self._paths(inner, given)
        else:
            yield path_of(given[STEP], index_of(given.get(INDEX, "")))


def is_mapped(node: Node) -> bool:
    return bool(parameters(node, "inputs").get(OVER))


def _explained(message: str) -> str:
    """Argo's message for a pod that left no record, with the cause where that is known."""
    if "exit code 64" in message:
        return f"{message}. The image must have `python3`, 3.8 or later"
    if "OOMKilled" in message or "exit code 137" in message:
        return f"{message}. It was killed, most likely for using too much memory: raise memory="
    if "configmaps" in message and "forbidden" in message:
        return f"{message}. Its inputs come to over 128 KiB, which needs an artifact repository in the namespace"
    if "artifact storage is not configured" in message:
        return f"{message}. Set up an artifact repository, such as the one in sugarflow's manifests/"
    return message or "its pod ended without a result"
