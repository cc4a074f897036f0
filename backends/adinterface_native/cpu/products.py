"""Which matrix products products.c takes from the BLAS, and how they are cut into tiles."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface_native._compat import address
from adinterface_native.compile.loops import Access, Product
from adinterface_native.compile.scalars import TYPES
from adinterface_native.cpu.runtime import text_of, threads
from adinterface_native.cpu.toolchain import build, has_features

# Less work does not repay building the code. More takes so long that a BLAS, with all its threads, may win.
_LEAST_WORK, _MOST_WORK = 2**15, 2**31
# With fewer elements on the right, a strip has too little to do.
_LEAST_ELEMENTS = 32
# A tile of fewer multiplications is not worth handing to another thread.
_LEAST_TILE = 2**18
_MOST_CHUNKS = 64
# The width of a tile, and the height and the greatest width of a strip in products.c.
_TILE_BYTES = 1024
_STRIP_ROWS, _PANEL_BYTES = 6, 256


@functools.cache
def _library(kind: str, columns: int) -> ctypes.CDLL:
    # Multiplications and additions are fused, as in any BLAS.
    options = [
        "-O2",
        "-ffp-contract=fast",
        "-mprefer-vector-width=512",
        f"-DT={kind}",
        f"-DTILE_COLUMNS={columns}",
    ]
    return build(text_of("call.h") + text_of("products.c"), options)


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
        if (
            whole_tiles >= 4 * threads()
            or whole_tiles / threads() / -(-_count(step, rows, columns) // threads()) > 0.95
        ):
            break
        # Each tile copies its own columns, so those are cut first unless the rows are far more.
        if columns > panel and rows < 4 * columns:
            columns = _halved(columns, panel)
        elif rows > _STRIP_ROWS:
            rows = _halved(rows, _STRIP_ROWS)
        else:
            break
    return rows, columns


def is_tiled(step: Product) -> bool:
    each = step.rows * step.inner * step.columns
    fits = min(step.rows, step.columns) > 1 and step.inner * step.columns >= _LEAST_ELEMENTS
    return (
        fits
        and math.prod(step.batch) * each >= _LEAST_WORK
        and each <= _MOST_WORK
        and has_features("avx2", "fma")
    )


def function(dtype: np.dtype[Any]) -> int:
    """The address of the kernel for a dtype, which is built on first use."""
    return address(_library(TYPES[dtype], _TILE_BYTES // dtype.itemsize).tiled_product)


def table_row(step: Product, pointer: Callable[[Access], tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The extent, the chunks and the work of the product's row in a table, and its arguments."""
    (a, b), (rows, columns) = step.reads, _tile(step, step.write.buffer.dtype.itemsize)
    tiles, work = _count(step, rows, columns), math.prod(step.batch) * step.rows * step.inner * step.columns
    return [tiles, max(min(tiles, work // _LEAST_TILE, _MOST_CHUNKS), 1), work], [
        *(word for access in (a, b, step.write) for word in pointer(access)),
        *(step.rows, step.inner, step.columns, rows, columns, *a.strides[-2:], *b.strides[-2:]),
        len(step.batch),
        *(word for axis in zip(step.batch, a.strides, b.strides, strict=False) for word in axis),
    ]
