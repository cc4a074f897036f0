"""Convolution and correlation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._frontend.array.operands import promote
from adinterface._frontend.functions.sampling import correlated, margins
from adinterface._libraries import Array
from adinterface.scipy._overrides.borrowing import borrowed
from adinterface.scipy._registry import implements
from adinterface.scipy.ndimage._filtering import padded

_MOST_DIRECT_TAPS = 256
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric"}


def _pair(in1: Any, in2: Any, mode: str) -> list[Array]:
    """The two arrays, the larger first if only whole overlaps are wanted."""
    a, b = promote(in1, in2, weak=False)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    gaps = [size - width for size, width in zip(a.shape, b.shape, strict=True)]
    if mode == "valid" and min(gaps, default=0) < 0:
        if max(gaps) > 0:
            raise ValueError(
                "For 'valid' mode, one must be at least as large as the other in every dimension"
            )
        return [b, a]
    return [a, b]


_fftconvolve = implements("signal.oaconvolve")(functools.partial(borrowed, "signal.fftconvolve"))


@implements("signal.convolve")
def convolve(in1: Any, in2: Any, mode: str, method: str) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    a, b = _pair(in1, in2, mode)
    if not a.ndim:
        return a * b
    is_long = min(a.size, b.size) > _MOST_DIRECT_TAPS
    if a.dtype.kind in "fc" and (method == "fft" or (method == "auto" and is_long)):
        return _fftconvolve(a, b, mode)
    a, b = (b, a) if mode == "full" and b.size > a.size else (a, b)
    return correlated(np.pad(a, [margins(width, mode) for width in b.shape]), np.flip(b))


@implements("signal.correlate")
def correlate(in1: Any, in2: Any, mode: str, method: str) -> Array:
    a, b = promote(in1, in2, weak=False)
    return convolve(a, np.conj(np.flip(b)), mode, method)


def _in_plane(a: Array, b: Array, widths: Sequence[tuple[int, int]], boundary: str, fill: Any) -> Array:
    if a.ndim != 2:
        raise ValueError("The inputs must both be 2-D arrays")
    if boundary not in (*_BOUNDARIES, "symmetric"):
        raise ValueError(
            "Acceptable boundary flags are 'fill', 'circular' (or 'wrap'), and 'symmetric' (or 'symm')."
        )
    return correlated(padded(a, widths, _BOUNDARIES.get(boundary, boundary), fill), np.flip(b))


@implements("signal.convolve2d")
def convolve2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Array:
    a, b = _pair(in1, in2, mode)
    return _in_plane(a, b, [margins(width, mode) for width in b.shape], boundary, fillvalue)


@implements("signal.correlate2d")
def correlate2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Array:
    a, b = promote(in1, in2, weak=False)
    a, b = _pair(a, np.conj(np.flip(b)), mode)
    return _in_plane(a, b, [margins(width, mode)[::-1] for width in b.shape], boundary, fillvalue)
