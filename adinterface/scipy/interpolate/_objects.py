"""SciPy's interpolators, as classes whose data and points may be traced."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.interpolate

from adinterface._core.checks import check
from adinterface._libraries import Array
from adinterface.numpy._classes import StandIn
from adinterface.scipy._registry import REPLACEMENTS, call, is_traced, stand_in
from adinterface.scipy._solving import in_double


def giving_ours(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with our class `name`, which takes traced points, in place of SciPy's for its result."""

    @functools.wraps(function)
    def reclassing(*args: Any, **keywords: Any) -> Any:
        spline, ours = function(*args, **keywords), REPLACEMENTS[f"interpolate.{name}"]
        if type(spline) is ours.__base__:
            spline.__class__ = ours
        return spline

    return reclassing


def interpolator(
    name: str, build: Callable[..., Any] | None, convert: Callable[[Any], Any], *methods: str
) -> Any:
    """Declare a subclass of SciPy's class.

    With traced arguments it gives what `build` does. Otherwise it is SciPy's, but for a call or one of
    `methods` with traced arguments, which goes to `convert(self)`.
    """
    original = getattr(scipy.interpolate, name)

    def new(cls: type, *args: Any, **keywords: Any) -> Any:
        if is_traced(args) or is_traced(keywords):
            return call(f"interpolate.{name}", original, build, args, keywords)
        return object.__new__(cls)

    def forwarded(method: str) -> Callable[..., Any]:
        def function(self: Any, *args: Any, **keywords: Any) -> Any:
            if is_traced(args) or is_traced(keywords):
                return getattr(convert(self), method)(*args, **keywords)
            return getattr(original, method)(self, *args, **keywords)

        return function

    members = {"__new__": new, "__doc__": original.__doc__, "__signature__": inspect.signature(original)}
    if issubclass(original, scipy.interpolate.UnivariateSpline):
        for method in ("derivative", "antiderivative"):
            members[method] = giving_ours("UnivariateSpline", getattr(original, method))
    members.update({method: forwarded(method) for method in ("__call__", *methods)})
    return stand_in(f"interpolate.{name}")(StandIn(name, (original,), members))


def trailing(x: Array, rank: int) -> Array:
    """`x` with axes of length one after its own, up to `rank`."""
    return x.reshape(x.shape + (1,) * (rank - x.ndim))


def nan_at_nan(values: Array, points: Array, degree: int) -> Array:
    """A piece that is constant never reads its point."""
    return values if degree > 0 else np.where(trailing(np.isnan(points), values.ndim), np.nan, values)


def placed(values: Array, count: int, axis: int) -> Array:
    """Values whose first `count` axes are the points', with those put in the place of the data's `axis`."""
    return np.moveaxis(values, range(count), range(axis, axis + count)) if axis else values


def between(integral: Callable[[Array], Array], a: Any, b: Any, start: Array, stop: Array, way: Any) -> Array:
    """A definite integral from an indefinite one, for a function with that `way` past its ends."""

    def up_to(end: Array) -> Array:
        if way == "periodic":
            turns = (end - start) // (stop - start)
            return turns * (integral(stop) - integral(start)) + integral(end - turns * (stop - start))
        return integral(end if way else np.clip(end, np.minimum(start, stop), np.maximum(start, stop)))

    return up_to(in_double(b)) - up_to(in_double(a))


def interval_of(knots: Array, points: Array, first: int, last: int) -> Array:
    """The position of the knot at or before each point, kept between `first` and `last`."""
    return np.clip(np.searchsorted(knots, points, "right") - 1, first, last)


def samples(x: Any, y: Any, axis: int) -> tuple[Array, Array, int]:
    """Increasing points, the values at them along a first axis, and the axis that was."""
    x, y = in_double(x), in_double(y)
    axis = np.lib.array_utils.normalize_axis_index(axis, y.ndim)
    if x.ndim != 1 or len(x) < 2 or len(x) != y.shape[axis]:
        raise ValueError(
            f"x {x.shape} must be a vector of two or more points, one for each of y's {y.shape}."
        )
    check(x[1:] > x[:-1], lambda: ValueError("`x` must be strictly increasing sequence."))
    return x, np.moveaxis(y, axis, 0), axis
