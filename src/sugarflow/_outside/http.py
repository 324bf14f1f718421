"""A step that calls a web service."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from .._ops import formats
from .._ops.annotations import Uncarriable, shape_of
from .._ops.building import GLOBAL_CONTEXT, Misuse
from .._ops.options import Secret
from .._ops.setting_checks import secret
from .._ops.settings import Settings
from .._ops.shapes import is_json
from .._runtime import web
from .._runtime.data import Shape, digest, dumps
from .._runtime.web import HttpResponse as HttpResponse
from .ready import ready_op

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from .._ops.options import Duration

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class Request(Settings, total=False):
    """What to send, and the settings of the step that sends it."""

    method: str  # POST if there is a body, else GET.
    params: Mapping[str, Any]
    headers: Mapping[str, str | Secret]
    bearer: Secret  # Sent as "Authorization: Bearer ...".
    json: Any
    text: str
    accept: Sequence[int]  # Statuses besides 2xx that do not fail the step.
    request_timeout: Duration  # How long the server may be silent.
    request_retries: int


@overload
def http[T](url: str, *, returns: TypeForm[T], **request: Unpack[Request]) -> T: ...
@overload
def http(url: str, **request: Unpack[Request]) -> HttpResponse: ...
def http(url: str, *, returns: Any = None, **request: Any) -> Any:
    """Send a request, and again after a 429, a 5xx or a lost connection, each time with the same Idempotency-Key.

    With `returns`, the result is the JSON of the answer as that type, without the keys that the type does not name.
    """
    GLOBAL_CONTEXT.required("http()")
    try:
        shape = None if returns is None else _json_shape(returns)
        arguments, env = _arguments(url, request)
    except ValueError as error:
        raise Misuse.here(f"http() {error}.") from None
    settings = {name: it for name, it in request.items() if name not in _OF_THE_REQUEST}
    # What a read gives may have changed. A write that succeeded is not repeated by a resume.
    fresh = arguments["method"] in ("GET", "HEAD")
    step = ready_op(web.http, "http", result=shape, **settings, _env=env, _fresh=fresh, _executor=None)
    return step(**arguments, shape=dumps(shape) if shape else "")


_OF_THE_REQUEST = Request.__annotations__.keys() - Settings.__annotations__.keys()


def _json_shape(returns: Any) -> Shape:
    try:
        shape = shape_of(returns)
    except Uncarriable:
        shape = ["object"]
    if not is_json(shape):
        raise ValueError(f"cannot read JSON as {returns}. Use TypedDicts, lists, dicts, text and numbers in returns=")
    return shape


def _arguments(url: Any, request: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the op, and the variables that hold its secrets."""
    bodies = [name for name in ("json", "text") if request.get(name) is not None]
    method, retries = request.get("method", "POST" if bodies else "GET"), request.get("request_retries", 4)
    if isinstance(url, str) and not re.match(r"https?://[^/?#@]+([/?#]|$)", url):
        raise ValueError(
            "takes a URL that starts with http:// or https:// and holds no password. Send that in headers="
        )
    if not isinstance(method, str) or method.upper() not in _METHODS:
        raise ValueError(f"takes method= as plain text, one of {', '.join(_METHODS)}")
    if len(bodies) > 1:
        raise ValueError("sends one body. Give json= or text=")
    if type(retries) is not int or retries < 0:
        raise ValueError("takes request_retries= as a plain int, 0 or more")
    headers = request.get("headers", {})
    if not isinstance(headers, Mapping) or not isinstance(request.get("bearer"), Secret | None):
        raise ValueError("takes headers= as a dict, whose values may be references or secrets, and bearer= as a Secret")
    hidden = {name: ("", it) for name, it in headers.items() if isinstance(it, Secret)}
    hidden.update({"Authorization": ("Bearer ", request["bearer"])} if request.get("bearer") else {})
    arguments = {
        "url": url,
        "method": method.upper(),
        "params": request.get("params", {}),
        "headers": {name: it for name, it in headers.items() if name not in hidden},
        "secrets": {name: (start, _variable(it)) for name, (start, it) in hidden.items()},
        "payload": request.get("json"),
        "text": request.get("text"),
        "accept": list(request.get("accept", ())),
        "timeout": seconds_of("request_timeout", request.get("request_timeout", 60)),
        "retries": retries,
    }
    return arguments, {_variable(it): _entry(it) for _, it in hidden.values()}


def _variable(value: Secret) -> str:
    return f"HEADER_{digest(dumps(value))[:8].upper()}"


def _entry(value: Secret) -> dict[str, Any]:
    try:
        return {**secret(value), "local": value.local or re.sub(r"[-.]", "_", value.key.upper())}
    except ValueError as error:
        raise ValueError(f"got a Secret that {error}") from None


def seconds_of(name: str, value: Any) -> float:
    try:
        if formats.seconds(value) > 0:
            return formats.seconds(value)
    except ValueError:
        pass
    raise ValueError(f'takes {name}= as a time longer than zero, such as 30 or "5m"')
