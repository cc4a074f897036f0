"""A plan as a function: work queued on the current stream, none of which waits for the GPU."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

from adinterface.extend import Value, Values
from adinterface_native.compile.lowering import lower
from adinterface_native.gpu import modules, source
from adinterface_native.gpu.devices import on_device
from adinterface_native.gpu.launches import Action, Launch, LibraryCall, Schedule
from adinterface_native.graph.nodes import Graph

_MOST_IDLE = 8
_PER_THREAD_STREAM = 2  # cudaStreamPerThread, which names another stream in each thread.
# From this many launches in a row, a CUDA graph and the launch that fills its table cost less.
_WORTH_A_GRAPH = 4

_Stage: TypeAlias = Callable[[Values], object]
"""Queues some work, given all of a call's arrays."""


class _Workspace(NamedTuple):
    """Scratch memory for one stream, which it keeps alive so that no other stream gets its address."""

    key: Hashable
    stream: Any
    lasting: Values
    stages: Sequence[_Stage]


def _runs(actions: Iterable[Action]) -> list[list[Action]]:
    return [list(run) for _, run in itertools.groupby(actions, type)]


def _is_graph(run: Sequence[Action]) -> bool:
    return type(run[0]) is Launch and len(run) >= _WORTH_A_GRAPH


class Program:
    """A compiled graph, for the device that is current when it is made and called.

    A call returns before its kernels have run. Its scratch memory is therefore lent again only for the same
    stream, which runs the next call after it.
    """

    def __init__(self, graph: Graph) -> None:
        plan = lower(graph, on_cpu=False)
        schedule = Schedule(plan, len(graph.inputs))
        self._layout, self._runs = schedule.layout, _runs(schedule.actions)
        self._filling = list(schedule.filling()) if any(map(_is_graph, self._runs)) else []
        self._kernels = modules.load(schedule.unit)
        self._outputs, self._scratch_bytes = plan.outputs, plan.scratch_bytes
        self._constants = [cupy.ascontiguousarray(on_device(value)) for value in plan.constants]
        self._idle: list[_Workspace] = []
        self._lock = threading.Lock()

    def _direct(self, action: Action, table: Value, lasting: Values) -> _Stage:
        """An action whose arguments, but for the inputs and outputs, are worked out now."""
        if isinstance(action, LibraryCall):
            views = [
                (view, view.of(lasting) if view.place.array < len(lasting) else None) for view in action.views
            ]
            return lambda arrays: action.function(
                *[view.of(arrays) if made is None else made for view, made in views]
            )
        kernel, grid, block = self._kernels[action.kernel], (action.blocks,), (action.threads,)
        places = action.places
        return lambda arrays: kernel(
            grid, block, [table, *[arrays[at].data.ptr + offset for at, offset in places]]
        )

    def _captured(self, launches: Iterable[Any], table: Value, lasting: Values) -> _Stage:
        """Launches as one CUDA graph, which finds the inputs and the outputs through the table."""
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for name, blocks, threads, places in launches:
                    given = [
                        lasting[at].data.ptr + offset if at < len(lasting) else source.in_table(at, offset)
                        for at, offset in places
                    ]
                    self._kernels[name]((blocks,), (threads,), [table, *given])
            finally:
                graph = stream.end_capture()
        return lambda arrays: graph.launch()

    def _workspace(self) -> _Workspace:
        stream = cupy.cuda.get_current_stream()
        # A caller who is capturing a graph of their own cannot launch ours.
        may_capture = not (self._filling and stream.ptr and stream.is_capturing())
        key = stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.current_thread(), may_capture
        with self._lock:
            for position in reversed(range(len(self._idle))):
                if self._idle[position].key == key:
                    return self._idle.pop(position)
        lasting = [cupy.empty(self._scratch_bytes, np.uint8), *self._constants]
        table = cupy.empty(self._layout.count, np.int64)
        stages = [self._direct(launch, table, lasting) for launch in self._filling]
        for run in self._runs:
            if may_capture and _is_graph(run):
                stages.append(self._captured(run, table, lasting))
            else:
                stages += (self._direct(action, table, lasting) for action in run)
        return _Workspace(key, stream, lasting, stages)

    def __call__(self, inputs: Values) -> Values:
        inputs = [cupy.ascontiguousarray(on_device(value)) for value in inputs]
        outputs = [cupy.ndarray(shape, dtype) for shape, dtype in self._outputs]
        workspace = self._workspace()
        arrays = [*workspace.lasting, *inputs, *outputs]
        for stage in workspace.stages:
            stage(arrays)
        with self._lock:
            self._idle.append(workspace)
            del self._idle[:-_MOST_IDLE]
        return outputs
