"""The steps of a plan as what the host asks of the GPU: launches of kernels, and calls to CuPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import cupy

from adinterface.extend import Value
from adinterface_native.compile.loops import External, Loop, Plan, Product, Step
from adinterface_native.compile.memory import plan_memory
from adinterface_native.gpu import source
from adinterface_native.gpu.devices import on_device
from adinterface_native.gpu.kernels import array_kernel
from adinterface_native.gpu.memory import Layout, Place, View
from adinterface_native.gpu.tiling import BLOCK, Tiling, as_loop, tiled

_ALIGNMENT = 256  # What cudaMalloc gives, and cuBLAS's fastest kernels ask for.
# One block finishes a loop of this many elements sooner than a launch would begin it.
_NARROW = 1024
# A kernel's parameters must fit in 4 KiB, and a longer kernel is slow to compile.
_MOST_ARRAYS, _MOST_CALLS = 256, 512


class Launch(NamedTuple):
    """A generated kernel, whose arguments are the table and the addresses of `places`."""

    kernel: str
    blocks: int
    threads: int
    places: Sequence[Place]


class LibraryCall(NamedTuple):
    """`function(*views)`, which queues CuPy's own kernels. A CUDA graph cannot hold it."""

    function: Callable[..., object]
    views: Sequence[View]


Action: TypeAlias = Launch | LibraryCall


class Schedule:
    """A plan's actions, with the text of their kernels."""

    def __init__(self, plan: Plan, inputs: int) -> None:
        self._tilings: dict[Loop, Tiling] = {}
        plan.steps = list(self._tiled(plan.steps))
        plan_memory(plan, _ALIGNMENT)
        self.layout, self.unit = Layout(plan, inputs), source.Unit()
        self.actions = list(self._actions(plan.steps))

    def _tiled(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            loop = as_loop(step) if isinstance(step, Product) else step
            if isinstance(loop, Loop):
                parts = dict(tiled(loop))
                self._tilings |= parts
                yield from parts
            else:
                yield step

    def _is_narrow(self, step: Step) -> bool:
        return isinstance(step, Loop) and self._tilings[step].results * self._tilings[step].terms <= _NARROW

    def _actions(self, steps: Iterable[Step]) -> Iterator[Action]:
        for is_narrow, group in itertools.groupby(steps, self._is_narrow):
            run = list(group)
            if is_narrow and len(run) > 1:
                yield from self._in_one_block([step for step in run if isinstance(step, Loop)])
            else:
                yield from map(self._action, run)

    def _action(self, step: Step) -> Action:
        if isinstance(step, Loop):
            tiling, places = self._tilings[step], [*map(self.layout.place, source.arguments(step))]
            kernel = self.unit.on_a_grid(source.function(step, tiling), len(places))
            return Launch(kernel, tiling.blocks, BLOCK, places)
        return self._product(step) if isinstance(step, Product) else self._external(step)

    def _in_one_block(self, loops: Sequence[Loop]) -> Iterator[Launch]:
        parameters: dict[int, int] = {}
        calls: list[source.Call] = []
        for loop in loops:
            tiling, places = self._tilings[loop], map(self.layout.place, source.arguments(loop))
            given = [(parameters.setdefault(array, len(parameters)), offset) for array, offset in places]
            calls.append(source.Call(source.function(loop, tiling), tiling.blocks, given))
            if loop is loops[-1] or len(parameters) >= _MOST_ARRAYS or len(calls) >= _MOST_CALLS:
                kernel = self.unit.in_one_block(calls, len(parameters))
                yield Launch(kernel, 1, BLOCK, [Place(array, 0) for array in parameters])
                parameters, calls = {}, []

    def filling(self) -> Iterator[Launch]:
        """The launches that store the addresses of the inputs and the outputs in the table."""
        arrays = range(self.layout.lasting, self.layout.count)
        for start in range(0, len(arrays), _MOST_ARRAYS):
            part = arrays[start : start + _MOST_ARRAYS]
            yield Launch(self.unit.filling(part[0], len(part)), 1, 1, [Place(array, 0) for array in part])

    def _product(self, step: Product) -> LibraryCall:
        (left, right), view = step.reads, self.layout.view
        # CuPy would copy a matrix that a zero stride repeats, but not one that it broadcasts itself.
        axes = list(zip(step.batch, left.strides, right.strides, strict=False))
        a = view(left, (*(size if own else 1 for size, own, _ in axes), step.rows, step.inner))
        batch = [size if own or not other else 1 for size, other, own in axes]
        b = view(right, (*batch, step.inner, step.columns))
        out = view(step.write, (*step.batch, step.rows, step.columns))
        return LibraryCall(lambda out, a, b: cupy.matmul(a, b, out=out), [out, a, b])

    def _external(self, step: External) -> LibraryCall:
        kernel, params = on_device if step.primitive is None else array_kernel(step.primitive), step.params

        def call(out: Value, *args: Value) -> None:
            cupy.copyto(out, kernel(*args, **params))

        reads = map(self.layout.view, step.reads, step.shapes)
        return LibraryCall(call, [self.layout.view(step.write, step.shape), *reads])
