"""Loops as C functions. Shapes and strides are in the text, and addresses are arguments."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from adinterface_native.compile.loops import Loop
from adinterface_native.compile.scalars import (
    COMBINERS,
    COSTLY,
    TYPES,
    operation,
    position,
    statements,
)
from adinterface_native.cpu.prelude import prelude

# A sum adds this many terms in its own precision before they go into a wider total, as NumPy's blocks do.
_BLOCK = 128
# Sums along an outer axis keep this many running totals at a time.
_TILE = 512
_WIDER = {np.dtype("float32"): "double", np.dtype("float64"): "long double"}


def work(loop: Loop) -> int:
    """A rough count of a loop's operations."""
    return math.prod(loop.extents) * sum(16 if statement.name in COSTLY else 1 for statement in loop.body)


def ordered(loop: Loop) -> Loop:
    """The loop with its axes in nesting order: those kept, those reduced, then the best to vectorise."""
    if len(loop.extents) < 2 or loop.scatter:
        return loop
    reduced = loop.reduced

    def cost(axis: int) -> float:
        jumps = sum(abs(access.strides[axis]) > 1 for access in (loop.write, *loop.reads))
        if axis not in reduced and reduced:
            jumps -= abs(loop.write.strides[axis]) > 1  # A reduction writes once.
        return jumps + (6 if axis in reduced else 3) / loop.extents[axis]

    inner = min(reversed(range(len(loop.extents))), key=cost)
    axes = [*(axis for axis in (*loop.kept, *reduced) if axis != inner), inner]
    return loop.with_axes(axes, [loop.extents[axis] for axis in axes])


def is_divisible(loop: Loop) -> bool:
    """Whether threads can share the outermost axis of an ordered loop."""
    return bool(loop.extents) and not loop.scatter and 0 not in loop.reduced


def form(loop: Loop, is_shared: bool) -> Hashable:
    """Equal for the loops that one kernel serves."""
    reads = tuple((read.strides, read == loop.write) for read in loop.reads)
    return loop.extents, loop.body, reads, loop.write.strides, loop.combine, loop.scatter, is_shared


