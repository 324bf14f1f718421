"""A workflow's own inputs and outputs as people type and read them in Argo: text without JSON's quotes.

Text that Argo would change travels as `{"@":<JSON>}` instead.
"""

from __future__ import annotations

import json
import re
from binascii import a2b_base64
from typing import Any

from .._ops.shapes import members
from .._runtime.data import Shape
from .._runtime.values import Encoder
from .._runtime.wire import to_text
from .translate import kinds_of, quoted

_TAGGED = ("date", "datetime", "time", "Decimal", "UUID")
_SAFE = r'^"([^\\]|\\["\\nt]|\\u0024)*"$'
_SAFE_OUTPUT = _SAFE.replace("u0024", r"u0024|\\ud[89ab]..\\ud[c-f]..")
_ESCAPED = '{"@'
_SENT = '{"@sent":'
_NOT_AS_SENT = r'(?m)^\s*"@[^"]*":|(^\s*|": )-?(\d{17}|9\d{15}|\d(\.\d+)?e\+)'


def _form(shape: Shape) -> tuple[str, bool]:
    """The one kind of text that the shape holds, if any, and whether "null" stands for None."""
    present = [member for member in members(shape) if member != ["None"]]
    kinds = kinds_of(shape) - {"None"}
    kind = kinds.pop() if len(kinds) == 1 else ""
    known = kind in ("str", *_TAGGED) or (kind == "Enum" and len(present) == 1)
    return kind if known else "", ["None"] in shape


def _members(shape: Shape) -> dict[str, str]:
    """An enum's members, from the text of each value to the parameter's."""
    enum = next(it for it in (shape, *shape[1:]) if it[0] == "Enum")
    encoder = Encoder(lambda address: address.cls, str)  # type: ignore[attr-defined]
    texts = {str(member.value): to_text(encoder.convert(member, enum)) for member in enum[1].cls}
    return {value: text for value, text in texts.items() if re.fullmatch(r"[-.\w ]+", value) and value != "null"}


def options(shape: Shape) -> dict[str, Any]:
    """The choices that Argo's UI offers for an input."""
    if shape == ["bool"]:
        return {"enum": ["true", "false"]}
    if shape[0] == "Literal":
        return {"enum": [as_typed(to_text(option), shape) for option in shape[1:]]}
    if (
        shape[0] == "Enum"
        and len(known := _members(shape)) == len(shape[1].cls)
        and not hasattr(shape[1].cls, "__or__")
    ):
        return {"enum": list(known)}
    return {}


def as_typed(text: str, shape: Shape) -> str:
    """An input's text as a person would give it."""
    kind, nullable = _form(shape)
    if not kind or text == "null":
        return text
    if kind == "Enum":
        return next((value for value, member in _members(shape).items() if member == text), text)
    data = json.loads(text)
    if kind != "str":
        return data["@" + kind] if list(data) == ["@" + kind] else text
    if (
        type(data) is str
        and re.match(_SAFE, text)
        and not data.startswith(_ESCAPED)
        and not (nullable and data == "null")
    ):
        return data
    return text if text.startswith(_ESCAPED) else f'{{"@":{text}}}'


def from_typed(text: str, shape: Shape) -> str:
    """Undo `as_typed`, as `input_code` has Argo do."""
    kind, nullable = _form(shape)
    if text.startswith(_SENT):
        text = a2b_base64(text.split('"')[3]).decode()
    if not kind or text.startswith(_ESCAPED) or (nullable and text == "null"):
        return text
    return _members(shape).get(text, text) if kind == "Enum" else to_text(text if kind == "str" else {"@" + kind: text})


def from_payload(path: str, shape: Shape, default: str | None) -> str:
    """Argo's code for an input's text, from a field of a webhook's payload. No text in it can be expanded."""
    kind = _form(shape)[0]
    field = "payload" + "".join(f"?.[{quoted(part)}]" for part in path.split(".") if part)
    escaped = "replace(replace(toJSON(field), '$', '\\\\u0024'), '{' + '{', '\\\\u007b\\\\u007b')"
    if kind == "Enum":
        known = ", ".join(f"{quoted(value)}: {quoted(text)}" for value, text in _members(shape).items())
        text = f"get({{{known} }}, string(field)) ?? {_refusal('it is none of the choices')}"
    else:
        text = f"'{{\"@{kind if kind in _TAGGED else ''}\":' + json + '}}'" if kind else "json"
    # Argo has read the numbers as floats by now, and a key that starts with @ would be taken for a tag.
    risky = f"type(field) != 'string' && json matches {quoted(_NOT_AS_SENT)}"
    missing = quoted(default) if default is not None else "'null'" if ["None"] in shape else _refusal("it is missing")
    # Argo Server strips a string's quotes but keeps its escapes. An object that needs none passes unchanged.
    return (
        f"let field = {field}; let json = {escaped}; {{'@sent': toBase64(field == nil ? {missing} : "
        f"{risky} ? {_refusal('send large integers as text, and no key that starts with @')} : ({text}))}}"
    )


def sent_code(code: str) -> str:
    """Argo's code to unwrap what `from_payload` gives."""
    return f"({code} startsWith '{_SENT}' ? fromBase64(split({code}, '\"')[3]) : {code})"


def _refusal(why: str) -> str:
    """Text that no step can read, so that the first one that tries fails and shows it."""
    return quoted(f"{_ESCAPED} this field of the payload is refused: {why}")


def input_code(code: str, shape: Shape) -> str | None:
    """Argo's code to undo `as_typed`, if there is anything to undo."""
    kind, nullable = _form(shape)
    if not kind:
        return None
    if kind == "Enum":
        table = ", ".join(f"{quoted(value)}: {quoted(text)}" for value, text in _members(shape).items())
        return f"({code} startsWith '{{' ? {code} : get({{{table}}}, {code}) ?? {code})"
    text = (
        f"replace(toJson({code}), '$', '\\\\u0024')" if kind == "str" else f"'{{\"@{kind}\":' + toJson({code}) + '}}'"
    )
    wrapped = f"{code} startsWith '{{\"@\":\"' ? trimSuffix(trimPrefix({code}, '{{\"@\":'), '}}') : " * (kind == "str")
    null = f" || {code} == 'null'" * nullable
    return f"({wrapped}{code} startsWith '{_ESCAPED}'{null} ? {code} : {text})"


def output_code(code: str, shape: Shape) -> str | None:
    """Argo's code to take the quotes off an output that is text."""
    if not is_text(shape):
        return None
    plain = (
        f"text matches {quoted(_SAFE_OUTPUT)} && text != '\"null\"' && !(text startsWith "
        f"{quoted(chr(34) + '{' + chr(92))})"
    )
    return f"let text = {code}; {plain} ? fromJSON(text) : '{{\"@\":' + text + '}}'"


def is_text(shape: Shape) -> bool:
    return _form(shape)[0] == "str"


def output_text(text: str) -> str:
    """Undo `output_code`."""
    return text if text.startswith(_ESCAPED) else to_text(text)
