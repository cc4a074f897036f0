"""Modules that have the names of SciPy's."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from adinterface.scipy._registry import REPLACEMENTS, RULES, override

_PREFIX = "adinterface."
# The last entry in the path of each of these modules. It is no folder, and `_Finder` answers for it.
_ELSEWHERE = __file__


def reexport(namespace: dict[str, Any]) -> Callable[[str], Any]:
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
            value = override(name, value)
        namespace[attribute] = value
        return value

    namespace["__path__"] = [*namespace.get("__path__", ()), _ELSEWHERE]
    namespace["__dir__"] = lambda: dir(importlib.import_module(theirs))
    return get


class _Finder(importlib.abc.PathEntryFinder, importlib.abc.Loader):
    """Makes the modules in which nothing has a rule, such as `constants`. It is asked last."""

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if importlib.util.find_spec(fullname.removeprefix(_PREFIX)):
            return importlib.machinery.ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = reexport(vars(module))


sys.path_importer_cache[_ELSEWHERE] = _Finder()


def has_rule(name: str) -> bool:
    """Whether a name such as `linalg.expm` takes traced arrays here."""
    importlib.import_module(f"{_PREFIX}scipy.{name}".rpartition(".")[0])
    return name in RULES or name in REPLACEMENTS
