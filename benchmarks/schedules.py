"""What `AutoCuPy` would ask of a GPU for one call, counted from its schedule.

Nothing runs, and no GPU is needed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import adinterface as ad
from adinterface.extend import Function, Selector, Values, ValuesMap
from adinterface_native import NumPyBackend
from adinterface_native.compile.loops import Access, Buffer, External, For, Loop, Product, Step, all_steps


class Counts(NamedTuple):
    """`traffic` and `scratch` are in bytes."""

    launches: int
    library_calls: int
    traffic: int
    scratch: int


class _Staged(BaseException):
    """Ends a preparation once its program is known."""


class StagingBackend(NumPyBackend):
    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        raise _Staged(self.stage(function, examples))


@dataclass(frozen=True, kw_only=True)
class _Staging(Selector):
    name = "staging"
    implementation = f"{__name__}:StagingBackend"


def staged(f: Callable[..., Any], *args: Any) -> Function:
    """The program for the value and the gradient of `f`."""
    try:
        ad.prepare(ad.value_and_gradient, f, _Staging(), *args)
    except _Staged as stop:
        function: Function = stop.args[0]
        return function
    raise SystemExit("The workload did not reach the compiler.")


def _bytes(accesses: Sequence[Access], extents: Sequence[int]) -> int:
    """Each buffer counts once, however often a loop reaches it, and the rows of a stack each for itself."""
    reached: defaultdict[tuple[Buffer, object], int] = defaultdict(int)
    for access in set(accesses):
        size = math.prod(n for n, stride in zip(extents, access.strides, strict=True) if stride)
        reached[access.buffer, access.advance and access.offset] += size * access.scalar_dtype.itemsize
    return sum(min(size, buffer.nbytes) for (buffer, _), size in reached.items())


def traffic(steps: Sequence[Step]) -> int:
    """The bytes that the steps read and write. A library call other than a product counts as three passes."""
    total = 0
    for step in steps:
        if isinstance(step, Loop):
            direct = [read for read in step.reads if read.buffer not in step.gathered]
            total += _bytes(step.writes, step.extents) + _bytes(direct, step.extents)
            total += sum(min(b.nbytes, math.prod(step.extents) * b.dtype.itemsize) for b in step.gathered)
            touched = math.prod(step.extents) * step.write.buffer.dtype.itemsize
            total += 2 * min(touched, step.write.buffer.nbytes) * step.is_serial
        elif isinstance(step, For) and step.is_parallel:
            # One kernel. What a block reads back of its own row is in its cache.
            read, made = set[Buffer](), set[Buffer]()
            for loop in (inner for inner in all_steps([step]) if isinstance(inner, Loop)):
                read |= {access.buffer for access in loop.reads} - made
                made |= {access.buffer for access in loop.writes}
            total += sum(buffer.nbytes for buffer in (*read, *made))
        elif isinstance(step, Product):
            sizes = step.rows * step.inner, step.inner * step.columns, step.rows * step.columns
            for access, size in zip([*step.reads, step.write], sizes, strict=True):
                count = math.prod(n for n, stride in zip(step.batch, access.strides, strict=False) if stride)
                total += count * size * access.buffer.dtype.itemsize
        elif isinstance(step, External) and step.name != "callback":
            total += 3 * math.prod(step.shapes[0]) * step.write.buffer.dtype.itemsize
        else:
            total += sum(map(traffic, step.blocks)) * (step.count if isinstance(step, For) else 1)
    return total


def counts(function: Function) -> Counts:
    """It needs CuPy's wheel, and no driver."""
    from adinterface_native.gpu import launches
    from adinterface_native.gpu.program import plan_for

    def number(steps: Sequence[Step], *kinds: type) -> int:
        return sum(
            step.count * number(step.blocks[0], *kinds) if isinstance(step, For) else isinstance(step, kinds)
            for step in steps
        )

    steps = launches.Schedule(plan := plan_for(function)).steps
    asked = number(steps, launches.Launch), number(steps, Product, External)
    return Counts(*asked, traffic(plan.steps), plan.scratch_bytes)
