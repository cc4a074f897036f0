"""Where the buffers of a compiled program lie on the device."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import cupy
import numpy as np

from adinterface.extend import Array, Shape, Values
from adinterface_native.compile.loops import Access, Plan


class Place(NamedTuple):
    """An offset in bytes into one of a call's arrays, which moves by `advance` per iteration of each loop."""

    array: int
    offset: int
    advance: Shape = ()

    def at(self, iterations: Shape) -> int:
        return self.offset + sum(map(operator.mul, self.advance, iterations))


class ArrayPart(NamedTuple):
    """A part of one of a call's arrays, for CuPy's own functions. The strides are in bytes."""

    place: Place
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape

    def of(self, arrays: Values, iterations: Shape = ()) -> Array:
        if 0 in self.shape:
            return cupy.empty(self.shape, self.dtype)
        start = arrays[self.place.array].data + self.place.at(iterations)
        return cupy.ndarray(self.shape, self.dtype, start, self.strides or None)


class ArrayTable:
    """Numbers a call's arrays: the scratch memory and the constants, which last, then inputs and outputs."""

    def __init__(self, plan: Plan, inputs: int) -> None:
        lasting = 1 + len(plan.constants)
        self._first = {"constant": 1, "input": lasting, "output": lasting + inputs}

    def place(self, access: Access, itemsize: int = 0) -> Place:
        """By default for a loop, which sees a complex number as two."""
        buffer, itemsize = access.buffer, itemsize or access.scalar_dtype.itemsize
        offset, *advance = (step * itemsize for step in (access.offset, *access.advance))
        if buffer.role == "scratch":
            return Place(0, buffer.place + offset, tuple(advance))
        return Place(self._first[buffer.role] + buffer.place, offset, tuple(advance))

    def view(self, access: Access, shape: Shape) -> ArrayPart:
        dtype = access.buffer.dtype
        strides = tuple(step * dtype.itemsize for step in access.strides)
        return ArrayPart(self.place(access, dtype.itemsize), dtype, shape, strides)
