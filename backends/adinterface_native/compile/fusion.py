"""Which nodes get memory of their own. Each of the others is computed inside the loops that read it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adinterface.extend import Node
from adinterface_native.compile.elements import boxes
from adinterface_native.compile.forms import MERGED, SCALAR, SHORT_SUM, Lowered, Read
from adinterface_native.compile.merging import SHORT
from adinterface_native.compile.scalars import COSTLY, DIVISIONS
from adinterface_native.graph.nodes import Compound

# A node is computed again for each reader if that takes at most this many operations and arrays.
_RECOMPUTED_OPERATIONS = 10
_RECOMPUTED_ARRAYS = 2
_MASKED_OPERATIONS = 6
# An array of this many elements does not stay in a cache. If it is made of far smaller ones, much arithmetic
# is cheaper than a pass over it.
LARGE = 2**18
_OPERATIONS_FOR_A_PASS = 64
_COSTLY_ON_A_GPU = 16
# Longer bodies are slow to compile, and rarely recur.
_FUSED_OPERATIONS = 40
_FUSED_VIEWS = 24
# A loop over padded or joined arrays is cut into boxes, in each of which an element has one source.
_BOXES = 16
_SCATTERS = "add_rows", "put_rows", "scatter_add"


class _Use(NamedTuple):
    """A read by the loop that writes `root`. Two reads with one `path` are of the same element.

    Each element is read so many `times`, or infinitely often if it must be in memory. With `can_cut`, each
    axis follows one loop variable, and the loop may be cut into boxes.
    """

    root: Node
    path: Hashable
    times: float
    can_cut: bool


def _depth(path: Any) -> int:
    return 0 if path is None else 1 + _depth(path[0])


def _cost(node: Node, on_cpu: bool = True) -> float:
    """The operations in an element of an elementwise node. A GPU has far more arithmetic for each byte."""
    if node.name in COSTLY:
        return math.inf if on_cpu else _COSTLY_ON_A_GPU
    return 6 if node.name in DIVISIONS and on_cpu else 1


def _cheap_nodes(nodes: Sequence[Node], forms: Mapping[Node, Lowered]) -> set[Node]:
    """The operations that cost less to compute again than to store and load."""
    costs: dict[Node, tuple[float, set[Node]]] = {}
    for node in nodes:
        form = forms.get(node)
        is_masked = node.name == "embed" and form is not None and form.cuts and form.cuts(node) == set()
        if form is not None and form.through is not None:
            costs[node] = costs.get(node.args[0], (0, set(node.args)))
        elif is_masked or form is SCALAR:
            cost, sources = _MASKED_OPERATIONS if is_masked else _cost(node), set[Node]()
            for arg in set(node.args):
                if is_masked or arg.size == node.size:
                    more, arrays = costs.get(arg, (0, {arg}))
                    cost, sources = cost + more, sources | arrays
            large = [source for source in sources if 4 * source.size > node.size]
            if cost <= _RECOMPUTED_OPERATIONS and len(large) <= _RECOMPUTED_ARRAYS:
                costs[node] = cost, sources
    return set(costs)


def _recomputed_nodes(nodes: Sequence[Node], forms: Mapping[Node, Lowered], on_cpu: bool) -> set[Node]:
    """The large operations that are cheaper to compute again, even for each element of a short axis."""
    # For each, the work of all that it takes, and its sources.
    found: dict[Node, tuple[dict[Node, float], set[Node]]] = {}
    for node in nodes:
        # A node that is made of pieces fuses only into a single reader.
        form = forms.get(node)
        if node.size < LARGE or form is None or any(a in forms and forms[a].cuts for a in node.args):
            continue
        if form.through is not None and node.size >= node.args[0].size:
            work = {node: 0.0}
        elif form is SHORT_SUM or (node.name == "take" and form.element):
            work = {node: node.args[0].size if form is SHORT_SUM else 2 * node.size}
        elif form is SCALAR:
            work = {node: node.size * _cost(node, on_cpu)}
        else:
            continue
        sources, table = set[Node](), node.args[0] if node.name == "take" else None
        for arg in node.args:
            is_inside = arg in found and SHORT * arg.size >= node.size and arg is not table
            more, arrays = found[arg] if is_inside else ({}, {arg})
            work, sources = work | more, sources | arrays
        cost, read = sum(work.values()) / node.size, sum(source.size for source in sources) / node.size
        is_light = 8 * read <= 1 or (not on_cpu and read < 1.5)
        most = _OPERATIONS_FOR_A_PASS if is_light else _RECOMPUTED_OPERATIONS
        if cost <= most and read <= _RECOMPUTED_ARRAYS:
            found[node] = work, sources
    return set(found)


def _passed_on(node: Node, form: Lowered | None, use: _Use) -> Iterator[tuple[Node, _Use]]:
    """How a node that is computed for `use` reads its arguments."""
    root, path, times, can_cut = use
    if form is not None and form.through is not None:
        (arg,) = node.args
        spread = node.size / arg.size if node.name == "broadcast_to" else math.inf
        times *= spread if node.size > arg.size else 1
        yield arg, _Use(root, (path, node), times, can_cut and form.keeps_axes)
        return
    reads = (Read.MEMORY,) if form is None else form.reads
    for position, arg in enumerate(node.args):
        read, spread = reads[min(position, len(reads) - 1)], 1.0
        if read is Read.ROWS:
            spread = math.prod(node.shape[1:])
        elif read is Read.BROADCAST and arg.size != node.size:
            spread = node.size / arg.size
        needs_memory = read is Read.MEMORY or (read is Read.SPREAD and arg.size != node.size)
        if needs_memory or (spread > 1 and arg.size < LARGE):
            yield arg, _Use(root, None, math.inf, False)
        elif read is Read.BROADCAST and spread == 1:
            yield arg, use
        else:
            yield arg, _Use(root, (path, node, position), times * spread, can_cut and read is Read.PIECE)


class Fusion:
    """The choice for the nodes of one body, the last of which reads what the body must leave in memory.

    Attributes:
        stored: The nodes that get memory, and those without a primitive.
        readers: For each node that has memory, the stored nodes whose steps read it.
        sources: What each stored node reads from memory.
    """

    def __init__(self, nodes: Sequence[Node], forms: Mapping[Node, Lowered], on_cpu: bool) -> None:
        self._forms, self._on_cpu = forms, on_cpu
        self._cheap, self._recomputed = _cheap_nodes(nodes, forms), _recomputed_nodes(nodes, forms, on_cpu)
        self._operations: Counter[Node] = Counter()
        self._cuts: defaultdict[Node, set[tuple[int, int]]] = defaultdict(set)
        self.position = {node: position for position, node in enumerate(nodes)}
        self._overwritten = {
            self._behind(arg): self.position[node] for node in nodes for arg in self._overwrites(node)
        }
        self.stored = {self._delivered(output) for output in nodes[-1].args}
        self.readers: defaultdict[Node, set[Node]] = defaultdict(set)
        self.sources: defaultdict[Node, set[Node]] = defaultdict(set)
        uses: defaultdict[Node, set[_Use]] = defaultdict(set)
        for node in reversed(nodes):
            own, form = uses.pop(node, set()), forms.get(node)
            if form is MERGED:
                self.stored.add(self._delivered(node.args[0]))
            if form is None or node in self.stored or not self._fuses(node, form, own):
                self.stored.add(node)
                uses[node] = own
                own = {_Use(node, None, 1, True)}
            for use in own:
                self._operations[use.root] += form is not None and form.through is None
                for arg, passed in _passed_on(node, form, use):
                    uses[arg].add(passed)
        for node, own in uses.items():
            for use in own:
                self.readers[node].add(use.root)
                self.sources[use.root].add(node)

    def _overwrites(self, node: Node) -> Sequence[Node]:
        """The arguments whose memory a node would like to have."""
        if type(node) is Compound:
            return node.operands if node.name == "cond" else node.operands[: node.states]
        return node.args[:1] if node in self._forms and self._forms[node].overwrites else ()

    def _behind(self, node: Node) -> Node:
        """The node whose elements these are, in whatever arrangement."""
        while (form := self._forms.get(node)) and (form is MERGED or form.through):
            if node.size != node.args[0].size:
                break
            node = node.args[0]
        return node

    def _delivered(self, node: Node) -> Node:
        """The node to store for one that must be in memory. A view is best computed in its own order."""
        source = self._behind(node)
        if source not in self.position or source not in self._forms or self._forms[source].overwrites:
            return source
        while node.name == "reshape":
            node = node.args[0]
        return node

    def _is_spoilt(self, node: Node, readers: set[_Use]) -> bool:
        """Whether a part is read after its array is updated, which would keep that from being in place."""
        whole = self._behind(node.args[0])
        moment = self._overwritten.get(whole)
        if moment is None or 2 * node.size > whole.size:
            return False
        return any(self.position[use.root] > moment for use in readers)

    def _fuses(self, node: Node, form: Lowered, readers: set[_Use]) -> bool:
        if form.selects and self._is_spoilt(node, readers):
            return False
        if form.through is not None:
            return all(_depth(use.path) < _FUSED_VIEWS for use in readers)
        if form.element is None:
            return False
        # On the CPU a scatter goes in order, and so could not call the vector form of a function.
        if node.name in COSTLY and self._on_cpu and any(use.root.name in _SCATTERS for use in readers):
            return False
        is_recomputed = node in self._recomputed
        times, operations = (SHORT, 4 * _FUSED_OPERATIONS) if is_recomputed else (1, _FUSED_OPERATIONS)
        if any(use.times > times or self._operations[use.root] >= operations for use in readers):
            return False
        cuts = set() if form.cuts is None else form.cuts(node)
        if cuts is None:
            return False
        if cuts:
            use, *others = readers
            if others or not use.can_cut or boxes(self._cuts[use.root] | cuts) > _BOXES:
                return False
            self._cuts[use.root] |= cuts
        is_free = not (form is SCALAR or form is SHORT_SUM or form.selects or form.cuts)
        return len(readers) == 1 or node in self._cheap or is_recomputed or is_free
