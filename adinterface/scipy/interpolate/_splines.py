"""B-splines, and the interpolators that are made of them: on a line, and on a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from adinterface._core.checks import check
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.indexing import getitem
from adinterface._frontend.array.operands import as_inexact
from adinterface._frontend.functions.sampling import spline_basis
from adinterface._libraries import Array
from adinterface.scipy._registry import Composite, NoRule, implements, override, replaces
from adinterface.scipy._solving import in_double, like
from adinterface.scipy.interpolate._objects import (
    between,
    giving_ours,
    interpolator,
    interval_of,
    nan_at_nan,
    placed,
    samples,
    trailing,
)
from adinterface.scipy.linalg._solving import banded


def combined(c: Array, knots: Sequence[Array], degrees: Sequence[int], points: Sequence[Array]) -> Array:
    """A product of splines, one along each of the first axes of `c`."""
    axes = []
    for t, degree, x in zip(knots, degrees, points, strict=True):
        places = interval_of(t, x, degree, len(t) - degree - 2)
        axes.append([(places + j, w) for j, w in enumerate(spline_basis(t, degree, x, places), -degree)])
    rank, total = points[0].ndim + c.ndim - len(knots), 0.0
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        total = total + trailing(as_inexact(math.prod(weights[1:], start=weights[0])), rank) * getitem(
            c, places
        )
    return total


def fitted(x: Array, y: Array, degree: int) -> tuple[Array, Array]:
    """The knots and the coefficients of the spline through the rows of `y`, with no knot next to an end."""
    size, half = len(x), (degree + 1) // 2
    if size <= degree:
        raise ValueError(f"A spline of degree {degree} needs more than {size} points.")
    if not degree:
        return np.concatenate([x, x[-1:]]), y
    inner = x if degree % 2 else (x[1:] + x[:-1]) / 2
    knots = np.concatenate(
        [*[x[:1]] * (degree + 1), inner[half : len(inner) - half], *[x[-1:]] * (degree + 1)]
    )
    if degree == 1:
        return knots, y
    rows = np.arange(size)
    places = np.clip(rows + half, degree, size - 1)
    columns = places - degree + np.arange(degree + 1)[:, None]
    labels = np.zeros((2 * degree + 1, size), int)
    labels[degree + rows - columns, columns] = np.arange(1, columns.size + 1).reshape(columns.shape)
    bands = np.concatenate([np.zeros(1), *spline_basis(knots, degree, x, places)])[labels].astype(y.dtype)
    return knots, banded(bands, y.reshape(size, -1), upper=degree).reshape(y.shape)


class Spline(Composite):
    """A traced `BSpline`."""

    original = scipy.interpolate.BSpline

    def __init__(self, t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        points, start, stop = in_double(x), self.t[self.k], self.t[len(self.t) - self.k - 1]
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            points = start + (points - start) % (stop - start)
        spline = self.derivative(min(nu, self.k))
        values = combined(spline.c, [spline.t], [spline.k], [points]) * float(nu <= self.k)
        if not extrapolate:
            values = np.where(trailing((points >= start) & (points <= stop), values.ndim), values, math.nan)
        return placed(nan_at_nan(values, points, self.k - nu), points.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Spline:
        if not 0 <= nu <= self.k:
            raise ValueError(
                f"Order of derivative ({nu}) must be between 0 and the spline's degree ({self.k})."
            )
        t, c = self.t, self.c[: len(self.t) - self.k - 1]
        for k in range(self.k, self.k - nu, -1):
            widths = t[k + 1 : -1] - t[1 : -k - 1]
            t, c = t[1:-1], np.diff(c, axis=0) * trailing(k / np.where(widths == 0, math.inf, widths), c.ndim)
        return Spline(t, c, self.k - nu, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Spline:
        t, c = self.t, self.c[: len(self.t) - self.k - 1]
        for k in range(self.k + 1, self.k + nu + 1):
            sums = np.cumsum(c * trailing((t[k:] - t[:-k]) / k, c.ndim), 0)
            t, c = np.concatenate([t[:1], t, t[-1:]]), np.concatenate([np.zeros_like(sums[:1]), sums])
        return Spline(t, c, self.k + nu, self.extrapolate != "periodic" and self.extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        integral = Spline(self.t, self.c, self.k).antiderivative()
        way = self.extrapolate if extrapolate is None else extrapolate
        return between(integral, a, b, self.t[self.k], self.t[-self.k - 1], way)

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k


def _spline(t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> Spline:
    knots, c = in_double(t), in_double(c)
    if knots.ndim != 1 or not 0 <= k < len(knots) - k - 1 <= c.shape[axis]:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    check(knots[1:] >= knots[:-1], lambda: ValueError("Knots must be in a non-decreasing order."))
    return Spline(knots, np.moveaxis(c, axis, 0), int(k), extrapolate, axis % c.ndim)


interpolator("BSpline", _spline, lambda s: Spline(s.t, s.c, s.k, s.extrapolate, s.axis), "integrate")


@implements("interpolate.make_interp_spline")
def _interpolating(x: Any, y: Any, k: int, axis: int) -> Spline:
    x, y, axis = samples(x, y, axis)
    return Spline(*fitted(x, y, k), k, axis=axis)


_make = override("interpolate.make_interp_spline", scipy.interpolate.make_interp_spline)
replaces("interpolate.make_interp_spline")(giving_ours("BSpline", _make))


_DEGREES = {"zero": 0, "linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}
_KINDS = "linear", "nearest", "nearest-up", "previous", "next"


class Line(Composite):
    """A traced `interp1d`."""

    original = scipy.interpolate.interp1d

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: str | int,
        axis: int,
        copy: bool,
        bounds_error: bool | None,
        fill_value: Any,
        assume_sorted: bool,
    ) -> None:
        self.x, self.y, self.axis = in_double(x), as_inexact(y), axis % np.ndim(y)
        if self.x.shape != (self.y.shape[axis],):
            raise ValueError("x and y arrays must be equal in length along interpolation axis.")
        if not assume_sorted:
            order = np.argsort(self.x, stable=True)
            self.x, self.y = self.x[order], np.take(self.y, order, axis)
        self._kind = kind if kind == "linear" else _DEGREES.get(str(kind), kind)
        self._extrapolates = isinstance(fill_value, str)
        if not (self._kind in _KINDS or isinstance(self._kind, int)):
            raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
        if self._extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        self.fill_value, self._rows, self.dtype = fill_value, np.moveaxis(self.y, axis, 0), like(y).dtype
        if isinstance(self._kind, int):
            check(self.x[1:] != self.x[:-1], lambda: ValueError("Expect x to not have duplicates"))
            self._knots, self._rows = fitted(self.x, in_double(self._rows), self._kind)

    def _linear(self, points: Array) -> Array:
        """At a repeated knot SciPy has the first value, or where it can call `np.interp`, the last."""
        x, rows = self.x, self._rows
        takes_last = rows.ndim == 1 and rows.dtype == float and not self._extrapolates
        first, after = np.searchsorted(x, points), np.searchsorted(x, points, "right")
        low = np.clip(np.where(takes_last | (after - first < 2), after, first) - 1, 0, len(x) - 2)
        start, stop = getitem(x, low), getitem(x, low + 1)
        is_last = takes_last & (start == stop)
        share = np.where(is_last, 1, (points - start) / np.where(is_last, 1, stop - start))
        share = trailing(share, share.ndim + rows.ndim - 1)
        return (1 - share) * getitem(rows, low) + share * getitem(rows, low + 1)

    def _inside(self, points: Array) -> Array:
        x, kind, last = self.x, self._kind, len(self.x) - 1
        if isinstance(kind, int):
            return nan_at_nan(combined(self._rows, [self._knots], [kind], [points]), points, kind)
        if kind == "linear":
            return self._linear(points)
        if kind.startswith("nearest"):
            side: Any = "left" if kind == "nearest" else "right"
            return self._rows[np.searchsorted(x[1:] / 2 + x[:-1] / 2, points, side)]
        places = np.searchsorted(x, points) if kind == "next" else np.searchsorted(x, points, "right") - 1
        values = getitem(self._rows, np.clip(places, 0, last))
        return np.where(trailing((places < 0) | (places > last), values.ndim), math.nan, values)

    def __call__(self, x: Any) -> Array:
        values = self._inside(points := in_double(x))
        is_below, is_above = (
            trailing(side, values.ndim) for side in (points < self.x[0], points > self.x[-1])
        )
        if self.bounds_error:
            check(
                ~(is_below | is_above),
                lambda: ValueError("A value in x_new is outside the interpolation range."),
            )
        elif not self._extrapolates:
            fill = self.fill_value
            below, above = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            values = np.where(is_below, in_double(below), np.where(is_above, in_double(above), values))
        return placed(values, points.ndim, self.axis)


def _line(plain: Any) -> Line:
    kind = plain._spline.k if plain._kind == "spline" else plain._kind
    return Line(plain.x, plain.y, kind, plain.axis, True, plain.bounds_error, plain.fill_value, True)


interpolator("interp1d", Line, _line)


class Grid(Composite):
    """A traced `RegularGridInterpolator`."""

    original = scipy.interpolate.RegularGridInterpolator
    spline: Any = None
    """SciPy's own fit, which it finds only to the tolerance of an iteration."""

    def __init__(self, points: Any, values: Any, method: str, bounds_error: bool, fill_value: Any) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self.values, grid = as_inexact(values), [*map(in_double, points)]
        if tuple(x.shape for x in grid) != tuple((size,) for size in self.values.shape[: len(grid)]):
            raise ValueError(f"The point arrays do not go with values of the shape {self.values.shape}.")
        for axis, x in enumerate(grid):
            if len(x) < 2:
                raise NoRule("an axis of one point")
            if x[0] > x[1]:
                grid[axis], self.values = x[::-1], np.flip(self.values, axis)
            check(
                np.diff(grid[axis]) > 0,
                lambda: ValueError("The points must be strictly ascending or descending"),
            )
        self.grid = tuple(grid)

    def _inside(self, points: Sequence[Array], method: str) -> Array:
        if method == "nearest":
            pairs = zip(self.grid, points, strict=True)
            return getitem(self.values, tuple(np.searchsorted((x[1:] + x[:-1]) / 2, at) for x, at in pairs))
        if method not in ("linear", "slinear", "cubic", "quintic"):
            raise unsupported("scipy.interpolate.RegularGridInterpolator", f"method={method!r}")
        if method == self.method and self.spline is not None:
            return combined(self.spline.c, self.spline.t, [*map(int, self.spline.k)], points)
        c, knots = in_double(self.values), list[Array]()
        for axis, x in enumerate(self.grid):
            t, rows = fitted(x, np.moveaxis(c, axis, 0), _DEGREES[method])
            c, knots = np.moveaxis(rows, 0, axis), [*knots, t]
        return combined(c, knots, [_DEGREES[method]] * len(knots), points)

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        count = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            points = [*np.broadcast_arrays(*map(in_double, xi))]
        else:
            whole = in_double(xi[0] if isinstance(xi, tuple) else xi)
            points = [*np.moveaxis(whole.reshape(-1, count) if whole.ndim < 2 else whole, -1, 0)]
        if len(points) != count:
            raise ValueError(
                f"The points xi have dimension {len(points)}, but the grid has dimension {count}."
            )
        values = self._inside(points, method or self.method)
        is_outside = np.any(
            np.stack([(at < x[0]) | (at > x[-1]) for x, at in zip(self.grid, points, strict=True)]), 0
        )
        is_nan = np.any(np.isnan(np.stack(points)), 0)
        if self.bounds_error:
            check(~(is_outside | is_nan), lambda: ValueError("One of the requested xi is out of bounds"))
        elif self.fill_value is not None:
            values = np.where(trailing(is_outside, values.ndim), self.fill_value, values)
        return np.where(trailing(is_nan, values.ndim), math.nan, values)


def _grid(plain: Any) -> Grid:
    grid = Grid(plain.grid, plain.values, plain.method, plain.bounds_error, plain.fill_value)
    grid.spline = getattr(plain, "_spline", None)
    return grid


interpolator("RegularGridInterpolator", Grid, _grid)


@implements("interpolate.interpn")
def interpn(points: Any, values: Any, xi: Any, method: str, bounds_error: bool, fill_value: Any) -> Array:
    return Grid(points, values, method, bounds_error, fill_value)(xi)
