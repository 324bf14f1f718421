"""Rendered files in a repository. A header marks those that are sugarflow's to change or remove."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path

from .._errors import SugarflowError

_HEADER = "# Written by `sugarflow render`"
_KUSTOMIZATION = "kustomization.yaml"


def with_header(text: str, module: str) -> str:
    return f"{_HEADER} from {module}. Do not edit.\n{text}"


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None


def wanted_in(
    folder: Path, files: Mapping[str, str], modules: Collection[str] | None, *, kustomize: bool
) -> dict[Path, str | None]:
    """What each file should hold, or None to remove it. Stale files of `modules` go; with None, all stale ones do."""
    ours = {path: text for path in sorted(folder.glob("*.yaml")) if (text := _read(path) or "").startswith(_HEADER)}
    headers = None if modules is None else tuple(with_header("", module) for module in modules)
    wanted: dict[Path, str | None] = {
        path: None for path, text in ours.items() if headers is None or text.startswith(headers)
    }
    wanted.update({folder / name: text for name, text in files.items()})
    index = folder / _KUSTOMIZATION
    if kustomize and (index in ours or not index.exists()):
        names = sorted(path.name for path in {*ours, *wanted} if path != index and wanted.get(path, "") is not None)
        head = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n"
        wanted[index] = f"{_HEADER}. Do not edit.\n{head}" + "".join(f"- {name}\n" for name in names)
    return wanted


def differences(wanted: Mapping[Path, str | None]) -> str:
    def lines(text: str | None) -> list[str]:
        return (text or "").splitlines(keepends=True)

    return "".join(
        line
        for path, text in wanted.items()
        for line in difflib.unified_diff(lines(_read(path)), lines(text), str(path), f"{path} (rendered)")
    )


def write(wanted: Mapping[Path, str | None]) -> list[str]:
    """Says what was done. If any file is in the way, nothing is."""
    for path in wanted:
        if path.exists() and not (_read(path) or "").startswith(_HEADER):
            raise SugarflowError(
                f"{path} exists and was not written by sugarflow. Move it, or render to another place."
            )
    changed = {path: text for path, text in wanted.items() if _read(path) != text}
    for path, text in changed.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_bytes(text.encode())
    return [f"{'Removed' if text is None else 'Wrote'} {path}" for path, text in changed.items()]
