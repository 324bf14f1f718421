"""JSON and YAML as trees of text, so that the declared types decide what each scalar is."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ._errors import SugarflowError
from ._runtime.values import MAX_DEPTH


class Bare(str):
    """A scalar that was written without quotes."""


def parsed_file(file: str) -> Any:
    try:
        content = Path(file).read_bytes()
        return parsed_json(content, file) if file.lower().endswith(".json") else parsed_yaml(content, file)
    except OSError as error:
        raise SugarflowError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SugarflowError(f"{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except ValueError as error:
        raise SugarflowError(
            f"{file} is not JSON: {error}. JSON has no comments, single quotes or final commas; YAML does."
        ) from None


def _unique(pairs: Sequence[tuple[Any, Any]], source: str) -> dict[Any, Any]:
    found = {}
    for key, part in pairs:
        if not isinstance(key, str) or key in found:
            raise SugarflowError(
                f"{source} has the key {key!r} twice. Keep one."
                if isinstance(key, str)
                else f"{source} has a key that is not text."
            )
        found[key] = part
    return found


def parsed_json(content: str | bytes, source: str) -> Any:
    unique = partial(_unique, source=source)
    try:
        return json.loads(content, parse_int=Bare, parse_float=Bare, parse_constant=Bare, object_pairs_hook=unique)
    except RecursionError:
        raise SugarflowError(f"{source} is nested more than {MAX_DEPTH} deep.") from None


def parsed_yaml(content: str | bytes, source: str) -> Any:
    import yaml

    built: dict[int, Any] = {}

    def build(node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Bare(node.value)
        if id(node) not in built and isinstance(node, yaml.SequenceNode):
            built[id(node)] = list(map(build, node.value))
        elif id(node) not in built:
            own = _unique(
                [(build(key), build(part)) for key, part in node.value],
                f"{source}, near line {node.start_mark.line + 1},",
            )
            merge = own.pop("<<", [])
            built[id(node)] = {
                key: part
                for it in [*(merge[::-1] if isinstance(merge, list) else [merge]), own]
                for key, part in dict(it).items()
            }
        return built[id(node)]

    try:
        documents = [node for node in yaml.compose_all(content, yaml.SafeLoader) if node.value != ""]
        if len(documents) > 1:
            raise SugarflowError(f"{source} holds {len(documents)} YAML documents. Keep the inputs in one.")
        return build(documents[0]) if documents else {}
    except yaml.reader.ReaderError as error:
        raise SugarflowError(
            f"{source} is not UTF-8 text, or holds a control character (at {error.position}). Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise SugarflowError(
            f"{source} is not YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}. Indent with spaces, "
            "and quote text that has `:` or `#`."
        ) from None
    except RecursionError:
        raise SugarflowError(f"{source} is nested more than {MAX_DEPTH} deep, or contains itself.") from None
