"""Inputs from `-p` and `--inputs`, read by their declared types: `007` is text for a str and 7 for an int."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._documents import Bare, parsed_file, parsed_json, parsed_yaml
from ._errors import SugarflowError, suggest
from ._ops.shapes import fields_of, members
from ._runtime import scalars
from ._runtime.data import Shape, describe
from ._runtime.values import ANY, MAX_DEPTH, STREAMS

_BOOLS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}
_NULLS = ("null", "Null", "NULL", "None", "~", "")
_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_TEXTUAL = ("str", "Path", "Literal", "Enum", "None", "int", "float", "bool", *scalars.CLASSES)
_HOW = {
    "int": "Write digits only, such as 1200",
    "float": "Write it with a point and no separators, such as 1200.5",
    "bool": "Write true or false",
    "date": "Write it as 2024-01-31",
    "datetime": "Write it as 2024-01-31T08:00:00, with Z or an offset if it has a zone",
    "timedelta": "Write it as 90s or 1h30m",
    "bytes": "Write it in base64",
}
_MAX_PARTS = 5_000_000


class _Unreadable(Exception):
    pass


def read_inputs(pairs: Sequence[str], file: str | None, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """`-p` wins over the file. Its relative paths start at the current folder, and the file's at the file."""
    given: dict[str, tuple[Any, str, str]] = {}
    if file:
        tree = parsed_file(file)
        if not isinstance(tree, dict):
            raise SugarflowError(f"{file} must map each input's name to its value, as in `name: value`.")
        given.update({name.strip(): (part, f"In {file}, {name}", os.path.dirname(file)) for name, part in tree.items()})
    seen = set()
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in seen:
            raise SugarflowError(
                f"-p {pair[:80]} " + ("is given twice." if equals else "has no value. Write -p name=value.")
            )
        seen.add(name)
        given[name] = _parsed_option(f"-p {name}", text, shapes.get(name, ["str"])), f"-p {name}", ""
    values, faults = {}, []
    for name, (tree, where, folder) in given.items():
        try:
            if name not in shapes:
                raise _Unreadable(f" is no input of the workflow. {suggest(name, shapes)}")
            values[name] = _Reader(folder, where.startswith("-p")).read(_bounded(tree), shapes[name], 0)
        except _Unreadable as error:
            faults.append(f"{where}{error}")
    if faults:
        raise SugarflowError("\n".join(faults))
    return values


def read_option(label: str, text: str, shape: Shape) -> Any:
    try:
        return _Reader("", option=True).read(_bounded(_parsed_option(label, text, shape)), shape, 0)
    except _Unreadable as error:
        raise SugarflowError(f"{label}{error}") from None


def _parsed_option(label: str, text: str, shape: Shape) -> Any:
    if text.lstrip()[:1] not in ("[", "{") or all(member[0] in _TEXTUAL for member in members(shape)):
        return Bare(text)
    try:
        return parsed_json(text, label)
    except ValueError:
        return parsed_yaml(text, label)


def _bounded(tree: Any) -> Any:
    """A few lines of YAML can repeat a part a billion times, so each is counted once a level and multiplied."""
    level, parts = {id(tree): (tree, 1)}, 0
    for _ in range(MAX_DEPTH + 1):
        below: dict[int, tuple[Any, int]] = {}
        for node, times in level.values():
            inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
            if (parts := parts + times * len(inner)) > _MAX_PARTS:
                raise _Unreadable(f" has over {_MAX_PARTS:,} parts. Pass it as a file.")
            for part in inner:
                below[id(part)] = part, times + below.get(id(part), (part, 0))[1]
        level = below
    if level:
        raise _Unreadable(f" is nested more than {MAX_DEPTH} deep. Pass it as a file.")
    return tree


