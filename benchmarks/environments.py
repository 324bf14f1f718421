"""A virtual environment for each tool, all on the same Python and all byte-compiled."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
JOBS = HERE / "jobs"
REQUIREMENTS = {
    "sugarflow": str(HERE.parent),
    "hera": "hera[yaml]==7.1.*",
    "dflow": "pydflow==1.8.*",
    "kfp": "kfp==2.17.*",
}


def program(tool: str, name: str = "python") -> Path:
    return HERE / ".envs" / tool / "bin" / name


def install(tool: str) -> None:
    """A peer that is already there is kept. sugarflow is always rebuilt from the checkout."""
    print(f"Installing {tool}", file=sys.stderr)
    python = program(tool)
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    if shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", python, "--compile-bytecode", "--reinstall-package=sugarflow"]
    else:
        installer = [python, "-m", "pip", "install"]
    subprocess.run([*installer, "--quiet", REQUIREMENTS[tool]], check=True)


def script(tool: str, *arguments: str) -> list[str | Path]:
    """The command that runs a job from Python."""
    return [program(tool), JOBS / f"with_{tool}.py", *arguments]


def command_line(action: str, workflow: str, *flags: str, file: str = "with_sugarflow.py") -> list[str | Path]:
    return [program("sugarflow", "sugarflow"), action, f"{JOBS / file}:{workflow}", *flags]
