"""The client on a real cluster, and on a scripted server for the faults that a cluster will not produce on demand."""

import base64
import gzip
import http.client
import itertools
import json
import os
import secrets
import socket
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import kubectl, sugarflow, unique, write

from sugarflow import attach
from sugarflow._cluster import api as api_module
from sugarflow._cluster import login, pods
from sugarflow._cluster.api import connect
from sugarflow._cluster.repository import find_repository
from sugarflow._cluster.settings import Cluster, Store
from sugarflow._cluster.store import NoStore, StoreForbidden, open_store
from sugarflow._cluster.transfers import Transfers
from sugarflow._cluster.tunnel import find_service, proxy_to
from sugarflow._errors import ClusterError
from sugarflow._runtime import protocol

TOKEN = "s3cr3t-t0ken"
ADMIN_KUBECONFIG = os.environ.get("KUBECONFIG")
INSTANCE_ID = "workflows.argoproj.io/controller-instanceid"
DROP = object()


@pytest.fixture(autouse=True)
def no_ambient_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ARGO_", "AWS_", "AZURE_", "GOOGLE_", "KUBE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def write_kubeconfig(path, url, user=None, *, context="main", namespace="team", cluster=None):
    config = {
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": namespace}}],
        "clusters": [{"name": context, "cluster": {"server": url, **(cluster or {})}}],
        "users": [{"name": context, "user": user or {"token": TOKEN}}],
    }
    path.write_text(json.dumps(config))
    return path


def manifest(script="true", *, container=None, template=None, spec=None, metadata=None):
    main = {"image": "busybox:1.35", "command": ["sh", "-c", script], **(container or {})}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"generateName": "connection-", **(metadata or {})},
        "spec": {
            "entrypoint": "steps",
            "templates": [
                {"name": "steps", "steps": [[{"name": "only", "template": "main"}]]},
                {"name": "main", "container": main, **(template or {})},
            ],
            **(spec or {}),
        },
    }


def pod_node(run):
    return next((node for node in run["status"]["nodes"].values() if node["type"] == "Pod"), {})


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# On a scripted server


