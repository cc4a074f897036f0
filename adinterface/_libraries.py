"""The array libraries whose arrays may be leaves, and conversions between them.

A framework is looked up in `sys.modules`: whoever holds one of its arrays has imported it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adinterface._errors import StructureError

Array: TypeAlias = Any
"""An array of any library, traced or not."""

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


class Spec(NamedTuple):
    """The shape and dtype of an array, without its values."""

    shape: Shape
    dtype: DType


def is_inexact(dtype: DType) -> bool:
    """Whether a dtype is floating or complex. NumPy gives bfloat16 and its kin the kind "V"."""
    return dtype.kind in "fc" or (dtype.kind == "V" and "float" in dtype.name)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds `dtype`."""
    return np.promote_types(dtype, np.complex64)


class Library:
    """What adinterface needs to know of one array library. This base class is NumPy."""

    name = "numpy"
    mutable = True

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

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def from_numpy(self, array: Array, placement: Any) -> Array:
        return array

    def from_dlpack(self, array: Array) -> Array:
        return self.module.from_dlpack(array)

    def detach(self, array: Array) -> Array:
        return array

    def exportable(self, array: Array) -> Array:
        """An array for DLPack, through which PyTorch takes no negative stride and JAX no gap."""
        return array

    def move(self, array: Array, placement: Any) -> Array:
        return array if type(array) is np.ndarray else np.asarray(array)

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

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


class _CuPy(Library):
    name = "cupy"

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


@functools.cache
def _torch_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        try:
            __import__("ml_dtypes")  # Teaches NumPy the name.
        except ImportError:
            raise StructureError(
                "NumPy has no bfloat16 of its own.\nRun `pip install ml_dtypes`, or pass float32 tensors."
            ) from None
    return np.dtype(name)


class _Torch(Library):
    name = "torch"

    def dtype(self, array: Array) -> DType:
        return _torch_dtype(array.dtype)

    def placement(self, array: Array) -> Hashable:
        return array.device  # type: ignore[no-any-return]

    def device(self, placement: Any) -> str:
        return f"gpu:{placement.index or 0}" if placement.type == "cuda" else str(placement)

    def placement_on(self, device: str) -> Hashable:
        return self.module.device(device.replace("gpu", "cuda"))  # type: ignore[no-any-return]

    def is_tracer(self, array: Array) -> bool:
        return bool(array.requires_grad or self.module._C._functorch.is_functorch_wrapped_tensor(array))

    def is_writable(self, array: Array) -> bool:
        return all(stride or size <= 1 for stride, size in zip(array.stride(), array.shape, strict=True))

    def to_numpy(self, array: Array) -> Array:
        torch = self.module
        # Inside torch.func, even detaching an ordinary tensor would give one that has no memory.
        with torch._C._DisableFuncTorch():
            if array.dtype is torch.bfloat16:
                return array.float().numpy(force=True).astype(self.dtype(array))
            return array.numpy(force=True)

    def from_numpy(self, array: Array, placement: Any) -> Array:
        torch = self.module
        if array.dtype.kind == "V":
            return torch.from_numpy(array.astype(np.float32)).to(placement, getattr(torch, array.dtype.name))
        if not (array.flags.carray and min(array.strides, default=0) >= 0):
            array = np.array(array, order="C")
        return self.move(torch.from_numpy(array), placement)

    def detach(self, array: Array) -> Array:
        return array.detach().resolve_conj().resolve_neg()

    def exportable(self, array: Array) -> Array:
        return self.detach(array).contiguous()

    def move(self, array: Array, placement: Any) -> Array:
        return array if array.device == placement else array.to(placement)

    def copy(self, array: Array) -> Array:
        return array.clone(memory_format=self.module.contiguous_format)

    def write(self, target: Array, array: Array) -> None:
        with self.module.inference_mode(target.is_inference()), self.module.no_grad():
            target.copy_(array)

    def address(self, array: Array) -> Hashable:
        return array.data_ptr(), array.shape, array.stride(), array.dtype

    def snapshot(self, array: Array) -> Array:
        return array.clone()

    def same(self, first: Array, second: Array) -> bool:
        return bool(self.module.equal(first, second))


