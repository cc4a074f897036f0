"""PyTorch's tensors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from adinterface._compat.torch import has_dual_level, is_transforming, untransformed, wrapped_test
from adinterface._core.errors import StructureError
from adinterface._libraries.numpy import Library, canonical
from adinterface._libraries.specs import Array, DType

CONVERTED: ContextVar[list[Array] | None] = ContextVar("adinterface_converted", default=None)
"""If it is set, each tensor that requires gradients and has been given to another library."""


def _noted(tensor: Array) -> Array:
    if tensor.requires_grad and (converted := CONVERTED.get()) is not None:
        converted.append(tensor)
    return tensor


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
    classes = (("torch", "Tensor"),)

    def dtype(self, array: Array) -> DType:
        return _torch_dtype(array.dtype)

    def placement(self, array: Array) -> Hashable:
        return array.device  # type: ignore[no-any-return]

    def device(self, placement: Any) -> str:
        return f"gpu:{placement.index or 0}" if placement.type == "cuda" else str(placement)

    def placement_on(self, device: str) -> Hashable:
        return self.module.device(device.replace("gpu", "cuda"))  # type: ignore[no-any-return]

    def is_tracer(self, array: Array) -> bool:
        return bool(array.requires_grad or self.is_transformed(array) or self.is_dual(array))

    def is_dual(self, array: Array) -> bool:
        """Whether a tensor has a tangent of `torch.autograd.forward_ad`."""
        return has_dual_level() and self.module.autograd.forward_ad.unpack_dual(array).tangent is not None

    def is_transformed(self, array: Array) -> bool:
        return wrapped_test()(array)

    def transform_of(self, array: Array) -> str:
        return "torch.func"

    def disguise_test(self) -> Callable[[Array], bool]:
        return wrapped_test()

    def is_writable(self, array: Array) -> bool:
        return all(stride or size <= 1 for stride, size in zip(array.stride(), array.shape, strict=True))

    def to_numpy(self, array: Array) -> Array:
        torch, array = self.module, _noted(array)
        if array.dtype is not torch.bfloat16 and not is_transforming():
            return array.numpy(force=True)
        # Inside torch.func, even detaching an ordinary tensor would give one that has no memory.
        with untransformed():
            wide = array.float() if array.dtype is torch.bfloat16 else array
            return wide.numpy(force=True).astype(self.dtype(array), copy=False)

    def from_numpy(self, array: Array, placement: Any) -> Array:
        torch = self.module
        if array.dtype.kind == "V":
            return torch.from_numpy(array.astype(np.float32)).to(placement, getattr(torch, array.dtype.name))
        array = canonical(array)
        if not (array.flags.carray and min(array.strides, default=0) >= 0):
            array = np.array(array, order="C")
        return self.move(torch.from_numpy(array), placement)

    def wait(self, array: Array) -> None:
        if array.is_cuda:
            self.module.cuda.current_stream(array.device).synchronize()

    def detach(self, array: Array) -> Array:
        return array.detach().resolve_conj().resolve_neg()

    def exportable(self, array: Array) -> Array:
        return self.detach(_noted(array)).contiguous()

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


TORCH = _Torch()


class _RandomSource:
    """One of PyTorch's generators, with the methods of a `np.random.RandomState` that save and restore it."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def get_state(self, legacy: bool) -> Array:
        with untransformed():
            return self._generator.get_state()

    def set_state(self, state: Array) -> None:
        with untransformed():
            self._generator.set_state(state)


def is_generator(leaf: object) -> bool:
    return "torch" in sys.modules and issubclass(type(leaf), TORCH.module.Generator)


def random_sources(leaves: Iterable[object] = ()) -> list[Any]:
    """The global generators, if PyTorch is in use, and those among some leaves."""
    torch = sys.modules.get("torch")
    shared = (torch.default_generator, *torch.cuda.default_generators) if torch else ()
    return [*map(_RandomSource, (*shared, *filter(is_generator, leaves)))]


def is_being_compiled() -> bool:
    """Whether `torch.compile` is reading the code that asks."""
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def outside_the_graph(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """A call that `torch.compile` leaves as it is, between two of its graphs."""
    reason = "adinterface runs between the graphs of torch.compile, so leave out fullgraph=True"
    return sys.modules["torch"].compiler.disable(function, reason=reason)(*args, **keywords)
