"""What pod settings mean on this machine."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from .._errors import SugarflowError
from .._runtime.approval import QUESTIONS
from .._runtime.plan import Plan, walk
from .._runtime.setup import CHECKPOINT_VOLUME, Setup, cores


class Machine:
    def __init__(self, home: str, folder: str, origin: str, redirect: Mapping[str, Any]) -> None:
        self.home, self.folder, self.origin = home, folder, origin
        self.redirect = {prefix: os.path.abspath(place) for prefix, place in redirect.items()}

    def check(self, plan: Plan) -> None:
        """Every secret must have a value, and every redirect a folder, before anything runs."""
        for prefix, place in self.redirect.items():
            if not os.path.isdir(place):
                raise SugarflowError(f"{prefix} is redirected to {place}, which is no folder. Correct it, or make it.")
        calls = [node for node in walk([*plan["nodes"], *filter(None, [plan["on_exit"]])]) if node["kind"] == "call"]
        needed = {
            variable: secret
            for call in calls
            for variable, secret in _secrets(call["settings"]).values()
            if variable not in os.environ and not secret.get("optional")
        }
        if needed:
            wanted = [
                f"{variable} (key {it['key']!r} of the Secret {it['secret']!r})" for variable, it in needed.items()
            ]
            raise SugarflowError(f"A local run reads secrets from the environment. Set {', '.join(wanted)}.")

    def setup(self, settings: dict[str, Any]) -> Setup:
        secrets = {
            name: os.environ[variable] for name, (variable, _) in _secrets(settings).items() if variable in os.environ
        }
        env = {name: secrets.get(name, value) for name, value in settings.get("env", {}).items()}
        env.update({"SUGARFLOW_REDIRECT": json.dumps(self.redirect)} if self.redirect else {})
        if (native := settings.get("native", {})).get("kind") == "approval":
            return {
                "env": {QUESTIONS: json.dumps([os.path.join(self.folder, "questions"), native["shape"]])},
                "needs": {"service": 0},
            }
        volumes = {
            path: self._volume(volume, secrets.get(path, "")) for path, volume in settings.get("volumes", {}).items()
        }
        checkpoints = volumes.get(CHECKPOINT_VOLUME, os.path.join(self.home, "checkpoints", self.origin))
        locks = {f"mutex {name}": 1.0 for name in settings.get("mutexes", ())}
        return {
            "env": {name: value for name, value in env.items() if isinstance(value, str)},
            "secrets": list(secrets.values()),
            "volumes": volumes,
            "checkpoints": checkpoints if settings.get("checkpoint") else "",
            "needs": {"cpu": cores(settings.get("cpu", 0)), "gpu": sum(settings.get("gpu", {}).values()), **locks},
            "folder": self.folder,
        }

    def _volume(self, volume: Mapping[str, Any], secret: str) -> str:
        kind, fresh = volume["kind"], os.path.join(self.folder, "scratch", os.urandom(8).hex())
        if kind == "secret":
            os.makedirs(fresh, mode=0o700)
            with open(path := os.path.join(fresh, volume["key"]), "w", encoding="utf-8") as file:
                file.write(secret)
            return path
        shared = {"run": self.folder, "claim": self.home, "config": self.home}.get(kind)
        folder: str = volume["local"] or (os.path.join(shared, "volumes", volume["name"]) if shared else fresh)
        os.makedirs(folder, exist_ok=True)
        return folder


def _secrets(settings: Mapping[str, Any]) -> dict[str, tuple[str, Mapping[str, Any]]]:
    """By variable or mount path: the variable here that holds it, and the secret."""
    found = {name: (it["local"] or name, it) for name, it in settings.get("env", {}).items() if isinstance(it, dict)}
    files = {path: it for path, it in settings.get("volumes", {}).items() if it["kind"] == "secret"}
    return {
        **found,
        **{path: (it["local"] or it["key"].upper().translate({45: "_", 46: "_"}), it) for path, it in files.items()},
    }
