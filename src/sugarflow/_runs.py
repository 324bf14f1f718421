"""Finding runs by name, from any process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._errors import ClusterError, SugarflowError, suggest
from ._home import home, local_names
from ._run import Run
from ._runtime.declaring import NamedTuple

if TYPE_CHECKING:
    from ._cluster.settings import Cluster


class Listed(NamedTuple):
    name: str
    where: str
    status: str
    started: float
    finished: float | None


def attach(name: str, *, cluster: Cluster | None = None) -> Run[Any]:
    """The run of that name: a local one, or else one on the cluster.

    It knows none of the workflow's classes, so a dataclass arrives as a dict and an enum member as its value.
    """
    if cluster is None and name in local_names():
        from ._local.store import StoredRun

        return Run(StoredRun(home(), name))
    from ._cluster.api import connect
    from ._cluster.run import ClusterRun

    try:
        api = connect(cluster)
        return Run(ClusterRun(api, api.get(name)))
    except ClusterError as error:
        if cluster is not None or not (known := local_names()):
            raise
        raise SugarflowError(f"There is no local run {name}. {suggest(name, known)}\nOn the cluster: {error}") from None


def local_runs() -> list[Listed]:
    from ._local.store import StoredRun

    summaries = [StoredRun(home(), name).summary() for name in local_names()]
    return [Listed(it["name"], "local", it["status"], it["started"], it.get("finished")) for it in summaries]


def cluster_runs(cluster: Cluster | None) -> list[Listed]:
    from ._cluster.api import connect
    from ._cluster.nodes import seconds
    from ._cluster.run import PHASES
    from ._render import LABEL

    api = connect(cluster)
    return [
        Listed(
            it["metadata"]["name"],
            api.namespace,
            PHASES.get(it["status"].get("phase", ""), "Pending"),
            seconds(it["metadata"]["creationTimestamp"]) or 0,
            seconds(it["status"].get("finishedAt")),
        )
        for it in api.list(LABEL)
    ]
