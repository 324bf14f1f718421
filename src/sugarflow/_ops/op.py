"""`@op`, and the class form that it shares one model with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, get_type_hints

from .._errors import here
from .._runtime.markers import NO_DEFAULT, OPIO, Artifact, OPIOSign, Parameter, with_defaults
from .._runtime.shim import plain_function
from .building import GLOBAL_CONTEXT, Misuse, Template, Wirable
from .definition import Definition, enclosing_names
from .modules import live_class

if TYPE_CHECKING:
    from .settings import Settings
    from .static import OpDecorator


redefinitions = [0]  # How often an op has been defined again in its module.


class _Generated(Wirable, type):
    """The type of the classes that `@op` makes: calling one calls the op."""

    _template: Template
    fn: Callable[..., Any]

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if builder := GLOBAL_CONTEXT.builder:
            return builder.call(cls._template, args, kwargs)
        return _called_plainly(cls, args, kwargs)

    def map(cls, /, *lists: Any, **fixed: Any) -> Any:
        if builder := GLOBAL_CONTEXT.builder:
            return builder.map(cls._template, lists, fixed)
        return [cls(*row, **fixed) for row in zip(*lists, strict=True)]

    def options(cls, **settings: Unpack[Settings]) -> Any:
        return generate(cls._template.with_settings(settings))

    def _step(cls) -> Any:
        return GLOBAL_CONTEXT.required("`>>`").bare(cls._template)

    @property
    def __signature__(cls) -> Any:
        return inspect.signature(cls.fn)

    def __repr__(cls) -> str:
        return f"<op {cls.__name__}>"


def _called_plainly(cls: _Generated, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if cls._template.catch is None:
        return cls.fn(*args, **kwargs)
    from .._runtime.api import Failure, Outcome

    try:
        return Outcome(True, cls.fn(*args, **kwargs))
    except Exception as error:
        return Outcome(False, failure=Failure(cls.__name__, type(error).__name__, str(error)))


def _op(target: Any = None, /, **settings: Any) -> Any:
    """Make a function an op. Called while a workflow is built it adds a step; anywhere else it is the function.

    Also takes a class written in dflow's form, or an instance of one.
    """
    if target is None:
        place = here()
        return lambda target: _op_of(template_of(target), settings, place)
    return _op_of(template_of(target), settings, here())


def _op_of(template: Template, settings: Mapping[str, Any], place: Any) -> Any:
    made = generate(template._replace(layers=(*template.layers, (settings, place))))
    redefinitions[0] += getattr(OP.subclass.get(made.__name__), "__module__", None) == made.__module__
    OP.subclass[made.__name__] = made
    return made


op: OpDecorator = _op


class OP:
    """The base of every op. In class form, write `get_input_sign`, `get_output_sign` and `execute`."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]
    subclass: ClassVar[dict[str, type[OP]]] = {}
    function: ClassVar[OpDecorator] = staticmethod(_op)  # type: ignore[assignment]
    progress_total, progress_current = 1, 0  # dflow's ops count with these. Nothing shows them.

    def __init_subclass__(cls) -> None:
        if not isinstance(cls, _Generated):
            cls._place, cls._enclosing = here(), enclosing_names(cls)  # type: ignore[attr-defined]
            OP.subclass[cls.__name__] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        instance = super().__new__(cls)
        instance._made_with = args, kwargs  # So that a pod can make it again.
        return instance

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @classmethod
    def get_input_sign(cls) -> OPIOSign:
        return OPIOSign()

    @classmethod
    def get_output_sign(cls) -> OPIOSign:
        return OPIOSign()

    def execute(self, op_in: OPIO) -> OPIO:
        raise NotImplementedError(f"{type(self).__name__} has no execute()")

    @staticmethod
    def exec_sign_check(execute: Callable[[Any, OPIO], OPIO]) -> Callable[[Any, OPIO], OPIO]:
        """Check a direct call of `execute` against the signatures. A step of a workflow is always checked."""

        @wraps(execute)
        def checked(self: Any, op_in: OPIO) -> OPIO:
            signature = Definition(self).signature
            op_in = with_defaults(self.get_input_sign(), op_in)
            _check(f"{type(self).__name__}'s input", op_in, ["TypedDict", "", signature.inputs, []])
            op_out = with_defaults(self.get_output_sign(), execute(self, op_in) or {})
            _check(f"{type(self).__name__}'s output", op_out, signature.result)
            return op_out

        return checked


