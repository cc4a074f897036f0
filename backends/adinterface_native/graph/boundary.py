"""Where arrays enter compiled code, which reads native bytes at aligned addresses and nothing twice.

A stored boolean may be any byte, so it is settled where it is loaded.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

_C_CONTIGUOUS_AND_ALIGNED = 0x101


def settled(array: Array) -> Array:
    """The same values in C order, aligned and in the machine's byte order. It copies only if it must."""
    if array.flags.num & _C_CONTIGUOUS_AND_ALIGNED == _C_CONTIGUOUS_AND_ALIGNED and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def broadcast_axes(array: Array) -> tuple[int, ...]:
    """The axes along which a view repeats its memory."""
    return tuple(axis for axis, size in enumerate(array.shape) if size > 1 and not array.strides[axis])


def first_along(array: Array, axes: tuple[int, ...]) -> Array:
    """A view with length one on `axes`."""
    return array[(*(slice(1 if axis in axes else None) for axis in range(array.ndim)), ...)]


def without_repeats(array: Array) -> Array:
    """The array, with length one on each axis along which its bits never change."""
    array = first_along(array, broadcast_axes(array))
    for axis, size in enumerate(array.shape):
        first = first_along(array, (axis,))
        if (
            size > 1
            and first.tobytes() == array.take([-1], axis).tobytes()
            and np.broadcast_to(first, array.shape).tobytes() == array.tobytes()
        ):
            array = first
    return array