class _Kernel:
    """The text of one ordered loop. If it `is_shared`, its outermost axis runs from `low` to `high`."""

    def __init__(self, loop: Loop, is_shared: bool) -> None:
        self.loop, self.is_shared = loop, is_shared
        self.dtype = loop.write.scalar_dtype
        self.type = TYPES[self.dtype]
        self.inner = len(loop.extents) - 1
        self.result = f"v{len(loop.body) - 1}"
        self.body = statements(loop.body, self._read)

    def _read(self, number: int, extra: str) -> str:
        read = self.loop.reads[number]
        return f"{'out' if read == self.loop.write else f'in{number}'}[{position(read)}{extra}]"

    @property
    def _target(self) -> str:
        return f"out[{position(self.loop.write)}]"

    def _for(
        self,
        axis: int,
        lines: Sequence[str],
        bounds: tuple[object, object] | None = None,
        simd: str | None = None,
    ) -> list[str]:
        low, high = bounds or (
            ("low", "high") if axis == 0 and self.is_shared else (0, self.loop.extents[axis])
        )
        pragma = [f"#pragma omp simd {simd}"] if simd is not None and self.loop.extents[axis] > 1 else []
        return [*pragma, f"for (long long i{axis} = {low}; i{axis} < {high}; i{axis}++) {{", *lines, "}"]

    def _nest(self, axes: Sequence[int], lines: list[str]) -> list[str]:
        for axis in reversed(axes):
            lines = self._for(axis, lines)
        return lines

    def _in_blocks(self, size: int, lines: Sequence[str]) -> tuple[list[str], tuple[object, object]]:
        """`lines` for each block of the inner axis, and the bounds of a block."""
        extent = self.loop.extents[self.inner]
        if extent <= size:
            return ["{ const long long start = 0;", *lines, "}"], (0, extent)
        end = (
            f"start + {size}"
            if extent % size == 0
            else f"start + {size} < {extent} ? start + {size} : {extent}"
        )
        head = f"for (long long start = 0; start < {extent}; start += {size}) {{ const long long end = {end};"
        return [head, *lines, "}"], ("start", "end")

    def _combined(self, total: str, value: str) -> str:
        assert self.loop.combine is not None
        return f"{total} = {operation(COMBINERS[self.loop.combine], self.dtype, self.dtype, [total, value])};"

    def _start(self) -> str:
        if self.loop.combine == "sum":
            return "0"
        if self.dtype.kind == "f":
            return "-__builtin_inf()" if self.loop.combine == "max" else "__builtin_inf()"
        if self.dtype.kind == "b":
            return "0" if self.loop.combine == "max" else "1"
        limits = np.iinfo(self.dtype)
        return f"({self.type}){(limits.min if self.loop.combine == 'max' else limits.max) % 2**64}ULL"

    def _map(self) -> list[str]:
        if self.loop.scatter:
            statement, stride = self.loop.scatter
            target = f"out[{position(self.loop.write)} + v{statement} * {stride}]"
            total = operation("add", self.dtype, self.dtype, [target, self.result])
            return self._nest(range(self.inner + 1), [*self.body, f"{target} = {total};"])
        lines = [*self.body, f"{self._target} = {self.result};"]
        return (
            self._nest(range(self.inner), self._for(self.inner, lines, simd=""))
            if self.loop.extents
            else lines
        )

    def _reduction_inside(self) -> list[str]:
        """One running total, for a reduction along the innermost axis."""
        loop, kind = self.loop, self.type
        if (
            loop.combine == "sum"
            and self.dtype.kind == "f"
            and math.prod(loop.extents[i] for i in loop.reduced) > 16
        ):
            kind = _WIDER[self.dtype]
            bounds = self._in_blocks(_BLOCK, [])[1]
            terms = self._for(
                self.inner, [*self.body, f"block += {self.result};"], bounds, "reduction(+:block)"
            )
            lines = self._in_blocks(_BLOCK, [f"{self.type} block = 0;", *terms, "total += block;"])[0]
        elif loop.combine != "sum" and self.dtype.kind == "f" and loop.extents[self.inner] >= 32:
            # A vector maximum skips NaN, so NaN is looked for apart.
            value, order = self.result, ">" if loop.combine == "max" else "<"
            steps = [f"best = {value} {order} best ? {value} : best;", f"nan += {value} != {value} ? 1 : 0;"]
            terms = self._for(
                self.inner, [*self.body, *steps], None, f"reduction({loop.combine}:best) reduction(+:nan)"
            )
            lines = [
                f"{kind} best = {self._start()}, nan = 0;",
                *terms,
                'best = nan > 0 ? __builtin_nan("") : best;',
                self._combined("total", "best"),
            ]
        else:
            lines = self._for(self.inner, [*self.body, self._combined("total", self.result)])
        lines = [f"{kind} total = {self._start()};", *self._nest(loop.reduced[:-1], lines)]
        return self._nest(loop.kept, [*lines, f"{self._target} = ({self.type})total;"])

    def _reduction_outside(self) -> list[str]:
        """A tile of running totals, for a reduction along outer axes."""
        loop, total = self.loop, f"totals[i{self.inner} - start]"
        is_long = math.prod(loop.extents[axis] for axis in loop.reduced) > 1024
        kind = "double" if is_long and self.dtype.kind == "f" else self.type
        bounds = self._in_blocks(_TILE, [])[1]
        terms = self._for(self.inner, [*self.body, self._combined(total, self.result)], bounds, "")
        lines = [
            f"{kind} totals[{min(_TILE, loop.extents[self.inner])}];",
            *self._for(self.inner, [f"{total} = {self._start()};"], bounds, ""),
            *self._nest(loop.reduced, terms),
            *self._for(self.inner, [f"{self._target} = ({self.type}){total};"], bounds, ""),
        ]
        return self._nest(loop.kept[:-1], self._in_blocks(_TILE, lines)[0])

    def text(self, name: str) -> str:
        loop = self.loop
        if not loop.combine:
            lines = self._map()
        else:
            lines = self._reduction_inside() if self.inner in loop.reduced else self._reduction_outside()
        inputs = [(i, TYPES[read.scalar_dtype]) for i, read in enumerate(loop.reads) if read != loop.write]
        parameters = "".join(f", const {kind} *restrict in{i}" for i, kind in inputs)
        arguments = "".join(f", (void *)POINTER({i + 1})" for i, _ in inputs)
        return "\n".join(
            [
                f"INLINE void {name}_loop(long long low, long long high,",
                f"{self.type} *restrict out{parameters}) {{",
                *lines,
                "}",
                f"KERNEL({name}) {{ {name}_loop(low, high, (void *)POINTER(0){arguments}); }}",
            ]
        )


def translation_unit(kernels: Sequence[tuple[Loop, bool]]) -> str:
    """Kernels named `k0`, `k1` and so on, each from an ordered loop and whether threads share it."""
    return "\n\n".join([prelude(), *(_Kernel(*kernel).text(f"k{i}") for i, kernel in enumerate(kernels))])
