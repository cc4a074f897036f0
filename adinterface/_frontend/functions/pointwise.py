"""NumPy's elementwise functions that are not ufuncs: rounding, testing, choosing, and `numpy.emath`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.scope import current, innermost, known
from adinterface._core.traced import TracedArray, form_of, in_form, veiled
from adinterface._frontend.array.axes import pick_along
from adinterface._frontend.array.operands import as_array, as_inexact, fresh, operand, promote
from adinterface._frontend.array.registry import borrow, computes, implements
from adinterface._frontend.array.views import assign
from adinterface._frontend.functions.creation import as_real
from adinterface._frontend.functions.rearranging import bounded
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array, finfo, is_floating
from adinterface._primitives.elementwise import BOOL


@computes(np.round, np.around)
def round(a: Array, decimals: int = 0) -> Array:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if a.dtype.kind == "c":
        return p.complex(round(p.real(a), decimals), round(p.imag(a), decimals))
    if not decimals:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return p.cast(np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale, a.dtype)


@implements(np.fix)
def fix(x: Array) -> Array:
    return np.trunc(x)


@computes(np.sinc)
def sinc(x: Array) -> Array:
    y = math.pi * as_inexact(x)
    # The quotient's derivatives cancel near zero, where the series has none of that trouble.
    is_small = abs(y) < 0.25
    far, square = np.where(is_small, 1, y), np.square(np.where(is_small, y, 0))
    series: Array = 1
    for n in range(12, 0, -2):
        series = 1 - square / (n * (n + 1)) * series
    return np.where(is_small, series, np.sin(far) / far)


@implements(np.nan_to_num)
def nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if x.dtype.kind == "c":
        result = p.complex(*(nan_to_num(part, True, nan, posinf, neginf) for part in (p.real(x), p.imag(x))))
    elif is_floating(x.dtype):
        most = finfo(x.dtype).max
        result = np.where(x == np.inf, most if posinf is None else posinf, np.where(np.isnan(x), nan, x))
        result = p.cast(np.where(x == -np.inf, -most if neginf is None else neginf, result), x.dtype)
    else:
        result = x
    if copy or form_of(x) != "array":
        return fresh(result)
    assign(x, result)
    return x


implements(np.isposinf)(lambda x: as_real(as_array(x), "np.isposinf") == np.inf)
implements(np.isneginf)(lambda x: as_real(as_array(x), "np.isneginf") == -np.inf)
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)


@computes(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    x, y = operand(a), operand(b) * 1.0
    finite = np.isfinite(y)
    safe = np.where(finite, y, 0) if hasattr(y, "dtype") else y
    close = ((abs(x - safe) <= operand(atol) + operand(rtol) * abs(safe)) & finite) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def _all(flags: Array) -> Array:
    """`bool(np.all(flags))`, which is a traced number if the values are not known."""
    holds: Array = np.all(flags)
    if type(holds) is not TracedArray:
        return bool(holds)
    return veiled(in_form(holds, "number")) if known(holds) is None else bool(holds)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    return a1.shape == a2.shape and _all((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Array:
    fits = all(m == n or 1 in (m, n) for m, n in zip(a1.shape[::-1], a2.shape[::-1], strict=False))
    return fits and _all(a1 == a2)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    *choices, result = promote(*choicelist, default)
    for i in reversed(range(len(choices))):
        condition = as_array(condlist[i])
        if condition.dtype != BOOL:
            raise TypeError(f"invalid entry {i} in condlist: should be boolean ndarray")
        result = np.where(condition, choices[i], result)
    return result


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    index, *options = np.broadcast_arrays(as_array(a), *promote(*choices))
    if mode == "raise":
        check((index >= 0) & (index < len(options)), lambda: ValueError("invalid entry in choice array"))
    index = bounded(index, len(options), "clip" if mode == "raise" else mode)
    return p.reshape(pick_along(np.stack(options), index[None], 0), shape=index.shape)


def _traced_zeros(x: Array) -> Array:
    """The result of `np.piecewise`, which must take traced pieces even where `x` is plain."""
    scope = innermost((x,)) or current()
    return np.zeros_like(x if scope is None else scope.adopt(x))


borrow(np, "piecewise", asarray=lambda masks, dtype: p.cast(as_array(masks), BOOL), zeros_like=_traced_zeros)


@computes(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **keywords: Any) -> Array:
    rows = np.moveaxis(arr, axis, -1)
    outer, axis = rows.shape[:-1], axis % arr.ndim
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [as_array(func1d(rows[index], *args, **keywords)) for index in np.ndindex(outer)]
    first = results[0]
    whole = np.stack(results, dtype=first.dtype, casting="unsafe").reshape(outer + first.shape)
    return np.moveaxis(whole, range(len(outer), whole.ndim), range(axis, axis + first.ndim))


def _widened(x: Any, is_outside: Callable[[Array], Array] = lambda x: x < 0) -> Array:
    """The argument of a function of `numpy.emath`, made complex if an element is outside the real domain."""
    array = as_array(x)
    if array.dtype.kind != "c" and np.any(is_outside(array)):
        return array.astype(np.complex64 if array.dtype.char in "fbBhH" else np.complex128)
    return array


def _extend(name: str, is_outside: Callable[[Array], Array]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_widened(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extend(_name, lambda x: x < 0)
_extend("arctanh", lambda x: abs(x) > 1)


def _arc(name: str, way: int) -> None:
    def function(x: Any) -> Array:
        real, wide = as_array(x), _widened(x, lambda x: abs(x) > 1)
        if wide.dtype == real.dtype:
            return getattr(np, name)(real)
        # A real argument moves along the cut, where the complex slope has two signs.
        is_outside = abs(real) > 1
        inside = getattr(np, name)(np.where(is_outside, np.sign(real), real))
        across = np.where(is_outside, np.arccosh(np.where(is_outside, abs(real), 2)), 0)
        return (inside + way * 1j * across).astype(wide.dtype)

    implements(getattr(np.emath, name))(function)


_arc("arcsin", 1)
_arc("arccos", -1)


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Array:
    return np.log(_widened(x)) / np.log(_widened(n))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Array:
    exponent = as_array(p)
    if exponent.dtype.kind == "i" and np.any(exponent < 0):
        exponent = exponent * 1.0
    return np.power(_widened(x), exponent)


@implements(np.i0)
def i0(x: Array) -> Array:
    x = as_inexact(as_real(x, "np.i0"))
    return p.cast(S.i0(x), x.dtype)


borrow(np, "angle apply_over_axes real_if_close")
