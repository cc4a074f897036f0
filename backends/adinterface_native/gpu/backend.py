"""The native engine over CuPy."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import cupy
import numpy as np

from adinterface.extend import (
    FlatFunction,
    Kernel,
    Primitive,
    Selector,
    UnsupportedError,
    Value,
    Values,
    ValuesMap,
)
from adinterface_native._backend import NativeBackend
from adinterface_native.gpu import devices, kernels
from adinterface_native.gpu.modules import BuildError
from adinterface_native.gpu.program import Program
from adinterface_native.graph.nodes import Graph
from adinterface_native.graph.operations import OPERATIONS
from adinterface_native.graph.replay import Replay
from adinterface_native.graph.simplify import simplify_for_loops
from adinterface_native.trace.recording import record
from adinterface_native.trace.tracers import Params, Tracer

_RECORDING = ContextVar("adinterface_cupy_recording", default=False)


@contextmanager
def _recording(state: bool) -> Iterator[None]:
    token = _RECORDING.set(state)
    try:
        yield
    finally:
        _RECORDING.reset(token)


def _is_on_host(value: Value) -> bool:
    return type(value) is np.ndarray or isinstance(value, np.generic)


class CuPyBackend(NativeBackend):
    """Besides CuPy arrays and tracers, two kinds of constant are values, and stay on the host.

    A NumPy scalar reaches a kernel as an argument. While a graph is recorded, a NumPy array is left for the
    graph to fold and compress, and what remains of it is uploaded once.
    """

    library = "cupy"
    arrays = cupy
    operations = frozenset(OPERATIONS)

    @classmethod
    def choose_device(cls, selector: Selector, found: str) -> str:
        return devices.choose(selector, found)

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = cupy.cuda.Device(self._placement)
        return device

    def array_kernel(self, primitive: Primitive) -> Kernel:
        return kernels.array_kernel(primitive) or functools.partial(self._composed, primitive)

    def _composed(self, primitive: Primitive, *args: Value, **params: Any) -> Value:
        if primitive.default is None:
            raise UnsupportedError(f"CuPy has no kernel for {primitive.name}.\nUse another backend.")
        scope = self._ambient
        return scope.values([primitive.default(*scope.arrays(args), **params)])[0]

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        if _RECORDING.get() and all(map(_is_on_host, args)):
            return primitive.numpy(*args, **params)
        return super().apply(primitive, args, params)

    def constant(self, array: Any) -> Value:
        if type(array) in (bool, int, float, complex):
            return np.asarray(array)[()]
        if _is_on_host(array) and not array.shape:
            return array[()]
        return self.asarray(array)

    def asarray(self, array: Any) -> Value:
        if _RECORDING.get() and _is_on_host(array) and array.dtype.isnative:
            return array
        return super().asarray(array)

    def copy(self, value: Value) -> Value:
        return value.copy() if isinstance(value, cupy.ndarray) else self.asarray(value)

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        outputs, aux, pull = super().vjp(function, inputs)
        if not _RECORDING.get() or Tracer in map(type, inputs):
            return outputs, aux, pull

        # At a constant point the tape may add in place, into CuPy arrays, which refuse NumPy's.
        def pull_on_device(cotangents: Values) -> Values:
            with _recording(False):
                return pull([self.asarray(dy) for dy in cotangents])

        return outputs, aux, pull_on_device

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        with _recording(True):
            graph = record(function, examples, simplify_for_loops)
        compiled: ValuesMap
        try:
            compiled = Program(graph, self.array_kernel)
        except BuildError as error:
            compiled = Replay(_uploaded(graph), cupy, self.array_kernel, str(error))
        # A call may come on another stream, which would not wait for the constants.
        cupy.cuda.get_current_stream().synchronize()
        return compiled


def _uploaded(graph: Graph) -> Graph:
    for node in graph.all_nodes():
        if node.name == "constant":
            node.value = devices.on_device(node.value)
    return graph
