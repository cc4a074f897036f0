"""NumPy, and with it the questions that every library answers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from adinterface._libraries.specs import Array, DType


class Library:
    """What adinterface needs to know of one array library. This base class is NumPy."""

    name = "numpy"
    mutable = True

    classes: tuple[tuple[str, str], ...] = ()
    """The module and the name of each class of its arrays."""

    form_attributes: tuple[str, ...] = ("shape", "dtype", "device")
    """The attributes in which two arrays must agree for one compiled program to serve both."""

    placement_attribute: str | None = None
    """For immutable arrays, which a compiled program can hand on as they are: what holds `placement`."""

    def __init__(self) -> None:
        BY_NAME[self.name] = self

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def dtype(self, array: Array) -> DType:
        dtype: DType = array.dtype
        return dtype

    def placement(self, array: Array) -> Hashable:
        """Where an array lives, in the library's own terms."""
        return None

    def device(self, placement: Any) -> str:
        """A placement as "cpu" or "gpu:N"."""
        return "cpu"

    def placement_on(self, device: str) -> Hashable:
        """The inverse of `device`."""
        return None

    def for_other_shapes(self, placement: Any) -> Hashable:
        """The part of a placement that suits an array of any shape."""
        return placement  # type: ignore[no-any-return]

    def is_tracer(self, array: Array) -> bool:
        """Whether the library's own differentiation is following this array."""
        return False

    def is_transformed(self, array: Array) -> bool:
        """Whether an array is the tracer of a running transformation, unlike a tensor that is a parameter."""
        return self.is_tracer(array)

    def transform_of(self, array: Array) -> str:
        """The name of the transformation whose tracer an array is."""
        return self.name

    def disguise_test(self) -> Callable[[Array], bool] | None:
        """The quickest `is_transformed`, if a tracer may have the type of an ordinary array."""
        return None

    def is_writable(self, array: Array) -> bool:
        return self.mutable and bool(array.flags.writeable)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def from_numpy(self, array: Array, placement: Any) -> Array:
        return array

    def from_dlpack(self, array: Array) -> Array:
        return self.module.from_dlpack(array)

    def wait(self, array: Array) -> None:
        """Wait for the work that this library has queued on the device of `array`."""

    def detach(self, array: Array) -> Array:
        return array

    def exportable(self, array: Array) -> Array:
        """An array for DLPack, through which PyTorch takes no negative stride and JAX no gap."""
        return array

    def move(self, array: Array, placement: Any) -> Array:
        return array if type(array) is np.ndarray else np.asarray(array)

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C") if self.mutable else array

    def write(self, target: Array, array: Array) -> None:
        target[...] = array

    def address(self, array: Array) -> Hashable:
        """Equal for two arrays that read the same memory in the same way."""
        return array.ctypes.data, array.shape, array.strides, array.dtype

    def snapshot(self, array: Array) -> Array:
        """A copy that `same` compares quickly with the original."""
        return array.copy(order="K")

    def same(self, first: Array, second: Array) -> bool:
        """Whether two arrays of one shape and dtype hold the same bits."""
        if first.dtype.kind == "c":
            return self.same(first.real, second.real) and self.same(first.imag, second.imag)
        bits = f"u{first.dtype.itemsize}" if first.dtype.itemsize <= 8 else first.dtype
        return bool((first.view(bits) == second.view(bits)).all())

    def __reduce__(self) -> tuple[Any, ...]:
        return library_named, (self.name,)


BY_NAME: dict[str, Library] = {}


def library_named(name: str) -> Library:
    """The library called "numpy", "cupy", "torch" or "jax"."""
    return BY_NAME[name]


class _AutogradBoxes(Library):
    """The boxes around NumPy's arrays that raw code sees on HIPS autograd."""

    name = "autograd"
    classes = (("autograd.numpy.numpy_boxes", "ArrayBox"),)
    mutable = False

    def is_tracer(self, array: Array) -> bool:
        return True


NUMPY, AUTOGRAD = Library(), _AutogradBoxes()
NUMPY.form_attributes = "shape", "dtype"


def canonical(array: Array) -> Array:
    """A NumPy array as other code reads memory: in the machine's byte order, with each true stored as 1."""
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        return np.asarray(array.view(np.uint8) != 0)
    return array
