"""Fourier, cosine and sine transforms."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import scipy.fft

from adinterface._frontend.array.axes import along, to_length
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.functions.host_callbacks import linear
from adinterface._libraries import Array
from adinterface.scipy._registry import implements

_IN_NUMPY = "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn hfft ihfft"


def _as_numpy(name: str) -> None:
    def on_a_line(x: Any, n: int | None, axis: int, norm: str | None) -> Array:
        return getattr(np.fft, name)(as_array(x), n, axis, norm)

    def on_axes(x: Any, s: Any, axes: Any, norm: str | None) -> Array:
        return getattr(np.fft, name)(as_array(x), *_sizes_and_axes(np.ndim(x), s, axes), norm)

    implements(f"fft.{name}")(on_axes if name[-1] in "2n" else on_a_line)


def _sizes_and_axes(rank: int, s: Any, axes: Any) -> tuple[list[int] | None, list[int]]:
    sizes = None if s is None else np.atleast_1d(s).tolist()
    last = range(-(rank if sizes is None else len(sizes)), 0)
    return sizes, [*last] if axes is None else np.atleast_1d(axes).tolist()


for _name in _IN_NUMPY.split():
    _as_numpy(_name)
implements("fft.fftfreq")(lambda n, d=1.0: np.fft.fftfreq(n) / d)
implements("fft.rfftfreq")(lambda n, d=1.0: np.fft.rfftfreq(n) / d)
implements("fft.fftshift")(lambda x, axes=None: np.fft.fftshift(as_array(x), axes))
implements("fft.ifftshift")(lambda x, axes=None: np.fft.ifftshift(as_array(x), axes))

# For each transform, the ends of its input and of its output that differ from the orthogonal one's.
_ENDS: dict[tuple[str, int], tuple[list[int], list[int]]] = {
    ("dct", 1): ([0, -1], [0, -1]),
    ("dct", 2): ([], [0]),
    ("dct", 3): ([0], []),
    ("dst", 2): ([], [-1]),
    ("dst", 3): ([-1], []),
}
_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _orthogonal(x: Array, axis: int, kind: str, type: int) -> Array:
    return getattr(scipy.fft, kind)(x, type, None, axis, "ortho")


def _transposed(x: Array, axis: int, kind: str, type: int) -> Array:
    return _orthogonal(x, axis, kind, _INVERSE_TYPES[type])


def _ends_scaled(x: Array, axis: int, ends: list[int], factor: float) -> Array:
    factors = np.ones(x.shape[axis], x.real.dtype)
    factors[ends] = factor
    return x * along(factors, axis, x.ndim) if ends else x


def _real_transform(kind: str, is_inverse: bool) -> None:
    def on_a_line(
        x: Any, type: int, n: int | None, axis: int, norm: str | None, orthogonalize: bool | None
    ) -> Array:
        if type not in _INVERSE_TYPES or norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f"Invalid type {type!r} or norm {norm!r}.")
        y, type = np.moveaxis(as_inexact(x), axis, -1), _INVERSE_TYPES[type] if is_inverse else type
        size = y.shape[-1] if n in (None, -1) else n
        if size < 1 + ((kind, type) == ("dct", 1)):
            raise ValueError(f"invalid number of data points ({size}) specified")
        y = to_length(y, size)
        is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        before, after = ([], []) if is_orthogonal else _ENDS.get((kind, type), ([], []))
        y = _ends_scaled(y.astype(np.promote_types(y.dtype, np.float32)), -1, before, math.sqrt(0.5))
        y = _ends_scaled(linear(kind, _orthogonal, _transposed, y, -1, kind, type), -1, after, math.sqrt(2))
        period = 2 * (size + (type == 1) * (1 if kind == "dst" else -1))
        power = 0 if norm == "ortho" else 0.5 if (norm == "forward") == is_inverse else -0.5
        return np.moveaxis(y * period**power, -1, axis)

    def on_axes(x: Any, type: int, s: Any, axes: Any, norm: str | None, orthogonalize: bool | None) -> Array:
        sizes, chosen = _sizes_and_axes(np.ndim(x), s, axes)
        for size, axis in itertools.zip_longest(sizes or (), chosen):
            x = on_a_line(x, type, size, axis, norm, orthogonalize)
        return x

    name = f"fft.{'i' * is_inverse}{kind}"
    implements(name)(on_a_line)
    implements(f"{name}n")(on_axes)


for _kind in ("dct", "dst"):
    _real_transform(_kind, False)
    _real_transform(_kind, True)
