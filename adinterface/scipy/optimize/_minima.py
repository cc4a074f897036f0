"""Minima, which are roots of a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._custom.formulas import specs_of
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.operands import as_array
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface.scipy._solving import FLOAT, as_scalar, in_double
from adinterface.scipy.optimize._problem import Options, Problem, attributes, solver, stationary

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (np.sqrt(1 + z) + 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _two_sides(options: Options) -> Sequence[Any]:
    """The lower and the upper bounds, from a pair of them or from a `Bounds`."""
    if (bounds := options.get("bounds")) is None:
        return -np.inf, np.inf
    return (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds


def _pairs(options: Options) -> Sequence[Any]:
    """The same, from a pair for each variable."""
    if (bounds := options.get("bounds")) is None or hasattr(bounds, "lb"):
        return _two_sides(options)
    sides = zip(zip(*bounds, strict=True), (-np.inf, np.inf), strict=True)
    return [np.ravel([far if end is None else np.ravel(end)[0] for end in ends]) for ends, far in sides]


def _minimum(problem: Problem, bounds: Callable[[Options], Sequence[Any]]) -> Any:
    counts = "status", "nfev", "nit"
    problem.run(attributes("x", "success", *counts), counts, bounds=bounds)
    x = problem.solution(stationary(problem.function))
    return problem.finished({"x": x, "fun": as_scalar(np.reshape(problem.at(x), ()))})


def _vector(name: str, options: Options) -> Problem:
    start = as_array(options["x0"])
    return Problem(name, "fun", options, Spec((start.size,), FLOAT.dtype), start)


@solver("minimize", key="fun")
def _(name: str, options: Options) -> Any:
    constraints = options.get("constraints")
    if constraints is None or (isinstance(constraints, list | tuple) and not constraints):
        return _minimum(_vector(name, options), _pairs)
    _vector(name, options)  # It leaves a call with nothing traced to SciPy.
    raise unsupported(f"scipy.{name}", "constraints=")


@solver("minimize_scalar", key="fun")
def _(name: str, options: Options) -> Any:
    ends = next((options[key] for key in ("bounds", "bracket") if options.get(key) is not None), (0.0, 1.0))
    return _minimum(Problem(name, "fun", options, FLOAT, (ends[0] + ends[1]) / 2), _two_sides)


@solver("least_squares", key="fun")
def _(name: str, options: Options) -> Any:
    problem, loss = _vector(name, options), options.get("loss", "linear")
    if callable(loss):
        raise unsupported(f"scipy.{name}", "a function as loss=")
    counts = "status", "nfev"
    problem.run(attributes("x", "success", *counts), counts, bounds=_two_sides)
    fun, scale = problem.function, in_double(options.get("f_scale", 1.0))
    if loss not in _LOSSES:
        raise ValueError(f"`loss` must be one of {list(_LOSSES)} or a callable.")

    def cost(residuals: Array, scale: Array) -> Array:
        return 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2))

    total = derive(lambda *args: [cost(fun(*args[:-1])[0], args[-1])], [*fun.input_specs, *specs_of([scale])])
    x = problem.solution(stationary(total), scale)
    residuals = np.atleast_1d(problem.at(x))
    return problem.finished({"x": x, "fun": residuals, "cost": cost(residuals, scale)})
