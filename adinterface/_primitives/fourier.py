"""Discrete Fourier transforms and their rules.

Axes are negative, so that leading axes are a batch. `norm` is "backward", "ortho" or "forward".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._ir import rules
from adinterface._ir.primitive import Primitive, define, rule, same_spec
from adinterface._libraries import Array, DType, Shape, Spec, complex_dtype, real_dtype
from adinterface._primitives.elementwise import conj

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The `norm` under which the inverse transform scales as the direct one did, and the other way round."""


def _transform(name: str, abstract: Callable[..., Any], compute: Callable[..., Array]) -> Primitive:
    def standard(xp: Any) -> Any:
        return (lambda x, **params: compute(xp.fft, x, **params)) if hasattr(xp, "fft") else None

    def numpy(x: Array, **params: Any) -> Array:
        import scipy.fft  # Faster than NumPy's over several axes.

        return compute(scipy.fft, x, **params)

    return define(
        name, abstract, standard=standard, numpy=numpy, linear=True, batches=True, depends=rules.mixing
    )


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[len(shape) + axis + 1 :])


def _half_spectrum(x: Spec, axis: int, norm: str) -> tuple[Shape, DType]:
    return _resized(x.shape, axis, x.shape[axis] // 2 + 1), complex_dtype(x.dtype)


fft = _transform(
    "fft",
    same_spec,
    lambda module, x, axes, inverse, norm: (module.ifftn if inverse else module.fftn)(
        x, axes=axes, norm=norm
    ),
)
"""The transform of complex `x` over one to three distinct axes."""

rfft = _transform("rfft", _half_spectrum, lambda module, x, axis, norm: module.rfft(x, axis=axis, norm=norm))
"""The transform of real `x`, without its negative frequencies."""

irfft = _transform(
    "irfft",
    lambda x, n, axis, norm: (_resized(x.shape, axis, n), real_dtype(x.dtype)),
    lambda module, x, n, axis, norm: module.irfft(x, n=n, axis=axis, norm=norm),
)
"""The `n` real numbers that have the `n // 2 + 1` frequencies of `x`."""


def _multiplicity(signal: Spec, axis: int) -> Array:
    """How many frequencies of a real signal each entry of its half spectrum stands for."""
    n = signal.shape[axis]
    counts = np.ones(n // 2 + 1, signal.dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *(1,) * (-axis - 1))


@rule(fft)
def _(dy: Array, y: Spec, x: Spec, **params: Any) -> Array:
    return fft(dy, **params)


@rule(rfft)
def _(dy: Array, y: Spec, x: Spec, *, axis: int, norm: str) -> Array:
    return irfft(
        conj(dy) * (1 / _multiplicity(x, axis)), n=x.shape[axis], axis=axis, norm=OPPOSITE_NORM[norm]
    )


@rule(irfft)
def _(dy: Array, y: Spec, x: Spec, *, n: int, axis: int, norm: str) -> Array:
    return conj(rfft(dy, axis=axis, norm=OPPOSITE_NORM[norm])) * _multiplicity(y, axis)
