"""Piecewise polynomials: cubic splines, and their monotone and Hermite kin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from adinterface._core.checks import check
from adinterface._frontend.array.indexing import getitem
from adinterface._libraries import Array
from adinterface.scipy._registry import Composite, NoRule, implements
from adinterface.scipy._solving import in_double
from adinterface.scipy.interpolate._objects import (
    between,
    interpolator,
    interval_of,
    nan_at_nan,
    placed,
    samples,
    trailing,
)
from adinterface.scipy.linalg._solving import banded


class Pieces(Composite):
    """A traced `PPoly`. `c[k, i]` multiplies a power of the distance from `x[i]`, the highest first."""

    original = scipy.interpolate.PPoly

    def __init__(self, c: Array, x: Array, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = True if extrapolate is None else extrapolate

    def _horner(self, places: Any, offsets: Array) -> Array:
        offsets, total = trailing(offsets, offsets.ndim + self.c.ndim - 2), getitem(self.c[0], places)
        for row in self.c[1:]:
            total = total * offsets + getitem(row, places)
        return total

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        points, knots = in_double(x), self.x
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            points = knots[0] + (points - knots[0]) % (knots[-1] - knots[0])
        sign = np.sign(knots[-1] - knots[0])
        places = interval_of(sign * knots, sign * points, 0, len(knots) - 2)
        values = self.derivative(nu)._horner(places, points - getitem(knots, places))
        if not extrapolate:
            is_inside = (sign * points >= sign * knots[0]) & (sign * points <= sign * knots[-1])
            values = np.where(trailing(is_inside, values.ndim), values, math.nan)
        return placed(nan_at_nan(values, points, len(self.c) - 1 - nu), points.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Pieces:
        if nu < 0:
            return self.antiderivative(-nu)
        c = self.c
        for _ in range(nu):
            c = c[:-1] * trailing(np.arange(len(c) - 1, 0, -1), c.ndim) if len(c) > 1 else np.zeros_like(c)
        return Pieces(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Pieces:
        if nu <= 0:
            return self.derivative(-nu)
        raised, widths = self.c / trailing(np.arange(len(self.c), 0, -1), self.c.ndim), np.diff(self.x)
        areas = Pieces(raised, self.x, None, 0)._horner(slice(None), widths) * trailing(
            widths, raised.ndim - 1
        )
        starts = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return Pieces(np.concatenate([raised, starts[None]]), self.x, extrapolate, self.axis).antiderivative(
            nu - 1
        )

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        way = self.extrapolate if extrapolate is None else extrapolate
        integral = Pieces(self.c, self.x, bool(way), 0).antiderivative()
        return between(integral, a, b, self.x[0], self.x[-1], way or True)


def _ppoly(c: Any, x: Any, extrapolate: Any, axis: int) -> Pieces:
    c, x = np.moveaxis(in_double(c), (axis, axis + 1), (0, 1)), in_double(x)
    if x.shape != (c.shape[1] + 1,):
        raise ValueError("number of coefficients != len(x)-1")
    return Pieces(c, x, extrapolate, axis)


def _secants(x: Array, y: Array) -> tuple[Array, Array]:
    widths = trailing(np.diff(x), y.ndim)
    return widths, np.diff(y, axis=0) / widths


def _through(x: Array, y: Array, slopes: Array, extrapolate: Any, axis: int) -> Pieces:
    check(np.isfinite(y), lambda: ValueError("`y` must contain only finite values."))
    h, m = _secants(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * m) / h
    return Pieces(
        np.stack([bend / h, (m - slopes[:-1]) / h - bend, slopes[:-1], y[:-1]]), x, extrapolate, axis
    )


def _hermite(x: Any, y: Any, dydx: Any, axis: int, extrapolate: Any) -> Pieces:
    if np.shape(y) != np.shape(dydx):
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    x, y, axis = samples(x, y, axis)
    return _through(x, y, np.moveaxis(in_double(dydx), axis, 0), extrapolate, axis)


def _monotone_end(h: Array, m: Array) -> Array:
    slope = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
    overshoots = (np.sign(m[0]) != np.sign(m[1])) & (np.abs(slope) > 3 * np.abs(m[0]))
    return np.where(np.sign(slope) != np.sign(m[0]), 0, np.where(overshoots, 3 * m[0], slope))[None]


def _pchip(x: Any, y: Any, axis: int, extrapolate: Any) -> Pieces:
    x, y, axis = samples(x, y, axis)
    if y.dtype.kind == "c":
        raise NoRule("complex numbers")
    h, m = _secants(x, y)
    if len(m) == 1:
        return _through(x, y, np.concatenate([m, m]), extrapolate, axis)
    is_monotone = np.sign(m[1:]) * np.sign(m[:-1]) > 0
    before, after = np.where(is_monotone, m[:-1], 1), np.where(is_monotone, m[1:], 1)
    inner = 3 * (h[1:] + h[:-1]) / ((2 * h[1:] + h[:-1]) / before + (h[1:] + 2 * h[:-1]) / after)
    slopes = [_monotone_end(h, m), np.where(is_monotone, inner, 0), _monotone_end(h[::-1], m[::-1])]
    return _through(x, y, np.concatenate(slopes), extrapolate, axis)


def _akima(x: Any, y: Any, axis: int, method: str, extrapolate: Any) -> Pieces:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    x, y, axis = samples(x, y, axis)
    m = _secants(x, y)[1]
    m = np.concatenate([m] * 5) if len(m) == 1 else _continued(_continued(m))
    weights = np.abs(np.diff(m, axis=0)) + (np.abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    total = weights[2:] + weights[:-2]
    is_defined = total > 1e-9 * np.max(total)
    mean = m[1:-2] + weights[:-2] / np.where(is_defined, total, 1) * (m[2:-1] - m[1:-2])
    return _through(x, y, np.where(is_defined, mean, (m[3:] + m[:-3]) / 2), extrapolate or False, axis)


def _continued(m: Array) -> Array:
    return np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])


def _end_equation(condition: Any, h: Array, m: Array, outward: int, is_parabola: bool) -> tuple[Array, ...]:
    """The factors of the slopes at an end and at its neighbour, and their sum. `h` and `m` start there."""
    if isinstance(condition, str):
        if condition == "not-a-knot":
            if len(h) == 1:
                return 1.0, 0.0, m[0]
            if is_parabola:
                return 1.0, 1.0, 2 * m[0]
            both = h[0] + h[1]
            return h[1], both, ((h[0] + 2 * both) * h[1] * m[0] + h[0] ** 2 * m[1]) / both
        if condition not in ("clamped", "natural"):
            raise ValueError(f"bc_type={condition} is not allowed.")
        condition = 1 if condition == "clamped" else 2, np.zeros(m.shape[1:])
    order, value = condition[0], in_double(condition[1])
    if order not in (1, 2) or value.shape != m.shape[1:]:
        raise ValueError(f"A boundary condition is an order, 1 or 2, and a value of the shape {m.shape[1:]}.")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * m[0] + outward * value * h[0] / 2)


def _smooth_slopes(h: Array, m: Array, first: Sequence[Array], last: Sequence[Array]) -> Array:
    """The slopes at the knots that leave no jump in the curvature, given the equation of each end."""
    wide = trailing(h, m.ndim)
    rows = [0.0, first[1], h[:-1]], [first[0], 2 * (h[:-1] + h[1:]), last[0]], [h[1:], last[1], 0.0]
    totals = np.concatenate([first[2][None], 3 * (wide[1:] * m[:-1] + wide[:-1] * m[1:]), last[2][None]])
    bands = np.stack([np.hstack(row) for row in rows]).astype(totals.dtype)
    return banded(bands, totals.reshape(len(totals), -1), upper=1).reshape(totals.shape)


def _periodic_slopes(h: Array, m: Array) -> Array:
    """Those of the spline with level ends, plus a multiple of those that slopes of 1 there give to zeros."""
    columns = np.pad(m.reshape(len(m), -1), [(0, 0), (0, 1)])
    end = 1.0, 0.0, np.append(np.zeros(columns.shape[1] - 1), 1.0)
    slopes = _smooth_slopes(h, columns, end, end)
    # The multiple is that for which the curvature has no jump where the ends meet.
    jumps = h[[-1, 0]] @ (slopes[[1, -2]] + 2 * end[2] - 3 * columns[[0, -1]])
    return (slopes[:, :-1] - slopes[:, -1:] * (jumps[:-1] / jumps[-1])).reshape(-1, *m.shape[1:])


def _cubic(x: Any, y: Any, axis: int, bc_type: Any, extrapolate: Any) -> Pieces:
    x, y, axis = samples(x, y, axis)
    h, m = np.diff(x), _secants(x, y)[1]
    if isinstance(bc_type, str) and bc_type == "periodic":
        is_closed = np.isclose(y[0], y[-1], rtol=1e-15, atol=1e-15)
        check(
            is_closed, lambda: ValueError("The first and last `y` must be identical when bc_type='periodic'.")
        )
        return _through(
            x, y, _periodic_slopes(h, m), "periodic" if extrapolate is None else extrapolate, axis
        )
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_parabola = len(x) == 3 and all(isinstance(end, str) and end == "not-a-knot" for end in ends)
    first = _end_equation(ends[0], h, m, -1, is_parabola)
    last = _end_equation(ends[1], h[::-1], m[::-1], 1, is_parabola)
    return _through(x, y, _smooth_slopes(h, m, first, last), extrapolate, axis)


def _converted(plain: Any) -> Pieces:
    return Pieces(plain.c, plain.x, plain.extrapolate, plain.axis)


interpolator("PPoly", _ppoly, _converted, "integrate")
interpolator("Akima1DInterpolator", _akima, _converted, "integrate")
interpolator("CubicHermiteSpline", _hermite, _converted, "integrate")
interpolator("PchipInterpolator", _pchip, _converted, "integrate")
interpolator("CubicSpline", _cubic, _converted, "integrate")


@implements("interpolate.pchip_interpolate")
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any, axis: int) -> Any:
    pieces = _pchip(xi, yi, axis, None)
    return [pieces(x, nu) for nu in der] if np.ndim(der) else pieces(x, der)
