"""One attempt of one op: decode its inputs, call it in a fresh folder, encode its outputs."""

from __future__ import annotations

import os
import time
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Callable, Iterator

from . import api
from .blobs import Blobs
from .data import Data
from .plan import Op
from .records import Record, error_of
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
        function: Callable[[], Any],
        find_class: Callable[[str], Any],
        blobs: Blobs,
        scratch: str,
        clock: Callable[[bool], object] = bool,
    ) -> None:
        """`clock` hears when the op's own running time starts and ends."""
        self.op, self.function, self.blobs, self.scratch, self.clock = op, function, blobs, scratch, clock
        self.decoder = Decoder(find_class, blobs, self._get_path)
        self.encoder = Encoder(find_class, self._put_path, blobs.put_items)
        self.work = os.path.join(scratch, "work")
        self.files = 0
        os.makedirs(self.work)

    def run(self, args: dict[str, Data], context: api.Context) -> Record:
        record: Record = {"started": time.time()}
        api.running.append(context)
        try:
            self._enter_fresh_folder()
            record["outputs"] = self._call(args)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.clock(False)
            record["error"] = error_of(error)
        finally:
            api.running.pop()
        record["finished"] = time.time()
        return record

    def _enter_fresh_folder(self) -> None:
        if self.files or not os.path.isdir(self.work) or os.listdir(self.work):
            os.chdir(self.scratch)
            remove_tree(self.work)
            remove_tree(os.path.join(self.scratch, "inputs"))
            os.mkdir(self.work)
            self.files = 0
        os.chdir(self.work)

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
        if op["fields"]:
            return {field: data[field] for field in op["result"][2]}
        return {} if op["result"] == ["None"] else {"result": data}

    def _get_path(self, data: Data) -> Any:
        from pathlib import Path

        from .files import get_path

        self.files += 1
        return Path(get_path(self.blobs, data, os.path.join(self.scratch, "inputs", str(self.files))))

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
        _thread.start_new_thread(give_up, ())
        atexit._run_exitfuncs()  # Loggers and experiment trackers flush here.
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
