"""JAX's arrays and tracers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from adinterface._libraries.numpy import Library, canonical
from adinterface._libraries.specs import Array, DType

# By a word in the name of the tracer's class.
_TRANSFORMS = {
    "Batch": "jax.vmap",
    "Shard": "jax.shard_map",
    "Jaxpr": "jax.jit, jax.lax.scan or jax.shard_map",
}


class _Jax(Library):
    name = "jax"
    classes = ("jax", "Array"), ("jax.core", "Tracer")
    mutable = False
    form_attributes = "aval", "sharding"  # The abstract value also says whether the dtype is weak.
    placement_attribute = "sharding"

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
        # JAX 0.12 deprecates the class for this function.
        make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
        sharding: Hashable = make(jax.devices(platform)[int(number or 0)])
        return sharding

    def for_other_shapes(self, placement: Any) -> Hashable:
        return None if placement is None or placement.num_devices > 1 else placement

    def is_tracer(self, array: Array) -> bool:
        return isinstance(array, self.module.core.Tracer)

    def transform_of(self, array: Array) -> str:
        kind = type(array).__name__
        return next((name for word, name in _TRANSFORMS.items() if word in kind), "jax.grad or jax.jvp")

    def from_numpy(self, array: Array, placement: Any) -> Array:
        jax = self.module
        if placement is not None and placement.device_set == {jax.devices()[0]}:
            placement = None  # An uncommitted array can meet arrays on any device.
        with jax.enable_x64(True):
            # On the CPU, JAX may keep reading the memory it is given.
            return jax.device_put(np.array(canonical(array)), placement)

    def from_dlpack(self, array: Array) -> Array:
        with self.module.enable_x64(True):
            return self.module.numpy.from_dlpack(array)

    def move(self, array: Array, placement: Any) -> Array:
        if placement is None or self.is_tracer(array) or array.sharding == placement:
            return array
        with self.module.enable_x64(True):
            return self.module.device_put(array, placement)


JAX = _Jax()


@contextlib.contextmanager
def untraced(escaped: Callable[[], Exception]) -> Iterator[None]:
    """A context in which JAX computes at once, even under `jit`. A use of a tracer raises `escaped()`."""
    if (jax := sys.modules.get("jax")) is None:
        yield
        return
    try:
        with jax.core.eval_context():
            yield
    except (jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError) as error:
        raise escaped() from error
