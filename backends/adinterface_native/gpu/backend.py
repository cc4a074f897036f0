"""The native engine over CuPy."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import cupy
import numpy as np

from adinterface.extend import (
    Array,
    Engine,
    Kernel,
    Primitive,
    Selector,
    UnsupportedError,
    Values,
    ValuesMap,
    setting,
)
from adinterface_native._backend import Uncompiled
from adinterface_native.gpu import devices, kernels
from adinterface_native.gpu.modules import BuildError
from adinterface_native.gpu.program import GPUProgram
from adinterface_native.graph.operations import OPERATIONS

_RECORDING = ContextVar("adinterface_cupy_recording", default=False)


def _is_on_host(value: Array) -> bool:
    return type(value) is np.ndarray or isinstance(value, np.generic)


class CuPyBackend(Engine):
    """Besides CuPy arrays and tracers, two kinds of constant are values, and stay on the host.

    A NumPy scalar reaches a kernel as an argument. While a graph is recorded, a NumPy array is left for the
    graph to fold and compress, and what remains of it is uploaded once.
    """

    library = "cupy"
    operations = frozenset(OPERATIONS)

    @classmethod
    def choose_device(cls, selector: Selector, found: str) -> str:
        return devices.choose(selector, found)

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = cupy.cuda.Device(self._placement)
        return device

    def array_kernel(self, primitive: Primitive) -> Kernel:
        return kernels.array_kernel(primitive) or functools.partial(self._composed, primitive)

    def _composed(self, primitive: Primitive, *args: Array, **params: Any) -> Array:
        if primitive.default is None:
            raise UnsupportedError(f"CuPy has no kernel for {primitive.name}.\nUse another backend.")
        scope = self._ambient
        return scope.values([primitive.default(*scope.arrays(args), **params)])[0]

    @property
    def module(self) -> Any:
        # While recording, a constant may be on the host, and CuPy would refuse to add it in place.
        return None if _RECORDING.get() else cupy

    def compute(self, primitive: Primitive) -> Kernel:
        def kernel(*args: Array, **params: Any) -> Array:
            is_folded = _RECORDING.get() and all(map(_is_on_host, args))
            return (primitive.numpy if is_folded else self.array_kernel(primitive))(*args, **params)

        return kernel

    def constant(self, array: Any) -> Array:
        if type(array) in (bool, int, float, complex):
            return np.asarray(array)[()]
        if _is_on_host(array) and not array.shape:
            return array[()]
        return self.asarray(array)

    def asarray(self, array: Any) -> Array:
        if _RECORDING.get() and _is_on_host(array) and array.dtype.isnative:
            return array
        return super().asarray(array)

    def copy(self, value: Array) -> Array:
        return value.copy() if isinstance(value, cupy.ndarray) else self.asarray(value)

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        with setting(_RECORDING, True):
            staged = self.stage(function, examples)
        compiled: ValuesMap
        try:
            compiled = GPUProgram(staged, self.array_kernel)
        except BuildError as error:
            compiled = Uncompiled(staged.on(self), cupy, str(error))
        # A call may come on another stream, which would not wait for the constants.
        cupy.cuda.get_current_stream().synchronize()
        return compiled
