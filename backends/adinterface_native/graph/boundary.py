"""Where arrays enter compiled code, which reads native bytes at aligned addresses and nothing twice.

A stored boolean may be any byte, so it is settled where it is loaded.
"""

from __future__ import annotations

import numpy as np

from adinterface.extend import Array

_C_CONTIGUOUS_AND_ALIGNED = 0x101


def settled(array: Array) -> Array:
    """The same values in C order, aligned and in the machine's byte order. It copies only if it must."""
    if array.flags.num & _C_CONTIGUOUS_AND_ALIGNED == _C_CONTIGUOUS_AND_ALIGNED and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _first_along(array: Array, axes: list[int]) -> Array:
    """A view with length one on `axes`."""
    return array[(*(slice(1 if axis in axes else None) for axis in range(array.ndim)), ...)]


def unspread(array: Array) -> Array:
    """A view with length one on each axis along which an array repeats its memory."""
    return _first_along(array, [axis for axis, stride in enumerate(array.strides) if not stride])


def without_repeats(array: Array) -> Array:
    """The array, with length one on each axis along which its bits never change."""
    array = unspread(array)
    for axis, size in enumerate(array.shape):
        first = _first_along(array, [axis])
        may_repeat = size > 1 and first.tobytes() == array.take([-1], axis).tobytes()
        if may_repeat and np.broadcast_to(first, array.shape).tobytes() == array.tobytes():
            array = first
    return array