class Scripted(ThreadingHTTPServer):
    """Answers each request with the next reply: an object, (status, object), lines to stream, or DROP."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append({"path": self.path, "auth": self.headers["Authorization"], "body": body})
        reply = self.server.replies.pop(0) if self.server.replies else (503, {"message": "down"})
        reply = reply() if callable(reply) else reply
        self.close_connection = True
        if reply is DROP:
            return
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        self.send_response(status)
        self.send_header("Connection", "close")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("ETag", "1")
        self.end_headers()
        for line in content if isinstance(content, list) else [content]:
            if line is DROP:
                return
            data = (line if isinstance(line, str) else json.dumps(line)).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with Scripted() as scripted:
        thread = threading.Thread(target=scripted.serve_forever, args=[0.01])
        thread.start()
        yield scripted
        scripted.shutdown()
        thread.join()


@pytest.fixture
def scripted_api(server, tmp_path):
    return connect(Cluster(kubeconfig=write_kubeconfig(tmp_path / "config", server.url)))


def state(version, *, complete=False, **status):
    labels = {"workflows.argoproj.io/completed": str(complete).lower()}
    return {"metadata": {"name": "run", "uid": "1", "resourceVersion": version, "labels": labels}, "status": status}


def changed(workflow, kind="MODIFIED"):
    return {"type": kind, "object": workflow}


def secret(**values):
    return {"data": {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}}


def using(repository):
    return {"status": {"artifactRepositoryRef": {"artifactRepository": repository}}}


@pytest.mark.parametrize("token", [TOKEN, f"Bearer {TOKEN}", f"bearer {TOKEN}\n"])
def test_the_argo_variables_choose_the_server(server, monkeypatch, token):
    monkeypatch.setenv("ARGO_SERVER", server.url.removeprefix("http://"))
    monkeypatch.setenv("ARGO_SECURE", "false")
    monkeypatch.setenv("ARGO_BASE_HREF", "/argo/")
    monkeypatch.setenv("ARGO_NAMESPACE", "team")
    monkeypatch.setenv("ARGO_TOKEN", token)
    server.replies = [state("1")]
    connect(None).get("run")
    assert server.requests == [{"path": "/argo/api/v1/workflows/team/run", "auth": f"Bearer {TOKEN}", "body": b""}]


def test_argo_token_is_not_sent_to_another_server(server, monkeypatch):
    monkeypatch.setenv("ARGO_TOKEN", TOKEN)
    server.replies = [state("1")]
    connect(Cluster(server=server.url)).get("run")
    assert server.requests[0]["auth"] is None


@pytest.mark.parametrize(("token", "sent"), [(TOKEN, f"Bearer {TOKEN}"), ("", None)])
def test_with_argo_token_the_kubeconfig_gives_only_the_namespace(server, tmp_path, monkeypatch, token, sent):
    config = write_kubeconfig(tmp_path / "config", server.url, exec_plugin("open('ran', 'w')"))
    monkeypatch.setenv("KUBECONFIG", str(config))
    monkeypatch.setenv("ARGO_SERVER", server.url)
    monkeypatch.setenv("ARGO_TOKEN", token)
    server.replies = [state("1")]
    attach("run")
    assert server.requests == [{"path": "/api/v1/workflows/team/run", "auth": sent, "body": b""}]
    assert not (tmp_path / "ran").exists()


def test_argo_server_never_gets_the_token_of_a_context_that_was_chosen_later(server, tmp_path):
    first = write_kubeconfig(tmp_path / "a", server.url, context="a")
    other = write_kubeconfig(tmp_path / "b", server.url, {"token": "other"}, context="b")
    server.replies = [state("1"), (401, {"message": "expired"}), state("1", complete=True)]
    run = attach("run", cluster=Cluster(server=server.url, kubeconfig=f"{first}{os.pathsep}{other}"))
    first.write_text(first.read_text().replace('"current-context": "a"', '"current-context": "b"'))
    with pytest.raises(ClusterError, match="did not accept the credentials"):
        run.wait()
    assert {request["auth"] for request in server.requests} == {f"Bearer {TOKEN}"}


def test_a_kubeconfigs_proxy_is_used_whatever_the_environment_says(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setenv("NO_PROXY", "*")
    config = write_kubeconfig(tmp_path / "config", server.url, cluster={"proxy-url": server.url})
    server.replies = [state("1")]
    attach("run", cluster=Cluster(kubeconfig=config))
    assert server.requests[0]["path"].startswith(f"{server.url}/apis/")


@pytest.mark.parametrize(
    ("host", "proxy"), [("192.0.2.7", None), ("argo.lab.test", None), ("198.51.100.7", "http://proxy.test:3128")]
)
def test_the_proxy_variables_are_read_as_by_kubectl(monkeypatch, host, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".lab.test, 192.0.2.0/24")
    assert login.find_login(Cluster(server=f"https://{host}:2746")).proxy == proxy


def test_kubeconfigs_merge_as_for_kubectl(server, tmp_path, monkeypatch):
    first = write_kubeconfig(tmp_path / "a", server.url, context="a", namespace="first")
    second = write_kubeconfig(tmp_path / "b", server.url, context="b", namespace="second")
    monkeypatch.setenv("KUBECONFIG", f"{first}{os.pathsep}{second}")
    assert connect(None).namespace == "first"
    assert connect(Cluster(context="b")).namespace == "second"
    with pytest.raises(ClusterError, match=r"no context 'c'.*\['a', 'b'\]"):
        connect(Cluster(context="c"))


def test_a_pod_uses_its_service_account(server, tmp_path, monkeypatch):
    for name in ("token", "namespace"):
        (tmp_path / name).write_text(f"pod-{name}")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(login, "POD_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    found = login.find_login(Cluster())
    assert (found.namespace, found.authorization, found.in_cluster) == ("pod-namespace", "Bearer pod-token", True)
    monkeypatch.setenv("ARGO_SERVER", server.url)
    server.replies = [state("1")]
    attach("run")
    assert server.requests == [{"path": "/api/v1/workflows/pod-namespace/run", "auth": "Bearer pod-token", "body": b""}]


def test_no_configuration_says_what_to_set():
    with pytest.raises(ClusterError, match="Set KUBECONFIG or ARGO_SERVER"):
        connect(None)


def test_a_wrong_address_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"Cannot reach {url}"):
            connect(Cluster(server=url)).get("run")


def test_credentials_stay_out_of_reprs_and_errors(server, tmp_path):
    cluster = Cluster(server=server.url, token=TOKEN, store=Store("s3://b", options={"secret_access_key": TOKEN}))
    server.replies = [(401, {"message": f"{TOKEN} has expired"})]
    broken = write_kubeconfig(tmp_path / "config", server.url)
    broken.write_text(broken.read_text().replace('"user": {', '"usr": {'))
    for attempt in (cluster, replace(cluster, token=f"{TOKEN}\nmore"), Cluster(kubeconfig=broken)):
        with pytest.raises(ClusterError) as raised:
            connect(attempt).get("run")
        assert TOKEN not in f"{raised.value} {attempt!r}"


def test_settings_check_themselves():
    with pytest.raises(ValueError, match="no path"):
        Store("s3://bucket/prefix")
    with pytest.raises(ValueError, match="must be a URL"):
        Cluster(server="argo.example.com:2746")


@pytest.mark.parametrize("name", ["", ".", "a/.."])
def test_a_bad_name_never_addresses_every_workflow(server, scripted_api, name):
    with pytest.raises(ClusterError, match="not a Kubernetes name"):
        scripted_api.delete(name)
    assert server.requests == []


def exec_plugin(code):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]}}


def test_a_watch_asks_the_exec_plugin_for_a_new_token(server, tmp_path):
    code = """import json, os
