"""`requirements=` as the lines that pip is given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_OPTIONS = (
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "--pre",
    "--prefer-binary",
    "--only-binary",
    "--no-binary",
    "--trusted-host",
    "--require-hashes",
    "--no-index",
)
_REQUIREMENT = re.compile(
    r"[a-zA-Z0-9][-.\w]*\s*(\[[-.\w, ]*\])?\s*(\(?([<>~!=]=|[<>]).*|@\s*\w[+\w]*://.*|;.*|--hash.*)?|(git|https?)[+\w]*://.*",
    re.ASCII,
)
_CREDENTIALS = re.compile(r"(?i)://[^/\s]*[^/\s}]@|[?&][-\w]*(token|key|sig|signature|password)=(?!\$)")
_LOCAL_FILE = re.compile(r"file:|^[^/]*\.(whl|zip|tar\.gz)$")
# The user's own code ships as source, and so does the runtime.
_SHIPS_ANYWAY = re.compile(r"(?i)((-e|--editable) )?\./?(\[.*\])?$|sugarflow\b(?![-.])")


def requirements_of(given: object, folder: str) -> list[str]:
    """From a list, a requirements file or a pyproject.toml. Raises ValueError."""
    if isinstance(given, (list, tuple)) and all(isinstance(line, str) for line in given):
        return list(dict.fromkeys(_lines(given, folder, ())))
    if not isinstance(given, (str, os.PathLike)):
        raise ValueError('is not a list such as ["pandas==2.2.3"], a requirements file or a pyproject.toml')
    return list(dict.fromkeys(_file(Path(folder, given), ())))


def _file(path: Path, above: tuple[Path, ...]) -> Iterator[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"names {path}, which is not UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise ValueError(f"names {path}, which cannot be read: {error.strerror}. For packages, give a list") from None
    lines = _dependencies(text, path) if path.suffix == ".toml" else re.sub(r"\\\s*\n", " ", text).splitlines()
    return _lines(lines if path.resolve() not in above else (), str(path.parent), (*above, path.resolve()))


def _dependencies(text: str, path: Path) -> list[str]:
    import tomllib

    try:
        return list(tomllib.loads(text)["project"]["dependencies"])
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"names {path}, which is not TOML: {error}") from None
    except KeyError:
        raise ValueError(
            f"names {path}, which has no `dependencies` under [project]. Export a requirements file"
        ) from None


def _lines(lines: Iterable[str], folder: str, above: tuple[Path, ...]) -> Iterator[str]:
    for line in (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in lines):
        option, _, rest = re.sub(r"^(--[-\w]+(?==)|-[rcif])[= ]?", r"\1 ", line).partition(" ")
        if _CREDENTIALS.search(line.replace("://git@", "://")):
            raise ValueError("has a password or token in a URL. Write ${NAME} there, and give NAME as a Secret in env=")
        if option in ("-r", "--requirement", "-c", "--constraint"):
            inner = _file(Path(folder, rest), above)
            yield from inner if "r" in option[:3] else (f"-c {it}" for it in inner)
        elif not line or _SHIPS_ANYWAY.match(line):
            continue
        elif option in _OPTIONS or (_REQUIREMENT.fullmatch(line) and not _LOCAL_FILE.search(line)):
            yield line
        else:
            raise ValueError(
                f'has {line!r}, which a pod cannot install. Write it as "name==1.0"; local code ships by itself'
            )
