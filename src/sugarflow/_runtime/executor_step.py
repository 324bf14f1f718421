"""The main program of a step folder. Given a prefix, it also prints its result, in lines that start with that."""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
import threading
import time
from binascii import b2a_base64

from .attempt import remove_tree
from .blobs import Blobs
from .executor_folder import BLOBS, RESULT, STEP, write_result
from .files import get_path, put_path
from .pool import Pool
from .worker import Job


def main(folder: str, prefix: str = "") -> int:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    with open(os.path.join(folder, STEP), encoding="utf-8") as file:
        step = json.load(file)
    blobs, scratch = Blobs(os.path.join(folder, BLOBS)), tempfile.mkdtemp(prefix="sugarflow-work-", dir=folder)
    checkpoints = os.path.join(scratch, "checkpoints")
    checkpoint = get_path(blobs, step["checkpoint"], checkpoints) if step["checkpoint"] else ""
    job: Job = {
        "op": step["op"],
        "fixed": {},
        "rows": [(step["args"], step["step"], step["key"], os.path.basename(checkpoint))],
        "setup": step["setup"],
        "blobs": (blobs.root, {}),
        "scratch": os.path.join(scratch, "op"),
        "log": os.path.join(scratch, "log"),
    }
    job["setup"]["checkpoints"] = checkpoints
    # The pool times the op from outside and reports its crashes, as it does on every back end.
    pool = Pool(1, lambda _, text: sys.stdout.write(text))
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=pool.stop).start())
    threading.Thread(target=_stop_when_removed, args=[os.path.join(folder, STEP), pool], daemon=True).start()
    records = [record for some in pool.run(job) for record in some]
    stopping = pool.stopping.is_set()
    pool.close()
    if stopping:  # Only the other side knows whether the run was stopped or the scheduler took the job away.
        return 128 + signal.SIGTERM
    write_result(records[-1], put_path(blobs, checkpoint) if os.path.isdir(checkpoint) else None, blobs, folder)
    remove_tree(scratch)
    if prefix:
        _print_result(os.path.join(folder, RESULT), prefix)
    return int("error" in records[-1])


def _stop_when_removed(path: str, pool: Pool) -> None:
    """Without a scheduler, cancelling a job ends only the shell that started it."""
    while True:
        time.sleep(2)
        try:
            os.stat(path)
        except FileNotFoundError:
            pool.stop()
            return
        except OSError:  # A network file system that is briefly away.
            continue


def _print_result(path: str, prefix: str) -> None:
    """The last line is the bare prefix, which shows that none is missing."""
    print()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(3000), b""):
            sys.stdout.write(prefix + b2a_base64(chunk).decode())
    print(prefix)


if __name__ == "__main__":
    sys.exit(main(os.getcwd(), *sys.argv[1:]))
