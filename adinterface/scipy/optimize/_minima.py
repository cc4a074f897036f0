"""Minima, which are roots of a gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._core.checks import check, decide
from adinterface._core.errors import warn
from adinterface._custom.linear import pushed
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.operands import as_array
from adinterface._ir.operation import specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._primitives.elementwise import stop_gradient
from adinterface._transforms.vmap import vmap
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._solving import FLOAT, Options, as_scalar, in_double, needs_values, original, solver
from adinterface.scipy.optimize._constraints import Constraints
from adinterface.scipy.optimize._problem import Problem, without_derivative

_BOUNDED = "nelder-mead", "powell", "l-bfgs-b", "tnc"
_UNCONSTRAINED = "cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"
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
    return [in_double([far if end is None else np.ravel(end)[0] for end in ends]) for ends, far in sides]


def _is_given(limits: Any) -> bool:
    return bool(limits) if isinstance(limits, list | tuple) else limits is not None


def _problem(name: str, options: Options, bounds: Sequence[Any], near: Any = None) -> Problem:
    """One for a number that is `near` this one, or else for a vector that starts at `x0`."""
    start = as_array(options["x0"] if near is None else near)
    spec = Spec((start.size,), FLOAT.dtype) if near is None else FLOAT
    has_limits = _is_given(options.get("bounds")) or _is_given(options.get("constraints"))
    limits = Constraints(spec, start, bounds, options) if has_limits else None
    return Problem(name, "fun", options, spec, start, limits)


def _minimum(problem: Problem) -> Any:
    problem.run("status", "nfev", "nit")
    x = problem.minimum(problem.function)
    return problem.finished({"x": x, "fun": as_scalar(np.reshape(problem.at(x), ()))})


@solver("optimize.minimize")
def _(name: str, **options: Any) -> Any:
    # SciPy warns that these methods take no constraints, or no bounds either, and goes on without.
    method, given = str(options.get("method")).lower(), dict(options)
    for key in ["constraints", "bounds"][: 2 if method in _UNCONSTRAINED else method in _BOUNDED]:
        if _is_given(given.pop(key, None)):
            warn(f"Method {options['method']} cannot handle {key}.", RuntimeWarning)
    return _minimum(_problem(name, given, _pairs(given)))


@solver("optimize.minimize_scalar")
def _(name: str, **options: Any) -> Any:
    ends = next((options[key] for key in ("bounds", "bracket") if options.get(key) is not None), (0.0, 1.0))
    return _minimum(_problem(name, options, _two_sides(options), (ends[0] + ends[1]) / 2))


def _fit(problem: Problem, options: Options) -> tuple[Array, Array, Array]:
    """The solution of a problem of least squares that has run, its residuals and its cost."""
    fun, scale, loss = problem.function, in_double(options.get("f_scale", 1.0)), options.get("loss", "linear")
    if callable(loss):
        raise unsupported(f"scipy.{problem.name}", "a function as loss=")
    if loss not in _LOSSES:
        raise ValueError(f"`loss` must be one of {list(_LOSSES)} or a callable.")

    def cost(residuals: Array, scale: Array) -> Array:
        return 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2))

    total = derive(lambda *args: [cost(fun(*args[:-1])[0], args[-1])], [*fun.input_specs, *specs_of([scale])])
    x = problem.minimum(total, scale)
    residuals = np.atleast_1d(problem.at(x))
    return x, residuals, cost(residuals, scale)


@solver("optimize.least_squares")
def _(name: str, **options: Any) -> Any:
    problem = _problem(name, options, _two_sides(options))
    problem.run("status", "nfev")
    return problem.finished(dict(zip(("x", "fun", "cost"), _fit(problem, options), strict=True)))


def _feasible(count: int, lower: Any, upper: Any) -> Array:
    """Where `curve_fit` starts by default."""
    low, high = (np.broadcast_to(in_double(limit), (count,)) for limit in (lower, upper))
    start = np.where(np.isfinite(low), low + 1, np.where(np.isfinite(high), high - 1, 1))
    has_both = np.isfinite(low) & np.isfinite(high)
    return np.where(has_both, (np.where(has_both, low, 0) + np.where(has_both, high, 0)) / 2, start)


@solver("optimize.curve_fit")
def _(name: str, **options: Any) -> Any:
    rest = dict(options)
    f, xdata, ydata, start, sigma = (rest.pop(key, None) for key in ("f", "xdata", "ydata", "p0", "sigma"))
    xdata = in_double(xdata) if isinstance(xdata, list | tuple | np.ndarray) else xdata
    ydata, jac, sigma = in_double(ydata), rest.get("jac"), in_double(1.0 if sigma is None else sigma)
    if rest.pop("nan_policy", None) == "omit":
        is_lost = np.isnan(ydata) | np.isnan(xdata).reshape(-1, ydata.size).any(0)
        is_kept = ~decide(is_lost, "The data that curve_fit omits")
        xdata, ydata = xdata[..., is_kept], ydata[is_kept]
        sigma = sigma if sigma.size == 1 else sigma[np.ix_(*[is_kept] * sigma.ndim)]
    root = np.linalg.cholesky(sigma) if sigma.ndim == 2 and sigma.size > 1 else None

    def whitened(rows: Array) -> Array:
        return (rows.T / sigma.reshape(-1)).T if root is None else np.linalg.solve(root, rows)

    def call(fun: Callable[..., Any], x0: Array, jac: Any = None, **given: Any) -> Any:
        given |= {"full_output": True, "jac": (lambda _, *x: jac(x)) if callable(jac) else jac}
        zeros = np.zeros(ydata.size)
        return original(name)(lambda _, *x: fun(x), zeros, zeros, x0, **given)

    check(np.isfinite(ydata), lambda: ValueError("array must not contain infs or NaNs"))
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    if start is None:
        count = sum(x.kind in kinds for x in inspect.signature(f).parameters.values()) - 1
    else:
        count = np.size(start)
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    rest["fun"] = lambda x: whitened(in_double(for_traced(f)(xdata, *x)) - ydata)
    rest["x0"] = _feasible(count, *_two_sides(rest)) if start is None else in_double(start).reshape(-1)
    rest |= {"jac": lambda x: whitened(in_double(jac(xdata, *x)))} if callable(jac) else {}
    problem = _problem(name, rest, _two_sides(rest))
    problem.run(read=lambda r: [r[0], True, r[1]], call=call, more=[Spec((count, count), FLOAT.dtype)])
    x, residuals, cost = _fit(problem, rest)
    # The covariance has SciPy's value, which comes from differences, and the derivative of its formula.
    fun, loss = problem.function, _LOSSES[rest.get("loss", "linear")]
    column = derive(lambda v, *args: pushed(fun, args, [0], [v])[1:], [problem.spec, *fun.input_specs])
    (columns,) = vmap(column, [np.eye(count), x, *problem.captured], [True] + [False] * fun.arity)
    scale = 1 if rest.get("absolute_sigma") else 2 * cost / max(ydata.size - count, 1)
    formula = scale * np.linalg.pinv(columns @ columns.T)
    covariance = problem.extras[0] + (formula - stop_gradient(formula))
    if loss is not _LOSSES["linear"]:
        covariance = without_derivative("The covariance of a robust fit", problem.extras[0], x)
    if not rest.get("full_output"):
        return x, covariance
    if problem.is_pending:
        needs_values("The full output of curve_fit")
    return x, covariance, problem.finished({"fvec": residuals}, problem.result[2]), *problem.result[3:]
