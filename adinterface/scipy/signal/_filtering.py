"""Recursive filters, and other linear maps of a signal."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.signal

from adinterface._core.checks import check, decide
from adinterface._frontend.array.axes import along, to_length
from adinterface._frontend.array.operands import as_array, as_inexact, promote
from adinterface._frontend.functions.polynomials import trimmed
from adinterface._frontend.functions.sampling import correlated
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._libraries import Array, Spec
from adinterface.scipy._overrides.borrowing import borrowed
from adinterface.scipy._registry import NoRule, implements, is_traced


def _lagged(g: Array, x: Array, count: int) -> Array:
    """The sum of `g[n] * x[n - k]`, for each lag `k` below `count`."""
    late = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(count - 1, 0)])
    taps = to_length(g, late.shape[-1]).reshape(-1)[: late.size - count + 1]
    return correlated(late.reshape(-1), taps)[::-1]


def _pull(cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Any) -> Derivatives:
    assert cotangents[0] is not None
    (b, a, x), backwards = args, np.flip(cotangents[0], -1)
    g = np.flip(_filtered(np.ones(1, a.dtype), a, backwards), -1) if min(wanted) < 2 else None
    parts = (
        lambda: _lagged(g, x, len(b)),
        lambda: -_lagged(g, results[0], len(a)),
        lambda: np.flip(_filtered(b, a, backwards), -1),
    )
    return [parts[i]() for i in wanted]


def _push(tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
    (db, da, dx), (b, a, x) = tangents, args
    pairs = (db, x), (None if da is None else -da, results[0]), (b, dx)
    terms = [_filtered(top, a, signal) for top, signal in pairs if top is not None and signal is not None]
    return [sum(terms[1:], terms[0])]


def _compute(b: Array, a: Array, x: Array) -> Arrays:
    return [scipy.signal.lfilter(b, a, x) if a[0] and x.size else np.full_like(x, np.nan)]


@functools.lru_cache(64)
def _routine(spec: Spec) -> HostCallback:
    return HostCallback(
        "lfilter",
        [spec],
        _compute,
        _pull,
        _push,
        lambda args, flags: None if any(flags[:2]) else [_filtered(*args)],
    )


def _filtered(b: Array, a: Array, x: Array) -> Array:
    """`lfilter` from rest, along the last axis: as power series, `b * x / a`."""
    return callback(b, a, x, host=_routine(Spec(x.shape, x.dtype)))[0]


def _coefficients(b: Any, a: Any, *others: Any) -> list[Array]:
    b, a, *rest = promote(*map(as_inexact, (b, a, *others)), weak=False)
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("The coefficients b and a must be vectors that are not empty.")
    check(a[0] != 0, lambda: ValueError("The first coefficient of a must not be zero."))
    return [b, a, *rest]


@implements("signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: int, zi: Any) -> Any:
    if zi is None:
        b, a, x = _coefficients(b, a, x)
        return np.moveaxis(_filtered(b, a, np.moveaxis(x, axis, -1)), -1, axis)
    b, a, x, state = _coefficients(b, a, x, zi)
    order, length = max(len(a), len(b)) - 1, x.shape[axis]
    if state.ndim != x.ndim or state.shape[axis] != order:
        raise ValueError(
            f"Unexpected shape for zi: {state.shape}, for a filter of order {order} and x {x.shape}."
        )
    x, state = np.moveaxis(x, axis, -1), np.moveaxis(state, axis, -1)
    y = _filtered(b, a, x) + _filtered(a[:1], a, to_length(state, length))
    # The final state is what the power series has left over, past the end of the signal.
    final = to_length(state[..., length:], order)
    for taps, signal in ((b, x), (-a, y)) if order else ():
        tail = np.pad(signal[..., -order:], [(0, 0)] * (x.ndim - 1) + [(max(order - length, 0), order)])
        final = final + correlated(tail, along(to_length(taps, order + 1)[::-1], -1, x.ndim)) / a[0]
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@implements("signal.lfilter_zi")
def lfilter_zi(b: Any, a: Any) -> Array:
    b, a = _coefficients(b, a)
    b, a = (to_length(taps / a[0], max(len(a), len(b))) for taps in (b, a))
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1]


@implements("signal.bilinear")
def bilinear(b: Any, a: Any, fs: Any) -> tuple[Array, Array]:
    b, a = (np.atleast_1d(as_inexact(taps)) for taps in (b, a))
    if b.ndim != 1 or a.ndim != 1:
        raise ValueError(f"b {b.shape} and a {a.shape} must be vectors.")
    b, a = (trimmed(taps, "signal.bilinear")[::-1] for taps in (b, a))
    # Each power of s becomes that of 2 fs (z - 1) / (z + 1), and all get one denominator.
    size = max(len(a), len(b))
    terms = np.array([np.atleast_1d(np.poly([1] * k + [-1] * (size - 1 - k))) for k in range(size)])
    b, a = ((taps * np.sqrt(2.0 * fs) ** (2 * np.arange(len(taps)))) @ terms[: len(taps)] for taps in (b, a))
    return trimmed(b / a[0], "signal.bilinear"), a / a[0]


@implements("signal.lfiltic")
def lfiltic(b: Any, a: Any, y: Any, x: Any) -> Array:
    b, a, y, x = _coefficients(b, a, y, np.zeros(1) if x is None else x)
    order = max(len(a), len(b)) - 1
    lags = np.arange(order)[:, None] + np.arange(1, order + 1)
    inputs, outputs = (
        to_length(taps, 2 * order)[lags] @ to_length(past, order) for taps, past in ((b, x), (a, y))
    )
    return (inputs - outputs) / a[0]


def _sections(sos: Any) -> Array:
    sections = np.atleast_2d(as_inexact(sos))
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    check(sections[:, 3] == 1, lambda: ValueError("sos[:, 3] should be all ones"))
    return sections


@implements("signal.sosfilt")
def sosfilt(sos: Any, x: Any, axis: int, zi: Any) -> Any:
    finals = []
    for i, row in enumerate(_sections(sos)):
        if zi is None:
            x = lfilter(row[:3], row[3:], x, axis, None)
        else:
            x, final = lfilter(row[:3], row[3:], x, axis, as_array(zi)[i])
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))


def _both_ways(stages: Sequence[Arrays], x: Any, axis: int, padtype: str | None, edge: int) -> Array:
    """Filters `(b, a)` in series, run forwards and then backwards, each time from their steady state."""
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"Unknown value '{padtype}' given to padtype.")
    y, edge = np.moveaxis(as_inexact(x), axis, -1), edge if padtype else 0
    if y.shape[-1] <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {edge}.")
    gain = math.prod(np.sum(b) / np.sum(a) for b, a in stages)
    y, gain = promote(extended(y, edge, padtype or "constant"), gain)
    for _ in range(2):
        # The first level passes through at that gain, and only the changes from it start from rest.
        level, changes = y[..., :1], y - y[..., :1]
        for b, a in stages:
            changes = _filtered(*promote(b, a, changes))
        y = (changes + gain * level)[..., ::-1]
    return np.moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


def extended(x: Array, edge: int, kind: str) -> Array:
    """The last axis, longer at both ends in one of the ways that SciPy names."""
    widths = [(0, 0)] * (x.ndim - 1) + [(edge, edge)]
    if kind in ("even", "odd"):
        return np.pad(x, widths, "reflect", reflect_type="odd" if kind == "odd" else "even")
    return np.pad(x, widths, "edge" if kind == "constant" else "constant")


@implements("signal.filtfilt")
def filtfilt(b: Any, a: Any, x: Any, axis: int, padtype: str | None, padlen: int | None) -> Array:
    b, a = _coefficients(b, a)
    edge = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _both_ways([(b, a)], x, axis, padtype, edge)


@implements("signal.sosfiltfilt")
def sosfiltfilt(sos: Any, x: Any, axis: int, padtype: str | None, padlen: int | None) -> Array:
    sections = _sections(sos)
    if padlen is None:
        of_first_order = decide(np.min(np.sum(sections[:, 2::3] == 0, 0)), "The order of a filter")
        padlen = 3 * (2 * len(sections) + 1 - int(of_first_order))
    return _both_ways([(row[:3], row[3:]) for row in sections], x, axis, padtype, padlen)


@implements("signal.freqz")
def freqz(b: Any, a: Any, worN: Any, whole: bool, fs: float, include_nyquist: bool) -> Any:
    b, a = (np.atleast_1d(as_inexact(taps)) for taps in (b, a))
    if b.ndim > 1 or a.ndim > 1:
        raise NoRule("a stack of filters")
    if is_traced(worN):
        w = np.atleast_1d(as_array(worN))
    else:
        w = scipy.signal.freqz(1, 1, worN, whole, None, fs, include_nyquist)[0]
    delay = np.exp(-2j * np.pi / fs * w)
    return w, np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


@implements("signal.detrend")
def detrend(data: Any, axis: int, type: str, bp: Any) -> Array:
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    x = np.moveaxis(as_inexact(data), axis, -1)
    breaks = [] if type[0] == "c" else sorted(set(np.atleast_1d(bp).tolist()) - {0, x.shape[-1]})
    if breaks and breaks[-1] > x.shape[-1]:
        raise ValueError("Breakpoints must be less than length of data along given axis.")
    parts = []
    for part in np.split(x, breaks, -1):
        times = (np.arange(part.shape[-1]) - (part.shape[-1] - 1) / 2).astype(x.real.dtype)
        parts.append(part - np.mean(part, -1, keepdims=True))
        if type[0] == "l" and len(times) > 1:
            parts[-1] = parts[-1] - (part @ (times / (times @ times)))[..., None] * times
    return np.moveaxis(np.concatenate(parts, -1), -1, axis)


@implements("signal.savgol_filter")
def savgol_filter(
    x: Any, window_length: int, polyorder: int, deriv: int, delta: float, axis: int, mode: str, cval: Any
) -> Array:
    if mode not in ("mirror", "constant", "nearest", "wrap", "interp"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest' 'wrap' or 'interp'.")
    y, half = np.moveaxis(as_inexact(x), axis, -1), window_length // 2
    taps = scipy.signal.savgol_coeffs(window_length, polyorder, deriv, delta)
    smooth = borrowed("ndimage.convolve1d", y, taps, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half:
        if window_length > y.shape[-1]:
            raise ValueError(
                "If mode is 'interp', window_length must be less than or equal to the size of x."
            )
        fits = scipy.signal.savgol_filter(
            np.eye(window_length, dtype=y.dtype), window_length, polyorder, deriv, delta
        )
        ends = y[..., :window_length] @ fits[:, :half], y[..., -window_length:] @ fits[:, -half:]
        smooth = np.concatenate([ends[0], smooth[..., half:-half], ends[1]], -1)
    return np.moveaxis(smooth, -1, axis)