status = {"token": str(os.getpid())}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))"""
    api = connect(Cluster(kubeconfig=write_kubeconfig(tmp_path / "config", server.url, exec_plugin(code))))
    server.replies = [state("1"), (401, {"message": "expired"}), [changed(state("2", complete=True))]]
    assert len(list(api.watch("run"))) == 2
    first, rejected, renewed = (request["auth"] for request in server.requests)
    assert first == rejected != renewed


def test_a_failing_exec_plugin_is_named(server, tmp_path):
    config = write_kubeconfig(tmp_path / "config", server.url, exec_plugin("raise SystemExit('log in first')"))
    with pytest.raises(ClusterError, match=r"credential plugin .*python.* failed"):
        connect(Cluster(kubeconfig=config))


def test_an_identity_provider_that_is_down_is_a_cluster_error(server, tmp_path):
    expired = "e30." + base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=") + ".x"
    provider = {"name": "oidc", "config": {"id-token": expired, "idp-issuer-url": server.url}}
    config = write_kubeconfig(tmp_path / "config", server.url, {"auth-provider": provider})
    server.replies = [DROP] * 10
    with pytest.raises(ClusterError, match="Cannot use the kubeconfig"):
        attach("run", cluster=Cluster(kubeconfig=config))


def test_a_lost_reply_does_not_start_two_runs(server, scripted_api, monkeypatch):
    monkeypatch.setenv("ARGO_INSTANCEID", "blue")
    server.replies = [DROP, (409, {"message": "exists"}), lambda: json.loads(server.requests[0]["body"])]
    created = scripted_api.create(manifest())
    assert server.requests[0]["body"] == server.requests[1]["body"]
    assert server.requests[2]["path"].endswith("/" + created["metadata"]["name"])
    assert created["metadata"]["labels"] == {INSTANCE_ID: "blue"}


def test_a_generated_name_that_is_taken_is_replaced(server, scripted_api):
    server.replies = [(409, {"message": "exists"}), state("1"), lambda: json.loads(server.requests[2]["body"])]
    created = scripted_api.create(manifest())
    assert created["metadata"]["name"] != json.loads(server.requests[0]["body"])["metadata"]["name"]


def test_a_watch_survives_faults(server, scripted_api):
    nodes = base64.b64encode(gzip.compress(b'{"run": {"phase": "Succeeded"}}')).decode()
    server.replies = [
        {**state("1"), "status": None},
        [changed(state("2", phase="Running")), DROP],
        (429, {"message": "slow down"}),
        (503, {"message": "restarting"}),
        [changed({"code": 410, "message": "too old"}, "ERROR")],
        state("2", phase="Running"),
        [changed(state("9", complete=True, phase="Succeeded", compressedNodes=nodes), "ADDED")],
    ]
    assert [status for status, _ in itertools.groupby(each["status"] for each in scripted_api.watch("run"))] == [
        {"nodes": {}},
        {"phase": "Running", "nodes": {}},
        {"phase": "Succeeded", "nodes": {"run": {"phase": "Succeeded"}}},
    ]
    assert "resourceVersion=2&" in server.requests[4]["path"]
    assert "resourceVersion=&" in server.requests[6]["path"]


TOO_OLD = (400, {"error": {"grpc_code": 3, "http_code": 400, "message": "too old resource version: 1 (296)"}})


@pytest.mark.parametrize("fault", [TOO_OLD, [{"error": {"http_code": 500, "message": "connection refused"}}]])
def test_a_wait_through_argo_server_survives_its_errors(server, fault):
    ended = state("2", complete=True, phase="Succeeded")
    server.replies = [state("1"), state("1"), fault, state("1"), [{"result": changed(ended)}]]
    assert attach("run", cluster=Cluster(server=server.url)).wait().status == "Succeeded"


def test_a_wait_ends_with_a_run_that_only_the_archive_still_has(server):
    server.replies = [state("1"), state("1"), TOO_OLD, state("2", complete=True, phase="Succeeded")]
    assert attach("run", cluster=Cluster(server=server.url)).wait(5).status == "Succeeded"


def test_a_wait_keeps_its_timeout_during_an_outage(server, monkeypatch):
    monkeypatch.setattr(api_module, "OUTAGE_SECONDS", 3)
    server.replies = [state("1"), state("1")]
    with pytest.raises(TimeoutError):
        attach("run", cluster=Cluster(server=server.url)).wait(0.2)


def test_a_watch_gives_up_on_a_long_outage(server, scripted_api, monkeypatch):
    monkeypatch.setattr(api_module, "OUTAGE_SECONDS", 0.2)
    server.replies = [state("1")]
    with pytest.raises(ClusterError, match=r"503, down\. Gave up after 0\.2 s"):
        list(scripted_api.watch("run"))


def test_offloaded_nodes_point_to_argo_server(server, scripted_api):
    server.replies = [state("1", offloadNodeStatusVersion="fnv:1")]
    with pytest.raises(ClusterError, match="only Argo Server can read them"):
        scripted_api.get("run")


def test_an_answer_does_not_replace_one_that_came_first(server, tmp_path):
    given = {protocol.STEP: "review", protocol.PROMPT: '"Go on?"', protocol.SHAPE: '["bool"]'}
    node = {"id": "a", "name": "a", "type": "Suspend", "phase": "Running"}
    node["inputs"] = {"parameters": [{"name": name, "value": value} for name, value in given.items()]}
    waiting = {**state("1", nodes={"a": node}), "spec": {}}
    answered = {**node, "phase": "Succeeded", "outputs": {"parameters": [{"name": protocol.ANSWER, "value": "false"}]}}
    server.replies = [*[waiting] * 4, (409, {"message": "modified"}), state("2", nodes={"a": answered}), {}]
    run = attach("run", cluster=Cluster(kubeconfig=write_kubeconfig(tmp_path / "config", server.url)))
    with pytest.raises(ClusterError, match="no longer waits"):
        run.approve()
    assert sum(bool(request["body"]) for request in server.requests) == 1


SCHEDULED = """
    from sugarflow import Schedule, op, workflow

    @op
    def one() -> int:
        return 1

    @workflow(name="{}", schedule=Schedule("@yearly", paused=True))
    def flow() -> int:
        return one()
