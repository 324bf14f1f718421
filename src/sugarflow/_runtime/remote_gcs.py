"""Google Cloud Storage, whose XML API is S3's with another login."""

from __future__ import annotations

import json
import time
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import urlencode

from .api import FatalError
from .remote_s3 import S3
from .remote_store import Credentials
from .web import send

_SHA256_IN_DER = bytes.fromhex("3031300d060960864801650304020105000420")


class Gcs(S3):
    def __init__(self, bucket: str, credentials: Credentials) -> None:
        super().__init__(bucket, credentials)
        self.endpoint = credentials.get("STORAGE_EMULATOR_HOST").rstrip("/") or "https://storage.googleapis.com"

    def authorized(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if time.time() > self.renew_at:
            self.login, self.renew_at = self._log_in(), time.time() + 600
        return {**headers, "authorization": "Bearer " + self.login[0]} if self.login else headers

    def _log_in(self) -> list[str]:
        text = self.credentials.get("GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_APPLICATION_CREDENTIALS")
        if not text:
            return []
        try:
            if not text.startswith("{"):
                with open(text) as file:
                    text = file.read()
            account, now = json.loads(text), int(time.time())
            url = account.get("token_uri", "https://oauth2.googleapis.com/token")
            scope = "https://www.googleapis.com/auth/devstorage.read_write"
            claims = {"iss": account["client_email"], "scope": scope, "aud": url, "iat": now, "exp": now + 3600}
            token = b".".join(_base64(json.dumps(it).encode()) for it in ({"alg": "RS256", "typ": "JWT"}, claims))
            token += b"." + _base64(signature(token, account["private_key"]))
        except (OSError, ValueError, LookupError):  # Their messages may quote the key.
            raise FatalError(
                "GOOGLE_SERVICE_ACCOUNT_KEY or GOOGLE_APPLICATION_CREDENTIALS must be the JSON key "
                "of a service account, or the path of one"
            ) from None
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": token.decode()}
        return [json.loads(send("POST", url, body=urlencode(form).encode()))["access_token"]]


def _base64(data: bytes) -> bytes:
    return urlsafe_b64encode(data).rstrip(b"=")


def signature(message: bytes, pem: str) -> bytes:
    """RSASSA-PKCS1-v1_5 with SHA-256, by a key in PKCS #8."""
    wrapped = _elements(_elements(b64decode(pem.split("-----")[2]))[0])[2]
    _, modulus, _, exponent = (int.from_bytes(it, "big") for it in _elements(_elements(wrapped)[0])[:4])
    size = (modulus.bit_length() + 7) // 8
    padded = b"\0\1" + (b"\0" + _SHA256_IN_DER + sha256(message).digest()).rjust(size - 2, b"\xff")
    return pow(int.from_bytes(padded, "big"), exponent, modulus).to_bytes(size, "big")


def _elements(der: bytes) -> list[bytes]:
    found = []
    while der:
        start = 2 + (der[1] & 127 if der[1] > 127 else 0)
        end = start + (int.from_bytes(der[2:start], "big") if der[1] > 127 else der[1])
        found.append(der[start:end])
        der = der[end:]
    return found
