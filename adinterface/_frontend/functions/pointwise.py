"""NumPy's elementwise functions that are not ufuncs: rounding, testing and choosing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.scope import innermost, known
from adinterface._core.traced import TracedArray, form_of, in_form, veiled
from adinterface._frontend.array.axes import pick_along
from adinterface._frontend.array.operands import as_array, as_inexact, fresh, operand, promote, values_of
from adinterface._frontend.array.registry import borrow, computes, implements
from adinterface._frontend.array.views import assign
from adinterface._frontend.functions.rearranging import bounded
from adinterface._libraries import Array, finfo, is_floating
from adinterface._primitives.elementwise import BOOL


@computes(np.round, np.around)
def round(a: Any, decimals: int = 0) -> Array:
    x = as_array(a)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype.kind == "c":
        return p.complex(round(p.real(x), decimals), round(p.imag(x), decimals))
    if not decimals:
        return np.rint(x)
    scale = 10.0 ** abs(decimals)
    return p.cast(np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale, x.dtype)


@implements(np.fix)
def fix(x: Array) -> Array:
    return np.trunc(x)


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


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


def _real_only(value: Any) -> Array:
    x = as_array(value)
    if x.dtype.kind == "c":
        raise TypeError(
            f"This operation is not supported for {x.dtype} values because it would be ambiguous."
        )
    return x


implements(np.isposinf)(lambda x: _real_only(x) == np.inf)
implements(np.isneginf)(lambda x: _real_only(x) == -np.inf)
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)


@implements(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if values_of(np.all(abs(a.imag) < limit), "The dtype of np.real_if_close") else a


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
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    a, b = as_array(a1), as_array(a2)
    return a.shape == b.shape and _all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Array:
    a, b = as_array(a1), as_array(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return fits and _all(a == b)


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


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Array:
    x, conditions = as_array(x), as_array(condlist)
    conditions = p.cast(conditions if conditions.ndim > x.ndim else conditions[None], BOOL)
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(conditions, 0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} functions are expected"
        )
    scope = innermost((x, conditions, *funclist))
    result = np.zeros_like(x if scope is None else scope.adopt(x))
    for mask, piece in zip(masks, funclist, strict=True):
        # Each function sees only its own elements, as in NumPy, so none is evaluated outside its domain.
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **keywords)
    return result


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


borrow(np, "apply_over_axes")
