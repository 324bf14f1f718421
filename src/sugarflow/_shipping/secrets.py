"""Recognises secrets among the values that would be written into a manifest."""

from __future__ import annotations

import os
import re

_SECRET_NAME = r"(?i)(TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|KEY|CREDENTIAL|AUTH)S?(?![a-z])"
_PASSWORD_IN_URL = r"://[^/\s:@]*:[^/\s@]+@"
_SHORTEST = 8  # Shorter values turn up in other text by chance.


def names_a_secret(variable: str) -> bool:
    return bool(re.search(_SECRET_NAME, variable))


def secret_in(text: str) -> str | None:
    """Words for the secret that `text` holds."""
    if len(text) < _SHORTEST:
        return None
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and value in text and names_a_secret(name) and not os.path.exists(value):
            return f"the value of ${name}"
    return "a URL with a password" if re.search(_PASSWORD_IN_URL, text) else None
