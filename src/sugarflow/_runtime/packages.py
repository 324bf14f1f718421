"""Installing `requirements=` as a pod starts, with no need of root or of a writable image."""

from __future__ import annotations

import os
import site
import subprocess
import sys
import venv

from .api import TransientError


class InstallError(TransientError):
    """pip could not install the requirements."""


def install(requirements: list[str], folder: str) -> None:
    """Into an environment that sees the image's packages, so that pip adds only what is missing."""
    python = folder + "/bin/python"
    packages = "{}/lib/python{}.{}/site-packages".format(folder, *sys.version_info)
    venv.create(folder, symlinks=True)
    constraints = [line[3:] for line in requirements if line.startswith("-c ")]
    files = {
        packages + "/image.pth": [path for path in sys.path if path.endswith("-packages")],
        folder + "/requirements.txt": [line for line in requirements if not line.startswith("-c ")],
        folder + "/constraints.txt": constraints,
    }
    for path, lines in files.items():
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    quiet = ["--quiet", "--no-input", "--no-cache-dir", "--no-compile", "--disable-pip-version-check"]
    lists = ["-r", folder + "/requirements.txt", "-c", folder + "/constraints.txt"]
    done = subprocess.run([python, "-m", "pip", "install", *quiet, *lists], capture_output=True, text=True)
    if done.returncode:
        raise InstallError(
            "pip could not install the requirements. For another index, set PIP_INDEX_URL in env=.\n"
            + done.stderr[-1500:]
        )
    sys.path.insert(
        next(at for at, path in enumerate([*sys.path, "-packages"]) if path.endswith("-packages")), packages
    )
    site.addsitedir(packages)
    sys.executable = python
    os.environ["PATH"] = f"{folder}/bin{os.pathsep}{os.environ.get('PATH', '')}"
