"""How the CPU runs a step: the order of a loop's axes, and the chunks that threads share."""

from __future__ import annotations

import math
from collections.abc import Iterator

from adinterface.extend import PRIMITIVES
from adinterface_native.compile.loops import Access, External, Loop, Product, Step, split_reduction
from adinterface_native.cpu import routines, source
from adinterface_native.cpu.runtime import MAX_CHUNKS, blas, chunks_for

_CACHED_BYTES = 2**19


def scheduled(step: Step) -> Iterator[Step]:
    """A loop in nesting order, a large reduction cut so that threads can share it, and so on."""
    if isinstance(step, Product) and len(step.reads) == 2 and not _suits_blas(step):
        matrices = (step.rows, step.columns), (step.rows, step.inner), (step.inner, step.columns)
        yield External(PRIMITIVES["matmul"], {}, [step.batch + m for m in matrices], step.reads, step.writes)
    elif isinstance(step, External) and routines.is_sort(step):
        yield from routines.with_keys(step)
    elif isinstance(step, Loop):
        loop = source.ordered(step)
        longest = max((loop.extents[axis] for axis in loop.reduced), default=0) // 16
        is_cut = longest and (not source.is_divisible(loop) or _outruns_cache(loop))
        pieces = min(chunks_for(source.work(loop)), longest) if is_cut else 1
        # A remainder of one would lose its axis, and so need a kernel of its own.
        while 1 < pieces < longest and max(loop.extents[axis] for axis in loop.reduced) % pieces == 1:
            pieces += 1
        yield from map(source.ordered, split_reduction(loop, pieces)) if pieces > 1 else [loop]
    else:
        yield step


def _outruns_cache(loop: Loop) -> bool:
    """Whether a reduction to few results passes over one large array for each step of its outermost axis."""

    def size(access: Access) -> int:
        reached = (n for n, stride in zip(loop.extents, access.strides, strict=True) if stride)
        return math.prod(reached) * access.scalar_dtype.itemsize

    again = sum(size(read) for read in loop.accesses[1:] if not read.strides[0])
    return again > max(_CACHED_BYTES, MAX_CHUNKS * size(loop.write))


def _suits_blas(product: Product) -> bool:
    """Whether there is a BLAS, and no size would overflow one with 32-bit integers."""
    sizes = product.rows, product.inner, product.columns, *(max(read.strides[-2:]) for read in product.reads)
    return blas(product.write.buffer.dtype) is not None and max(sizes) < 2**31


def sharing(loop: Loop) -> int:
    if not source.is_divisible(loop):
        return 1
    most = -(-math.prod(loop.extents[:-1]) // source.LANES) if source.steps_in_vectors(loop) else MAX_CHUNKS
    # A power of two leaves no thread of the usual numbers idle while another takes a last chunk.
    return min(1 << (chunks_for(source.work(loop)) - 1).bit_length(), loop.extents[0], most)
