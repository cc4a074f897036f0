"""From a graph to steps, in an order that lets a write take the memory of what it replaces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from adinterface.extend import PRIMITIVES, HostCallback, Node, Params, Primitive, Shape
from adinterface_native.compile import indices, merging
from adinterface_native.compile.elements import Cut, LoopBody
from adinterface_native.compile.flow import FLOWS
from adinterface_native.compile.forms import form_of
from adinterface_native.compile.fusion import Fusion
from adinterface_native.compile.indices import Index
from adinterface_native.compile.loops import Access, Buffer, External, Plan, Step, copied, whole
from adinterface_native.compile.scalars import TYPES
from adinterface_native.graph.nodes import Compound, Graph, reached

# To let a write be in place, at most this many steps are moved before it.
_MOVED_STEPS = 32


@dataclass
class _Block:
    """The state of one body while its stored nodes are written.

    Attributes:
        waiting: For each buffer that the body may overwrite, the nodes that have yet to read it.
        started: The nodes that are written or being written, and the one that ends the body.
        rows: Where a scan's outputs must be copied.
        successors: For a loop's next state, the memory of the state that it replaces.
    """

    fusion: Fusion
    waiting: dict[Buffer, set[Node]]
    started: set[Node]
    rows: dict[Node, Access]
    successors: dict[Node, Buffer]


class Lowering:
    """Makes the steps of a graph. A place is an access with a stride for each axis of the array there.

    Attributes:
        steps: Those of the body at hand, so far.
        level: The number of `For` steps around it.
    """

    def __init__(self, graph: Graph, on_cpu: bool) -> None:
        self.plan = Plan(len(graph.inputs), [(node.shape, node.dtype) for node in graph.outputs])
        self.steps, self.level, self._on_cpu = self.plan.steps, 0, on_cpu
        self.forms = {node: form_of(node, on_cpu) for node in graph.all_nodes() if node.primitive is not None}
        self._places: dict[Node, Access] = {}
        self._masks: dict[tuple[int, range, int], Access] = {}
        self._blocks: list[_Block] = []

    def memory_of(self, node: Node) -> Access | None:
        """The place of a node that has memory of its own."""
        place = self._places.get(node)
        if place is None and node.name == "constant":
            place = self._places[node] = self.plan.constant(node.value)
        return place

    def mask(self, size: int, span: range, itemsize: int) -> Access:
        """The place of integers that are one within `span`. As wide as the data, they vectorise with it."""
        if (key := (size, span, itemsize)) not in self._masks:
            self._masks[key] = self.plan.constant(np.isin(np.arange(size), span).astype(f"i{itemsize}"))
        return self._masks[key]

    def behind_views(self, node: Node, index: Index, rank: int) -> tuple[Node, Index]:
        """The first node that has memory or is no view, and the index into it."""
        while node not in self._places and (form := self.forms.get(node)) and form.through is not None:
            node, index = node.args[0], form.through(node, index, rank)
        return node, index

    def place_if_any(self, node: Node) -> Access | None:
        """The place of a node that has memory, or is a view of one that has."""
        if node in self._places:
            return self._places[node]
        rank = len(node.shape)
        source, index = self.behind_views(node, indices.identity((0,) * rank), rank)
        place = self.memory_of(source)
        return None if place is None else indices.access(place, index, rank)

    def place(self, node: Node) -> Access:
        place = self.place_if_any(node)
        assert place is not None, node
        return place

    def fresh(self, like: Node) -> Access:
        """A place in new scratch memory."""
        buffer = Buffer(like.size, like.dtype)
        self._blocks[-1].waiting[buffer] = set()
        return whole(buffer, like.shape)

    def loops(
        self, shape: Shape, element: Callable[[LoopBody], int], place: Access, combine: str | None = None
    ) -> None:
        """Loops that write `element(body)` at `place`, for each index within `shape`."""
        boxes = [((0,) * len(shape), shape)]
        while boxes:
            starts, extents = boxes.pop()
            body = LoopBody(self, extents, starts)
            try:
                result = element(body)
            except Cut as cut:
                axis, at = cut.axis, cut.position
                rest = _with(starts, axis, starts[axis] + at), _with(extents, axis, extents[axis] - at)
                boxes += [rest, (starts, _with(extents, axis, at))]
                continue
            write = indices.access(place, body.index, len(shape)) if any(starts) else place
            self.steps.append(body.loop(write, result, combine))

    def store(self, node: Node, place: Access, combine: str | None = None) -> None:
        self.loops(node.shape, lambda body: body.value(node, body.index), place, combine)

    def copy(self, read: Access, shape: Shape, write: Access) -> Access:
        if write.scalar_dtype in TYPES:
            self.steps += copied(read, shape, write)
        else:
            self.steps.append(External(PRIMITIVES["stop_gradient"], {}, [shape, shape], [read], [write]))
        return write

    def call(
        self, function: Primitive | HostCallback, params: Params, args: Sequence[Node], results: list[Node]
    ) -> list[Access]:
        """Add an external call, and give the places of its results."""
        reads, writes = [*map(self.place, args)], [*map(self.fresh, results)]
        self.steps.append(External(function, params, [x.shape for x in (*results, *args)], reads, writes))
        return writes

    @contextmanager
    def set_aside(self, nodes: Sequence[Node]) -> Iterator[None]:
        """A context in which the nodes are read from new copies."""
        before = {node: self._places[node] for node in nodes if node in self._places}
        for node in dict.fromkeys(nodes):
            self.store(node, place := self.fresh(node))
            self._places[node] = place
        yield
        for node in set(nodes):
            del self._places[node]
        self._places |= before

    @contextmanager
    def holding(self, steps: list[Step], level: int) -> Iterator[list[Step]]:
        """A context in which new steps go into `steps`."""
        before, self.steps, self.level = (self.steps, self.level), steps, level
        yield steps
        self.steps, self.level = before

    def reusable(self, node: Node, writer: Node) -> Access | None:
        """The place of a node, if `writer` may overwrite it. Its other readers are written first."""
        place = self.place_if_any(node)
        if place is None or not place.covers(node.shape):
            return None
        return place if self._vacate(place.buffer, writer) else None

    def _vacate(self, buffer: Buffer, writer: Node) -> bool:
        block = self._blocks[-1]
        if buffer not in block.waiting:
            return False
        while others := block.waiting[buffer] - {writer}:
            needed = reached(
                others, lambda node: filter(self._is_unwritten, block.fusion.sources[node]), _MOVED_STEPS
            )
            if len(needed) > _MOVED_STEPS or not needed.isdisjoint(block.started):
                return False
            for node in sorted(needed, key=block.fusion.position.__getitem__):
                self._write(node)
        return True

    def _is_unwritten(self, node: Node) -> bool:
        is_own = node in self._blocks[-1].fusion.position
        return is_own and node not in self._places and node.name != "constant"

    def _settle(self, node: Node, place: Access) -> None:
        block = self._blocks[-1]
        self._places[node] = place
        if place.buffer in block.waiting:
            block.waiting[place.buffer] |= block.fusion.readers[node]

    def _write(self, node: Node) -> None:
        block = self._blocks[-1]
        if node in block.started or not self._is_unwritten(node):
            return
        block.started.add(node)
        if node in block.successors:
            self._vacate(block.successors[node], node)
        settled: Sequence[tuple[Node, Access]] = ()
        if type(node) is Compound:
            settled = [*zip(node.results, FLOWS[node.name](self, node), strict=True)]
        elif node in block.rows:
            self.copy(self.place(node.args[0]), node.shape, block.rows[node])
        else:
            settled = [(node, self.forms[node].write(self, node))]
        for source in block.fusion.sources[node]:
            if source in self._places and (waiting := block.waiting.get(self._places[source].buffer)):
                waiting.discard(node)
        for pair in settled:
            self._settle(*pair)

    def block(
        self,
        graph: Graph,
        inputs: Sequence[Access],
        owned: Sequence[Access],
        outputs: Sequence[Node],
        rows: Sequence[tuple[Node, Access]] = (),
        state: Sequence[Access] | None = (),
    ) -> list[Access]:
        """Add the steps of a body whose inputs are at `inputs`, and give the places of `outputs`.

        It may overwrite what is `owned`. Each node in `rows` is copied to its place. The outputs will replace
        `state`. If that is `None` they are the next state themselves, so each gets memory of its own.
        """
        end = Node("end", (), np.dtype(bool), None, tuple(outputs))
        copies = {Node("row", node.shape, node.dtype, None, (node,)): place for node, place in rows}
        nodes = [*_as_soon_as_known(graph.nodes, list(copies)), end]
        waiting = {place.buffer: set[Node]() for place in owned}
        successors = {node: place.buffer for node, place in zip(outputs, state or (), strict=False)}
        block = _Block(Fusion(nodes, self.forms, self._on_cpu), waiting, {end}, copies, successors)
        self._blocks.append(block)
        for pair in zip(graph.inputs, inputs, strict=True):
            self._settle(*pair)
        for node in nodes:
            if node in block.fusion.stored:
                self._write(node)
        places = [self.place(node) for node in outputs]
        for number, (node, place) in enumerate(zip(outputs, places, strict=True) if state is None else ()):
            if not place.covers(node.shape) or block.waiting.pop(place.buffer, None) is None:
                places[number] = self.copy(place, node.shape, self.fresh(node))
        self._blocks.pop()
        for node in graph.nodes if self._blocks else ():
            self._places.pop(node, None)  # The body may be lowered again.
        return places

    def deliver(self, node: Node, place: Access, number: int) -> None:
        """Make the array at `place` an output of the program."""
        buffer = place.buffer
        if buffer.role == "scratch" and buffer.size == node.size and place.is_contiguous(node.shape):
            buffer.role, buffer.place = "output", number
        elif node.size:
            self.copy(place, node.shape, whole(Buffer(node.size, node.dtype, "output", number), node.shape))


def _as_soon_as_known(nodes: list[Node], extra: list[Node]) -> list[Node]:
    """The nodes, and each of `extra` right after its argument."""
    if not extra:
        return nodes
    position = {node: float(i) for i, node in enumerate(nodes)}
    position |= {node: position.get(node.args[0], -1) + 0.5 for node in extra}
    return sorted(position, key=position.__getitem__)


def _with(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


def lower(graph: Graph, *, on_cpu: bool, wide: int | None = None) -> Plan:
    """The steps of a graph, before memory is planned.

    Only `on_cpu` do loops scatter in order. Loops over more than `wide` elements are merged, by default
    `merging.WIDE`.
    """
    lowering = Lowering(graph, on_cpu)
    inputs = [whole(Buffer(x.size, x.dtype, "input", i), x.shape) for i, x in enumerate(graph.inputs)]
    places = lowering.block(graph, inputs, (), graph.outputs)
    for number, (node, place) in enumerate(zip(graph.outputs, places, strict=True)):
        lowering.deliver(node, place, number)
    merging.merge_loops(lowering.steps, (), merging.WIDE if wide is None else wide)
    return lowering.plan
