"""What a pod leaves for Argo: a text for each output, and under its folder what belongs in the store."""

from __future__ import annotations

import json
import os

from . import wire
from .blobs import Blobs
from .data import Data
from .protocol import RECORD
from .records import Record


class NoArtifactRepository(Exception):
    pass


class Outbox:
    def __init__(self, folder: str, blobs: Blobs, key: str, place: str) -> None:
        """An output goes under `key` + "/<name>" + `place`, which has the indices."""
        self.folder, self.blobs, self.key, self.place = folder, blobs, key, place
        self.files: dict[str, str] = {}
        self.kept_under: dict[str, str] = {}  # By digest: a key that has it already.
        self.pods = 1
        for part in place.split("/"):
            self.pods *= int(part.partition("of")[2] or 1)
        with open("/var/run/argo/template", "rb") as file:  # Argo puts the namespace's repository there.
            self.has_store = bool(set(json.load(file).get("archiveLocation", ())) - {"archiveLogs"})

    def packer(self, name: str, budget: int, below: str = "") -> wire.Packer:
        """The pods of a map share the budget."""
        room = budget // self.pods if self.has_store else wire.MAX_INLINE
        return wire.Packer(self.blobs, f"{self.key}/{name}{self.place}{below}", room)

    def add(self, name: str, packer: wire.Packer, below: str = "") -> None:
        if packer.files and not self.has_store:
            raise NoArtifactRepository(
                f"the output {name} holds files or is large, and this namespace has no artifact repository. "
                "Set one up, such as the one in sugarflow's manifests/"
            )
        for key, path in packer.files.items():
            self.files[f"{self.folder}/{name}{below}/{key}"] = path
            self.kept_under[key.split("/")[-2]] = packer.key

    def steps(self, records: list[Record]) -> str:
        """The records of the steps inside a group, with the outputs of each as the texts of parameters."""
        for number, record in enumerate(records):
            outputs = record.pop("outputs", None)
            if outputs is not None and (self.has_store or not self.blobs.named_in(outputs)):
                record["texts"] = {field: self._step_output(number, data) for field, data in outputs.items()}
        packer = self.packer(RECORD, 1 << 15, "/list")
        text = packer.value(records)
        if packer.files and not self.has_store:
            return self.steps([record for record in records if record.get("final")][:10]) if len(records) > 10 else "[]"
        self.add(RECORD, packer, "/list")
        return text

    def _step_output(self, number: int, data: Data) -> str:
        needed = self.blobs.named_in(data) if type(data) in (list, dict) else ()
        if not needed:
            return wire.to_text(data)
        keys = {self.kept_under.get(digest) for digest in needed}
        if None in keys or len(keys) > 1:
            packer = self.packer(RECORD, 1 << 30, f"/{number}")
            packer.include(needed)
            self.add(RECORD, packer, f"/{number}")
            keys = {packer.key}
        return wire.to_text({"@at": keys.pop(), **wire.facts_of(self.blobs.load(data), self.blobs), "@": data})

    def close(self, texts: dict[str, str]) -> None:
        os.makedirs(self.folder, exist_ok=True)
        for target, path in self.files.items():
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if path.startswith(self.blobs.root):
                os.link(path, target)
            else:  # It came from the executor, whose files another user may not link to.
                from shutil import copyfile

                copyfile(path, target)
        for name, text in texts.items():
            with open(f"{self.folder}/{name}.json", "w", encoding="utf-8") as file:
                file.write(text)
