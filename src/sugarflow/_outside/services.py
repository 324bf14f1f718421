"""A process that lives as long as a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from .._graph.calls import invoke
from .._graph.nodes import Call, Service, Variable
from .._graph.refs import variable_ref
from .._ops.building import GLOBAL_CONTEXT, Misuse, block
from .._ops.op import template_of
from .._runtime.declaring import NamedTuple
from .ready import ready_op

if TYPE_CHECKING:
    from .._ops.settings import Settings


class Server(NamedTuple):
    """Where the steps of the block reach the service. Both are references."""

    host: str
    port: int


@block
def service(
    process: Callable[..., object] | Sequence[Any], /, *args: Any, port: int | None = None, **settings: Unpack[Settings]
) -> Iterator[Server]:
    """Run an op with `args`, or a command given as a list, for as long as the block's steps run.

    They start once it listens on `port`. It finds the port in $PORT too; without one, a free port is chosen.
    For a command, `image=` is the image that has it, and needs no Python.
    """
    builder = GLOBAL_CONTEXT.required("service()")
    given: dict[str, Any] = dict(settings)
    if isinstance(process, (list, tuple)):
        from .._runtime.commands import serve

        given.update({"command_image": given.pop("image")} if "image" in given else {})
        process, args = ready_op(serve, "service"), (list(process),)
    if isinstance(process, str) or not (port is None or (type(port) is int and 0 < port < 65536)):
        raise Misuse.here('service() takes an op or a list such as ["redis-server"], and port= as a plain int.')
    plain = {
        "_native": {"kind": "service"},
        "_port": port,
        "_fresh": True,
        "_retry": {},
        "_timeout": 0,
        "_cache": False,
    }
    call = invoke(None, template_of(process).with_settings({**given, **plain}), args, {})
    if not isinstance(call, Call):
        raise Misuse.here("service() takes an op, not a workflow.")
    node = Service(call)
    call.scope, call.outputs = (
        builder.scope,
        {"host": Variable(node, "host", ["str"]), "port": Variable(node, "port", ["int"])},
    )
    builder.scope.add(node)
    host, number = (variable_ref(it, node.inner, f"the service's {name}") for name, it in call.outputs.items())
    with GLOBAL_CONTEXT.using(builder.inside(node.inner)):
        yield Server(host, number)  # type: ignore[arg-type]
