"""Modules that have the names of SciPy's."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from adinterface.scipy._registry import REPLACEMENTS, RULES, twin

_PREFIX = "adinterface."


def mirror(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Make the module with these globals stand for SciPy's of the same name, and return its `__getattr__`."""
    ours = namespace["__name__"]
    theirs = ours.removeprefix(_PREFIX)

    def get(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(f"module {ours!r} has no attribute {attribute!r}")
        name = f"{theirs}.{attribute}".removeprefix("scipy.")
        value = REPLACEMENTS.get(name) or getattr(importlib.import_module(theirs), attribute)
        if name in REPLACEMENTS or attribute.startswith("_"):
            pass
        elif isinstance(value, ModuleType) and value.__name__ == f"{theirs}.{attribute}":
            value = importlib.import_module(f"{ours}.{attribute}")
        # A ufunc finds its own way to a traced array, and a class must stay a class.
        elif name in RULES or (
            callable(value) and hasattr(value, "__name__") and not isinstance(value, type | np.ufunc)
        ):
            value = twin(name, value)
        namespace[attribute] = value
        return value

    namespace.setdefault("__path__", [])
    namespace["__dir__"] = lambda: dir(importlib.import_module(theirs))
    return get


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes the modules in which nothing has a rule, such as `constants`. It is asked last."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname.startswith(f"{_PREFIX}scipy.") and importlib.util.find_spec(
            fullname.removeprefix(_PREFIX)
        ):
            return importlib.machinery.ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = mirror(vars(module))


sys.meta_path.append(_Finder())


def public_module(name: str) -> str:
    """The public module of SciPy that a module belongs to: `linalg` for `scipy.linalg._basic`."""
    return name.partition("._")[0].removeprefix("scipy").removeprefix(".")


def has_rule(name: str) -> bool:
    """Whether a name such as `linalg.expm` takes traced arrays here."""
    importlib.import_module(f"{_PREFIX}scipy.{name}".rpartition(".")[0])
    return name in RULES or name in REPLACEMENTS


def called_in(frames: Sequence[FrameType]) -> str | None:
    """The name, such as `linalg.expm`, of the outermost public function or class of SciPy that frames run."""
    for frame in frames:
        here = frame.f_globals.get("__name__", "")
        candidates = [(here, frame.f_code.co_qualname.partition(".")[0])]
        # A decorator holds its function in a variable, and a distribution knows its name.
        for variable, value in frame.f_locals.items():
            if variable == "self":
                owner = type(value)
                candidates.insert(0, (owner.__module__, owner.__name__.removesuffix("_gen")))
            elif variable in frame.f_code.co_freevars and callable(value):
                candidates.append((getattr(value, "__module__", None) or "", getattr(value, "__name__", "")))
        for module, name in candidates:
            public = public_module(module) if module.startswith("scipy.") else ""
            if public and name in getattr(sys.modules.get(f"scipy.{public}"), "__all__", ()):
                return f"{public}.{name}"
    return None
