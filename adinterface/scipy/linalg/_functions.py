"""Functions of matrices. Their derivatives need no eigenvectors, so they hold at repeated eigenvalues."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.linalg

from adinterface import _primitives as p
from adinterface._core.checks import is_preparing
from adinterface._core.reruns import RNGState
from adinterface._frontend.array.operands import fresh
from adinterface._frontend.functions.eigen import eigenvalues
from adinterface._frontend.functions.host_callbacks import Formula, on_stacks
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array, complex_dtype
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy.linalg._operands import operands, square
from adinterface.scipy.linalg._solving import sylvester


def _size(x: Array) -> Array:
    largest = np.max(np.abs(p.stop_gradient(x)), axis=(-2, -1), keepdims=True)
    return np.where(largest == 0, 1, largest)


def _frechet(function: Formula, a: Array, e: Array, **options: Any) -> Array:
    """The derivative of a function at `a` in the direction `e`, which is a corner of its value at a block."""
    a, e = np.broadcast_arrays(a, e)
    # A large direction would make the function scale `a` too far down.
    scale, size = _size(e) / np.minimum(_size(a), 1), a.shape[-1]
    block = np.concatenate(
        [np.concatenate([a, e / scale], -1), np.concatenate([np.zeros_like(a), a], -1)], -2
    )
    return function(block, **options)[..., :size, size:] * scale


def _frechet_in_parts(function: Formula, a: Array, e: Array, **options: Any) -> Array:
    """With a complex direction, rounding would move a real eigenvalue to either side of a branch cut."""
    return _frechet(function, a, e.real, **options) + 1j * _frechet(function, a, e.imag, **options)


def _analytic(name: str, compute: Formula, slope: Formula = _frechet) -> Formula:
    function = on_stacks(
        name,
        compute,
        [2],
        pull=lambda dy, y, a, **options: slope(function, a.mT, dy, **options),
        push=lambda da, y, a, **options: slope(function, a, da, **options),
    )
    return function


def _principal(name: str) -> Formula:
    """SciPy's function of a complex array that may hold real numbers, without its advice on accuracy."""

    def compute(a: Array, **options: Any) -> Array:
        # SciPy estimates norms with NumPy's global stream, which a preparation would take for a draw of `f`.
        with warnings.catch_warnings(), RNGState([np.random] * is_preparing()):
            warnings.simplefilter("ignore")
            return getattr(scipy.linalg, name)(a if a.imag.any() else a.real, **options)

    return compute


_exponential = _analytic("expm", scipy.linalg.expm)
_logarithm = _analytic("logm", _principal("logm"), _frechet_in_parts)
_power = _analytic("fractional_matrix_power", _principal("fractional_matrix_power"), _frechet_in_parts)
_root = on_stacks(
    "sqrtm",
    _principal("sqrtm"),
    [2],
    pull=lambda dy, y, a: sylvester(y.mT, y.mT, dy),
    push=lambda da, y, a: sylvester(y, y, da),
)


def _real_if_it_is(function: Formula, A: Any) -> Array:
    a = square(*operands(A))
    y = function(p.cast(a, complex_dtype(a.dtype)))
    noise = 1000 * np.finfo(a.dtype).eps * _size(y)
    return fresh(y.real) if a.dtype.kind != "c" and not np.any(np.abs(y.imag) > noise) else y


@implements("linalg.expm")
def expm(A: Any) -> Array:
    return _exponential(square(*operands(A, check_finite=False)))


@implements("linalg.expm_frechet")
def expm_frechet(A: Any, E: Any, method: Any, compute_expm: bool, check_finite: bool) -> Any:
    a, e = map(square, operands(A, E, check_finite=check_finite))
    if a.shape != e.shape:
        raise ValueError("expected A and E to be the same shape")
    return (_exponential(a), _frechet(_exponential, a, e)) if compute_expm else _frechet(_exponential, a, e)


@implements("linalg.logm")
def logm(A: Any) -> Array:
    return _real_if_it_is(_logarithm, A)


@implements("linalg.sqrtm")
def sqrtm(A: Any) -> Array:
    if not np.ndim(A):
        raise NoRule("a scalar")
    return _real_if_it_is(_root, A)


@implements("linalg.fractional_matrix_power")
def fractional_matrix_power(A: Any, t: Any) -> Array:
    if is_traced(t):
        return expm(t * logm(A))
    a = square(*operands(A))
    if t == int(t):
        return np.linalg.matrix_power(a, int(t))
    y = _power(p.cast(a, complex_dtype(a.dtype)), t=float(t))
    w = eigenvalues(p.stop_gradient(a))
    return fresh(y.real) if a.dtype.kind != "c" and np.all((w.imag == 0) & (w.real >= 0)) else y


def _odd_and_even(A: Any, unit: complex) -> Arrays:
    """The sine and cosine for a `unit` of `1j`, and the hyperbolic ones for 1."""
    a = square(*operands(A, check_finite=False))
    rising = expm(unit * a)
    if unit == 1j and a.dtype.kind != "c":
        return fresh(rising.imag), fresh(rising.real)
    falling = expm(-unit * a)
    return (rising - falling) / (2 * unit), (rising + falling) / 2


def _trigonometric(suffix: str, unit: complex) -> None:
    implements(f"linalg.sin{suffix}")(lambda A: _odd_and_even(A, unit)[0])
    implements(f"linalg.cos{suffix}")(lambda A: _odd_and_even(A, unit)[1])
    implements(f"linalg.tan{suffix}")(lambda A: np.linalg.solve(*_odd_and_even(A, unit)[::-1]))


_trigonometric("m", 1j)
_trigonometric("hm", 1)
