"""Which nodes get memory of their own. Each of the others is computed inside the loops that read it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adinterface.extend import Node
from adinterface_native.compile.elements import boxes
from adinterface_native.compile.forms import MERGED, SCALAR, Lowered, Read
from adinterface_native.compile.scalars import COSTLY, DIVISIONS
from adinterface_native.graph.nodes import Compound

# A node is computed again for each reader if that takes at most this many operations and arrays.
_RECOMPUTED_OPERATIONS = 10
_RECOMPUTED_ARRAYS = 2
_MASKED_OPERATIONS = 6
# Longer bodies are slow to compile, and rarely recur.
_FUSED_OPERATIONS = 40
_FUSED_VIEWS = 24
# A loop over padded or joined arrays is cut into boxes, in each of which an element has one source.
_BOXES = 16


class _Use(NamedTuple):
    """A read by the loop that writes `root`. Two reads with one `path` are of the same element.

    With `repeats`, an element is read many times or must be in memory. With `can_cut`, each axis follows
    one loop variable, and the loop may be cut into boxes.
    """

    root: Node
    path: Hashable
    repeats: bool
    can_cut: bool


def _depth(path: Any) -> int:
    return 0 if path is None else 1 + _depth(path[0])


def _cheap_nodes(nodes: Sequence[Node], forms: Mapping[Node, Lowered]) -> set[Node]:
    """The operations that cost less to compute again than to store and load."""
    costs: dict[Node, tuple[int, frozenset[Node]]] = {}
    for node in nodes:
        form = forms.get(node)
        if form is not None and form.through is not None:
            costs[node] = costs.get(node.args[0], (0, frozenset(node.args)))
        elif form is not None and not form.overwrites and form.cuts and form.cuts(node) == set():
            cost, sources = costs.get(node.args[0], (0, frozenset(node.args)))
            if cost + _MASKED_OPERATIONS <= _RECOMPUTED_OPERATIONS:
                costs[node] = cost + _MASKED_OPERATIONS, sources
        elif form is SCALAR and node.name not in COSTLY:
            cost, sources = 6 if node.name in DIVISIONS else 1, frozenset[Node]()
            for arg in set(node.args):
                if arg.size == node.size:
                    more, arrays = costs.get(arg, (0, frozenset((arg,))))
                    cost, sources = cost + more, sources | arrays
            large = [source for source in sources if 4 * source.size > node.size]
            if cost <= _RECOMPUTED_OPERATIONS and len(large) <= _RECOMPUTED_ARRAYS:
                costs[node] = cost, sources
    return set(costs)


def _passed_on(node: Node, form: Lowered | None, use: _Use) -> Iterator[tuple[Node, _Use]]:
    """How a node that is computed for `use` reads its arguments."""
    root, path, repeats, can_cut = use
    if form is not None and form.through is not None:
        (arg,) = node.args
        yield arg, _Use(root, (path, node), repeats or node.size > arg.size, can_cut and form.keeps_axes)
        return
    reads = (Read.MEMORY,) if form is None else form.reads
    for position, arg in enumerate(node.args):
        read = reads[min(position, len(reads) - 1)]
        is_broadcast = (read is Read.BROADCAST or read is Read.SPREAD) and arg.size != node.size
        if read is Read.MEMORY or is_broadcast or (read is Read.ROWS and math.prod(node.shape[1:]) > 1):
            yield arg, _Use(root, None, True, False)
        elif read is Read.BROADCAST:
            yield arg, use
        else:
            yield arg, _Use(root, (path, node, position), False, can_cut and read is Read.PIECE)


class Fusion:
    """The choice for the nodes of one body, the last of which reads what the body must leave in memory.

    Attributes:
        stored: The nodes that get memory, and those without a primitive.
        readers: For each node that has memory, the stored nodes whose steps read it.
    """

    def __init__(self, nodes: Sequence[Node], forms: Mapping[Node, Lowered]) -> None:
        self._forms = forms
        self._cheap = _cheap_nodes(nodes, forms)
        self._operations: Counter[Node] = Counter()
        self._cuts: defaultdict[Node, set[tuple[int, int]]] = defaultdict(set)
        self.position = {node: position for position, node in enumerate(nodes)}
        self._overwritten = {
            self._behind(arg): self.position[node] for node in nodes for arg in self._overwrites(node)
        }
        self.stored = {self._delivered(output) for output in nodes[-1].args}
        self.readers: dict[Node, set[Node]] = {}
        uses: defaultdict[Node, set[_Use]] = defaultdict(set)
        for node in reversed(nodes):
            own, form = uses.pop(node, set()), forms.get(node)
            if form is MERGED:
                self.stored.add(self._delivered(node.args[0]))
            if form is None or node in self.stored or not self._fuses(node, form, own):
                self.stored.add(node)
                self.readers[node] = {use.root for use in own}
                own = {_Use(node, None, False, True)}
            for use in own:
                self._operations[use.root] += form is not None and form.through is None
                for arg, passed in _passed_on(node, form, use):
                    uses[arg].add(passed)
        self.readers.update((node, {use.root for use in own}) for node, own in uses.items())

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
        if any(use.repeats or self._operations[use.root] >= _FUSED_OPERATIONS for use in readers):
            return False
        cuts = set() if form.cuts is None else form.cuts(node)
        if cuts is None:
            return False
        if cuts:
            use, *others = readers
            if others or not use.can_cut or boxes(self._cuts[use.root] | cuts) > _BOXES:
                return False
            self._cuts[use.root] |= cuts
        return len(readers) == 1 or node in self._cheap or not (form is SCALAR or form.selects or form.cuts)
