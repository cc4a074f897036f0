"""The table of how each primitive is lowered.

An elementwise primitive needs only its text, in scalars.py. One that is in neither table is left to the array
module.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from adinterface.extend import Node
from adinterface_native.compile import elements, indices, merging, writes
from adinterface_native.compile.indices import Index
from adinterface_native.compile.loops import Access
from adinterface_native.compile.scalars import COMBINERS, can_combine, has_types, is_scalar_operation

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering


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
        serves: Whether this form can take a node, on the CPU or not. If not, the array module computes it.
        selects: It reads a part of its first argument.
        overwrites: It is its first argument with a part changed.
        keeps_axes: For a view, whether each axis of its argument follows at most one of its own.
    """

    write: Callable[[Lowering, Node], Access]
    reads: tuple[Read, ...] = (Read.MEMORY,)
    element: Callable[[elements.LoopBody, Node, Index], int] | None = None
    through: Callable[[Node, Index, int], Index] | None = None
    cuts: Callable[[Node], set[tuple[int, int]] | None] | None = None
    serves: Callable[[Node, bool], bool] = lambda node, on_cpu: has_types(node)
    selects: bool = False
    overwrites: bool = False
    keeps_axes: bool = True


def _view(through: Callable[[Node, Index, int], Index]) -> Lowered:
    return Lowered(writes.viewed, through=through, serves=lambda node, on_cpu: True)


def _adds(node: Node, on_cpu: bool) -> bool:
    return has_types(node) and node.dtype.kind != "b"


def _adds_to_rows(node: Node, on_cpu: bool) -> bool:
    """A GPU adds atomically, which it can do for floats."""
    return _adds(node, on_cpu) and (on_cpu or node.dtype.kind == "f")


def _has_halves(node: Node, on_cpu: bool) -> bool:
    return node.dtype.char in "fdFD"


def _half(is_imaginary: bool) -> Lowered:
    return Lowered(
        writes.computed, element=functools.partial(elements.half, is_imaginary), serves=_has_halves
    )


EXTERNAL = Lowered(writes.external)
SCALAR = Lowered(writes.computed, (Read.BROADCAST,), elements.operated)
MERGED = Lowered(writes.merged)
SHORT_SUM = Lowered(writes.computed, (Read.ONCE,), elements.summed)
_MASKED_CONCAT = Lowered(writes.computed, (Read.PIECE,), elements.joined_by_masks, cuts=lambda node: set())
_SPLIT = _view(indices.reshaped)._replace(keeps_axes=False)
_INTO_ROWS = Read.PIECE, Read.ONCE, Read.ROWS
_UPDATE = Lowered(writes.updated, (Read.PIECE, Read.ONCE, Read.MEMORY), overwrites=True)
_LARGE_UPDATE = _UPDATE._replace(write=writes.renewed, element=elements.embedded, cuts=elements.embedded_cuts)

FORMS: dict[str, Lowered] = {
    "reshape": _view(indices.reshaped),
    "slice": _view(indices.sliced)._replace(selects=True),
    "permute_dims": _view(indices.permuted),
    "flip": _view(indices.flipped),
    "broadcast_to": _view(indices.spread),
    "stop_gradient": _view(indices.spread),
    "unfold": _view(indices.windows)._replace(keeps_axes=False),
    "take": Lowered(writes.computed, (Read.MEMORY, Read.ROWS), elements.taken, selects=True),
    "slice_at": Lowered(writes.computed, element=elements.sliced_at, selects=True),
    "embed": Lowered(writes.embedded, (Read.PIECE,), elements.embedded, cuts=elements.embedded_cuts),
    "concat": Lowered(writes.joined, (Read.PIECE,), elements.joined, cuts=elements.joined_cuts),
    "update": _UPDATE,
    "update_at": _UPDATE,
    "put_rows": Lowered(
        writes.rows_put, _INTO_ROWS, serves=lambda node, on_cpu: on_cpu and has_types(node), overwrites=True
    ),
    "add_rows": Lowered(writes.rows_added, _INTO_ROWS, serves=_adds_to_rows, overwrites=True),
    "scatter_add": Lowered(writes.scattered, (Read.ONCE, Read.ROWS), serves=_adds_to_rows),
    "fold": Lowered(writes.folded, (Read.ONCE,), serves=_adds),
    "cumulative_sum": Lowered(
        writes.accumulated, (Read.ONCE,), serves=lambda node, on_cpu: on_cpu and _adds(node, on_cpu)
    ),
    "real": _half(False),
    "imag": _half(True),
    "complex": Lowered(writes.halves, (Read.SPREAD,), serves=_has_halves),
    "matmul": Lowered(writes.multiplied, serves=lambda node, on_cpu: node.dtype.char in "fd"),
    **dict.fromkeys(
        COMBINERS, Lowered(writes.reduced, (Read.ONCE,), serves=lambda node, _: can_combine(node))
    ),
}


def form_of(node: Node, on_cpu: bool) -> Lowered:
    """The form of a primitive's node."""
    form = FORMS.get(node.name)
    if form is None:
        return SCALAR if is_scalar_operation(node) else EXTERNAL
    if form.through is indices.reshaped:
        groups = indices.splits(node.args[0].shape, node.shape)
        return MERGED if groups is None else _SPLIT if any(len(group) > 1 for group in groups) else form
    if not form.serves(node, on_cpu):
        return EXTERNAL
    if node.name == "sum" and node.size > merging.WIDE and node.args[0].size <= merging.SHORT * node.size:
        return SHORT_SUM
    # On a GPU, each box of a loop that is cut would be a launch.
    is_wide_on_gpu = node.size > merging.WIDE and node.dtype.kind == "f" and not on_cpu
    if node.name == "concat" and is_wide_on_gpu and len(node.args) <= merging.SHORT:
        return _MASKED_CONCAT
    return _LARGE_UPDATE if node.name == "update" and elements.has_large_part(node) else form