class _Reader:
    def __init__(self, folder: str, option: bool) -> None:
        self.folder, self.option = folder, option

    def read(self, tree: Any, shape: Shape, depth: int) -> Any:
        tree = Bare(json.dumps(tree)) if tree is None or isinstance(tree, bool) else tree
        options, errors = members(shape), []
        nulls = ("null",) if self.option and not depth and ["str"] in options else _NULLS
        if isinstance(tree, Bare) and tree in nulls and ["None"] in options:
            return None
        if shape[0] in ("Any", "unknown") or (["str"] in options and len(options) > 1):
            if isinstance(tree, Bare) and _JSON_SCALAR.fullmatch(tree):  # The text decides between the types.
                value = json.loads(tree)
                if (
                    shape[0] != "union"
                    or [type(value).__name__] in options
                    or (type(value) is int and ["float"] in options)
                ):
                    return value
            if isinstance(tree, str):
                return str(tree)
        if isinstance(tree, Bare) and tree in ("null", "~", "") and not (self.option and not depth):
            raise _Unreadable(f" has no value, but must be {describe(shape)}. For text, put it in quotes.")
        for option in sorted(options, key=lambda member: member[0] in ("float", "bool", "Path")):
            try:
                return self._scalar(tree, option) if isinstance(tree, str) else self._container(tree, option, depth)
            except _Unreadable as error:
                errors.append(error)
        raise next((error for error in errors if str(error).startswith("[")), errors[0])

    def _scalar(self, text: str, shape: Shape) -> Any:
        kind, trimmed = shape[0], text.strip()
        try:
            if kind == "str":
                return str(text)
            if kind == "Path" and text:
                return Path(self.folder, os.path.expanduser(text))
            if kind in ("int", "float") and trimmed.isascii():
                return int(trimmed) if kind == "int" else float(re.sub(r"(?i)\.(?=inf|nan)", "", trimmed))
            if kind == "bool":
                return _BOOLS[trimmed.lower()]
            if kind == "Literal":
                return {option if isinstance(option, str) else json.dumps(option): option for option in shape[1:]}[text]
            if kind == "Enum":
                return {**shape[1].cls.__members__, **{str(it.value): it for it in shape[1].cls}}[text]
            if kind == "timedelta":
                from datetime import timedelta

                from ._ops.formats import seconds

                return timedelta(seconds=seconds(float(trimmed) if _JSON_SCALAR.fullmatch(trimmed) else trimmed))
            if kind == "bytes":
                from base64 import b64decode

                return b64decode(trimmed, validate=True)
            if kind in scalars.CLASSES:
                return scalars.decode({"@" + kind: trimmed}, kind)
        except ValueError, KeyError, ArithmeticError:
            pass
        known = (
            [str(it.value) for it in shape[1].cls]
            if kind == "Enum"
            else list(map(str, shape[1:]))
            if kind == "Literal"
            else []
        )
        how = (
            suggest(text, known)
            if known
            else _HOW.get(
                kind, 'Write it as JSON, such as [1, 2] or {"a": 1}' if kind not in _TEXTUAL else "Correct it"
            )
            + "."
        )
        raise _Unreadable(f" is {text[:80]!r}, not {describe(shape)}. {how}")

    def _container(self, tree: Any, shape: Shape, depth: int) -> Any:
        def part(key: Any, inner: Shape) -> Any:
            try:
                return self.read(tree[key], inner, depth + 1)
            except _Unreadable as error:
                raise _Unreadable(f"[{str(key) if isinstance(key, str) else key!r}]{error}") from None

        kind, fields = shape[0], fields_of(shape)
        if kind in ("Any", "unknown"):
            return self._container(tree, ["list", ANY] if isinstance(tree, list) else ["dict", ["str"], ANY], depth)
        if isinstance(tree, list) and kind == "tuple" and len(tree) == len(shape) - 1:
            return tuple(part(at, inner) for at, inner in enumerate(shape[1:]))
        if isinstance(tree, list) and kind in ("list", "tuple...", "set", "frozenset", *STREAMS):
            items = [part(at, shape[1]) for at in range(len(tree))]
            try:
                return {"tuple...": tuple, "set": set, "frozenset": frozenset}.get(kind, list)(items)
            except TypeError as error:
                raise _Unreadable(f" holds what a set cannot: {error}.") from None
        if isinstance(tree, dict) and kind == "dict":
            table = {}
            for key in tree:
                if (meant := self.read(key, shape[1], depth + 1)) in table:
                    raise _Unreadable(f" has two keys that mean {meant!r}. Keep one.")
                table[meant] = part(key, shape[2])
            return table
        if isinstance(tree, dict) and fields is not None and kind != "Outcome":
            for key in tree.keys() - fields.keys():
                raise _Unreadable(f"[{str(key)!r}] is no field of {describe(shape)}. {suggest(key, fields)}")
            values = {str(key): part(key, fields[key]) for key in tree}
            try:
                return values if kind == "TypedDict" else shape[1].cls(**values)
            except (TypeError, ValueError) as error:
                raise _Unreadable(f" is not a {describe(shape)}: {error}") from None
        raise _Unreadable(
            f" is a {'list of ' + str(len(tree)) if isinstance(tree, list) else 'mapping'}, not {describe(shape)}."
        )
