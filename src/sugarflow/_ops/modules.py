"""The name that a module has in a pod, where no file is `__main__`."""

from __future__ import annotations

import os
import sys
from typing import Any


def import_root(file: str) -> tuple[str, str]:
    """The folder that a file is imported from, and its module name there."""
    folder, name = os.path.split(os.path.abspath(file))
    parts = [os.path.splitext(name)[0].replace(".", "_")]
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    return folder, ".".join(parts).removesuffix(".__init__")


def module_name(name: str) -> str:
    if name != "__main__":
        return "sugarflow" if name == "sugarflow._runtime.api" else name
    main = sys.modules[name]
    spec, file = getattr(main, "__spec__", None), getattr(main, "__file__", None)
    found: str = spec.name if spec else import_root(file)[1] if file else "notebook"
    return "main" if found == "__main__" else found


class Address(str):
    """Where a pod finds a class: "module:qualified.name". On the client it also holds the class."""

    cls: Any

    @classmethod
    def of(cls, target: Any) -> Address:
        address = cls(f"{module_name(target.__module__)}:{target.__qualname__}")
        address.cls = target
        return address

    def __deepcopy__(self, memo: object) -> Address:
        return self


def live_class(address: Any) -> Any:
    from .._runtime.api import Failure

    return address.cls if isinstance(address, Address) else Failure
