"""Linear algebra and Fourier transforms where CuPy's differ from what the primitives promise.

CuPy reports a failed factorisation only by waiting for the GPU, and otherwise returns arbitrary numbers.
So a result is checked against its definition, on the GPU, and is NaN if it does not fit.
"""

from __future__ import annotations

import math

import cupy
import numpy as np

from adinterface.extend import Array

_MATRIX = -2, -1


def _fits(residual: Array, scale: Array) -> Array:
    # The rounding errors of a sound factorisation are far below this, whatever the matrix's condition.
    limits = np.finfo(scale.dtype)
    return cupy.abs(residual) <= float(limits.eps) ** (1 / 3) * scale + limits.tiny


def _or_nan(valid: Array, result: Array) -> Array:
    return cupy.where(valid, result, result.dtype.type(math.nan))


def _adjoint(a: Array) -> Array:
    return a.swapaxes(-2, -1).conj()


def _diagonal(a: Array) -> Array:
    return a.diagonal(0, -2, -1)


def solve(a: Array, b: Array) -> Array:
    x = cupy.linalg.solve(a, b)
    norm = cupy.abs(a).sum(axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    scale = norm * cupy.abs(x).max(axis=-2, keepdims=True)
    return _or_nan(_fits(cupy.matmul(a, x) - b, scale).all(axis=-2, keepdims=True), x)


def cholesky(a: Array) -> Array:
    factor = cupy.linalg.cholesky(a)
    roots = cupy.sqrt(_diagonal(a).real)
    fits = _fits(cupy.matmul(factor, _adjoint(factor)) - a, roots[..., :, None] * roots[..., None, :])
    is_positive = _diagonal(factor).real[..., None] > 0
    return _or_nan((fits & is_positive).all(axis=_MATRIX, keepdims=True), factor)


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    import cupyx.scipy.linalg  # Loads cuBLAS.

    is_regular = (_diagonal(a) != 0).all(axis=-1, keepdims=True)[..., None]
    return _or_nan(is_regular, cupyx.scipy.linalg.solve_triangular(a, b, lower=lower))


def pinv(a: Array, rtol: float) -> Array:
    """CuPy's own has no `rtol`, and writes through a boolean mask."""
    u, s, vh = cupy.linalg.svd(a, full_matrices=False)
    inverses = cupy.where(s > float(rtol) * s[..., :1], 1 / s, s.dtype.type(0))
    return cupy.matmul(_adjoint(vh) * inverses[..., None, :], _adjoint(u))


def rfft(x: Array, axis: int, norm: str) -> Array:
    """cuFFT wants real input aligned as a complex number is, and CuPy does not copy a program's views."""
    return cupy.fft.rfft(x.copy() if x.data.ptr % (2 * x.itemsize) else x, axis=axis, norm=norm)


def irfft(x: Array, n: int, axis: int, norm: str) -> Array:
    """NumPy ignores the imaginary parts that a real signal cannot have; cuFFT's result is then undefined."""
    x = x.copy()
    imaginary = x.imag.swapaxes(axis, -1)
    imaginary[..., 0] = 0
    if n % 2 == 0:
        imaginary[..., n // 2] = 0
    return cupy.fft.irfft(x, n=n, axis=axis, norm=norm)
