"""The device memory of a compiled program: views of its buffers, and scratch memory kept between calls."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cupy
import numpy as np

from adinterface.extend import Value, Values
from adinterface_native.compile.loops import Access, Plan
from adinterface_native.gpu.devices import on_device
from adinterface_native.graph.nodes import Shape

_MOST_IDLE = 8
_PER_THREAD_STREAM = 2  # cudaStreamPerThread, which names another stream in each thread.


class _View(NamedTuple):
    """A part of the array `number` among those of one role. With no `shape`, only its address matters."""

    role: str
    number: int
    offset: int
    dtype: np.dtype[Any]
    shape: Shape | None
    strides: Shape

    def of(self, array: Value) -> Value:
        if self.shape is None:
            if not self.offset and array.dtype == self.dtype:
                return array
        elif 0 in self.shape:
            return cupy.empty(self.shape, self.dtype)
        return cupy.ndarray(self.shape or (), self.dtype, array.data + self.offset, self.strides or None)


class _Workspace(NamedTuple):
    """Scratch memory for one stream, which it keeps alive so that no other stream gets its address."""

    key: Hashable
    stream: Any
    views: list[Value]


class Memory:
    """Numbers the views that a plan's steps need, and then lends a list of them to each call.

    A call returns before its kernels have run. Its scratch memory is therefore lent again only for the same
    stream, which runs the next call after it.
    """

    def __init__(self, plan: Plan) -> None:
        self._scratch_bytes = plan.scratch_bytes
        self._constants = [cupy.ascontiguousarray(on_device(value)) for value in plan.constants]
        self._slots: dict[_View, int] = {}
        self._varying: list[tuple[int, _View]] = []
        self._idle: list[_Workspace] = []
        self._lock = threading.Lock()

    def slot(self, access: Access, shape: Shape | None = None) -> int:
        """Where a call's list holds this view, or with no `shape`, an array that starts at its address."""
        buffer, size = access.buffer, access.buffer.dtype.itemsize
        number, start = (0, buffer.place) if buffer.role == "scratch" else (buffer.place, 0)
        strides = () if shape is None else tuple(stride * size for stride in access.strides)
        view = _View(buffer.role, number, start + access.offset * size, buffer.dtype, shape, strides)
        if view not in self._slots:
            self._slots[view] = len(self._slots)
            if view.role in ("input", "output"):
                self._varying.append((self._slots[view], view))
        return self._slots[view]

    def _workspace(self) -> _Workspace:
        stream = cupy.cuda.get_current_stream()
        key = stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.current_thread()
        with self._lock:
            for position in reversed(range(len(self._idle))):
                if self._idle[position].key == key:
                    return self._idle.pop(position)
        lasting = {"scratch": [cupy.empty(self._scratch_bytes, np.uint8)], "constant": self._constants}
        views = [
            view.of(lasting[view.role][view.number]) if view.role in lasting else None for view in self._slots
        ]
        return _Workspace(key, stream, views)

    @contextmanager
    def lent(self, inputs: Values, outputs: Values) -> Iterator[list[Value]]:
        """The views for one call, whose inputs and outputs are in C order."""
        workspace = self._workspace()
        views, arrays = workspace.views.copy(), {"input": inputs, "output": outputs}
        for slot, view in self._varying:
            views[slot] = view.of(arrays[view.role][view.number])
        yield views
        with self._lock:
            self._idle.append(workspace)
            del self._idle[:-_MOST_IDLE]
