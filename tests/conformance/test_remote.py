"""Data outside the run: remote(), list_remote() and publish()."""

import base64
import json
import os
import secrets
import time
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from obstore.store import AzureStore, GCSStore, S3Store
from outside_servers import GIT_ENV, bucket_server, git_server, secret_with, serving
from support import ROOT, LocalBackend, command, kubectl, manifest_of, run_file, tool, write

from sugarflow import (
    FatalError,
    Secret,
    SugarflowError,
    TransientError,
    Workflow,
    WorkflowError,
    catch,
    fmt,
    list_remote,
    loop,
    op,
    publish,
    remote,
)
from sugarflow._runtime import remote_azure, remote_gcs, remote_s3

ODD = "a b+c%20&\u00e9.txt"
SHOP = ROOT / "examples" / "shop"


@op
def read(path: Path) -> dict[str, str]:
    files = sorted(it for it in path.rglob("*") if it.is_file()) if path.is_dir() else [path]
    return {it.relative_to(path.parent).as_posix(): it.read_text(encoding="utf-8") for it in files}


@op
def read_all(paths: list[Path]) -> list[dict[str, str]]:
    return [read(path) for path in paths]


@op
def make(files: dict[str, str]) -> Path:
    for name, text in files.items():
        Path("made", name).parent.mkdir(parents=True, exist_ok=True)
        Path("made", name).write_text(text, encoding="utf-8")
    return Path("made")


