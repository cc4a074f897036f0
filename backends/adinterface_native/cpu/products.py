"""Matrix products: which of them products.c takes from the BLAS, and how they are cut into tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from adinterface_native._compat import address
from adinterface_native.compile.loops import Loop, Plan, Product, Step, all_steps, whole, written
from adinterface_native.compile.merging import refined
from adinterface_native.compile.scalars import TYPES
from adinterface_native.compile.writes import leading_dimension
from adinterface_native.cpu.runtime import Pointer, Row, blas, chunks_for, routine, runtime, threads
from adinterface_native.cpu.toolchain import has_features

# Less work does not repay building the code. More takes so long that a BLAS, with all its threads, may win.
_LEAST_WORK, _MOST_WORK = 2**15, 2**31
# With fewer elements on the right, a strip has too little to do.
_LEAST_ELEMENTS = 32
# A tile of fewer multiplications is not worth handing to another thread.
_LEAST_TILE = 2**18
_MOST_CHUNKS = 64
# A result with shorter rows, in bytes, would leave most of a vector idle.
_NARROWEST = 32
# The width of a tile, and the height and the greatest width of a strip in products.c.
_TILE_BYTES = 1024
_STRIP_ROWS, _PANEL_BYTES = 6, 256
# Multiplications and additions are fused, as in any BLAS.
_OPTIONS = "-ffp-contract=fast", "-mprefer-vector-width=512"
# OpenBLAS uses threads of its own for a product of more multiplications than this.
_THREADED_BY_BLAS = 2**18


def _halved(size: int, unit: int) -> int:
    return -(-size // (2 * unit)) * unit


def _count(step: Product, rows: int, columns: int) -> int:
    return math.prod(step.batch) * -(-step.rows // rows) * -(-step.columns // columns)


def _tile(step: Product, itemsize: int) -> tuple[int, int]:
    """The rows and columns of a tile: as many as fit the cache, or fewer if threads would go without."""
    rows, columns = step.rows, min(step.columns, _TILE_BYTES // itemsize)
    panel = _PANEL_BYTES // itemsize
    while threads() > 1 and rows * columns * step.inner >= 2 * _LEAST_TILE:
        whole_tiles = math.prod(step.batch) * step.rows * step.columns / (rows * columns)
        rounds = -(-_count(step, rows, columns) // threads())
        if whole_tiles >= 4 * threads() or whole_tiles / threads() / rounds > 0.95:
            break
        # Each tile copies its own columns, so those are cut first unless the rows are far more.
        if columns > panel and rows < 4 * columns:
            columns = _halved(columns, panel)
        elif rows > _STRIP_ROWS:
            rows = _halved(rows, _STRIP_ROWS)
        else:
            break
    return rows, columns


def _is_tiled(step: Product) -> bool:
    each = step.rows * step.inner * step.columns
    fits = min(step.rows, step.columns) > 1 and step.inner * step.columns >= _LEAST_ELEMENTS
    is_middling = step.work >= _LEAST_WORK and each <= _MOST_WORK
    return fits and is_middling and has_features("avx2", "fma")


def row(step: Product, pointer: Pointer) -> Row:
    """The call of products.c or of the BLAS. Their arguments differ only between the sizes and the batch."""
    (a, b, *table), dtype, work = step.reads, step.write.buffer.dtype, step.work
    head = [*pointer(a), *pointer(b), *pointer(step.write), step.rows, step.inner, step.columns]
    axes = zip(step.batch, a.strides, b.strides, strict=False)
    batch = [len(step.batch), *(word for axis in axes for word in axis)]
    if _is_tiled(step):
        macros = f"-DT={TYPES[dtype]}", f"-DTILE_COLUMNS={_TILE_BYTES // dtype.itemsize}"
        function = routine("products.c", "tiled_product", *_OPTIONS, *macros)
        tile = _tile(step, dtype.itemsize)
        own, count = [*tile, *a.strides[-2:], *b.strides[-2:]], _count(step, *tile)
        own += [*step.write.strides[-2:], *pointer(table[0])] if table else [step.columns, 1, -1, 0]
        chunks = max(min(count, work // _LEAST_TILE, _MOST_CHUNKS), 1)
        return Row(function, [*head, *own, *batch], count, chunks, work)
    left = leading_dimension((step.rows, step.inner), a.strides[-2:])
    right = leading_dimension((step.inner, step.columns), b.strides[-2:])
    own = [int(word) for pair in (blas(dtype), left, right) for word in pair or ()]
    count = math.prod(step.batch)
    chunks = 1 if work > _THREADED_BY_BLAS * count else min(chunks_for(work // 2), count)
    return Row(address(runtime()[f"product_{dtype.name}"]), [*head, *own, *batch], count, chunks, work)


def _on_windows(step: Step, copy: Loop, plan: Plan) -> Product | None:
    """A product of what `copy` writes, as one that finds those elements through a table of offsets."""
    if type(step) is not Product or len(step.reads) > 2 or step.reads[0].buffer is step.reads[1].buffer:
        return None
    (a, b), write, rows, columns = step.reads, step.write, step.rows, step.columns
    if b.buffer is copy.write.buffer:  # Only the left operand is read an element at a time.
        a, b, write = (x._replace(strides=(*x.strides[:-2], *x.strides[:-3:-1])) for x in (b, a, write))
        rows, columns = columns, rows
    (source,), shape = copy.reads, (*step.batch, rows, step.inner)
    own = tuple(size if stride else 1 for stride, size in zip(a.strides, shape, strict=True))
    if a.offset or not a.covers(own) or columns * a.buffer.dtype.itemsize < _NARROWEST:
        return None
    in_memory = sorted(zip(a.strides, own, strict=True), reverse=True)
    if refined(copy.extents, tuple(size for _, size in in_memory)) is None:
        return None
    *batch, down, across = (
        np.dot(source.strides, np.unravel_index(stride * np.arange(size), copy.extents))
        for stride, size in zip(a.strides, shape, strict=True)
    )
    if any(np.diff(offsets, 2).any() for offsets in batch):
        return None
    a = source._replace(strides=(*(int(offsets[:2][-1]) for offsets in batch), 0, 0))
    table = plan.constant(np.concatenate([down, across]).astype(np.int64))
    product = Product(step.batch, rows, step.inner, columns, [a, b, table], [write])
    return product if _is_tiled(product) else None


def _copies_windows(loop: Loop) -> bool:
    """Whether a loop fills a large buffer, in order, from far fewer elements."""
    if not loop.is_copy or loop.write != whole(patches := loop.write.buffer, loop.extents):
        return False
    first, last = loop.reads[0].span(loop.extents)
    is_large = math.prod(loop.extents) == patches.size > max(2 * (last - first), _LEAST_WORK)
    return is_large and patches.role == "scratch"


def spare_patches(plan: Plan) -> None:
    """Where only products read a copy of overlapping windows, as in a convolution, drop the copy."""
    replaced: dict[Step, Sequence[Step]] = {}
    for body in plan.blocks:
        for copy in [step for step in body if type(step) is Loop and _copies_windows(step)]:
            steps = [step for step in all_steps(plan.steps) if not step.blocks and step is not copy]
            users = [step for step in steps if copy.write.buffer in step.touched]
            later = body[body.index(copy) + 1 :]
            if not users or any(user in replaced or user not in later for user in users):
                continue
            products = {user: [new] for user in users if (new := _on_windows(user, copy, plan))}
            is_spoilt = copy.reads[0].buffer in written(later[: later.index(users[-1]) + 1])
            if len(products) == len(users) and not is_spoilt:
                replaced |= {**products, copy: []}
    plan.expand(lambda step: replaced.get(step, [step]))
