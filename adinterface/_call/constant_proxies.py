"""The generators and the sparse matrices among the constants, for which portable code gets twins."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._core.errors import StructureError
from adinterface._core.members import HiddenMemberError
from adinterface._core.scope import current
from adinterface._frontend.array.operands import as_proxy, is_sparse, is_traced_sparse
from adinterface._frontend.random import TracedGenerator, stream_of
from adinterface._pytree.nodes import Node
from adinterface._pytree.walk import Flat, TreeDef, node_of

_KINDS = np.random.Generator, TracedGenerator


def _has_proxy(leaf: Any) -> bool:
    return type(leaf) in _KINDS or is_sparse(leaf)


def _with_proxies(leaves: Iterable[Any]) -> Iterator[Any]:
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            continue
        if _has_proxy(leaf):
            yield leaf
        elif node_of(leaf) is not None and (flat := _opened(leaf)) is not None:
            yield from filter(_has_proxy, flat.leaves)


def _opened(value: Any) -> Flat | None:
    """A value taken apart, objects that hold no array included; or `None` if it has no end."""
    try:
        return Flat(value, look_inside=node_of)
    except StructureError:
        return None


class _Proxies:
    """Copies of the containers that hold such an object, with one in its place that takes traced arrays."""

    def __init__(self) -> None:
        self._originals: dict[int, Any] = {}
        self._lent: dict[int, Any] = {}
        self._copies: list[tuple[Node, Any, Any, Sequence[Any]]] = []

    def lend(self, value: Any) -> Any:
        return value if (flat := _opened(value)) is None else self._lend(flat.treedef, value)

    def _lend(self, treedef: TreeDef, value: Any) -> Any:
        if treedef is None:
            is_generator = type(value) is np.random.Generator
            copy = TracedGenerator(value.bit_generator, stream_of(value)) if is_generator else as_proxy(value)
            if copy is value:
                return value
            copy = self._lent.setdefault(id(value), copy)
        else:
            node, static, treedefs = treedef
            children = node.split(value)[0]
            lent = list(map(self._lend, treedefs, children))
            if node.stateful or all(map(operator.is_, lent, children)):
                return value
            copy = node.build(static, lent)
            self._copies.append((node, copy, static, lent))
        self._originals[id(copy)] = value
        return copy

    def _own(self, values: Iterable[Any]) -> list[Any]:
        return [self._originals.get(id(value), value) for value in values]

    def settle(self) -> None:
        """Pass on to the originals what `f` changed in the copies."""
        for matrix in filter(is_sparse, self._lent.values()):
            if not is_traced_sparse(matrix):
                vars(self._originals[id(matrix)]).update(vars(matrix))
        for node, copy, static, lent in self._copies:
            children, found = node.split(copy)
            if list(map(id, children)) != list(map(id, lent)) or node.key(found) != node.key(static):
                node.refill(self._originals[id(copy)], found, self._own(children))

    def returned(self, result: Any) -> Any:
        """A result, with the caller's own objects in place of their twins."""
        flat = _opened(result)
        if flat is None or self._originals.keys().isdisjoint(map(id, flat.leaves)):
            return result
        return flat.build(self._own(flat.leaves))


def _rewind(sources: Sequence[np.random.BitGenerator], states: Sequence[Any]) -> None:
    for source, state in zip(sources, states, strict=True):
        source.state = state


def with_proxies(f: Callable[..., Any], constants: Iterable[tuple[Any, Flat | None]]) -> Callable[..., Any]:
    """`f`, for one call. Each of its runs draws the same numbers, and in portable code it gets the twins."""
    found = [leaf for _, flat in constants if flat is not None for leaf in _with_proxies(flat.leaves)]
    if not found:
        return f
    sources = [leaf.bit_generator for leaf in found if type(leaf) in _KINDS]
    first: list[Any] = []

    def run(x: Any, constants: Sequence[Any]) -> Any:
        scope, loan = current(), _Proxies()
        if scope is None or scope.style != "portable":
            return f(x, *constants)
        try:
            return loan.returned(f(x, *map(loan.lend, constants)))
        finally:
            loan.settle()

    @functools.wraps(f, updated=())
    def drawing(x: Any, *constants: Any) -> Any:
        now = [source.state for source in sources]
        if first:
            _rewind(sources, first)
            try:
                return run(x, constants)
            finally:
                _rewind(sources, now)
        try:
            result = run(x, constants)
        except HiddenMemberError:  # f is about to be started again.
            _rewind(sources, now)
            raise
        first.extend(now)
        return result

    return drawing
