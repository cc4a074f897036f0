"""For a module or a function of NumPy, SciPy or `math`, the override that also takes traced arrays."""

from __future__ import annotations

import functools
import importlib
import math
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from adinterface._compat.rewriting import rewritten
from adinterface._compat.scipy import distribution_name, public_module
from adinterface.numpy._classes import StandIn
from adinterface.numpy._forwarding import portable_scope
from adinterface.numpy._proxies import ModuleProxy, module_proxy
from adinterface.scipy._overrides.numbers import math_override, traced_float, traced_type
from adinterface.scipy._reexport import has_rule


def is_distribution(value: object) -> bool:
    return distribution_name(type(value)) is not None


def _scipy_override(module: str, name: str, value: Any) -> Any:
    """Ours, if it has a rule. Otherwise SciPy's own may still be plain Python that takes traced arrays."""
    if is_distribution(value) or has_rule(f"{module}.{name}".removeprefix("scipy.")):
        return getattr(importlib.import_module(f"adinterface.{module}"), name)
    return value


def _from_scipy(module: str, name: str, value: Any) -> Any:
    if isinstance(value, ModuleType):
        return module_override(value.__name__) or value
    is_running = portable_scope() is not None
    # These make objects that may be built before `f` runs, and be given traced points inside it.
    if is_running or is_distribution(value) or module == "scipy.interpolate" or name == "gaussian_kde":
        return _scipy_override(module, name, value)
    return value


@functools.cache
def module_override(name: str) -> ModuleType | None:
    """The override of the module of this name, if it has one."""
    if name == "math":
        return ModuleProxy(
            name, lambda key, value: value if portable_scope() is None else math_override(value)
        )
    is_scipys = name.partition(".")[0] == "scipy" and "._" not in name
    return ModuleProxy(name, functools.partial(_from_scipy, name)) if is_scipys else module_proxy(name)


def code_with_overrides(function: FunctionType, **builtins: Callable[..., Any]) -> CodeType:
    """A function's code, with overrides for the names that no global can rebind."""
    builtins |= {"float": traced_float, "type": traced_type}
    unshadowed = {name: builtins[name] for name in builtins if name not in function.__globals__}
    return rewritten(function.__code__, unshadowed, module_override)


def _is_or_stands_for(found: Any, value: object) -> bool:
    """Whether a module of SciPy's offers `value`, allowing that it may have been adapted itself."""
    return any(
        value is item
        for item in (found, getattr(found, "__wrapped__", None), getattr(found, "_stands_for", None))
    )


def _home(value: Any) -> tuple[str, str] | None:
    """The public module that offers a function, a class or a distribution, and its name there."""
    if is_distribution(value):
        name = getattr(value, "name", None) or str(distribution_name(type(value)))
        is_public = _is_or_stands_for(getattr(sys.modules["scipy.stats"], name, None), value)
        return ("scipy.stats", name) if is_public else None
    if not callable(value) or isinstance(value, np.ufunc):
        return None
    module, name = (_text(value, key) for key in ("__module__", "__name__"))
    if module.startswith("scipy."):
        module = f"scipy.{public_module(module)}"
    elif module.startswith("numpy.random"):
        module = "numpy.random"
    if (
        module_override(module) is None
        or name.startswith("_")
        or not _is_or_stands_for(getattr(sys.modules.get(module), name, None), value)
    ):
        return None
    return module, name


def _text(value: object, attribute: str) -> str:
    # A lazy or proxy object may do anything when it is asked for an attribute, so only known kinds are.
    kinds = type, type(_text), type(math.sin), type(np.sum), type(np.random.normal)
    is_known = issubclass(type(value), kinds) or type(value).__module__ == "uarray"  # As in scipy.fft.
    return str(getattr(value, attribute, None)) if is_known else ""


def _switching(module: str, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **keywords: Any) -> Any:
        chosen = original if portable_scope() is None else getattr(module_proxy(module), name)
        return chosen(*args, **keywords)

    return function


def override_of(value: Any) -> Any:
    """What a global name should be bound to in place of `value`, which may be `value` itself."""
    if type(value) is ModuleType:
        return module_override(value.__name__) or value
    if value is np.r_ or value is np.c_:
        return getattr(importlib.import_module("adinterface.numpy"), "r_" if value is np.r_ else "c_")
    if (home := _home(value)) is None:
        return value
    module, name = home
    if module == "math":
        return math_override(value)
    if module.startswith("scipy"):
        override = _scipy_override(module, name, value)
    elif isinstance(value, type):
        override = getattr(importlib.import_module(f"adinterface.{module}"), name)
    else:
        return _switching(module, name, value)
    # A class that is not its own override's base could not be told from it by `isinstance`.
    return value if isinstance(value, type) and not isinstance(override, StandIn) else override


def held_override(value: Any) -> Any:
    """`override_of` for a default, a closed-over variable or an attribute.

    A function of NumPy's stays, since it takes traced arrays already and may be compared by identity.
    """
    is_bound = type(value) is ModuleType or is_distribution(value) or _text(value, "__module__") == "math"
    return override_of(value) if is_bound else value


def new_class(value: Any) -> tuple[object, type] | None:
    """The object, `value` or a part of it, that another class would let take traced arrays; and that."""
    cls = type(value)
    if not str(cls.__module__).startswith(("scipy.interpolate.", "scipy.stats.")):
        return None
    if cls.__name__ in ("rv_continuous_frozen", "rv_discrete_frozen"):
        override = type(override_of(getattr(sys.modules["scipy.stats"], str(value.dist.name), None)))
        return (value.dist, override) if override.__base__ is type(value.dist) else None
    override = override_of(cls)
    return (
        (value, override) if override is not cls and override.__dictoffset__ == cls.__dictoffset__ else None
    )
