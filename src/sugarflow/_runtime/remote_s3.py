"""S3, and the stores that speak its protocol."""

from __future__ import annotations

import hmac
import os
import re
import time
from contextlib import suppress
from hashlib import sha256
from typing import Any, Iterator
from urllib.parse import quote, urlencode, urlsplit

from .api import FatalError, TransientError
from .remote_store import PART_SIZE, Credentials, Store, content_type, parts, xml
from .web import HttpError, send


class S3(Store):
    def __init__(self, bucket: str, credentials: Credentials) -> None:
        self.bucket, self.credentials = bucket, credentials
        self.region = credentials.get("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        self.endpoint = credentials.get("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL").rstrip("/")
        self.login: list[str] = []
        self.renew_at = 0.0

    def keys(self, prefix: str) -> Iterator[str]:
        query = {"list-type": "2", "prefix": prefix}
        while query.get("continuation-token") != "":
            page = xml(self.request("GET", "", query=query))
            yield from (entry.text or "" for entry in page.iterfind("Contents/Key"))
            query["continuation-token"] = page.findtext("NextContinuationToken", "")

    def put(self, key: str, path: str) -> None:
        kind = {"content-type": content_type(key)}
        if os.path.getsize(path) <= PART_SIZE:
            self.request("PUT", key, body=b"".join(parts(path)), headers=kind)
            return
        started = xml(self.request("POST", key, query={"uploads": ""}, body=b"", headers=kind))
        upload, listed = {"uploadId": started.findtext("UploadId", "")}, ""
        try:
            for number, part in enumerate(parts(path), 1):
                query = {**upload, "partNumber": str(number)}
                tag = self.request("PUT", key, query=query, body=part, read=lambda it: it.headers["ETag"])
                listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"
            body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
            done = xml(self.request("POST", key, query=upload, body=body).strip())
            if done.tag == "Error":  # It comes with the status 200.
                raise TransientError(f"the store could not join the parts of {key}: {done.findtext('Code')}")
        except BaseException:
            with suppress(OSError):  # Parts that are left behind cost money.
                self.request("DELETE", key, query=upload, retries=0)
            raise

    def request(self, method: str, key: str, **options: Any) -> Any:
        region = self.region
        try:
            return self._request(method, key, **options)
        except HttpError as error:
            named = error.headers.get("x-amz-bucket-region") or "".join(re.findall("<Region>(.*?)<", error.body)[:1])
            if named == region or not re.fullmatch(r"[-a-z0-9]+", named):
                raise
            self.region = named
        return self._request(method, key, **options)

    def _request(self, method: str, key: str, query: Any = (), headers: Any = (), body: Any = None, **more: Any) -> Any:
        base = f"{self.endpoint or f'https://s3.{self.region}.amazonaws.com'}/{self.bucket}"
        if not self.endpoint and "." not in self.bucket:  # A dot would not match the certificate.
            base = f"https://{self.bucket}.s3.{self.region}.amazonaws.com"
        search = urlencode(sorted(dict(query).items()), quote_via=quote)
        url = f"{base}/{quote(key)}" + f"?{search}" * bool(search)
        plain = {**({} if body is None else {"content-type": "application/octet-stream"}), **dict(headers)}
        return send(method, url, lambda: self.authorized(method, url, plain, body or b""), body, **more)

    def authorized(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if time.time() > self.renew_at:
            self.login, self.renew_at = self._log_in(), time.time() + 600
        key, secret, token = self.login
        if not key:
            return headers
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {**headers, "x-amz-date": now, "x-amz-content-sha256": sha256(body).hexdigest()}
        headers.update({"x-amz-security-token": token} if token else {})
        return {**headers, "authorization": signature(method, url, headers, self.region, key, secret)}

    def _log_in(self) -> list[str]:
        get = self.credentials.get
        key, secret = get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY")
        if bool(key) != bool(secret):
            raise FatalError("S3 needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, but only one is set")
        if key or not get("AWS_WEB_IDENTITY_TOKEN_FILE"):
            # The environment's token belongs to the environment's key.
            ambient = key == os.environ.get("AWS_ACCESS_KEY_ID", "").strip()
            return [key, secret, (get if ambient else self.credentials.given.get)("AWS_SESSION_TOKEN") or ""]
        with open(get("AWS_WEB_IDENTITY_TOKEN_FILE")) as file:
            form = {
                "Action": "AssumeRoleWithWebIdentity",
                "Version": "2011-06-15",
                "RoleArn": get("AWS_ROLE_ARN"),
                "RoleSessionName": get("AWS_ROLE_SESSION_NAME") or "sugarflow",
                "WebIdentityToken": file.read().strip(),
            }
        sts = get("AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL") or f"https://sts.{self.region}.amazonaws.com"
        answer = xml(send("POST", sts, body=urlencode(form).encode()))
        return [answer.findtext(".//" + name, "") for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]


def signature(method: str, url: str, headers: dict[str, str], region: str, key: str, secret: str) -> str:
    """The Authorization header of Signature Version 4. The URL's query must be sorted."""
    _, host, path, query, _ = urlsplit(url)
    signed, now = dict(sorted({**headers, "host": host}.items())), headers["x-amz-date"]
    lines = [f"{name}:{value}" for name, value in signed.items()]
    canonical = "\n".join([method, path, query, *lines, "", ";".join(signed), headers["x-amz-content-sha256"]])
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    code = ("AWS4" + secret).encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical.encode()).hexdigest()}"]:
        code = hmac.digest(code, text.encode(), "sha256")
    return f"AWS4-HMAC-SHA256 Credential={key}/{scope}, SignedHeaders={';'.join(signed)}, Signature={code.hex()}"