class Bucket:
    """A place of its own in MinIO, or with no `backend` a folder that stands in for one."""

    def __init__(self, monkeypatch, backend=None):
        self.key = f"outside-{secrets.token_hex(4)}"
        self.uri, self.store, self.options = f"s3://artifacts/{self.key}", None, {}
        self.credentials = {
            "AWS_ACCESS_KEY_ID": Secret("minio", "accesskey"),
            "AWS_SECRET_ACCESS_KEY": Secret("minio", "secretkey"),
            "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        }
        if not backend:
            self.options = {"redirect": {self.uri: self.key}}
            return
        data, here = json.loads(kubectl("get", "secret", "minio", "-o", "json"))["data"], os.environ["TEST_S3_ENDPOINT"]
        key, secret = (base64.b64decode(data[name]).decode() for name in ("accesskey", "secretkey"))
        self.credentials["AWS_ENDPOINT_URL"] = here if backend.is_local else "http://minio.argo.svc.cluster.local:9000"
        if backend.is_local:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        login = {"access_key_id": key, "secret_access_key": secret, "client_options": {"allow_http": True}}
        self.store = S3Store("artifacts", prefix=self.key, endpoint=here, **login)

    def put(self, files):
        for name, text in files.items():
            self.store.put(name, text.encode()) if self.store else write(Path(self.key, name), text)

    def files(self, folder):
        if not self.store:
            return read(Path(self.key, folder))
        names = [it["path"] for it in self.store.list(folder).collect()]
        return {name: bytes(self.store.get(name).bytes()).decode() for name in names}


def check_a_bucket(backend, bucket):
    bucket.put({"in/1.csv": "one", "in/2.csv": "two", "in/deep/3.csv": "three", "in.txt": "no", "inner/4.csv": "no"})
    bucket.put({"out/stale": "old", "out/a": "a file", "out/b/c": "a folder", "out-2/kept": "kept", "outer": "kept"})
    uri, login = bucket.uri, bucket.credentials
    with Workflow() as wf:
        folder = wf.input("folder", str)
        wf.output("folder", read(remote(fmt("{}/{}", uri, folder), login)))
        wf.output("each", read.map(list_remote(f"{uri}/in/*.csv", login)))
        published = publish(make({"a/new": "1", "b": "2", ODD: "3"}), f"{uri}/out", login)
        wf.output("published", read(remote(published, login)))
        wf.output("missing", catch(read)(remote(f"{uri}/i", login)))
    outputs = backend.run(wf, {"folder": "in"}, **bucket.options).outputs
    assert outputs["folder"] == {"in/1.csv": "one", "in/2.csv": "two", "in/deep/3.csv": "three"}
    assert outputs["each"] == [{"1.csv": "one"}, {"2.csv": "two"}]
    assert outputs["published"] == {"out/a/new": "1", "out/b": "2", f"out/{ODD}": "3"}
    assert bucket.files("out-2") == {"out-2/kept": "kept"}
    assert outputs["missing"].failure.error_type == "FileNotFoundError"
    assert f"{uri}/i is neither a file nor a folder" in outputs["missing"].failure.message


@pytest.mark.cluster
def test_s3_is_read_listed_and_replaced(backend, monkeypatch):
    check_a_bucket(backend, Bucket(monkeypatch, backend))


@pytest.fixture
def local():
    return LocalBackend()


def test_a_redirected_bucket_behaves_the_same_and_needs_no_credentials(local, monkeypatch):
    check_a_bucket(local, Bucket(monkeypatch))


@pytest.mark.cluster
def test_a_large_file_goes_to_s3_in_parts_and_a_wrong_key_is_not_shown(local, monkeypatch):
    bucket, data = Bucket(monkeypatch, local), os.urandom(17 << 20)
    Path("large").write_bytes(data)
    uri = publish(Path("large"), f"{bucket.uri}/large", bucket.credentials)
    assert bucket.store.head("large")["e_tag"].endswith('-2"')
    assert remote(uri, bucket.credentials).read_bytes() == data
    bucket.store.delete("large")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    with pytest.raises(OSError, match=r"403 \(SignatureDoesNotMatch\). Check credentials=$"):
        remote(uri, bucket.credentials)


def test_a_step_that_reads_remote_data_is_not_cached(monkeypatch):
    bucket = Bucket(monkeypatch)
    with Workflow(cache=True) as wf:
        wf.output("read", [read(remote(f"{bucket.uri}/day")), read_all(list_remote(f"{bucket.uri}/day/*"))])
    for files in ({"day/1": "early"}, {"day/1": "early", "day/2": "late"}):
        bucket.put(files)
        whole, listed = wf.run(**bucket.options).outputs["read"]
        assert whole == files
        assert len(listed) == len(files)


def repository(folder):
    """Gives the first commit. Its files are alike, so that git sends some as deltas."""

    def git(*words):
        user = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return command(tool("git"), "-C", folder, *user, *words, env=GIT_ENV).stdout.strip()

    for number in range(3):
        write(folder / "long" / str(number), long_text(number))
    write(folder / "docs" / "guide.md", "first")
    write(folder / "run.sh", "echo").chmod(0o755)
    (folder / "docs" / "inside").symlink_to("guide.md")
    (folder / "docs" / "outside").symlink_to("../run.sh")
    git("init", "-b", "main"), git("add", "."), git("commit", "-m", "First"), git("tag", "-am", "One", "v1")
    write(folder / "docs" / "guide.md", "second")
    git("commit", "-am", "Second"), git("branch", "feature/x")
    return git("rev-parse", "HEAD~")


def long_text(number):
    return "".join(f"line {line}\n" for line in range(300)) + str(number)


def test_git_and_the_web_are_read(backend, monkeypatch, tmp_path):
    first = repository(tmp_path / "repo")

    def flaky(request):
        return [(503, {}, ""), (200, {"Content-Length": 99}, "cut"), (200, {}, "whole")][min(request.count, 3) - 1]

    with (
        secret_with(backend, monkeypatch, "token", "TOKEN", "s3cret") as name,
        serving({"git": git_server(tmp_path, "me:s3cret"), "flaky": flaky}, backend) as server,
    ):
        token, git = Secret(name, "token", local="TOKEN"), f"git+{server.url}/git/repo"
        places = ["//docs", "@v1//docs/guide.md", f"@{first}//docs/guide.md", "@feature/x//long"]
        with Workflow() as wf:
            file = remote(f"{server.url}/flaky/data.txt?version=1", {"HTTP_TOKEN": token})
            trees = [remote(git + place, {"GIT_USERNAME": "me", "GIT_PASSWORD": token}) for place in places]
            wf.output("read", read_all([file, *trees]))
            wf.output("name", file.name)
        assert "s3cret" not in wf.to_yaml()
        outputs = backend.run(wf).outputs
    assert outputs["name"] == "data.txt"
    assert outputs["read"] == [
        {"data.txt": "whole"},
        {"docs/guide.md": "second", "docs/inside": "second"},
        {"guide.md": "first"},
        {"guide.md": "first"},
        {f"long/{number}": long_text(number) for number in range(3)},
    ]
    assert [it.headers["authorization"] for it in server.seen("/flaky/data.txt")] == ["Bearer s3cret"] * 3


def test_git_keeps_modes_and_names_what_is_missing(tmp_path, monkeypatch):
    repository(tmp_path / "repo")
    with serving({"git": git_server(tmp_path, "x-access-token:s3cret")}) as server:
        git, login = f"git+{server.url}/git/repo", {"GIT_TOKEN": "s3cret"}
        assert os.access(remote(git, login) / "run.sh", os.X_OK)
        for place, cause in {"@v2": "has no 'v2'", "@v1//doc": "has no doc at v1", "s": "404"}.items():
            with pytest.raises(FileNotFoundError, match=cause):
                remote(git + place, login)
        with pytest.raises(FatalError, match="not our ref"):
            remote(f"{git}@{'1' * 40}", login)
        monkeypatch.setenv("GIT_TOKEN", "s3cret")
        with pytest.raises(OSError, match=r"401\. Check credentials="):
            remote(git)


def test_credentials_follow_a_redirect_only_within_their_host():
    with serving({"end": lambda _: (200, {}, "here")}) as other, serving({}) as server:
        server.routes["start"] = lambda _: (302, {"Location": "/next"}, "")
        server.routes["next"] = lambda _: (307, {"Location": f"{other.url}/end"}, "")
        assert remote(f"{server.url}/start", {"HTTP_TOKEN": "s3cret"}).read_text() == "here"
    assert [it.headers.get("authorization") for it in server.requests + other.requests] == [
        *["Bearer s3cret"] * 2,
        None,
    ]


def test_a_server_that_stays_busy_is_a_transient_error_without_the_query(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with serving({"busy": lambda _: (500, {}, "")}) as server, pytest.raises(TransientError, match="5 of 5") as caught:
        remote(f"{server.url}/busy?sig=s3cret")
    assert "s3cret" not in str(caught.value)


@pytest.fixture
def account():
    pem = command(tool("openssl"), "genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048").stdout
    return {"private_key": pem, "private_key_id": "1", "client_email": "test@example.com"}


@pytest.mark.parametrize("login", ["anonymous", "session", "web identity", "google", "azure key", "azure sas"])
def test_each_login_reaches_its_store(login, request):
    objects = {"out/stale": b"", "outer": b"kept"}
    role = "<R><AccessKeyId>id</AccessKeyId><SecretAccessKey>k</SecretAccessKey><SessionToken>role</SessionToken></R>"
    routes = {"sts": lambda _: (200, {}, role), "token": lambda _: (200, {}, {"access_token": "granted"})}
    with serving({"bucket": bucket_server(objects), **routes}) as server:
        s3 = {"AWS_ENDPOINT_URL": server.url}
        azure = {"AZURE_STORAGE_ACCOUNT_NAME": "me", "AZURE_STORAGE_ENDPOINT": server.url}
        session = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "k", "AWS_SESSION_TOKEN": "brief"}
        identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(write("jwt", "me")), "AWS_ENDPOINT_URL_STS": f"{server.url}/sts"}
        key = {**request.getfixturevalue("account"), "token_uri": f"{server.url}/token"} if login == "google" else {}
        google = {"STORAGE_EMULATOR_HOST": server.url, "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key)}
        scheme, credentials, proof = {
            "anonymous": ("s3", s3, lambda it: "authorization" not in it.headers),
            "session": ("s3", s3 | session, lambda it: it.headers["x-amz-security-token"] == "brief"),
            "web identity": ("s3", s3 | identity, lambda it: it.headers["x-amz-security-token"] == "role"),
            "google": ("gs", google, lambda it: it.headers["authorization"] == "Bearer granted"),
            "azure key": ("az", azure | {"AZURE_STORAGE_KEY": "a2V5"}, lambda it: "me:" in it.headers["authorization"]),
            "azure sas": ("az", azure | {"AZURE_STORAGE_SAS_TOKEN": "?sv=1&sig=x"}, lambda it: it.query["sig"] == "x"),
        }[login]
        uri = publish(make({"1": "a", "2/3": "b", ODD: "c"}), f"{scheme}://bucket/out", credentials)
        assert read(remote(uri, credentials)) == {"out/1": "a", "out/2/3": "b", f"out/{ODD}": "c"}
    assert sorted(objects) == ["out/1", "out/2/3", f"out/{ODD}", "outer"]
    assert all(proof(it) for it in server.requests if it.path.startswith("/bucket"))
    assert all(dict(parse_qsl(it.body.decode()))["WebIdentityToken"] == "me" for it in server.seen("/sts"))


def test_signatures_equal_those_of_obstore(account):
    with serving({"bucket": lambda _: (200, {"ETag": '"1"'}, "")}) as server:
        plain = {"client_options": {"allow_http": True}}
        S3Store("bucket", endpoint=server.url, access_key_id="id", secret_access_key="k", **plain).put(ODD, b"data")
        AzureStore("bucket", endpoint=server.url, account_name="me", account_key="a2V5", **plain).put(ODD, b"data")
        key = json.dumps({**account, "gcs_base_url": server.url})
        GCSStore("bucket", service_account_key=key, **plain).put("name", b"data")
    s3, azure, google = ((server.url + it.target, it.headers, it.headers["authorization"]) for it in server.requests)
    signed = {name: s3[1][name] for name in s3[2].split("SignedHeaders=")[1].split(",")[0].split(";")}
    assert remote_s3.signature("PUT", s3[0], signed, "us-east-1", "id", "k") == s3[2]
    assert remote_azure.signature("PUT", *azure[:2], "me", b"key") == azure[2]
    message, _, signature = google[2].removeprefix("Bearer ").rpartition(".")
    assert remote_gcs.signature(message.encode(), account["private_key"]) == base64.urlsafe_b64decode(signature + "==")


def test_a_name_in_a_bucket_cannot_lead_out_of_the_folder():
    with (
        serving({"bucket": bucket_server({"in/../escaped": b""})}) as server,
        pytest.raises(FatalError, match="Rename"),
    ):
        remote("s3://bucket/in", {"AWS_ENDPOINT_URL": server.url})


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.csv", ["1.csv"]),
        ("**/*.csv", ["1.csv", "2.csv", "3.csv"]),
        ("a/**", ["2.csv", "3.csv"]),
        ("a*/", ["a", "ab"]),
        ("*/[!2-3].???", ["4.txt"]),
        ("none/*", []),
    ],
)
def test_globs(pattern, names, monkeypatch):
    made = make(dict.fromkeys(["1.csv", "a/2.csv", "a/b/3.csv", "ab/4.txt"], ""))
    monkeypatch.setenv("SUGARFLOW_REDIRECT", json.dumps({"s3://bucket": str(made)}))
    assert [path.name for path in list_remote(f"s3://bucket/{pattern}")] == names


