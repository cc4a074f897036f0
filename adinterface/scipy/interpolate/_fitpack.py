"""FITPACK's splines. Any of them takes traced points, and one that interpolates takes traced data."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.interpolate

from adinterface._compat.scipy import spline_of
from adinterface._core.checks import check
from adinterface._libraries import Array
from adinterface.scipy._registry import Composite, NoRule, implements
from adinterface.scipy._solving import in_double
from adinterface.scipy.interpolate._objects import interpolator, samples
from adinterface.scipy.interpolate._splines import Spline, combined, fitted

_OUTSIDE = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


class Curve(Composite):
    """A traced `UnivariateSpline`."""

    original = scipy.interpolate.UnivariateSpline

    def __init__(self, tck: Any, ext: Any = 0) -> None:
        self._spline, self.ext = Spline(in_double(tck[0]), in_double(tck[1]), int(tck[2])), ext

    def _clipped(self, x: Any) -> Array:
        points, t, k = in_double(x), self._spline.t, self._spline.k
        return np.where(points < t[k], t[k], np.where(points > t[-k - 1], t[-k - 1], points))

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Array:
        way = _OUTSIDE.get(ext := self.ext if ext is None else ext, ext)
        if way not in _OUTSIDE.values():
            raise ValueError(f"Unknown extrapolation mode {ext}.")
        points, inside = in_double(x), self._clipped(x)
        if way == 2:
            check(~(np.abs(points - inside) > 0), lambda: ValueError("Found x value not in the domain"))
        # FITPACK holds the value constant outside, but extrapolates a derivative.
        values = self._spline(inside if way == 3 and not nu else points, nu)
        return np.where(np.abs(points - inside) > 0, 0, values) if way == 1 else values

    def integral(self, a: Any, b: Any) -> Array:
        return self._spline.integrate(self._clipped(a), self._clipped(b))[()]

    def derivative(self, n: int = 1) -> Curve:
        return Curve(self._spline.derivative(n).tck, 1 if _OUTSIDE.get(self.ext, self.ext) == 3 else self.ext)

    def antiderivative(self, n: int = 1) -> Curve:
        return Curve(self._spline.antiderivative(n).tck, self.ext)


def _require_no_smoothing(s: Any) -> None:
    if s is None or s != 0:
        raise NoRule("smoothing, which chooses knots by the data (pass s=0)")


@implements("interpolate.splrep")
def splrep(x: Any, y: Any, k: int, s: Any) -> tuple[Array, Array, int]:
    _require_no_smoothing(s or 0)
    if not 1 <= k <= 5:
        raise TypeError(f"Given degree of the spline (k={k}) is not supported. (1<=k<=5)")
    knots, c = fitted(*samples(x, y, 0)[:2], k)
    return knots, np.pad(c, (0, k + 1)), k


@implements("interpolate.splev")
def splev(x: Any, tck: Any, der: int, ext: int) -> Any:
    t, c, k = tck.tck if hasattr(tck, "tck") else tck
    if isinstance(c, list) and np.ndim(c[0]):  # A curve from splprep.
        return [Curve((t, row, k), ext)(x, der) for row in c]
    return Curve((t, c, k), ext)(x, der)


def _interpolating(x: Any, y: Any, k: int, ext: Any) -> Curve:
    return Curve(splrep(x, y, k, 0), ext)


def _smoothing(x: Any, y: Any, k: int, s: Any, ext: Any) -> Curve:
    _require_no_smoothing(s)
    return _interpolating(x, y, k, ext)


for _name, _build in (
    ("UnivariateSpline", _smoothing),
    ("InterpolatedUnivariateSpline", _interpolating),
    ("LSQUnivariateSpline", None),
):
    interpolator(_name, _build, lambda plain: Curve(spline_of(plain), plain.ext), "integral")


class Surface(Composite):
    """A traced `RectBivariateSpline`."""

    original = scipy.interpolate.RectBivariateSpline

    def __init__(self, tx: Array, ty: Array, c: Array, kx: int, ky: int) -> None:
        self._knots, self.degrees = (tx, ty), (kx, ky)
        self._c = c.reshape(len(tx) - kx - 1, len(ty) - ky - 1)

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
        x, y = in_double(x), in_double(y)
        given = np.broadcast_arrays(*((x.reshape(-1, 1), y.reshape(-1)) if grid else (x, y)))
        c, parts = self._c, []
        for t, k, order, at in zip(self._knots, self.degrees, (dx, dy), given, strict=True):
            spline = Spline(t, c, k).derivative(order)
            c, inside = spline.c.T, np.where(at < t[k], t[k], np.where(at > t[-k - 1], t[-k - 1], at))
            parts.append((spline.t, spline.k, inside))
        return combined(c, *zip(*parts, strict=True))

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Array:
        return self(xi, yi, dx, dy, grid=False)


def _surface(x: Any, y: Any, z: Any, kx: int, ky: int, s: Any) -> Surface:
    _require_no_smoothing(s)
    tx, c = fitted(*samples(x, z, 0)[:2], kx)
    ty, c = fitted(*samples(y, c, 1)[:2], ky)
    return Surface(tx, ty, c.T, kx, ky)


interpolator("RectBivariateSpline", _surface, lambda plain: Surface(*plain.tck, *plain.degrees), "ev")