class _Jax(Library):
    name = "jax"
    mutable = False

    def dtype(self, array: Array) -> DType:
        dtype = array.dtype
        # Random keys have a dtype that NumPy does not know.
        return dtype if isinstance(dtype, np.dtype) else np.dtype("V8")

    def placement(self, array: Array) -> Hashable:
        return None if self.is_tracer(array) else array.sharding

    def device(self, placement: Any) -> str:
        if placement is None:
            return "cpu" if self.module.default_backend() == "cpu" else "gpu:0"
        first = min(placement.device_set, key=lambda device: device.id)
        return "cpu" if first.platform == "cpu" else f"gpu:{first.local_hardware_id}"

    def placement_on(self, device: str) -> Hashable:
        platform, _, number = device.partition(":")
        jax = self.module
        sharding: Hashable = jax.sharding.SingleDeviceSharding(jax.devices(platform)[int(number or 0)])
        return sharding

    def for_other_shapes(self, placement: Any) -> Hashable:
        return None if placement is None or placement.num_devices > 1 else placement

    def is_tracer(self, array: Array) -> bool:
        return isinstance(array, self.module.core.Tracer)

    def is_writable(self, array: Array) -> bool:
        return False

    def from_numpy(self, array: Array, placement: Any) -> Array:
        jax = self.module
        if placement is not None and placement.device_set == {jax.devices()[0]}:
            placement = None  # An uncommitted array can meet arrays on any device.
        with jax.enable_x64(True):
            # On the CPU, JAX may keep reading the memory it is given.
            return jax.device_put(np.array(array), placement)

    def from_dlpack(self, array: Array) -> Array:
        with self.module.enable_x64(True):
            return self.module.numpy.from_dlpack(array)

    def move(self, array: Array, placement: Any) -> Array:
        if placement is None or self.is_tracer(array) or array.sharding == placement:
            return array
        with self.module.enable_x64(True):
            return self.module.device_put(array, placement)

    def copy(self, array: Array) -> Array:
        return array


class _AutogradBoxes(Library):
    """The arrays that raw code sees on HIPS autograd."""

    name = "autograd"
    mutable = False

    def is_tracer(self, array: Array) -> bool:
        return True

    def copy(self, array: Array) -> Array:
        return array


NUMPY, CUPY, TORCH, JAX, AUTOGRAD = Library(), _CuPy(), _Torch(), _Jax(), _AutogradBoxes()
_BY_NAME = {library.name: library for library in (NUMPY, CUPY, TORCH, JAX, AUTOGRAD)}
_BY_TYPE: dict[type, Library | None] = {np.ndarray: NUMPY}
_ARRAY_CLASSES = (
    (CUPY, "cupy", "ndarray"),
    (TORCH, "torch", "Tensor"),
    (JAX, "jax", "Array"),
    (JAX, "jax.core", "Tracer"),
    (AUTOGRAD, "autograd.numpy.numpy_boxes", "ArrayBox"),
)


def library_named(name: str) -> Library:
    """The library called "numpy", "cupy", "torch" or "jax"."""
    return _BY_NAME[name]


def library_of(value: object) -> Library | None:
    """The library of an array or a NumPy scalar; `None` for anything else, traced arrays included."""
    try:
        return _BY_TYPE[type(value)]
    except KeyError:
        library = _BY_TYPE[type(value)] = _identify(value)
        return library


def _identify(value: object) -> Library | None:
    # Other subclasses of ndarray (masked arrays, matrices, units) mean more than their numbers.
    if isinstance(value, np.number | np.bool_ | np.memmap):
        return NUMPY
    for library, module, name in _ARRAY_CLASSES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], name)):
            return library
    return None


def convert(array: Array, library: Library, placement: Any) -> Array:
    """An ordinary array in another library or place. It may share the memory of the original."""
    source = library_of(array)
    if source is None:
        source, array = NUMPY, np.asarray(array)
    if source is library:
        return library.move(array, placement)
    if source is not NUMPY and library is not NUMPY:
        device = source.device(source.placement(array))
        if device != "cpu" and device == library.device(placement):
            return library.from_dlpack(source.exportable(array))
    host = source.to_numpy(array)
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder())
    return library.from_numpy(host, placement)


Form: TypeAlias = Literal["array", "scalar", "number"]


class Like(NamedTuple):
    """What kind of object a result should be.

    `form` matters for shape `()`: a 0-d array, a NumPy scalar or a Python number.
    """

    library: Library
    placement: Any
    form: Form

    @property
    def device(self) -> str:
        return self.library.device(self.placement)

    def for_other_shapes(self) -> Like:
        """The kind of a result that is computed from a leaf of this kind."""
        form: Form = "scalar" if self.library is NUMPY and self.form == "array" else self.form
        return Like(self.library, self.library.for_other_shapes(self.placement), form)

    def make(self, array: Array, *, fresh: bool = False) -> Array:
        """`array` as this kind of object, in memory of its own. A `fresh` array already has that."""
        library = self.library
        if type(array) is np.ndarray and library is NUMPY:
            result = array
        elif library is NUMPY and library_of(array) is JAX:
            result, fresh = np.array(array, order="C"), True
            array = result
        else:
            result = convert(array, library, self.placement)
        if self.form != "array" and not result.shape:
            return result.item() if self.form == "number" and is_inexact(result.dtype) else result[()]
        if fresh and (result is array or library.is_writable(result)) and library_of(array) is not JAX:
            return result
        return library.copy(result)


NUMBER = Like(NUMPY, None, "number")
NUMPY_SCALAR = Like(NUMPY, None, "scalar")
NUMPY_ARRAY = Like(NUMPY, None, "array")


def like_of(value: object) -> Like:
    """The kind of an ordinary array or a Python number."""
    library = library_of(value)
    if library is None:
        return NUMBER
    if library is NUMPY:
        return NUMPY_ARRAY if isinstance(value, np.ndarray) else NUMPY_SCALAR
    if library is AUTOGRAD:
        return NUMPY_SCALAR
    return Like(library, library.placement(value), "array")
