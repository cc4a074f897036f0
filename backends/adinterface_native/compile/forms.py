"""The table of how each primitive is lowered.

An elementwise primitive needs only its text, in scalars.py. One that is in neither table is left to the array
module.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adinterface.extend import Node
from adinterface_native.compile import elements, indices, merging, writes
from adinterface_native.compile.indices import Index
from adinterface_native.compile.loops import Access
from adinterface_native.compile.scalars import is_scalar_operation

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering

_NUMBERS = np.typecodes["AllInteger"] + "fd"


class Read(enum.Enum):
    """How a node reads an argument."""

    MEMORY = "from memory, perhaps through views"
    BROADCAST = "at its own index, broadcast"
    ONCE = "each element once"
    PIECE = "each element once, with each axis along one of its own"
    SPREAD = "each element once, unless it is broadcast"
    ROWS = "each element once for every element of a row"


class Lowered(NamedTuple):
    """How a node is lowered.

    Attributes:
        write: Adds the steps that put it in memory.
        reads: For each argument. The last entry also serves the rest.
        element: Computes an element inside a reader's loop, if the node can do without memory.
        through: For a view, the index into its argument.
        cuts: For a node made of pieces, the axes and positions at which a reader's loop must be cut, or
            `None` if no cuts would do.
        dtypes: The codes of those that it takes, if it is no view. The array module computes the others.
        gpu_dtypes: Those on a GPU, if they are fewer.
        selects: It reads a part of its first argument.
        overwrites: It is its first argument with a part changed.
        keeps_axes: For a view, whether each axis of its argument follows at most one of its own.
    """

    write: Callable[[Lowering, Node], Access]
    reads: tuple[Read, ...] = (Read.MEMORY,)
    element: Callable[[elements.LoopBody, Node, Index], int] | None = None
    through: Callable[[Node, Index, int], Index] | None = None
    cuts: Callable[[Node], set[tuple[int, int]] | None] | None = None
    dtypes: str = _NUMBERS + "?"
    gpu_dtypes: str | None = None
    selects: bool = False
    overwrites: bool = False
    keeps_axes: bool = True


_view = functools.partial(Lowered, writes.viewed)
EXTERNAL = Lowered(writes.external)
SCALAR = Lowered(writes.computed, (Read.BROADCAST,), elements.operated)
MERGED = Lowered(writes.merged)
SHORT_SUM = Lowered(writes.computed, (Read.ONCE,), elements.summed)
_PIECED = Lowered(writes.pieced, (Read.PIECE,), elements.pieced, cuts=elements.cuts)
_MASKED_CONCAT = _PIECED._replace(write=writes.computed, cuts=lambda node: set())
_SPLIT = _view(through=indices.reshaped, keeps_axes=False)
_INTO_ROWS = Read.PIECE, Read.ONCE, Read.ROWS
_HALF = Lowered(writes.computed, element=elements.half, dtypes="fd")
_REDUCTION = Lowered(writes.reduced, (Read.ONCE,))
_UPDATE = Lowered(writes.overwritten, (Read.PIECE, Read.ONCE, Read.MEMORY), overwrites=True)
_LARGE_UPDATE = _UPDATE._replace(write=writes.renewed, element=elements.pieced, cuts=elements.cuts)

FORMS: dict[str, Lowered] = {
    "reshape": _view(through=indices.reshaped),
    "slice": _view(through=indices.sliced, selects=True),
    "permute_dims": _view(through=indices.permuted),
    "flip": _view(through=indices.flipped),
    "broadcast_to": _view(through=indices.spread),
    "stop_gradient": _view(through=indices.spread),
    "unfold": _view(through=indices.windows, keeps_axes=False),
    "take": Lowered(writes.computed, (Read.MEMORY, Read.ROWS), elements.selected, selects=True),
    "slice_at": Lowered(writes.computed, element=elements.selected, selects=True),
    "embed": _PIECED,
    "concat": _PIECED,
    "update": _UPDATE,
    "update_at": _UPDATE,
    "put_rows": Lowered(writes.overwritten, _INTO_ROWS, gpu_dtypes="", overwrites=True),
    # A GPU adds atomically, which it can do for floats.
    "add_rows": Lowered(writes.overwritten, _INTO_ROWS, dtypes=_NUMBERS, gpu_dtypes="fd", overwrites=True),
    "scatter_add": Lowered(writes.scattered, (Read.ONCE, Read.ROWS), dtypes=_NUMBERS, gpu_dtypes="fd"),
    "fold": Lowered(writes.folded, (Read.ONCE,), dtypes=_NUMBERS),
    "cumulative_sum": Lowered(writes.accumulated, (Read.ONCE,), dtypes=_NUMBERS, gpu_dtypes=""),
    "real": _HALF,
    "imag": _HALF,
    "complex": Lowered(writes.halves, (Read.SPREAD,), dtypes="FD"),
    "matmul": Lowered(writes.multiplied, dtypes="fd"),
    "sum": _REDUCTION._replace(dtypes=_NUMBERS),
    "max": _REDUCTION,
    "min": _REDUCTION,
}


def form_of(node: Node, on_cpu: bool) -> Lowered:
    """The form of a primitive's node."""
    form = FORMS.get(node.name)
    if form is None:
        return SCALAR if is_scalar_operation(node) else EXTERNAL
    if form.through is indices.reshaped:
        old, new = (tuple(size for size in x.shape if size != 1) for x in (node.args[0], node))
        return form if new == old else _SPLIT if merging.refined(old, new) == new else MERGED
    dtypes = form.dtypes if on_cpu or form.gpu_dtypes is None else form.gpu_dtypes
    if form.through is None and node.dtype.char not in dtypes:
        return EXTERNAL
    if node.name == "sum" and node.size > merging.WIDE and node.args[0].size <= merging.SHORT * node.size:
        return SHORT_SUM
    # On a GPU, each box of a loop that is cut would be a launch.
    is_wide_on_gpu = node.size > merging.WIDE and node.dtype.kind == "f" and not on_cpu
    if node.name == "concat" and is_wide_on_gpu and len(node.args) <= merging.SHORT:
        return _MASKED_CONCAT
    return _LARGE_UPDATE if node.name == "update" and elements.has_large_part(node) else form
