"""From a graph to steps: a loop, a matrix product or an external call for each node that has memory."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface.extend import Region
from adinterface_native.compile import indices
from adinterface_native.compile.fusion import choose_stored, is_generated
from adinterface_native.compile.indices import Affine, Index
from adinterface_native.compile.loops import (
    Access,
    Buffer,
    External,
    Loop,
    Plan,
    Product,
    Statement,
    Step,
    whole,
)
from adinterface_native.compile.scalars import COMBINERS, TYPES, literal
from adinterface_native.graph.nodes import Graph, Node, Shape

# Other numbers are loaded, so that a loop whose numbers change at each turn still repeats its kernels.
_LITERALS = 32


class _Cut(Exception):
    """A box holds elements from different sources. It must be cut before `position` along `axis`."""

    def __init__(self, axis: int, position: int) -> None:
        self.axis, self.position = axis, position


class _Body:
    """The statements of one loop over a box."""

    def __init__(self, lowering: _Lowering, extents: Shape) -> None:
        self.lowering, self.extents, self.rank = lowering, extents, len(extents)
        self.statements: dict[Statement, int] = {}
        self.reads: dict[Access, int] = {}
        self._values: dict[tuple[Node, Index], int] = {}

    def emit(
        self, name: str, dtype: np.dtype[Any], operands: tuple[int, ...] = (), detail: Any = None
    ) -> int:
        return self.statements.setdefault(Statement(name, dtype, operands, detail), len(self.statements))

    def load(self, access: Access, operands: tuple[int, ...] = (), stride: int = 0) -> int:
        read = self.reads.setdefault(access, len(self.reads))
        return self.emit("load", access.scalar_dtype, operands, (read, stride))

    def zero(self, dtype: np.dtype[Any]) -> int:
        return self.emit("literal", dtype, (), literal(0, dtype))

    def value(self, node: Node, index: Index) -> int:
        """The statement that holds an element of a node."""
        if (node, index) not in self._values:
            source, position = self.lowering.behind_views(node, index, self.rank)
            if source in self.lowering.literals:
                number = self.emit("literal", source.dtype, (), literal(source.value, source.dtype))
            elif (buffer := self.lowering.buffer_of(source)) is not None:
                number = self.load(indices.access(buffer, source.shape, position, self.rank))
            else:
                number = self.computed(source, position)
            self._values[node, index] = number
        return self._values[node, index]

    def computed(self, node: Node, index: Index) -> int:
        """`value`, from the node's arguments even if it has memory."""
        if indices.is_view(node):
            return self.value(node.args[0], indices.through(node, index, self.rank))
        if node.name == "take":
            return self._taken(node, index)
        if node.name in ("real", "imag"):
            return self.load(self.lowering.access(node.args[0], index, self.rank).half(node.name == "imag"))
        if node.name == "embed":
            return self._embedded(node, index)
        if node.name == "concat":
            return self._joined(node, index)
        operands = tuple(self.value(arg, indices.broadcast(index, arg.shape, self.rank)) for arg in node.args)
        return self.emit(node.name, node.dtype, operands)

    def row(self, rows: Node, index: Index, count: int) -> int:
        """An index from the data, held within `count` rows: no mistake above may become a wild address."""
        last = self.emit("literal", rows.dtype, (), literal(count - 1, rows.dtype))
        row = self.emit("maximum", rows.dtype, (self.value(rows, index[:1]), self.zero(rows.dtype)))
        return self.emit("minimum", rows.dtype, (row, last))

    def _taken(self, node: Node, index: Index) -> int:
        table, rows = node.args
        # One more loop variable, for the row, gives the stride between rows.
        wider = ((0,) * (self.rank + 1) + (1,), *((*affine, 0) for affine in index[1:]))
        buffer, offset, (*strides, stride) = self.lowering.access(table, wider, self.rank + 1)
        return self.load(
            Access(buffer, offset, tuple(strides)), (self.row(rows, index, table.shape[0]),), stride
        )

    def _is_below(self, affine: Affine, bound: int) -> bool:
        """Whether `affine < bound`, which must hold in all of the box or in none of it."""
        start = affine[0] < bound
        for axis, (slope, extent) in enumerate(zip(affine[1:], self.extents, strict=True)):
            if start != (affine[0] + slope * (extent - 1) < bound):
                gap = bound - affine[0]
                raise _Cut(axis, -(-gap // slope) if slope > 0 else gap // slope + 1)
        return start

    def _embedded(self, node: Node, index: Index) -> int:
        inner = []
        for span, affine in zip(node.params["region"].axes, index, strict=True):
            start, stop = (span.start, span.stop) if isinstance(span, range) else (span, span + 1)
            if self._is_below(affine, start) or not self._is_below(affine, stop):
                return self.zero(node.dtype)
            if isinstance(span, range):
                inner.append((affine[0] - start, *affine[1:]))
        return self.value(node.args[0], tuple(inner))

    def _joined(self, node: Node, index: Index) -> int:
        axis, start = node.params["axis"], 0
        affine = index[axis]
        for part in node.args:
            if self._is_below(affine, start + part.shape[axis]):
                break
            start += part.shape[axis]
        return self.value(part, (*index[:axis], (affine[0] - start, *affine[1:]), *index[axis + 1 :]))

    def ending_with(self, result: int) -> tuple[Statement, ...]:
        statements = tuple(self.statements)
        if result == len(statements) - 1:
            return statements
        return (*statements, Statement("astype", statements[result].dtype, (result,)))


class _Lowering:
    def __init__(self, graph: Graph, on_cpu: bool) -> None:
        self.steps: list[Step] = []
        self.constants: list[Any] = []
        self.stored, early = choose_stored(graph, on_cpu)
        self.on_cpu = on_cpu
        self.buffers = {
            node: Buffer(node.size, node.dtype, "input", i) for i, node in enumerate(graph.inputs)
        }
        numbers = Counter(arg for node in graph.nodes for arg in node.args if _is_finite_number(arg))
        self.literals = {node for node, _ in numbers.most_common(_LITERALS)}
        position = {node: float(i) for i, node in enumerate(graph.nodes)}
        position |= {node: position[node.args[0]] + 0.5 for node in early}
        for node in sorted((node for node in graph.nodes if node in self.stored), key=position.__getitem__):
            buffer = Buffer(node.size, node.dtype)
            self._compute(node, buffer)
            self.buffers[node] = buffer
        for number, node in enumerate(graph.outputs):
            self._deliver(node, number)

    def buffer_of(self, node: Node) -> Buffer | None:
        """The memory that holds a node in C order, if any does."""
        while node not in self.buffers:
            if node.name == "constant":
                self.buffers[node] = Buffer(node.size, node.dtype, "constant", len(self.constants))
                self.constants.append(node.value)
            elif node.name == "reshape":
                node = node.args[0]
            else:
                return None
        return self.buffers[node]

    def behind_views(self, node: Node, index: Index, rank: int) -> tuple[Node, Index]:
        """The first node that has memory or is no view, and the index into it."""
        while node not in self.buffers and indices.is_view(node):
            node, index = node.args[0], indices.through(node, index, rank)
        return node, index

    def access(self, node: Node, index: Index, rank: int) -> Access:
        """Where to read a node that has memory, or is a view of one that has."""
        source, position = self.behind_views(node, index, rank)
        buffer = self.buffer_of(source)
        assert buffer is not None
        return indices.access(buffer, source.shape, position, rank)

    def _strided(self, node: Node, shape: Shape) -> Access:
        index = indices.identity((0,) * len(shape))
        return self.access(node, indices.broadcast(index, node.shape, len(shape)), len(shape))

    def _deliver(self, node: Node, number: int) -> None:
        source = self.buffer_of(node)
        assert source is not None
        if source.role == "scratch":
            source.role, source.place = "output", number
        elif node.size:
            output = Buffer(node.size, node.dtype, "output", number)
            self._copy(whole(source, (node.size,)), (node.size,), output)

    def _copy(self, read: Access, shape: Shape, buffer: Buffer) -> None:
        write = whole(buffer, shape)
        if buffer.dtype in TYPES:
            body = (Statement("load", buffer.dtype, (), (0, 0)),)
            self.steps.append(Loop(shape, body, [read], write).normalised())
        else:
            self.steps.append(External(None, {}, [shape], shape, [read], write))

    def _loops(
        self,
        shape: Shape,
        element: Callable[[_Body, Index], int],
        place: Callable[[Index], Access],
        combine: str | None = None,
    ) -> None:
        """Loops that write `element(body, index)` at `place(index)`, for each index within `shape`."""
        boxes = [((0,) * len(shape), shape)]
        while boxes:
            starts, extents = boxes.pop()
            body, index = _Body(self, extents), indices.identity(starts)
            try:
                result = element(body, index)
            except _Cut as cut:
                axis, at = cut.axis, cut.position
                boxes.append(
                    (_with(starts, axis, starts[axis] + at), _with(extents, axis, extents[axis] - at))
                )
                boxes.append((starts, _with(extents, axis, at)))
                continue
            loop = Loop(extents, body.ending_with(result), list(body.reads), place(index), combine)
            self.steps.append(loop.normalised())

    def _store(self, part: Node, node: Node, buffer: Buffer, region: Region | None = None) -> None:
        """Write `part` into a region of the node's buffer, or into all of it."""
        rank = len(part.shape)

        def place(index: Index) -> Access:
            index = index if region is None else indices.within(region, index, rank)
            return indices.access(buffer, node.shape, index, rank)

        self._loops(
            part.shape, lambda body, i: body.computed(part, i) if part is node else body.value(part, i), place
        )

    def _store_half(self, node: Node, buffer: Buffer, *, is_imaginary: bool) -> None:
        part, rank = node.args[is_imaginary], len(node.shape)
        self._loops(
            node.shape,
            lambda body, index: body.value(part, indices.broadcast(index, part.shape, rank)),
            lambda index: indices.access(buffer, node.shape, index, rank).half(is_imaginary),
        )

    def _clear(self, buffer: Buffer) -> None:
        shape = (buffer.size,)
        self._loops(shape, lambda body, _: body.zero(buffer.dtype), lambda _: whole(buffer, shape))

    def _compute(self, node: Node, buffer: Buffer) -> None:
        args, name = node.args, node.name
        if not is_generated(node, self.on_cpu):
            self._call(node, buffer)
        elif name in COMBINERS:
            rank = len(node.shape)
            self._loops(
                args[0].shape,
                lambda body, index: body.value(args[0], index),
                lambda index: indices.access(
                    buffer, node.shape, indices.broadcast(index, node.shape, rank), rank
                ),
                name,
            )
        elif name == "concat":
            axis = node.params["axis"]
            edges = itertools.pairwise([0, *itertools.accumulate(part.shape[axis] for part in args)])
            for part, edge in zip(args, edges, strict=True):
                self._store(part, node, buffer, Region.along(node.shape, axis, range(*edge)))
        elif name in ("embed", "update"):
            self._clear(buffer) if name == "embed" else self._store(args[0], node, buffer)
            self._store(args[-1], node, buffer, node.params["region"])
        elif name == "complex":
            self._store_half(node, buffer, is_imaginary=False)
            self._store_half(node, buffer, is_imaginary=True)
        elif name == "fold":
            self._fold(node, buffer)
        elif name == "scatter_add":
            self._scatter(node, buffer)
        else:
            self._store(node, node, buffer)

    def _fold(self, node: Node, buffer: Buffer) -> None:
        """Add the windows back, one offset at a time, so that no loop writes an element twice."""
        (columns,), count = node.args, len(node.params["stride"])
        lead = len(node.shape) - count
        shape = columns.shape[:lead] + columns.shape[lead + count :]
        rank = len(shape)
        self._clear(buffer)
        for offsets in np.ndindex(columns.shape[lead : lead + count]):
            own = indices.identity((0,) * rank)
            index = (*own[:lead], *(indices.combined(offset, (), rank) for offset in offsets), *own[lead:])
            write = indices.access(buffer, node.shape, indices.windows(node, index, rank), rank)
            body = _Body(self, shape)
            total = body.emit("add", node.dtype, (body.load(write), body.value(columns, index)))
            self.steps.append(Loop(shape, body.ending_with(total), list(body.reads), write).normalised())

    def _scatter(self, node: Node, buffer: Buffer) -> None:
        rows, targets = node.args
        self._clear(buffer)
        body, index = _Body(self, rows.shape), indices.identity((0,) * len(rows.shape))
        target = body.row(targets, index, node.shape[0])
        statements = body.ending_with(body.value(rows, index))
        stride, *strides = whole(buffer, node.shape).strides
        write = Access(buffer, 0, (0, *strides))
        self.steps.append(
            Loop(rows.shape, statements, list(body.reads), write, None, (target, stride)).normalised()
        )

    def _call(self, node: Node, buffer: Buffer) -> None:
        write = whole(buffer, node.shape)
        if node.name == "matmul" and node.dtype.char in "fd":
            batch, (rows, inner), columns = node.shape[:-2], node.args[0].shape[-2:], node.shape[-1]
            reads = [self._matrices(arg, batch) for arg in node.args]
            self.steps.append(Product(batch, rows, inner, columns, reads, write))
        elif indices.is_view(node):
            self._copy(self._strided(node, node.shape), node.shape, buffer)
        else:
            reads = [self._strided(arg, arg.shape) for arg in node.args]
            shapes = [arg.shape for arg in node.args]
            self.steps.append(External(node.primitive, node.params, shapes, node.shape, reads, write))

    def _matrices(self, node: Node, batch: Shape) -> Access:
        """An operand of a product, copied first if BLAS could not read it in place."""
        read = self._strided(node, node.shape)
        if leading_dimension(node.shape[-2:], read.strides[-2:]) is None:
            buffer = Buffer(node.size, node.dtype)
            self._copy(read, node.shape, buffer)
            read = whole(buffer, node.shape)
        own = [
            0 if size == 1 else stride for size, stride in zip(node.shape[:-2], read.strides, strict=False)
        ]
        return read._replace(strides=(*[0] * (len(batch) - len(own)), *own, *read.strides[-2:]))


def leading_dimension(shape: Sequence[int], strides: Sequence[int]) -> tuple[bool, int] | None:
    """`(transposed, leading dimension)` of a matrix for a row-major BLAS, if it has such a form."""
    for transposed, step in (False, 1), (True, -1):
        (rows, columns), (down, across) = shape[::step], strides[::step]
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return transposed, down if rows > 1 else columns
    return None


def _with(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


def _is_finite_number(node: Node) -> bool:
    return (
        type(node.value) is np.ndarray
        and not node.shape
        and node.dtype in TYPES
        and math.isfinite(node.value)
    )


def lower(graph: Graph, *, on_cpu: bool) -> Plan:
    """The steps of a graph, before memory is planned.

    Only `on_cpu` do loops scatter, or reach the parts of complex numbers.
    """
    lowering = _Lowering(graph, on_cpu)
    return Plan(lowering.steps, lowering.constants, [(node.shape, node.dtype) for node in graph.outputs])
