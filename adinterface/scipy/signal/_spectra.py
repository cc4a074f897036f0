"""Spectra, from windowed segments."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.signal

from adinterface._frontend.array.axes import to_length
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._ir.operation import Arrays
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


def _power_scale(taper: Array, scaling: str, fs: float) -> Array:
    if scaling not in ("density", "psd", "spectrum"):
        raise ValueError(f"Unknown scaling: {scaling!r}")
    return 1 / np.sum(taper) ** 2 if scaling == "spectrum" else 1 / (fs * np.sum(taper * taper))


class _Segments:
    """How signals are cut into windowed segments and transformed. The options are those of `csd`."""

    def __init__(
        self,
        signals: Arrays,
        fs: float = 1.0,
        window: Any = "hann",
        nperseg: int | None = None,
        noverlap: int | None = None,
        nfft: int | None = None,
        detrend: Any = "constant",
        return_onesided: bool = True,
        scaling: str = "density",
    ) -> None:
        self.length, self._fs, self._detrend = max(x.shape[-1] for x in signals), fs, detrend
        self._taper = _window(window, nperseg, self.length)
        self.size, self.step = len(self._taper), _step(len(self._taper), noverlap)
        self._nfft = self.size if nfft is None else int(nfft)
        if self._nfft < self.size:
            raise ValueError("nfft must be greater than or equal to nperseg.")
        self._is_one_sided = return_onesided and all(x.dtype.kind != "c" for x in signals)
        self.frequencies = (np.fft.rfftfreq if self._is_one_sided else np.fft.fftfreq)(self._nfft) * fs
        self._scale = np.sqrt(_power_scale(self._taper, scaling, fs))

    def spectra(self, x: Array) -> Array:
        """The scaled transform of each segment of the last axis, as the last two."""
        parts = x[..., np.arange(0, x.shape[-1] - self.size + 1, self.step)[:, None] + np.arange(self.size)]
        if way := self._detrend:
            parts = way(parts) if callable(way) else _filtering.detrend(parts, -1, way, 0)
        transform = np.fft.rfft if self._is_one_sided else np.fft.fft
        return transform(parts * (self._taper * self._scale).astype(x.real.dtype), self._nfft)

    def folded(self, power: Array) -> Array:
        """A spectrum of powers. If it has one side, that gets the power of the other too."""
        places = np.arange(power.shape[-1])
        is_doubled = self._is_one_sided & (places > 0) & (2 * places != self._nfft)
        return power * (1 + is_doubled).astype(power.real.dtype)

    def in_time(self, spectra: Array, axis: int, start: float) -> tuple[Array, Array, Array]:
        """The frequencies, the times, and the spectra with their frequencies along the signal's `axis`."""
        times = (np.arange(spectra.shape[-2]) * self.step + start) / self._fs
        return self.frequencies, times, np.moveaxis(spectra, -1, axis % (spectra.ndim - 1))


@implements("signal.csd")
def csd(x: Any, y: Any, axis: int, average: str, **options: Any) -> tuple[Array, Array]:
    if average != "mean":
        raise NoRule(f"average={average!r}")
    signals = [np.moveaxis(as_inexact(signal), axis, -1) for signal in ([x] if y is x else [x, y])]
    segments = _Segments(signals, **options)
    found = [segments.spectra(to_length(signal, segments.length)) for signal in signals]
    power = segments.folded(np.mean(np.conj(found[0]) * found[-1], -2))
    return segments.frequencies, np.moveaxis(power, -1, axis)


@implements("signal.stft")
def stft(
    x: Any, nperseg: int, detrend: Any, boundary: Any, padded: bool, axis: int, scaling: str, **options: Any
) -> tuple[Array, Array, Array]:
    if boundary not in ("even", "odd", "constant", "zeros", None):
        raise ValueError(f"Unknown boundary option '{boundary}'")
    signal = np.moveaxis(as_inexact(x), axis, -1)
    segments = _Segments([signal], nperseg=nperseg, detrend=detrend, scaling=scaling, **options)
    size = segments.size
    signal = _filtering.extended(signal, size // 2, boundary) if boundary else signal
    if padded:
        signal = to_length(signal, signal.shape[-1] + (size - signal.shape[-1]) % segments.step % size)
    return segments.in_time(segments.spectra(signal), axis, 0 if boundary else size / 2)


@implements("signal.spectrogram")
def spectrogram(
    x: Any, window: Any, nperseg: int | None, noverlap: int | None, axis: int, mode: str, **options: Any
) -> tuple[Array, Array, Array]:
    if mode not in ("psd", "complex", "magnitude"):
        raise NoRule(f"mode={mode!r}")
    signal = np.moveaxis(as_inexact(x), axis, -1)
    size = len(taper := _window(window, nperseg, signal.shape[-1]))
    overlap = size // 8 if noverlap is None else noverlap
    segments = _Segments([signal], window=taper, noverlap=overlap, **options)
    z = segments.spectra(signal)
    if mode != "complex":
        z = segments.folded(z.real**2 + z.imag**2) if mode == "psd" else np.abs(z)
    return segments.in_time(z, axis, size / 2)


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
    fs: float,
    window: Any,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    input_onesided: bool,
    boundary: bool,
    scaling: str,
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
