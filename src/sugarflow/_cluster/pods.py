"""What a workflow's pods print, and why they do not start."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from .._errors import ClusterError
from .._runtime.protocol import FAILED, RETRY
from .transport import RETRY_SECONDS, Json, Outage, Refused, Silent, Unavailable
from .ways import Way

CONTROLLER_GRACE_SECONDS = 15
# Most pods start within this time, so their events are not worth a request.
POD_GRACE_SECONDS = 5

STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8})(?:\.\d+)?(Z|[+-][\d:]{5})(?: (.*))?", re.DOTALL)
# Argo's wrapper marks its lines with argo=true, but for the last. One can follow output that lacks a final line break.
WRAPPER = re.compile(
    r'time="?\d{4}-\S+ level=\w+ msg=.* argo=true\b.*|^\{(?=.*"level":).*"argo":true.*\}$'
    rf"|^Error: exit status ({FAILED}|{RETRY})$"
)

TROUBLES = [
    (
        r"ErrImage|ImagePull|InvalidImageName|pull image",
        "its image cannot be pulled",
        "Check the name and pull secret.",
    ),
    (r"Unschedulable", "its pod cannot be scheduled", "Ask for fewer resources, or wait for a node that fits."),
    (r'secret "[^"]+" not found', "a Secret is missing", "Create it in the workflow's namespace."),
    (r"key \S+ in Secret|non-existent secret key", "a Secret lacks a key", "Add the key to the Secret."),
    (r'configmap "[^"]+" not found', "a ConfigMap is missing", "Create it in the workflow's namespace."),
    (r"exceeded quota", "the namespace's quota is used up", "Ask for fewer resources, or wait for other pods."),
]


def pod_name(workflow: Json, node: Json) -> str:
    metadata = workflow["metadata"]
    name, node_id = metadata["name"], str(node["id"])
    if node_id == name or metadata.get("annotations", {}).get("workflows.argoproj.io/pod-name-format") == "v1":
        return node_id
    template = node.get("templateRef", {}).get("template") or node.get("templateName")
    prefix = f"{name}-{template}" if template else name
    return f"{prefix[:242]}-{node_id.rpartition('-')[2]}"


def read_log(way: Way, workflow: Json, node_id: str, follow: bool) -> Iterator[str]:
    node = workflow.get("status", {}).get("nodes", {}).get(node_id)
    if not node or node.get("type") != "Pod":
        return
    name, pod = workflow["metadata"]["name"], pod_name(workflow, node)
    position = _LogPosition()
    outage = Outage(RETRY_SECONDS)
    while True:
        try:
            live = follow and way.is_running(name, node_id, pod)
            for line in position.unseen(way.log(name, pod, live, position.second)):
                outage.end()
                own = WRAPPER.sub("", line)
                if own or not line:
                    yield own
            if not live:
                return
            outage.end()
            time.sleep(0.2)
        except Unavailable as error:
            if follow and isinstance(error, Silent):
                outage.end()
            else:
                outage.wait(error)
        except Refused as error:
            # Kubernetes answers 400 for a container that has not started.
            if error.status in (400, 404):
                return
            raise


class _LogPosition:
    """A log can only be resumed from a whole second, so this remembers the lines of the latest one."""

    def __init__(self) -> None:
        self.second: datetime | None = None
        self._lines: Counter[str] = Counter()

    def unseen(self, lines: Iterator[str]) -> Iterator[str]:
        resumed, repeats = self.second, self._lines.copy()
        for line in lines:
            # A line without a timestamp is the node's own remark, such as that the log has been removed.
            if not (parts := STAMPED.fullmatch(line)):
                continue
            second = _time(parts[1] + parts[2])
            if resumed and second < resumed:
                continue
            if repeats[line]:
                repeats[line] -= 1
                continue
            if self.second is None or second > self.second:
                self.second, self._lines = second, Counter()
            self._lines[line] += 1
            yield (parts[3] or "").removesuffix("\r")


def find_trouble(way: Way, workflow: Json) -> list[str]:
    metadata, status = workflow["metadata"], workflow.get("status") or {}
    if not status.get("phase"):
        if _age(metadata.get("creationTimestamp")) < CONTROLLER_GRACE_SECONDS:
            return []
        return [
            f"No controller has taken the run {metadata['name']}. Check that Argo's workflow controller is running, "
            f"that it watches the namespace {way.namespace!r}, and that ARGO_INSTANCEID matches its instance id."
        ]
    nodes = status.get("nodes", {}).values()
    pending = {pod_name(workflow, n): n for n in nodes if n.get("type") == "Pod" and n.get("phase") == "Pending"}
    reasons = {pod: _explain(node.get("message", "")) for pod, node in pending.items()}
    if any(not reasons[pod] and _age(node.get("startedAt")) >= POD_GRACE_SECONDS for pod, node in pending.items()):
        # A volume that cannot be mounted shows only in events, which not everyone may read.
        with suppress(ClusterError):
            for event in way.pod_warnings():
                pod = event["involvedObject"].get("name")
                if pod in pending and not reasons[pod]:
                    reasons[pod] = _explain(event.get("message", ""))

    # The items of a map tend to be stuck for one reason, which is worth saying once.
    steps: dict[str, list[str]] = {}
    for pod, reason in reasons.items():
        if reason:
            steps.setdefault(reason, []).append(pending[pod].get("displayName", pod))
    return [
        f"Step {min(names)}{f' (and {len(names) - 1} more)' if names[1:] else ''} cannot start: {reason}"
        for reason, names in steps.items()
    ]


def _explain(message: str) -> str | None:
    for pattern, fault, remedy in TROUBLES:
        if re.search(pattern, message):
            return f"{fault} ({message.rstrip('. ')}). {remedy}"
    return None


def _time(stamp: str) -> datetime:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00"))


def _age(stamp: str | None) -> float:
    return (datetime.now(UTC) - _time(stamp)).total_seconds() if stamp else 0