def test_publish_refuses_what_would_remove_too_much(monkeypatch):
    made = make({"reports/kept": "kept"})
    monkeypatch.setenv("SUGARFLOW_REDIRECT", json.dumps({"s3://bucket": str(made)}))
    with pytest.raises(SugarflowError, match="all of the bucket"):
        publish(made, "s3://bucket/")
    with pytest.raises(FatalError, match="one file must not replace"):
        publish(write("report", "new"), "s3://bucket/reports")
    assert read(made) == {"made/reports/kept": "kept"}


def test_bad_uris_are_reported_together_and_without_the_password():
    with Workflow() as wf:
        read(remote("https://me:s3cret@example.com/data"))
        read(remote(fmt("https://me:s3cret@example.com/{}", wf.input("name", str))))
        read(remote("ftp://example.com/data"))
        read(remote(wf.input("number", int)))
        read_all(list_remote("https://example.com/*"))
        publish(make({}), "s3://bucket")
    with pytest.raises(WorkflowError) as caught:
        wf.validate()
    causes = ["password", "password", "one of s3://", "not int", "list_remote() cannot use", "all of the bucket"]
    assert all(cause in problem.message for cause, problem in zip(causes, caught.value.problems, strict=True))
    assert "s3cret" not in str(caught.value)


def test_the_nightly_etl_example_backfills(unfused, monkeypatch):
    bucket = Bucket(monkeypatch, None if unfused.is_local else unfused)
    bucket.put({path.relative_to(SHOP).as_posix(): path.read_text() for path in SHOP.glob("orders/*/*.csv")})
    monkeypatch.setenv("SHOP_SECRET", "minio")
    monkeypatch.setenv("SHOP_ENDPOINT", bucket.credentials["AWS_ENDPOINT_URL"])
    redirect = ["--redirect", f"{bucket.uri}={bucket.key}"] * unfused.is_local
    outputs = run_file(unfused, SHOP.with_name("nightly_etl.py"), "-p", "days=2", "-p", f"shop={bucket.uri}", *redirect)
    assert outputs["result"] == [f"{bucket.uri}/totals/day=2026-03-0{day}/totals.csv" for day in (1, 2)]
    assert bucket.files("totals") == {
        "totals/day=2026-03-01/totals.csv": "product,cents\nmug,1200\ntea,1350\n",
        "totals/day=2026-03-02/totals.csv": "product,cents\nkettle,3900\n",
    }


def test_credentials_reach_the_steps_that_the_data_may_reach_through_loops_and_no_others():
    @op
    def size(file: Path) -> int:
        return file.stat().st_size

    @op
    def unrelated(count: int) -> int:
        return count

    def inner(file):
        source = remote("s3://bucket/key", {"AWS_SECRET_ACCESS_KEY": Secret("login", "key")})
        return loop(lambda state: (source, size(state[0])), (file, 0), until=lambda state: state[1] > 0, limit=2)[0]

    with Workflow("credentials") as wf:
        start = wf.input("start", Path)
        last = loop(
            lambda it: (inner(start), size.options(cpu=2)(it[0])), (start, 0), until=lambda it: it[1] > 0, limit=2
        )
        unrelated(size.options(cpu=3)(last[0]))
    scripts = {it["name"]: it["script"] for it in manifest_of(wf)["spec"]["templates"] if "script" in it}
    given = {name for name, script in scripts.items() if any("valueFrom" in it for it in script["env"])}
    assert given == {"size", "size-2", "size-3"}
    assert "unrelated" in scripts
