"""A schedule's steps as functions over one stream's scratch memory: launches, and calls to CuPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cupy

from adinterface.extend import Array, HostCallback, Kernel, Primitive, Shape, Values
from adinterface_native.compile.loops import Access, Branch, External, For, Plan, Product, Step
from adinterface_native.gpu.launches import Launch

Stage: TypeAlias = Callable[[Values, Shape], Any]
"""A function of all of a call's arrays, and of the iteration of each loop around it."""


def _call_back(host: HostCallback, *views: Array) -> None:
    count = len(host.results)
    for view, result in zip(views[:count], host.run([view.get() for view in views[count:]]), strict=True):
        cupy.copyto(view, cupy.asarray(result))


@dataclass
class Stages:
    """Makes stages that queue work. The `lasting` arrays keep their addresses from call to call."""

    plan: Plan
    kernels: Mapping[str, Any]
    array_kernel: Callable[[Primitive], Kernel]
    lasting: Values

    def of(self, steps: Sequence[Step]) -> Stage:
        stages = [*map(self._stage, steps)]

        def run(arrays: Values, iterations: Shape) -> None:
            for stage in stages:
                stage(arrays, iterations)

        return run

    def _stage(self, step: Step) -> Stage:
        if isinstance(step, Launch):
            return self._launch(step)
        if isinstance(step, Product):
            return self._product(step)
        if isinstance(step, Branch):
            return self._decision(step)
        if isinstance(step, For):
            body = self.of(step.blocks[0])

            def repeat(arrays: Values, iterations: Shape) -> None:
                for iteration in range(step.count):
                    body(arrays, (*iterations, iteration))

            return repeat
        assert isinstance(step, External)
        if isinstance(step.function, HostCallback):
            return self._call(functools.partial(_call_back, step.function), step, step.shapes)
        kernel = self.array_kernel(step.function)
        return self._call(lambda out, *x: cupy.copyto(out, kernel(*x, **step.params)), step, step.shapes)

    def _launch(self, launch: Launch) -> Stage:
        """The addresses that never change are found once."""
        kernel, grid, block = self.kernels[launch.kernel], (launch.grid,), (launch.threads,)
        addresses, moving = [0] * (1 + len(launch.places)), []
        for slot, place in enumerate([launch.flag, *launch.places]):
            if place is not None and (place.advance or place.array >= len(self.lasting)):
                moving.append((slot, place))
            elif place is not None:
                addresses[slot] = int(self.lasting[place.array].data.ptr) + place.offset

        def queue(arrays: Values, iterations: Shape) -> None:
            given = addresses.copy()
            for slot, place in moving:
                given[slot] = int(arrays[place.array].data.ptr) + place.at(iterations)
            kernel(grid, block, given)

        return queue

    def view(self, access: Access, shape: Shape) -> Stage:
        """Gives an operand as a CuPy array. One that never moves is made once."""
        dtype = access.buffer.dtype
        place = self.plan.place(access, dtype.itemsize)
        strides = tuple(stride * dtype.itemsize for stride in access.strides)

        def view(arrays: Values, iterations: Shape) -> Array:
            if 0 in shape:
                return cupy.empty(shape, dtype)
            return cupy.ndarray(
                shape, dtype, arrays[place.array].data + place.at(iterations), strides or None
            )

        if place.advance or place.array >= len(self.lasting):
            return view
        made = view(self.lasting, ())
        return lambda arrays, iterations: made

    def _call(self, function: Callable[..., object], step: Step, shapes: Sequence[Shape]) -> Stage:
        """`function` on the accesses of a step."""
        views = [*map(self.view, step.accesses, shapes)]
        return lambda arrays, iterations: function(*[view(arrays, iterations) for view in views])

    def _product(self, step: Product) -> Stage:
        # CuPy would copy a matrix that a zero stride repeats, but not one that it broadcasts itself.
        axes = list(zip(step.batch, step.reads[0].strides, step.reads[1].strides, strict=False))
        left = *(size if own else 1 for size, own, _ in axes), step.rows, step.inner
        right = *(size if own or not other else 1 for size, other, own in axes), step.inner, step.columns
        shapes = [(*step.batch, step.rows, step.columns), left, right]
        return self._call(lambda out, a, b: cupy.matmul(a, b, out=out), step, shapes)

    def _decision(self, step: Branch) -> Stage:
        """The host waits to read the test."""
        test = self.view(step.reads[0], ())
        taken, otherwise = map(self.of, [*step.blocks, []][:2])

        def decide(arrays: Values, iterations: Shape) -> None:
            while test(arrays, iterations):
                taken(arrays, iterations)
                if not step.repeats:
                    return
            otherwise(arrays, iterations)

        return decide
