"""How each setting is checked and made plain."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import Place, Problem, suggest
from .._runtime.setup import CHECKPOINT_VOLUME
from . import formats
from .options import Retry, Schedule, Secret, Semaphore, Volume, Webhook
from .settings import AT_RUN_TIME, Settings, is_reference, layered

_DFLOW_NAMES = {
    "envs": "env",
    "requests": "cpu and memory",
    "limits": "cpu and memory",
    "slices": ".map() or each()",
    "key": "resume= and cache=",
    "with_param": ".map()",
    "with_sequence": "argo_range()",
    "when": "when()",
    "retry_on_transient_error": "retry=Retry(n, on=TransientError)",
    "continue_on_failed": "catch()",
}


def _expect(right: object, value: Any, wanted: str) -> Any:
    if not right:
        raise ValueError(f"is not {wanted}")
    return value


def _count(value: Any, least: int = 1) -> Any:
    return _expect(type(value) is int and value >= least, value, f"a whole number of at least {least}")


def _flag(value: Any) -> Any:
    return _expect(type(value) is bool, value, "True or False")


def _one_of(*options: str) -> Callable[[Any], Any]:
    return lambda value: _expect(value in options, value, f"one of {', '.join(map(repr, options))}")


def _matching(pattern: str, wanted: str) -> Callable[[Any], Any]:
    return lambda value: _expect(isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII), value, wanted)


def _part(check: Callable[[Any], Any], value: Any) -> Any:
    try:
        return check(value)
    except ValueError as error:
        raise ValueError(f"has {value!r}, which {error}") from None


def _several(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: [_part(check, item) for item in value] if type(value) in (list, tuple) else [check(value)]


def _table(key: Callable[[Any], Any], item: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        _expect(isinstance(value, Mapping), value, "a dict")
        return {_part(key, name): _part(item, entry) for name, entry in value.items()}

    return check


def _json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(dict(value), allow_nan=False))
    except TypeError, ValueError:
        raise ValueError("is not a dict of plain values, as in Kubernetes' own YAML") from None


def _inert(value: Any) -> Any:
    if re.search(r"\{\{|\$([$(]|\\u)", json.dumps(value)):
        raise ValueError("holds `{{`, `$$` or `$(`, which the cluster would expand. If you want that, use argo=")
    return value


def _time(value: Any) -> float:
    return _expect(formats.seconds(value) > 0, formats.seconds(value), "longer than zero")  # type: ignore[no-any-return]


def _retry(value: Any) -> Any:
    rule = value if isinstance(value, Retry) else Retry(_count(value, 0))

    def name(error: Any) -> str:
        return str(
            _expect(isinstance(error, type) and issubclass(error, BaseException), error, "an exception").__name__
        )

    attempts = _part(lambda attempts: _count(attempts, 0), rule.attempts)
    return {"attempts": attempts, "backoff": _part(formats.seconds, rule.backoff), "on": _several(name)(rule.on)}


_key = _matching(r"[-.\w]{1,253}", "a key of letters, digits, `-`, `_` and `.`")
_label = _matching(r"([a-z0-9][-a-z0-9.]{0,252}/)?[a-zA-Z0-9]([-.\w]{0,61}[a-zA-Z0-9])?", "a Kubernetes label name")
_label_value = _matching(r"([a-zA-Z0-9]([-.\w]{0,61}[a-zA-Z0-9])?)?", "a label value: up to 63 letters, digits, `-_.`")
_text = _matching(r"[^\x00]*", "text")


def secret(value: Secret) -> dict[str, Any]:
    return {"secret": _part(formats.object_name, value.name), "key": _part(_key, value.key), "local": value.local}


def _volume(value: Any) -> Any:
    if isinstance(value, Secret):
        return {"kind": "secret", **secret(value)}
    _expect(isinstance(value, Volume), value, "a Volume or a Secret")
    if value.kind in ("claim", "run", "config"):
        _part(lambda name: formats.object_name(name, 50 if value.kind == "run" else 253), value.name)
    size = value.size and _part(formats.size, value.size)
    return {**value._asdict(), "size": size, "local": value.local and os.path.abspath(value.local)}


def _semaphore(value: Any) -> Any:
    _expect(isinstance(value, Semaphore), value, "a Semaphore(config_map, key)")
    return {"name": _part(formats.object_name, value.config_map), "key": _part(_key, value.key)}


def _schedule(value: Any) -> Any:
    rule = value if isinstance(value, Schedule) else Schedule(value)
    return {
        "cron": _several(formats.cron)(rule.cron),
        "timezone": _part(formats.time_zone, rule.timezone),
        "concurrency": _part(_one_of("Allow", "Forbid", "Replace"), rule.concurrency),
        "paused": _part(_flag, rule.paused),
        "time_input": rule.time_input,
    }


def _webhook(value: Any) -> Any:
    _expect(isinstance(value, Webhook), value, "a Webhook(name)")
    paths = _table(_text, _matching(r"([-\w]+(\.[-\w]+)*)?", "a dotted path into the payload"))(value.inputs or {})
    return {"name": _part(formats.object_name, value.name), "inputs": paths}


def _gpus(value: Any) -> Any:
    return _table(_label, _count)(value) if isinstance(value, Mapping) else {"nvidia.com/gpu": _count(value, 0)}


def _sidecar(value: Any) -> Any:
    return _expect({"name", "image"} <= set(_json(value)), _inert(_json(value)), "a container with a name and an image")


def _checkpoint(value: Any) -> Any:
    if isinstance(value, Volume) and value.kind == "claim":
        return _volume(value)
    return _expect(type(value) is bool, value, "True, False or a Volume.claim()")


def _path(value: Any) -> Any:
    return _expect(isinstance(value, (str, os.PathLike)), value, "a path")


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "image": formats.image,
    "image_pull_policy": _one_of("Always", "IfNotPresent", "Never"),
    "image_pull_secrets": _several(formats.object_name),
    "requirements": lambda value: value,
    "include": _several(_path),
    "python_packages": _several(_path),
    "cpu": formats.cores,
    "memory": lambda value: _several(formats.size)(_expect(value, value, "a quantity")),
    "gpu": _gpus,
    "ephemeral_storage": formats.size,
    "env": _table(
        _matching(r"[-._a-zA-Z][-.\w]*", "the name of an environment variable"),
        lambda value: secret(value) if isinstance(value, Secret) else _text(value),
    ),
    "volumes": _table(_matching(r"(?!/sugarflow(/|$))(/[-.\w]+)+", "an absolute path outside /sugarflow"), _volume),
    "node_selector": _table(_label, _label_value),
    "tolerations": _several(lambda value: _inert(_json(value))),
    "affinity": lambda value: _inert(_json(value)),
    "service_account": formats.object_name,
    "security_context": lambda value: value if value == "restricted" else _inert(_json(value)),
    "priority": formats.object_name,
    "labels": _table(_label, _label_value),
    "annotations": _table(_label, lambda value: _inert(_text(value))),
    "sidecars": _several(_sidecar),
    "argo": _table(_one_of("template", "task", "spec", "schedule"), _json),
    "retry": _retry,
    "timeout": _time,
    "cache": lambda value: value if type(value) is bool else _time(value),
    "checkpoint": _checkpoint,
    "command_image": formats.image,
    "executor": lambda value: _expect(hasattr(value, "_made_with") and hasattr(value, "run"), value, "an Executor"),
    "parallelism": _count,
    "batch": _count,
    "fuse": _flag,
    "mutexes": _several(_matching(r"[-.\w]{1,200}", "a name of letters, digits, `-`, `_` and `.`")),
    "semaphores": _several(_semaphore),
    "name": _matching(r"[a-zA-Z0-9][-\w]{0,62}", "a step name: up to 63 letters, digits, `-` and `_`"),
    "after": lambda value: value,
    "check": lambda value: _expect(callable(value), value, "a function"),
    "on_exit": lambda value: _expect(hasattr(value, "_template"), value, "an op"),
    "deadline": _time,
    "delete_pods": _one_of("on_success", "always"),
    "delete_run_after": formats.seconds,
    "delete_artifacts": _one_of("with_run", "on_completion"),
    "schedule": _schedule,
    "webhook": _webhook,
}


def checked(given: Mapping[str, Any], place: Place, kind: Any, problems: list[Problem]) -> dict[str, Any]:
    """The settings that are right, as plain values. `kind` is Settings or WorkflowSettings."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        try:
            if name.startswith("_"):  # From sugarflow's own ops, and plain already.
                found.update(layered(found, {name[1:]: value}))
            elif name not in kind.__annotations__:
                problems.append(place.problem(_unknown(name, kind)))
            elif name not in ("after", "on_exit") and any(map(is_reference, value if type(value) is list else [value])):
                found[name] = _expect(
                    name in AT_RUN_TIME, value, f"known before the run. Only {', '.join(AT_RUN_TIME)} can wait"
                )
            elif name == "requirements" and value is not None:
                from .requirements import requirements_of

                found[name] = requirements_of(value, _beside(place, "."))
            elif value is not None:
                found.update(layered(found, {name: _CHECKS[name](value)}))
        except ValueError as error:
            shown = "" if name in ("env", "requirements") else f"={value!r}"[:100]
            problems.append(
                place.problem(
                    f"The setting {name}{shown} {str(error).rstrip('.')}{'.' * (not str(error).endswith('?'))}"
                )
            )
    found.update({name: _beside(place, found[name]) for name in ("include", "python_packages") if name in found})
    if isinstance(found.get("checkpoint"), dict):
        found.update(checkpoint=True, volumes={**found.get("volumes", {}), CHECKPOINT_VOLUME: found["checkpoint"]})
    return found


def _beside(place: Place, paths: Any) -> Any:
    """Relative paths start at the file that names them, so that the current folder does not matter."""
    if type(paths) is list:
        return [_beside(place, path) for path in paths]
    folder = os.path.dirname(os.path.abspath(place.file)) if os.path.isfile(place.file) else os.getcwd()
    return os.path.normpath(os.path.join(folder, paths))


def _unknown(name: str, kind: Any) -> str:
    if name in _CHECKS:
        return (
            f"The setting {name} is for {'a whole workflow' if kind is Settings else 'an op or a call'}. Move it there."
        )
    advice = f"Use {_DFLOW_NAMES[name]}." if name in _DFLOW_NAMES else suggest(name, kind.__annotations__)
    return f"There is no setting {name!r}. {advice}"
