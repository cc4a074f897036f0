"""Loops as CUDA kernels. Shapes and strides are in the text, and addresses are arguments.

One thread computes each element that a loop writes. Threads share nothing and never wait for each other,
so a result does not depend on the order in which they run.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from adinterface_native.compile.loops import Access, Loop, split_reduction
from adinterface_native.compile.scalars import COMBINERS, TYPES, operation, position, statements

BLOCK = 256
"""The threads in a block."""

OPTIONS = ("--fmad=false",)
"""A value that two kernels each compute must round alike in both: the rule of `max` compares them."""

# A reduction is cut until about this many threads work on it, each with a number of terms in this range.
# The upper end also bounds the rounding error of a sum.
_THREADS = 2**17
_FEWEST_TERMS, _MOST_TERMS = 64, 1024
_WARP = 32


def threads(loop: Loop) -> int:
    return math.prod(loop.extents[axis] for axis in loop.kept)


def _pieces(loop: Loop) -> int:
    """Into how many partial results to cut a reduction."""
    lengths = [loop.extents[axis] for axis in loop.reduced]
    terms = math.prod(lengths)
    if terms < 2 * _FEWEST_TERMS:
        return 1
    pieces = terms // min(max(terms * threads(loop) // _THREADS, _FEWEST_TERMS), _MOST_TERMS)
    if len(loop.extents) - 1 in loop.reduced and threads(loop) >= _WARP:
        pieces = max(pieces, _WARP)  # Neighbouring threads then read neighbouring elements.
    pieces = min(max(pieces, 1), max(lengths))
    # A remainder costs one more launch.
    return next((count for count in range(pieces, pieces // 2, -1) if max(lengths) % count == 0), pieces)


def scheduled(loop: Loop) -> Iterator[Loop]:
    """A loop as launches: a long reduction becomes a tree of short ones."""
    pieces = _pieces(loop)
    if pieces == 1:
        yield loop
        return
    for part in split_reduction(loop, pieces, interleaved=True):
        yield from scheduled(part)


def arguments(loop: Loop) -> list[Access]:
    """The elements to which a kernel's parameters point."""
    return [loop.write, *(read for read in loop.reads if read != loop.write)]


def _index_type(loop: Loop) -> str:
    """32 bits where they are enough, since a GPU divides 64-bit integers slowly."""
    spans = [access._replace(offset=0).span(loop.extents) for access in (loop.write, *loop.reads)]
    reach = max(threads(loop) + BLOCK, *loop.extents, *(last - first for first, last in spans))
    return "int" if reach < 2**31 else "long long"


def form(loop: Loop) -> Hashable:
    """Equal for the loops that one kernel serves."""
    reads = [None if read == loop.write else read.strides for read in loop.reads]
    return loop.extents, loop.body, loop.combine, loop.write.strides, *reads


def _work(loop: Loop, index: str) -> list[str]:
    """What one thread does, given the indices along the kept axes."""

    def element(number: int, extra: str) -> str:
        read = loop.reads[number]
        return f"{'out' if read == loop.write else f'in{number}'}[{position(read)}{extra}]"

    body, result = statements(loop.body, element), f"v{len(loop.body) - 1}"
    target, dtype = f"out[{position(loop.write)}]", loop.write.buffer.dtype
    if not loop.combine:
        return [*body, f"{target} = {result};"]
    combined = operation(COMBINERS[loop.combine], dtype, dtype, ["total", result])
    is_first = " && ".join(f"i{axis} == 0" for axis in loop.reduced)
    return [
        f"{TYPES[dtype]} total = 0;",
        *(f"for ({index} i{axis} = 0; i{axis} < {loop.extents[axis]}; i{axis}++)" for axis in loop.reduced),
        "{",
        *body,
        f"total = {combined};" if loop.combine == "sum" else f"total = {is_first} ? {result} : ({combined});",
        "}",
        f"{target} = total;",
    ]


def _kernel(loop: Loop, name: str) -> str:
    assert not loop.scatter
    index = _index_type(loop)
    parameters = [f"{TYPES[loop.write.buffer.dtype]} *__restrict__ out"] + [
        f"const {TYPES[read.buffer.dtype]} *__restrict__ in{number}"
        for number, read in enumerate(loop.reads)
        if read != loop.write
    ]
    lines = [
        f'extern "C" __global__ void __launch_bounds__({BLOCK}) {name}({", ".join(parameters)}) {{',
        f"const unsigned {index} thread = (unsigned {index})blockIdx.x * {BLOCK} + threadIdx.x;",
        f"if (thread >= {threads(loop)}) return;",
    ]
    inside = 1
    for axis in reversed(loop.kept):
        lines.append(f"const {index} i{axis} = thread / {inside} % {loop.extents[axis]};")
        inside *= loop.extents[axis]
    return "\n".join([*lines, *_work(loop, index), "}"])


def translation_unit(loops: Sequence[Loop]) -> str:
    """Kernels named `k0`, `k1` and so on."""
    return "\n\n".join(_kernel(loop, f"k{number}") for number, loop in enumerate(loops))
