"""One attempt of one op: decode its inputs, call it in a fresh folder, encode its outputs."""

from __future__ import annotations

import os
import time
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Callable, Iterator

from . import api
from .blobs import Blobs
from .data import Data, digest
from .plan import Op
from .records import Record, error_of
from .setup import Setup
from .values import STREAMS, Decoder, Encoder, Mismatch, existing


class InputError(api.FatalError):
    """An input does not match the op's signature."""


class OutputError(TypeError):
    """A result does not match the op's signature."""


class Attempts:
    """Runs attempts of `op` one after another, in folders under `scratch`."""

    def __init__(
        self,
        op: Op,
        setup: Setup,
        function: Callable[[], Any],
        find_class: Callable[[str], Any],
        blobs: Blobs,
        scratch: str,
        clock: Callable[[bool], object] = bool,
    ) -> None:
        """`clock` hears when the op's own running time starts and ends."""
        self.op, self.function, self.blobs, self.scratch, self.clock = op, function, blobs, scratch, clock
        self.setup = setup
        self.decoder = Decoder(find_class, blobs, self._get_path)
        self.encoder = Encoder(find_class, self._put_path, blobs.put_items, self._folder)
        self.ending = setup.get("status", "Running"), tuple(api.Failure(*it) for it in setup.get("failures", ()))
        self.work = os.path.join(scratch, "work")
        self.files = 0
        os.makedirs(self.work)
        if setup.get("sidecar"):
            from .commands import sidecar

            sidecar[:] = [setup["sidecar"]]

    def run(self, args: dict[str, Data], step: str, key: str, checkpoint: str = "") -> Record:
        """`checkpoint` names the step's folder among those of the run."""
        record: Record = {"started": time.time()}
        setup, paths = self.setup, self.setup.get("volumes", {})
        if checkpoint:
            paths = {**paths, "": os.path.join(setup["checkpoints"], checkpoint)}
        api.running.append(api.Context(setup["run"], step, setup["attempt"], key, *self.ending, paths))
        try:
            self._enter_fresh_folder()
            if checkpoint:
                os.makedirs(paths[""], exist_ok=True)
            record["outputs"] = self._call_elsewhere(args) if "executor" in self.op else self._call(args)
            if checkpoint:
                remove_tree(paths[""])
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.clock(False)
            record["error"] = getattr(error, "reported", None) or error_of(error, secrets=setup.get("secrets", ()))
        finally:
            api.running.pop()
        record["finished"] = time.time()
        return record

    def _call_elsewhere(self, args: dict[str, Data]) -> dict[str, Data]:
        from .executor import call_elsewhere

        return call_elsewhere(self, args)

    def _enter_fresh_folder(self) -> None:
        try:
            os.chdir(self.work)
            used = self.files or os.listdir()
        except OSError:  # The attempt before this one removed it.
            used = True
        if used:
            os.chdir(self.scratch)
            remove_tree(self.work)
            remove_tree(os.path.join(self.scratch, "inputs"))
            os.mkdir(self.work)
            os.chdir(self.work)
            self.files = 0

    def _call(self, args: dict[str, Data]) -> dict[str, Data]:
        op, function = self.op, self.function()
        try:
            values = {name: self.decoder.named(name, data, op["inputs"][name]) for name, data in args.items()}
        except Mismatch as error:
            raise InputError(f"the input {error}") from None
        self.clock(True)
        result = function(*[values.pop(name) for name in op["positional"] if name in values], **values)
        if isinstance(result, CoroutineType):
            import asyncio

            result = asyncio.run(result)
        if isinstance(result, AsyncGeneratorType):
            result = _drain(result)
        if op["result"][0] not in STREAMS:
            self.clock(False)
        try:
            data = self.encoder.named("result", result, op["result"])
        except Mismatch as error:
            raise OutputError(f"{op['name']}() does not match its return annotation: {error}") from None
        self.clock(False)
        if op["fields"] and data.get("@more"):
            raise OutputError(f"the result's {', '.join(data['@more'])} would be lost. Declare it as a field")
        if op["fields"]:
            return {field: data[field] for field in op["result"][2]}
        return {} if op["result"] == ["None"] else {"result": data}

    def _folder(self) -> str:
        self.files += 1
        return os.path.join(self.scratch, "inputs", str(self.files))

    def _get_path(self, data: Data) -> Any:
        from pathlib import Path

        from .files import get_path

        return Path(get_path(self.blobs, data, self._folder()))

    def _put_path(self, path: str) -> Data:
        from .files import put_path

        return put_path(self.blobs, existing(path))


def _drain(items: Any) -> Iterator[Any]:
    import asyncio

    loop = asyncio.new_event_loop()
    try:
        while True:
            yield loop.run_until_complete(items.__anext__())
    except StopAsyncIteration:
        loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.close()


def remove_tree(top: str) -> None:
    """Remove a folder, also if an op made parts of it read-only."""
    import shutil

    shutil.rmtree(top, ignore_errors=True)
    for folder, folders, _ in os.walk(top):
        for path in [folder] + [os.path.join(folder, name) for name in folders]:
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def leave(code: int) -> None:
    """End this process, without waiting for threads or children that an op left running."""
    import _thread
    import atexit
    import sys

    def give_up() -> None:
        time.sleep(10)
        os._exit(code)

    try:
        if atexit._ncallbacks():  # Loggers and experiment trackers flush there.
            _thread.start_new_thread(give_up, ())
            atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def checkpoint_of(origin: str, record: Record) -> str:
    """It does not depend on the code, so that a step that was mended goes on from where it was."""
    index = [part for part in record["step"].split("/") if part.isdigit()]
    return digest(f"{origin}{record['call']}{index}{sorted(record['inputs'].items())}")
