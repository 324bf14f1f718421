"""Azure Blob Storage."""

from __future__ import annotations

import hmac
import os
import re
from base64 import b64decode, b64encode
from email.utils import formatdate
from typing import Any, Iterator
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from .api import FatalError
from .remote_store import PART_SIZE, Credentials, Store, content_type, parts, xml
from .web import send


class Azure(Store):
    def __init__(self, container: str, credentials: Credentials) -> None:
        self.account = credentials.get("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
        if not re.fullmatch(r"[a-z0-9]+", self.account):
            raise FatalError("az:// needs the name of the storage account. Give it as AZURE_STORAGE_ACCOUNT_NAME")
        endpoint = credentials.get("AZURE_STORAGE_ENDPOINT") or f"https://{self.account}.blob.core.windows.net"
        self.url = f"{endpoint.rstrip('/')}/{container}"
        secret = credentials.get(
            "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"
        )
        self.sas = secret.lstrip("?") if "&" in secret else ""
        try:
            self.key = b"" if self.sas else b64decode(secret, validate=True)
        except ValueError:
            raise FatalError("the Azure credential is neither an account key in base64 nor a SAS token") from None

    def keys(self, prefix: str) -> Iterator[str]:
        query = {"restype": "container", "comp": "list", **({"prefix": prefix} if prefix else {})}
        while query.get("marker") != "":
            page = xml(self.request("GET", "", query=query))
            for blob in page.iterfind("Blobs/Blob"):
                if blob.findtext("Properties/ResourceType") != "directory":
                    yield blob.findtext("Name", "")
            query["marker"] = page.findtext("NextMarker", "")

    def put(self, key: str, path: str) -> None:
        kind = {"x-ms-blob-content-type": content_type(key)}
        if os.path.getsize(path) <= PART_SIZE:
            self.request("PUT", key, body=b"".join(parts(path)), headers={**kind, "x-ms-blob-type": "BlockBlob"})
            return
        listed = ""
        for part in parts(path):
            block = os.urandom(16).hex()
            self.request("PUT", key, query={"comp": "block", "blockid": block}, body=part)
            listed += f"<Latest>{block}</Latest>"
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'.encode()
        self.request("PUT", key, query={"comp": "blocklist"}, body=body, headers=kind)

    def request(self, method: str, key: str, query: Any = (), headers: Any = (), body: Any = None, **more: Any) -> Any:
        search = "&".join(filter(None, [urlencode(dict(query), quote_via=quote), self.sas]))
        url = self.url + f"/{quote(key)}" * bool(key) + f"?{search}" * bool(search)

        def authorized() -> dict[str, str]:
            own = {**dict(headers), "x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
            if body is not None:
                own.update({"content-type": "application/octet-stream", "content-length": str(len(body))})
            return {**own, "authorization": signature(method, url, own, self.account, self.key)} if self.key else own

        return send(method, url, authorized, body, **more)


def signature(method: str, url: str, headers: dict[str, str], account: str, key: bytes) -> str:
    """The Authorization header of Shared Key."""
    length, kind, date = (headers.get(name, "") for name in ("content-length", "content-type", "date"))
    lines = [method, "", "", length.lstrip("0"), "", kind, date, *[""] * 5]
    lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
    lines += [f"/{account}{urlsplit(url).path}", *map(":".join, sorted(parse_qsl(urlsplit(url).query)))]
    code = hmac.digest(key, "\n".join(lines).encode(), "sha256")
    return f"SharedKey {account}:{b64encode(code).decode()}"
