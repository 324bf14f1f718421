"""The folders where runs, downloads and passing files are kept."""

from __future__ import annotations

import os

from ._errors import SugarflowError


def home(*, create: bool = True) -> str:
    folder = os.path.abspath(os.environ.get("SUGARFLOW_HOME") or ".sugarflow")
    if create and not os.path.isdir(folder):
        try:
            os.makedirs(folder, exist_ok=True)
            with open(os.path.join(folder, ".gitignore"), "w") as file:
                file.write("*\n")
        except OSError as error:
            raise SugarflowError(
                f"Runs cannot be kept in {folder}: {error.strerror}. Set SUGARFLOW_HOME to another folder."
            ) from None
    return folder


def temporary_folder() -> str:
    """A new one, which is removed when this process ends."""
    import atexit
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="sugarflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def local_names() -> list[str]:
    top = os.path.join(home(create=False), "runs")
    return (
        [name for name in sorted(os.listdir(top)) if os.path.isfile(os.path.join(top, name, "run.json"))]
        if os.path.isdir(top)
        else []
    )
