"""Spectra, from windowed segments."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.signal

from adinterface._frontend.array.axes import along, to_length
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._libraries import Array
from adinterface.scipy._registry import NoRule, implements
from adinterface.scipy.signal import _filtering


def _window(window: Any, nperseg: int | None, length: int) -> Array:
    if not isinstance(window, str | tuple):
        taper = as_array(window)
        if taper.ndim != 1 or len(taper) > length or nperseg not in (None, len(taper)):
            raise ValueError("window must be a vector of nperseg elements, and no longer than the signal")
        return taper
    size = 256 if nperseg is None else int(nperseg)
    if size > length:
        warnings.warn(f"nperseg = {size} is greater than input length = {length}, using that.", stacklevel=2)
    return scipy.signal.get_window(window, min(size, length))


def _step(size: int, noverlap: int | None) -> int:
    if noverlap is not None and noverlap >= size:
        raise ValueError("noverlap must be less than nperseg.")
    return size - (size // 2 if noverlap is None else int(noverlap))


def _spectra(
    x: Array, taper: Array, step: int, nfft: int | None, detrend: Any, one_sided: bool, fs: float
) -> Any:
    """The frequencies, and the transform of each segment of the last axis, as the last two."""
    size = len(taper) if nfft is None else int(nfft)
    if size < len(taper):
        raise ValueError("nfft must be greater than or equal to nperseg.")
    segments = x[..., np.arange(0, x.shape[-1] - len(taper) + 1, step)[:, None] + np.arange(len(taper))]
    if detrend:
        segments = detrend(segments) if callable(detrend) else _filtering.detrend(segments, type=detrend)
    frequencies, transform = (np.fft.rfftfreq, np.fft.rfft) if one_sided else (np.fft.fftfreq, np.fft.fft)
    return frequencies(size) * fs, transform(segments * taper.astype(x.real.dtype), size)


def _power_scale(taper: Array, scaling: str, fs: float) -> Array:
    if scaling not in ("density", "psd", "spectrum"):
        raise ValueError(f"Unknown scaling: {scaling!r}")
    return 1 / np.sum(taper) ** 2 if scaling == "spectrum" else 1 / (fs * np.sum(taper * taper))


@implements("signal.csd")
def csd(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    if average != "mean":
        raise NoRule(f"average={average!r}")
    signals = [np.moveaxis(as_inexact(signal), axis, -1) for signal in ([x] if y is x else [x, y])]
    length = max(signal.shape[-1] for signal in signals)
    taper = _window(window, nperseg, length)
    one_sided = return_onesided and all(signal.dtype.kind != "c" for signal in signals)
    options = taper, _step(len(taper), noverlap), nfft, detrend, one_sided, fs
    found = [_spectra(to_length(signal, length), *options) for signal in signals]
    frequencies, power = found[0][0], np.mean(np.conj(found[0][1]) * found[-1][1], -2)
    places = np.arange(len(frequencies))
    is_doubled = one_sided & (places > 0) & (2 * places != (nfft or len(taper)))
    factors = (1 + is_doubled) * _power_scale(taper, scaling, fs)
    return frequencies, np.moveaxis(power * factors.astype(power.real.dtype), -1, axis)


@implements("signal.welch")
def welch(x: Any, **options: Any) -> tuple[Array, Array]:
    frequencies, power = csd(x, x, **options)
    return frequencies, power.real


@implements("signal.periodogram")
def periodogram(
    x: Any, window: Any = "boxcar", nfft: int | None = None, axis: int = -1, **options: Any
) -> Any:
    signal = as_inexact(x)
    size = min(signal.shape[axis], nfft or signal.shape[axis])
    window = "boxcar" if window is None else window
    return welch(
        np.take(signal, np.arange(size), axis),
        window=window,
        nperseg=size,
        noverlap=0,
        nfft=nfft,
        axis=axis,
        **options,
    )


@implements("signal.stft")
def stft(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Array, Array, Array]:
    if boundary not in ("even", "odd", "constant", "zeros", None):
        raise ValueError(f"Unknown boundary option '{boundary}'")
    signal = np.moveaxis(as_inexact(x), axis, -1)
    taper = _window(window, nperseg, signal.shape[-1])
    size, step = len(taper), _step(len(taper), noverlap)
    signal = _filtering.extended(signal, size // 2, boundary) if boundary else signal
    if padded:
        signal = to_length(signal, signal.shape[-1] + (size - signal.shape[-1]) % step % size)
    one_sided = return_onesided and signal.dtype.kind != "c"
    frequencies, spectra = _spectra(signal, taper, step, nfft, detrend, one_sided, fs)
    times = (np.arange(spectra.shape[-2]) * step + (0 if boundary else size / 2)) / fs
    scale = np.sqrt(_power_scale(taper, scaling, fs)).astype(signal.real.dtype)
    return frequencies, times, np.moveaxis(spectra * scale, -1, axis % signal.ndim)


@implements("signal.spectrogram")
def spectrogram(
    x: Any,
    fs: float = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Array, Array, Array]:
    if mode not in ("psd", "complex", "magnitude"):
        raise NoRule(f"mode={mode!r}")
    size = len(taper := _window(window, nperseg, np.shape(x)[axis]))
    overlap = size // 8 if noverlap is None else noverlap
    frequencies, times, z = stft(
        x, fs, taper, size, overlap, nfft, detrend, return_onesided, None, False, axis, scaling
    )
    if mode != "psd":
        return frequencies, times, z if mode == "complex" else np.abs(z)
    places = np.arange(len(frequencies))
    is_doubled = (return_onesided and not np.iscomplexobj(x)) & (places > 0) & (2 * places != (nfft or size))
    factors = along((1 + is_doubled).astype(z.real.dtype), axis % np.ndim(x), z.ndim)
    return frequencies, times, (z.real**2 + z.imag**2) * factors


def _overlapped(segments: Array, step: int) -> Array:
    """The sum of the rows of each matrix, each `step` further along than the last."""
    *lead, count, size = segments.shape
    blocks = -(-size // step)
    pieces = to_length(segments, blocks * step).reshape(*lead, count, blocks, step)
    before = [(0, 0)] * len(lead)
    total = sum(np.pad(pieces[..., k, :], [*before, (k, blocks - 1 - k), (0, 0)]) for k in range(blocks))
    return np.reshape(total, (*lead, -1))[..., : size + (count - 1) * step]


@implements("signal.istft")
def istft(
    Zxx: Any,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    scaling: str = "spectrum",
) -> tuple[Array, Array]:
    spectra = as_inexact(Zxx).mT
    natural = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    size = natural if nperseg is None else int(nperseg)
    nfft = nfft or (size if input_onesided and size == natural + 1 else natural)
    if nfft < size:
        raise ValueError("nfft must be greater than or equal to nperseg.")
    taper, step = _window(window, size, size).astype(spectra.real.dtype), _step(size, noverlap)
    segments = (np.fft.irfft if input_onesided else np.fft.ifft)(spectra, nfft)[..., :size]
    x = _overlapped(segments * (taper / np.sqrt(_power_scale(taper, scaling, fs))), step)
    weights = _overlapped(np.broadcast_to(taper * taper, (spectra.shape[-2], size)), step)
    x = x / np.where(weights > 1e-10, weights, 1)
    x = x[..., size // 2 : -(size // 2)] if boundary else x
    return np.arange(x.shape[0]) / fs, x
