"""SciPy's private names, and how it arranges its private modules. Nothing here imports it before it must."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import Frame
from adinterface._compat.private import private, private_member


def public_module(name: str) -> str:
    """The public module of SciPy that a module belongs to: `linalg` for `scipy.linalg._basic`."""
    return name.partition("._")[0].removeprefix("scipy").removeprefix(".")


def is_helper(module: str) -> bool:
    """Whether a module is one of those that SciPy's subpackages share, wherever this release keeps them."""
    return module.startswith("scipy._")


def is_vendored(module: str, library: str) -> bool:
    """Whether a module belongs to SciPy's own copy of another library."""
    return is_helper(module) and library in module.split(".")


def distribution_name(cls: type) -> str | None:
    """The name in `scipy.stats`, such as `norm`, of the distribution that is an instance of a class."""
    is_distribution = cls.__name__.endswith("_gen") and cls.__module__.startswith("scipy.stats.")
    return cls.__name__.removesuffix("_gen") if is_distribution else None


def called_in(frames: Sequence[Frame]) -> str | None:
    """The name, such as `linalg.expm`, of the outermost public function or class of SciPy that frames run."""
    for frame in frames:
        candidates = [(frame.module, frame.function.partition(".")[0])]
        # A decorator holds its function in a variable, and a distribution knows its name.
        for variable, value in frame.variables.items():
            if variable == "self":
                owner = type(value)
                candidates.insert(0, (owner.__module__, distribution_name(owner) or owner.__name__))
            elif frame.closes_over(variable) and callable(value):
                candidates.append((getattr(value, "__module__", None) or "", getattr(value, "__name__", "")))
        for module, name in candidates:
            public = public_module(module) if module.startswith("scipy.") else ""
            if public and name in getattr(sys.modules.get(f"scipy.{public}"), "__all__", ()):
                return f"{public}.{name}"
    return None


_BEHIND = {"lambertw": "_lambertw", "zeta": "_zeta", "riemann_zeta": "_riemann_zeta"}
_NAMES = {ufunc: name for name, ufunc in _BEHIND.items()}


def special_ufunc(name: str) -> Any:
    """The ufunc of a name in `scipy.special`, or the private one that the function of that name calls."""
    if (hidden := _BEHIND.get(name, name)) in _NAMES:
        return private(f"scipy.special._ufuncs:{hidden}", f"scipy.special.{_NAMES[hidden]}")
    found = getattr(importlib.import_module("scipy.special"), name)
    # With SCIPY_ARRAY_API set, a wrapper hides each ufunc.
    while not isinstance(found, np.ufunc):
        found = found.__wrapped__
    return found


def ufunc_name(name: str) -> str:
    """The `__name__` of `special_ufunc(name)`."""
    return _BEHIND.get(name, name)


def is_special_ufunc(ufunc: np.ufunc) -> bool:
    """Whether a ufunc is SciPy's, and not another library's of the same name."""
    try:
        return "scipy.special" in sys.modules and special_ufunc(ufunc.__name__) is ufunc
    except AttributeError:
        return False


@functools.cache
def ode_result() -> Callable[..., Any]:
    """The class of what `solve_ivp` returns."""
    solve_ivp = importlib.import_module("scipy.integrate").solve_ivp
    return type(solve_ivp(lambda t, y: y, (0.0, 0.0), [0.0]))


def mends_chances() -> bool:
    """Whether `multinomial` makes chances add up to one by changing the last. From 1.18 it gives NaN."""
    return bool(np.lib.NumpyVersion(importlib.import_module("scipy").__version__) < "1.18.0.dev0")


def spline_of(interpolator: Any) -> Any:
    """The knots, coefficients and degree of a `UnivariateSpline`."""
    return private_member(interpolator, "_eval_args", "scipy", "traced points in a spline of plain data")


def parse_arguments(distribution: Any, *args: Any, **keywords: Any) -> Any:
    """The shapes, the location and the scale among the arguments of a distribution's method."""
    return private_member(distribution, "_parse_args", "scipy", "scipy.stats")(*args, **keywords)


def with_traced_support(base: Any, support: Callable[..., Any]) -> dict[str, Any]:
    """The members by which a subclass of a distribution may answer for its support, which freezing asks for.

    `support(distribution, shapes)` returns `None` to leave the answer to SciPy.
    """

    def get_support(self: Any, *shapes: Any, **keywords: Any) -> Any:
        return support(self, shapes) or base._get_support(self, *shapes, **keywords)

    return {"_get_support": get_support}


def public_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords without the one by which a statistic calls another and passes by its decorator."""
    return {key: value for key, value in keywords.items() if key != "_no_deco"}
