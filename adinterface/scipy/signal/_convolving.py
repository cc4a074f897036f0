"""Convolution and correlation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft

from adinterface._frontend.array.operands import as_inexact, promote
from adinterface._libraries import Array
from adinterface.scipy._registry import implements
from adinterface.scipy._sliding import correlated, padded

_MOST_DIRECT_TAPS = 256
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric"}


def _pair(in1: Any, in2: Any, mode: str, axes: Sequence[int] | None = None) -> list[Array]:
    """The two arrays, the larger first if only whole overlaps are wanted."""
    a, b = promote(in1, in2, weak=False)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    gaps = [a.shape[axis] - b.shape[axis] for axis in (range(a.ndim) if axes is None else axes)]
    if mode == "valid" and min(gaps, default=0) < 0:
        if max(gaps) > 0:
            raise ValueError(
                "For 'valid' mode, one must be at least as large as the other in every dimension"
            )
        return [b, a]
    return [a, b]


def _margins(width: int, mode: str) -> tuple[int, int]:
    return {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}[mode]


@implements("signal.fftconvolve", "signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    a, b = _pair(as_inexact(in1), as_inexact(in2), mode, ())
    chosen = range(a.ndim) if axes is None else [axis % a.ndim for axis in np.atleast_1d(axes).tolist()]
    # Along an axis of length one, a convolution is a product that broadcasts.
    axes = [axis for axis in chosen if a.shape[axis] > 1 and b.shape[axis] > 1]
    a, b = _pair(a, b, mode, axes)
    sizes = [a.shape[axis] + b.shape[axis] - 1 for axis in axes]
    if axes:
        lengths = [scipy.fft.next_fast_len(size, real=True) for size in sizes]
        forward, back = (np.fft.fftn, np.fft.ifftn) if a.dtype.kind == "c" else (np.fft.rfftn, np.fft.irfftn)
        full = back(forward(a, lengths, axes) * forward(b, lengths, axes), lengths, axes)
    else:
        full = a * b
    kept = []
    for axis in range(a.ndim):
        size = sizes[axes.index(axis)] if axis in axes else full.shape[axis]
        valid = a.shape[axis] - b.shape[axis] + 1 if axis in axes else size
        count = {"full": size, "same": a.shape[axis], "valid": valid}[mode]
        kept.append(slice((size - count) // 2, (size - count) // 2 + count))
    return full[tuple(kept)].copy()


@implements("signal.convolve")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    a, b = _pair(in1, in2, mode)
    if not a.ndim:
        return a * b
    is_long = min(a.size, b.size) > _MOST_DIRECT_TAPS
    if a.dtype.kind in "fc" and (method == "fft" or (method == "auto" and is_long)):
        return fftconvolve(a, b, mode)
    a, b = (b, a) if mode == "full" and b.size > a.size else (a, b)
    return correlated(np.pad(a, [_margins(width, mode) for width in b.shape]), np.flip(b))


@implements("signal.correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    a, b = promote(in1, in2, weak=False)
    return convolve(a, np.conj(np.flip(b)), mode, method)


def _in_plane(a: Array, b: Array, margins: Sequence[tuple[int, int]], boundary: str, fill: Any) -> Array:
    if a.ndim != 2:
        raise ValueError("The inputs must both be 2-D arrays")
    if boundary not in (*_BOUNDARIES, "symmetric"):
        raise ValueError(
            "Acceptable boundary flags are 'fill', 'circular' (or 'wrap'), and 'symmetric' (or 'symm')."
        )
    return correlated(padded(a, margins, _BOUNDARIES.get(boundary, boundary), fill), np.flip(b))


@implements("signal.convolve2d")
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    a, b = _pair(in1, in2, mode)
    return _in_plane(a, b, [_margins(width, mode) for width in b.shape], boundary, fillvalue)


@implements("signal.correlate2d")
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    a, b = promote(in1, in2, weak=False)
    a, b = _pair(a, np.conj(np.flip(b)), mode)
    return _in_plane(a, b, [_margins(width, mode)[::-1] for width in b.shape], boundary, fillvalue)
