"""A plan as a function: a list of launches on the current stream, none of which waits for the GPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import cupy

from adinterface.extend import Value, Values
from adinterface_native.compile.loops import External, Loop, Product, Step
from adinterface_native.compile.lowering import lower
from adinterface_native.compile.memory import plan_memory
from adinterface_native.gpu import source
from adinterface_native.gpu.devices import on_device
from adinterface_native.gpu.kernels import array_kernel
from adinterface_native.gpu.memory import Memory
from adinterface_native.graph.nodes import Graph

_ALIGNMENT = 256  # What cudaMalloc gives, and cuBLAS's fastest kernels ask for.

_Launch: TypeAlias = Callable[[list[Value]], object]


class BuildError(Exception):
    """The generated kernels could not be compiled or loaded."""


def _build(loops: Sequence[Loop]) -> dict[Hashable, Any]:
    """A kernel for each form of loop. CuPy keeps the compiled module in its cache on disk."""
    distinct = {source.form(loop): loop for loop in loops}
    if not distinct:
        return {}
    text = source.translation_unit(list(distinct.values()))
    try:
        module = cupy.RawModule(code=text, options=source.OPTIONS)
        return {form: module.get_function(f"k{number}") for number, form in enumerate(distinct)}
    except Exception as error:  # NVRTC, the driver and the cache each raise their own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"its CUDA kernels failed to build ({cause.strip()})") from error


class Program:
    """A compiled graph, for the device that is current when it is made and called."""

    def __init__(self, graph: Graph) -> None:
        plan = lower(graph, on_cpu=False)
        plan.steps = [
            part
            for step in plan.steps
            for part in (source.scheduled(step) if isinstance(step, Loop) else [step])
        ]
        plan_memory(plan, _ALIGNMENT)
        self._kernels = _build([step for step in plan.steps if isinstance(step, Loop)])
        self._outputs, self._memory = plan.outputs, Memory(plan)
        self._launches = [self._launch(step) for step in plan.steps]

    def _launch(self, step: Step) -> _Launch:
        if isinstance(step, Loop):
            return self._loop(step)
        return self._product(step) if isinstance(step, Product) else self._external(step)

    def _loop(self, loop: Loop) -> _Launch:
        kernel, count = self._kernels[source.form(loop)], source.threads(loop)
        grid, block = (-(-count // source.BLOCK),), (min(count, source.BLOCK),)
        slots = [self._memory.slot(access) for access in source.arguments(loop)]
        return lambda views: kernel(grid, block, tuple([views[slot] for slot in slots]))

    def _product(self, step: Product) -> _Launch:
        (left, right), slot = step.reads, self._memory.slot
        # CuPy would copy a matrix that a zero stride repeats, but not one that it broadcasts itself.
        axes = list(zip(step.batch, left.strides, right.strides, strict=False))
        a = slot(left, (*(size if own else 1 for size, own, _ in axes), step.rows, step.inner))
        batch = [size if own or not other else 1 for size, other, own in axes]
        b = slot(right, (*batch, step.inner, step.columns))
        out = slot(step.write, (*step.batch, step.rows, step.columns))
        return lambda views: cupy.matmul(views[a], views[b], out=views[out])

    def _external(self, step: External) -> _Launch:
        kernel = on_device if step.primitive is None else array_kernel(step.primitive)
        slots = [self._memory.slot(*read) for read in zip(step.reads, step.shapes, strict=True)]
        out, params = self._memory.slot(step.write, step.shape), step.params
        return lambda views: cupy.copyto(views[out], kernel(*[views[slot] for slot in slots], **params))

    def __call__(self, inputs: Values) -> Values:
        inputs = [cupy.ascontiguousarray(on_device(value)) for value in inputs]
        outputs = [cupy.empty(shape, dtype) for shape, dtype in self._outputs]
        with self._memory.lent(inputs, outputs) as views:
            for launch in self._launches:
                launch(views)
        return outputs
