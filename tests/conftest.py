"""Back ends for the tests. Only KUBECONFIG and the TEST_ variables say where a cluster is."""

import os

import pytest
from hypothesis import settings
from support import HAS_CLUSTER, PATIENCE, ClusterBackend, LocalBackend

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

_NO_CLUSTER = "no test cluster: see docs/contributing.md"


def pytest_configure(config):
    if os.environ.get("TEST_SKIP_NOTHING") and not HAS_CLUSTER:
        raise pytest.UsageError(f"TEST_SKIP_NOTHING is set, but there is {_NO_CLUSTER}")
    for name in [name for name in os.environ if name.startswith(("ARGO_", "AWS_", "AZURE_", "GOOGLE_", "KUBERNETES_"))]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    if not HAS_CLUSTER:
        os.environ["KUBECONFIG"] = os.devnull


def pytest_xdist_auto_num_workers():
    # Cluster tests mostly wait.
    return 12 if HAS_CLUSTER else None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.timeout(PATIENCE + 60) if HAS_CLUSTER else pytest.mark.skip(reason=_NO_CLUSTER))
    # The slow ones start first, so that the quick ones fill the time that they wait.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEST_SKIP_NOTHING"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUGARFLOW_HOME", str(tmp_path / ".sugarflow"))


def _backend(kind):
    with LocalBackend() if kind == "local" else ClusterBackend(fuse=kind == "fused") as backend:
        yield backend


def _kinds(*kinds):
    return [pytest.param(kind, marks=[] if kind == "local" else [pytest.mark.cluster]) for kind in kinds]


@pytest.fixture(params=_kinds("local", "cluster", "fused"))
def backend(request):
    yield from _backend(request.param)


@pytest.fixture(params=_kinds("local", "cluster"))
def unfused(request):
    """For what one pod cannot do, such as use two images."""
    yield from _backend(request.param)


@pytest.fixture(params=_kinds("cluster"))
def cluster(request):
    yield from _backend(request.param)
