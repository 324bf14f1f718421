"""An approval in a local run: it leaves a question in the run's folder, and waits for the answer there."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from .api import context
from .blobs import Blobs
from .data import digest
from .values import ANY, Decoder

QUESTIONS = "SUGARFLOW_QUESTIONS"


def approval(prompt: str) -> Any:
    folder, shape = json.loads(os.environ[QUESTIONS])
    place = os.path.join(folder, digest(context().step))
    os.makedirs(folder, exist_ok=True)
    with open(place + ".new", "w") as file:
        json.dump({"step": context().step, "prompt": prompt, "shape": shape}, file)
    os.replace(place + ".new", place + ".question")
    while not os.path.exists(place + ".answer"):
        time.sleep(0.05)
    with open(place + ".answer") as file:
        return Decoder(str, Blobs(""), str).convert(json.load(file), ANY)