def _check(name: str, values: Mapping[str, Any], shape: Any) -> None:
    from .._runtime.values import Encoder, existing

    Encoder(live_class, existing).named(name, values, shape)


class _FromFunction(OP, metaclass=_Generated):
    _template: ClassVar[Template]
    fn: ClassVar[Any]

    @classmethod
    def get_input_sign(cls) -> OPIOSign:
        signature = cls._template.source.signature
        sign = OPIOSign({name: signature.annotations.get(name, Any) for name in signature.inputs})
        for name, annotation in sign.items():
            default = signature.defaults.get(name, NO_DEFAULT)
            if default is not NO_DEFAULT and not isinstance(annotation, (Artifact, Parameter)):
                sign[name] = Parameter(annotation, default)
        return sign

    @classmethod
    def get_output_sign(cls) -> OPIOSign:
        from .shapes import splits_into_fields

        definition = cls._template.source
        shape, annotation = definition.signature.result, definition.signature.annotations.get("return")
        if shape is None or shape == ["None"]:
            return OPIOSign()
        if not splits_into_fields(shape):
            return OPIOSign(result=annotation)
        hints = annotation if isinstance(annotation, dict) else get_type_hints(shape[1].cls, None, definition.enclosing)
        return OPIOSign({name: hints.get(name, Any) for name in shape[2]})

    @classmethod
    def execute(cls, op_in: OPIO) -> OPIO:
        from .shapes import splits_into_fields

        signature = cls._template.source.signature
        values = {**signature.defaults, **op_in}
        _check(f"{cls.__name__}'s input", values, ["TypedDict", "", signature.inputs, []])
        with GLOBAL_CONTEXT.using(None):
            result = cls.fn(*[values.pop(name) for name in signature.positional], **values)
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
        shape = signature.result or ["None"]
        if not (inspect.isgenerator(result) or inspect.isasyncgen(result)):
            _check(f"{cls.__name__}'s result", result, shape)
        if splits_into_fields(shape):
            return OPIO(result if shape[0] == "TypedDict" else {name: getattr(result, name) for name in shape[2]})
        return OPIO({} if shape == ["None"] else {"result": result})


def generate(template: Template) -> Any:
    definition: Definition = template.source
    owner, fn = definition.owner, definition.target
    if definition.is_class:

        def fn(*args: Any, **kwargs: Any) -> Any:
            return plain_function(definition.target)(
                **dict(zip(definition.signature.ordered, args, strict=False)), **kwargs
            )

    about = {name: getattr(owner, name, definition.name) for name in ("__module__", "__qualname__", "__doc__")}
    return _Generated(definition.name, (_FromFunction,), {**about, "_template": template, "fn": staticmethod(fn)})


def template_of(target: Any) -> Template:
    """What an op, a workflow, a `PythonOPTemplate`, a class-form op or a function stands for."""
    target = target.__func__ if isinstance(target, staticmethod) else target
    if isinstance(getattr(target, "_template", None), Template):
        return target._template  # type: ignore[no-any-return]
    if isinstance(target, Wirable):
        raise Misuse.here(
            f"{target!r} is a result. Give the op itself, as in cleanup(release, lease) or catch(fetch)(url)."
        )
    if hasattr(target, "get_input_sign") or (callable(target) and hasattr(target, "__name__")):
        return Template(Definition(target))
    raise Misuse.here(f"{target!r} is not a function or an op. Settings go by name, as in @op(image=...).")


class PythonOPTemplate:
    """An op with settings, for a `Step`. The same as `some_op.options(...)`."""

    def __init__(self, op_class: Any, **settings: Unpack[Settings]) -> None:
        self._template = template_of(op_class).with_settings(settings)
