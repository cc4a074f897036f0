"""CuPy's arrays."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from adinterface._libraries.numpy import Library
from adinterface._libraries.specs import Array


class _CuPy(Library):
    name = "cupy"
    classes = (("cupy", "ndarray"),)

    def placement(self, array: Array) -> Hashable:
        return int(array.device.id)

    def device(self, placement: Any) -> str:
        return f"gpu:{placement}"

    def placement_on(self, device: str) -> Hashable:
        return int(device.partition(":")[2] or 0)

    def is_writable(self, array: Array) -> bool:
        return True

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def from_numpy(self, array: Array, placement: Any) -> Array:
        with self.module.cuda.Device(placement):
            return self.module.asarray(array)

    def wait(self, array: Array) -> None:
        with array.device:
            self.module.cuda.get_current_stream().synchronize()

    def move(self, array: Array, placement: Any) -> Array:
        if array.device.id == placement:
            return array
        with self.module.cuda.Device(placement):
            return array.copy()

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy()

    def write(self, target: Array, array: Array) -> None:
        with target.device:
            target[...] = array

    def same(self, first: Array, second: Array) -> bool:
        with first.device:
            return super().same(first, second)

    def exportable(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.copy(array)

    def address(self, array: Array) -> Hashable:
        return array.data.ptr, array.shape, array.strides, array.dtype

    def snapshot(self, array: Array) -> Array:
        return self.copy(array)


CUPY = _CuPy()
