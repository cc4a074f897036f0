"""Example values: what the nodes of a recording are at one point, for code that branches on them."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._core.backend import Value
from adinterface._core.scope import isolated, known
from adinterface._core.traced import TracedArray, scope_of
from adinterface._ir.nodes import Application, Node
from adinterface._libraries import NUMPY, Array, convert

# Smaller results are all kept. Of the others, those that were used last are, up to so many bytes at first.
_LARGE, _FIRST_BUDGET = 2**12, 2**25


def in_numpy(leaf: Any) -> Array | None:
    """A number or an array of any kind as a NumPy array, if its values can be read."""
    if type(leaf) is not TracedArray:
        return convert(leaf, NUMPY, None)
    found = known(leaf)
    return None if found is None else scope_of(leaf).backend.to_numpy(found)


class Examples:
    """The values of some inputs, and of the nodes that follow from them. None is computed until asked for."""

    def __init__(self) -> None:
        self._given: dict[Node, Any] = {}
        self._results: dict[Node, Any] = {}
        self._large: collections.OrderedDict[Node, int] = collections.OrderedDict()
        self._dropped: set[Node] = set()
        self._room = _FIRST_BUDGET

    def give(self, nodes: Sequence[Any], examples: Sequence[Any]) -> None:
        """Say what some inputs are at this point. An example is an array, a number or another node."""
        self._given.update(zip(nodes, examples, strict=True))

    def forget(self) -> None:
        """Let go of the examples, and of all that was computed from them."""
        for table in self._given, self._results, self._large, self._dropped:
            table.clear()

    def _keep(self, node: Node, result: Array) -> None:
        """Store a primitive's result.

        A loop that tests large arrays must not keep those of every iteration.
        """
        self._results[node] = result
        if result.nbytes < _LARGE:
            return
        # Each result that had to be computed again buys room, which bounds the work that is repeated.
        self._room += result.nbytes if node in self._dropped else -result.nbytes
        self._large[node] = result.nbytes
        while self._room < 0 and len(self._large) > 1:
            oldest, size = self._large.popitem(last=False)
            self._room += size
            self._dropped.add(oldest)
            del self._results[oldest]

    def _known(self, value: Value) -> Array | None:
        if type(value) is not Node:
            return value
        if value.primitive is not None:
            if value in self._large:
                self._large.move_to_end(value)
            return self._results.get(value)
        if value.name == "result":
            results = self._results.get(value.args[0])
            return None if results is None else results[value.params["position"]]
        example = self._given.get(value, value.value)
        if type(example) is Node:
            return self.computed(example)
        if example is not None and type(example) is not np.ndarray:
            example = self._given[value] = in_numpy(example)
        return example

    def computed(self, value: Value) -> Array | None:
        """A value at this point, or `None` if it depends on an input that has no example."""
        pending: list[Any] = [value]
        with isolated(), np.errstate(all="ignore"):
            while pending:
                if self._known(node := pending[-1]) is not None:
                    pending.pop()
                    continue
                if not node.args:
                    return None
                node = node if node.primitive else node.args[0]
                args = [self._known(arg) for arg in node.args]
                if missing := [arg for arg, found in zip(node.args, args, strict=True) if found is None]:
                    pending += missing
                elif isinstance(node, Application):
                    self._results[node] = list(map(np.asarray, node.operation.default(args, node.params)))
                else:
                    self._keep(node, np.asarray(node.primitive.numpy(*args, **node.params)))
        return self._known(value)
