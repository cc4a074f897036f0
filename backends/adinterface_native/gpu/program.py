"""A plan as a function: work queued on the current stream, which waits only where the host must decide."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import cupy
import numpy as np

from adinterface.extend import Function, Kernel, Primitive, Values
from adinterface_native.compile.loops import Plan
from adinterface_native.compile.lowering import lower
from adinterface_native.cpu.sizes import Sizing, load_varying_literals
from adinterface_native.gpu import modules
from adinterface_native.gpu.devices import on_device
from adinterface_native.gpu.launches import Schedule
from adinterface_native.gpu.stages import Stage, Stages
from adinterface_native.graph.simplify import Simplifier

_MOST_IDLE = 8
_PER_THREAD_STREAM = 2  # cudaStreamPerThread, which names another stream in each thread.


def plan_for(function: Function) -> Plan:
    return lower(Simplifier().graph_of(function), on_cpu=False)


class _Workspace(NamedTuple):
    """Scratch memory for one stream, which it keeps alive so that no other stream gets its address."""

    key: Hashable
    stream: Any
    lasting: Values
    run: Stage


class GPUProgram:
    """A compiled function, for the device that is current when it is made and called.

    A call returns before its kernels have run. Its scratch memory is therefore lent again only for the same
    stream, which runs the next call after it.
    """

    def __init__(self, function: Function, kernel: Callable[[Primitive], Kernel]) -> None:
        plan, sizing = plan_for(function), Sizing(function, f"cuda:{cupy.cuda.Device().id}")
        load_varying_literals(plan, sizing.is_steady)
        schedule = Schedule(plan)
        self._kernels, self._array_kernel = modules.load(schedule.unit, sizing), kernel
        sizing.finish()
        constants = [cupy.ascontiguousarray(on_device(value)) for value in plan.constants]
        self._plan = replace(plan, steps=schedule.steps, constants=constants)
        self._idle: list[_Workspace] = []
        self._lock = threading.Lock()

    def _workspace(self) -> _Workspace:
        stream = cupy.cuda.get_current_stream()
        key = stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.current_thread()
        with self._lock:
            for position in reversed(range(len(self._idle))):
                if self._idle[position].key == key:
                    return self._idle.pop(position)
        lasting = [cupy.empty(self._plan.scratch_bytes, np.uint8), *self._plan.constants]
        stages = Stages(self._plan, self._kernels, self._array_kernel, lasting)
        return _Workspace(key, stream, lasting, stages.of(self._plan.steps))

    def __call__(self, inputs: Values) -> Values:
        inputs = [cupy.ascontiguousarray(on_device(value)) for value in inputs]
        outputs = [cupy.ndarray(shape, dtype) for shape, dtype in self._plan.outputs]
        workspace = self._workspace()
        workspace.run([*workspace.lasting, *inputs, *outputs], ())
        with self._lock:
            self._idle.append(workspace)
            del self._idle[:-_MOST_IDLE]
        return outputs