"""


def test_deploying_again_through_argo_server_keeps_what_argo_wrote(server):
    metadata = {"resourceVersion": "7", "labels": {INSTANCE_ID: "blue"}}
    server.replies = [{"metadata": metadata, "spec": {}, "status": {"succeeded": 3}}] * 4
    sugarflow("deploy", write("flow.py", SCHEDULED.format("yearly")), "--server", server.url)
    template, schedule = (json.loads(request["body"]).popitem()[1] for request in server.requests[1::2])
    assert template["metadata"]["labels"][INSTANCE_ID] == schedule["metadata"]["labels"][INSTANCE_ID] == "blue"
    assert schedule["status"] == {"succeeded": 3}


def test_logs_repeat_nothing_after_a_dropped_connection(server, scripted_api):
    lines = [
        "2027-01-01T00:00:00.1Z first",
        "2027-01-01T00:00:01.1Z same",
        "2027-01-01T00:00:01.1Z same",
        '2027-01-01T00:00:01.2Z {"argo":true,"level":"info","msg":"capturing logs","time":"2027"}',
        '2027-01-01T00:00:02.0Z lasttime="2027-01-01T00:00:02.0Z" level=info msg="sub-process exited" argo=true',
    ]
    server.replies = [[*lines[:2], DROP], lines]
    run = state("1", nodes={"run": {"id": "run", "type": "Pod"}})
    assert list(scripted_api.logs(run, "run")) == ["first", "same", "same", "last"]


def test_an_image_that_cannot_be_pulled_is_reported_once(scripted_api):
    node = {"type": "Pod", "phase": "Pending", "message": 'ImagePullBackOff: Back-off pulling image "nope"'}
    nodes = {f"run-{n}": {**node, "id": f"run-{n}", "displayName": f"train({n})"} for n in range(3)}
    [reason] = scripted_api.why_stuck(state("1", phase="Running", nodes=nodes))
    assert reason.startswith("Step train(0) (and 2 more) cannot start: its image cannot be pulled")


def test_an_azure_repository_is_used_with_its_key(server, scripted_api, tmp_path):
    (tmp_path / "file").write_text("content")
    azure = {"endpoint": f"{server.url}/account", "container": "box", "accountKeySecret": {"name": "a", "key": "k"}}
    server.replies = [secret(k="a2V5"), (404, []), (201, [])]
    with open_store(scripted_api, using({"azure": azure})) as store:
        store.upload("in", {"file": tmp_path / "file"})
    put = server.requests[-1]
    assert (put["path"].replace("%2F", "/"), put["body"]) == ("/account/box/in/file", b"content")
    assert put["auth"].startswith("SharedKey account:")


@pytest.mark.parametrize(("key", "signed"), [("a2V5", "SharedKey account:"), ("sv=1&sig=mine", "sig=mine")])
def test_azure_variables_do_not_outrank_the_repositorys_secret(server, scripted_api, monkeypatch, key, signed):
    monkeypatch.setenv("AZURE_STORAGE_TOKEN", "of-another-account")
    azure = {"endpoint": f"{server.url}/account", "container": "box", "accountKeySecret": {"name": "a", "key": "k"}}
    server.replies = [secret(k=key), (404, []), (201, [])]
    with open_store(scripted_api, using({"azure": azure})) as store:
        store.upload("in", {"file": write("file", "content")})
    assert signed in str(server.requests[-1])
    assert "of-another-account" not in str(server.requests)


def test_a_store_takes_a_plain_http_endpoint_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    named = Store("s3://box", options={"access_key_id": "a", "secret_access_key": "b"})
    server.replies = [(404, []), (200, [])]
    with open_store(connect(Cluster(server=server.url, store=named))) as store:
        store.upload("in", {"file": write("file", "content")})
    assert server.requests[-1]["path"] == "/box/in/file"


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("s3-eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("s3.dualstack.ap-southeast-2.amazonaws.com", "ap-southeast-2"),
        ("s3-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("bucket.vpce-0a1b-c2d3.s3.eu-north-1.vpce.amazonaws.com", "eu-north-1"),
    ],
)
def test_an_aws_endpoint_names_its_region(scripted_api, host, region):
    found = find_repository(scripted_api.way, using({"s3": {"bucket": "box", "endpoint": host}}))
    assert found.options["region"] == region


def test_alibabas_store_has_the_bucket_in_its_host_name(scripted_api):
    s3 = {"bucket": "box", "endpoint": "oss-cn-beijing.aliyuncs.com"}
    options = {"endpoint": "https://box.oss-cn-beijing.aliyuncs.com", "virtual_hosted_style_request": True}
    assert find_repository(scripted_api.way, using({"s3": s3})).options == options


def test_the_files_of_an_archived_run_come_from_the_archives_route(server, tmp_path):
    artifact = {"name": "out", "s3": {"key": "top"}, "archive": {"none": {}}}
    run = state("1", complete=True, nodes={"a": {"id": "a", "type": "Pod", "outputs": {"artifacts": [artifact]}}})
    run["metadata"]["labels"]["workflows.argoproj.io/workflow-archiving-status"] = "Persisted"
    server.replies = [['<li><a href="./file">file</a></li>'], ["content"]]
    with open_store(connect(Cluster(server=server.url)), run) as store:
        store.download("top", tmp_path / "out")
    assert server.requests[-1]["path"] == "/artifact-files/default/archived-workflows/1/a/outputs/out/file"


def test_a_gcs_repository_is_given_its_service_account(server, scripted_api):
    account = json.dumps({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True})
    server.replies = [secret(k=account)]
    gcs = {"bucket": "box", "serviceAccountKeySecret": {"name": "g", "key": "k"}}
    found = find_repository(scripted_api.way, using({"gcs": gcs}))
    assert found == Store("gs://box", options={"service_account_key": account})
    with open_store(connect(Cluster(server=server.url, store=found))) as store:
        store.upload("nothing", {})


def test_the_controllers_default_repository_is_the_last_resort(server, scripted_api):
    default = {"data": {"artifactRepository": "s3: {bucket: box, endpoint: s3.eu-west-1.amazonaws.com}"}}
    server.replies = [(404, {}), (404, {}), default]
    found = find_repository(scripted_api.way, None)
    assert (found.url, found.options["endpoint"]) == ("s3://box", "https://s3.eu-west-1.amazonaws.com")


def test_a_run_without_a_repository_has_no_store(scripted_api):
    with pytest.raises(NoStore, match="namespace 'team'"), open_store(scripted_api, using({})):
        pass


@pytest.mark.parametrize("key", ["../escaped", "link/escaped"])
def test_a_download_stays_in_its_folder(tmp_path, key):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/link").symlink_to(tmp_path)
    with pytest.raises(ClusterError, match="outside"):
        Transfers().save(tmp_path / "folder", key, lambda: [b"content"])
    assert not (tmp_path / "escaped").exists()


def test_a_broken_download_leaves_no_file(tmp_path):
    def chunks():
        yield b"half"
        raise ClusterError("dropped")

    with pytest.raises(ClusterError, match="dropped"):
        Transfers().save(tmp_path, "file", chunks)
    assert tree(tmp_path) == {}


# On a real cluster


def admin():
    return Cluster(kubeconfig=ADMIN_KUBECONFIG)


def user():
    return Cluster(kubeconfig=os.environ["TEST_USER_KUBECONFIG"])


def through_server(token="TEST_ARGO_TOKEN"):
    return Cluster(server=os.environ["TEST_ARGO_SERVER"], token=os.environ[token], namespace="argo")


@pytest.fixture(params=[user, through_server])
def api(request):
    return connect(request.param())


@pytest.fixture
def start():
    names = []

    def create(api, workflow):
        names.append(api.create(workflow)["metadata"]["name"])
        return names[-1]

    yield create
    for name in names:
        connect(admin()).delete(name)


@pytest.mark.cluster
def test_a_run_is_followed_from_start_to_end(api, start):
    label = secrets.token_hex(4)
    name = start(api, manifest("echo one; echo; sleep 3; echo one; printf two", metadata={"labels": {"test": label}}))
    followed = None
    for run in api.watch(name):
        if followed is None and pod_node(run).get("phase") in ("Running", "Succeeded"):
            followed = list(api.logs(run, pod_node(run)["id"], follow=True))
    assert run["status"]["phase"] == "Succeeded"
    assert followed == list(api.logs(run, pod_node(run)["id"])) == ["one", "", "one", "two"]
    assert api.why_stuck(run) == []
    assert [(each["metadata"]["name"], each["status"]["phase"]) for each in api.list(f"test={label}")] == [
        (name, "Succeeded")
    ]
    api.stop(name)
    api.delete(name)
    with pytest.raises(ClusterError, match=f"There is no run {name}"):
        api.get(name)


@pytest.mark.cluster
def test_a_dry_run_validates_strictly_and_creates_nothing(api):
    name = api.create(manifest(), dry_run=True)["metadata"]["name"]
    with pytest.raises(ClusterError, match="There is no run"):
        api.get(name)
    with pytest.raises(ClusterError, match=r"spec\.paralelism"):
        api.create(manifest(spec={"paralelism": 2}), dry_run=True)


@pytest.mark.cluster
def test_a_name_in_use_is_refused_and_deletion_ends_a_watch(api, start):
    named = manifest(metadata={"name": f"connection-{secrets.token_hex(4)}"}, spec={"suspend": True})
    name = start(api, named)
    with pytest.raises(ClusterError, match="already exists"):
        api.create(named)
    watch = api.watch(name)
    next(watch)
    api.delete(name)
    with pytest.raises(ClusterError, match="was deleted"):
        list(watch)


@pytest.mark.cluster
def test_a_quiet_run_is_no_outage(api, start, monkeypatch):
    monkeypatch.setattr(api_module, "HEARTBEAT_SECONDS", 1)
    monkeypatch.setattr(api_module, "OUTAGE_SECONDS", 0)
    name = start(api, manifest(spec={"suspend": True, "activeDeadlineSeconds": 60}))
    with pytest.raises(TimeoutError):
        attach(name, cluster=api.cluster).wait(4)


@pytest.mark.cluster
def test_a_schedule_is_deployed_for_the_chosen_controller(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", ADMIN_KUBECONFIG)
    monkeypatch.setenv("ARGO_INSTANCEID", name := unique("instance"))
    sugarflow("deploy", write("flow.py", SCHEDULED.format(name)))
    labelled = kubectl("get", "workflowtemplates,cronworkflows", "-o", "name", "-l", f"{INSTANCE_ID}={name}")
    kubectl("delete", "workflowtemplates,cronworkflows", name)
    assert len(labelled.split()) == 2


@pytest.mark.cluster
def test_a_kubeconfig_that_impersonates_has_that_users_rights(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", ADMIN_KUBECONFIG)
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    for groups, message in ([], "may not get workflows"), (["visitors", "system:masters"], "There is no run"):
        config["users"][0]["user"].update({"as": "visitor", "as-groups": groups})
        with pytest.raises(ClusterError, match=message):
            attach("absent", cluster=Cluster(kubeconfig=write("config", json.dumps(config))))


@pytest.mark.cluster
def test_a_run_that_no_controller_takes_says_so(start, monkeypatch):
    monkeypatch.setattr(pods, "CONTROLLER_GRACE_SECONDS", -60)
    monkeypatch.setenv("ARGO_INSTANCEID", "nobody")
    api = connect(user())
    [reason] = api.why_stuck(api.get(start(api, manifest())))
    assert reason.startswith("No controller has taken")


MISSING_SECRET = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "key"}}}
STUCK = {
    "image": (manifest(container={"image": "absent:1", "imagePullPolicy": "Never"}), "image cannot be pulled"),
    "node": (manifest(spec={"nodeSelector": {"absent": "label"}}), "cannot be scheduled"),
    "env": (manifest(container={"env": [MISSING_SECRET]}), "Secret is missing"),
    "volume": (
        manifest(
            container={"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]},
            spec={"volumes": [{"name": "keys", "secret": {"secretName": "absent"}}]},
        ),
        "Secret is missing",
    ),
}


@pytest.mark.cluster
def test_stuck_runs_say_why_and_can_be_stopped(api, start, monkeypatch):
    monkeypatch.setattr(pods, "POD_GRACE_SECONDS", 0)
    names = {}
    for case, (workflow, _) in STUCK.items():
        names[case] = start(api, {**workflow, "spec": {**workflow["spec"], "activeDeadlineSeconds": 600}})
    for case, name in names.items():
        run, [reason] = next((run, reasons) for run in api.watch(name) if (reasons := api.why_stuck(run)))
        assert reason.startswith("Step only cannot start")
        assert STUCK[case][1] in reason
        assert list(api.logs(run, pod_node(run)["id"], follow=True)) == []
    api.stop(names["node"])
    *_, run = api.watch(names["node"])
    assert "Stop" in run["status"]["message"]


@pytest.mark.cluster
@pytest.mark.parametrize("cluster", [user, through_server])
def test_a_missing_permission_names_its_manifest(cluster):
    api = connect(replace(cluster(), namespace="default"))
    with pytest.raises(ClusterError, match=r"may not create workflows .* manifests/submitter\.yaml"):
        api.create(manifest())


@pytest.mark.cluster
def test_existence_is_known_only_with_permission():
    assert connect(admin()).exists("secrets", "minio") is True
    assert connect(admin()).exists("persistentvolumeclaims", "absent") is False
    assert connect(user()).exists("secrets", "minio") is None
    assert connect(through_server()).exists("secrets", "minio") is None


@pytest.mark.cluster
@pytest.mark.filterwarnings("error")
def test_tls_is_verified_unless_turned_off(tmp_path):
    known = login.find_login(user())
    config = write_kubeconfig(tmp_path / "config", known.url, {"token": "replaced"}, namespace="argo")
    cluster = Cluster(kubeconfig=config, token=os.environ["TEST_ARGO_TOKEN"])
    with pytest.raises(ClusterError, match=r"Cannot trust .*ca_file"):
        connect(cluster).list("test=absent")
    if known.ca_file:
        assert connect(replace(cluster, ca_file=known.ca_file)).list("test=absent") == []
    assert connect(replace(cluster, verify=False)).list("test=absent") == []


def explicit_store(**overrides):
    options = find_repository(connect(admin()).way, None).options
    return Store("s3://artifacts", options={**options, "endpoint": os.environ["TEST_S3_ENDPOINT"], **overrides})


@pytest.mark.cluster
def test_files_pass_through_a_pod_and_come_back_every_way(start, tmp_path):
    files = {"é ü/~*%41 <&>.txt": b"odd", "empty": b"", "deep/er/large": secrets.token_bytes(11 << 20)}
    for key, content in files.items():
        (tmp_path / "in" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / key).write_bytes(content)
    root = f"test/{secrets.token_hex(4)} ñ%20"
    api = connect(admin())
    with open_store(api) as store:
        store.upload(f"{root}/in", {key: tmp_path / "in" / key for key in files})
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sugarflow-t")]

    unpacked = {"archive": {"none": {}}}
    template = {
        "inputs": {"artifacts": [{"name": "in", "path": "/tmp/in", "s3": {"key": f"{root}/in"}}]},
        "outputs": {"artifacts": [{"name": "out", "path": "/tmp/out", "s3": {"key": f"{root}/out/0"}, **unpacked}]},
    }
    *_, run = api.watch(start(api, manifest("cp -r /tmp/in /tmp/out", template=template)))
    assert run["status"]["phase"] == "Succeeded", run["status"].get("message")

    expected = {
        "out/0": files,
        "out": {f"0/{key}": content for key, content in files.items()},
        "out/0/é ü": {"~*%41 <&>.txt": b"odd"},
        "out/0/dee": {},
        "absent": {},
    }
    for cluster in (admin(), through_server("TEST_ARGO_ADMIN_TOKEN"), replace(user(), store=explicit_store())):
        with open_store(connect(cluster), run) as store:
            for prefix, content in expected.items():
                folder = tmp_path / secrets.token_hex(4)
                store.download(f"{root}/{prefix}", folder)
                assert tree(folder) == content, (cluster, prefix)

    with pytest.raises(StoreForbidden, match="Secret"), open_store(connect(through_server()), run) as store:
        store.download(f"{root}/out", tmp_path / "refused")


@pytest.mark.cluster
def test_what_is_already_there_is_not_moved_again(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-account")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", os.environ["TEST_S3_ENDPOINT"] + "/elsewhere")
    prefix, file = f"test/{secrets.token_hex(4)}", tmp_path / "file"
    (tmp_path / "out").mkdir()
    (tmp_path / "out/kept").write_text("mine")
    with open_store(connect(admin())) as store:
        file.write_text("old")
        store.upload(prefix, {"same-size": file, "other-size": file, "kept": file})
        file.write_text("new")
        store.upload(prefix, {"same-size": file})
        file.write_text("longer")
        store.upload(prefix, {"other-size": file})
        store.download(prefix, tmp_path / "out")
    assert tree(tmp_path / "out") == {"same-size": b"old", "other-size": b"longer", "kept": b"mine"}


@pytest.mark.cluster
def test_the_tunnel_takes_connect_requests_as_tls_clients_send_them():
    way = connect(admin()).way
    with proxy_to(way, find_service(way, "minio.argo"), 9000) as url:
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.set_tunnel("minio.argo", 9000)
        connection.request("GET", "/minio/health/live")
        assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.cluster
def test_the_tunnel_passes_by_the_proxy_that_other_requests_pass_by(server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    with open_store(connect(admin())) as store:
        assert store.download(unique("absent"), Path("out")) == []


@pytest.mark.cluster
def test_those_who_cannot_reach_the_store_are_told_how_to():
    with pytest.raises(StoreForbidden, match=r"may not get configmaps.*Cluster\(store=Store\("):
        open_store(connect(user())).__enter__()
    with pytest.raises(StoreForbidden, match=r"Argo Server cannot upload.*Cluster\(store=Store\("):
        open_store(connect(through_server())).__enter__()
    service = find_service(connect(admin()).way, "minio")
    with pytest.raises(ClusterError, match=r"may not \w+ pods/portforward"):
        proxy_to(connect(user()).way, service, 9000).__enter__()


@pytest.mark.cluster
def test_store_errors_name_the_store():
    wrong_key = replace(user(), store=explicit_store(secret_access_key=TOKEN))
    with pytest.raises(StoreForbidden, match="s3://artifacts") as raised, open_store(connect(wrong_key)) as store:
        store.upload("test", {"file": Path(__file__)})
    assert TOKEN not in str(raised.value)
    wrong_bucket = replace(user(), store=replace(explicit_store(), url="s3://absent"))
    with pytest.raises(ClusterError, match="s3://absent"), open_store(connect(wrong_bucket)) as store:
        store.upload("test", {"file": Path(__file__)})
