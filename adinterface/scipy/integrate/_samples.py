"""Integrals of samples, which are sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate
import scipy.special

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array, lowered
from adinterface._libraries import Array, DType, real_dtype
from adinterface.scipy._overrides.borrowing import borrow
from adinterface.scipy._registry import implements

borrow("integrate", "cumulative_trapezoid trapezoid")


def _over(a: Array, b: Array) -> Array:
    """The quotient, or 0 where two samples coincide."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _simpson_dtype(y: Array, x: Array | None, dx: Any) -> DType:
    """SciPy's, from a few samples. It depends on the release, and on whether their number is odd."""
    count = y.shape[-1]
    shape = (*[1] * (y.ndim - 1), min(count, 4 - count % 2))
    points = None if x is None else np.ones(shape[-1], x.dtype)
    step = lowered(dx, lambda traced: np.ones((), traced.dtype))
    return np.result_type(scipy.integrate.simpson(np.ones(shape, y.dtype), points, dx=step))


@implements("integrate.simpson")
def simpson(y: Any, x: Any, dx: Any, axis: int) -> Array:
    y, x = np.moveaxis(as_array(y), axis, -1), None if x is None else as_array(x)
    y = p.cast(y, _simpson_dtype(y, x, dx))
    count = y.shape[-1]
    if x is None:
        widths = dx * np.ones(max(count - 1, 0))
    elif x.ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    elif (x := x if x.ndim == 1 else np.moveaxis(x, axis, -1)).shape[-1] != count:
        raise ValueError("If given, length of x along axis must be the same as y.")
    else:
        widths = np.diff(x)
    widths = p.cast(widths, y.dtype if widths.dtype.kind == "c" else real_dtype(y.dtype))
    if count == 2:
        return widths[..., 0] * np.sum(y, axis=-1) / 2
    end = count - 2 + count % 2
    a, b = widths[..., : end - 1 : 2], widths[..., 1:end:2]
    left, middle, right = (y[..., start : end + start - 1 : 2] for start in range(3))
    heights = left * (2 - _over(b, a)) + middle * _over((a + b) ** 2, a * b) + right * (2 - _over(a, b))
    total = np.sum((a + b) / 6 * heights, axis=-1)
    if count % 2:
        return total
    # The interval left over takes the parabola through the last three samples.
    a, b = widths[..., -2], widths[..., -1]
    weights = _over(2 * b * b + 3 * a * b, a + b), _over(b * b + 3 * a * b, a), -_over(b**3, a * (a + b))
    return total + sum(weight * y[..., -1 - i] for i, weight in enumerate(weights)) / 6


@implements("integrate.fixed_quad", always=True)
def fixed_quad(func: Callable[..., Any], a: Any, b: Any, args: Any = (), n: int = 5) -> tuple[Array, None]:
    nodes, weights = scipy.special.roots_legendre(n)
    is_finite = ~(np.isinf(a) | np.isinf(b))
    check(is_finite, lambda: ValueError("Gaussian quadrature is only available for finite limits."))
    return (b - a) / 2 * np.sum(weights * as_array(func((b - a) * (nodes + 1) / 2 + a, *args)), axis=-1), None
