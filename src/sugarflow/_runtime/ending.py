"""How a run ended, from what Argo tells an exit handler."""

from __future__ import annotations

import json
import re
from binascii import a2b_base64

from .api import Failure
from .records import crash, stopped


def ending_of(text: str) -> tuple[str, list[Failure]]:
    """`text` is the status, a space, and Argo's list of failed nodes in base64."""
    status, _, encoded = text.partition(" ")
    if status == "Succeeded":
        return status, []
    reported, lost = {}, {}
    for node in json.loads(a2b_base64(encoded)) or ():
        name, message = re.sub(r"\(\d+\)$", "", node["displayName"]), node["message"]
        ours = re.search(r"\(exit code (75|86)\): (.*)", message)
        if ours and ours[1] == "86" and not ours[2].endswith(" (caught)"):
            failure = Failure(*f"{json.loads(chr(34) + ours[2] + chr(34))} ".split(": ", 2))
            reported[failure.step] = failure._replace(message=failure.message.strip())
        elif not ours and message and not re.match("child |No more retries|retryStrategy", message):
            error = stopped() if "Stop" in message else crash(message)
            lost[name] = Failure(name, error["type"], error["message"])
    # Argo lists lost pods also if they were retried or caught, so they count only where nothing else failed.
    return "Failed", sorted((reported or lost).values())
