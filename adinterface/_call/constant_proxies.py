"""The generators and the sparse matrices among the constants, for which portable code gets proxies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._call.arguments import Argument
from adinterface._core.members import HiddenMemberError
from adinterface._core.reruns import Rerun, RNGState
from adinterface._core.scope import current
from adinterface._frontend.array.operands import as_proxy, is_sparse, is_traced_sparse
from adinterface._frontend.random import TracedGenerator, generators_in, stream_of
from adinterface._pytree.nodes import NodeType
from adinterface._pytree.walk import TreeDef, node_of

_KINDS = np.random.Generator, TracedGenerator


def _has_proxy(leaf: Any) -> bool:
    return type(leaf) in _KINDS or is_sparse(leaf)


def _needing_proxies(constants: Iterable[Argument]) -> Iterator[Any]:
    for constant in constants:
        for leaf in () if constant.is_whole else constant.leaves:
            if type(leaf) is not np.ndarray:
                yield from filter(_has_proxy, [leaf] if node_of(leaf) is None else _opened(leaf).leaves)


def _opened(value: Any) -> Argument:
    """A value taken apart, objects that hold no array included."""
    return Argument(value, look_inside=node_of)


class _Proxies:
    """Copies of the containers that hold such an object, with one in its place that takes traced arrays."""

    def __init__(self) -> None:
        self._originals: dict[int, Any] = {}
        self._proxies: dict[int, Any] = {}
        self._copies: list[tuple[NodeType, Any, Any, Sequence[Any]]] = []

    def wrap(self, value: Any) -> Any:
        return self._wrap(_opened(value).treedef, value)

    def _wrap(self, treedef: TreeDef, value: Any) -> Any:
        if treedef is None:
            is_generator = type(value) is np.random.Generator
            copy = TracedGenerator(value.bit_generator, stream_of(value)) if is_generator else as_proxy(value)
            if copy is value:
                return value
            copy = self._proxies.setdefault(id(value), copy)
        else:
            node, static, treedefs = treedef
            children = node.split(value)[0]
            wrapped = list(map(self._wrap, treedefs, children))
            if node.stateful or all(map(operator.is_, wrapped, children)):
                return value
            copy = node.build(static, wrapped)
            self._copies.append((node, copy, static, wrapped))
        self._originals[id(copy)] = value
        return copy

    def _own(self, values: Iterable[Any]) -> list[Any]:
        return [self._originals.get(id(value), value) for value in values]

    def write_back(self) -> None:
        """Pass on to the originals what `f` changed in the copies."""
        for matrix in filter(is_sparse, self._proxies.values()):
            if not is_traced_sparse(matrix):
                vars(self._originals[id(matrix)]).update(vars(matrix))
        for node, copy, static, wrapped in self._copies:
            children, found = node.split(copy)
            if list(map(id, children)) != list(map(id, wrapped)) or node.key(found) != node.key(static):
                node.refill(self._originals[id(copy)], found, self._own(children))

    def returned(self, result: Any) -> Any:
        """A result, with the caller's own objects in place of their proxies."""
        flat = _opened(result)
        if self._originals.keys().isdisjoint(map(id, flat.leaves)):
            return result
        return flat.build(self._own(flat.leaves))


def with_proxies(f: Callable[..., Any], constants: Iterable[Argument]) -> Callable[..., Any]:
    """`f`, for one call.

    Each of its runs draws the same numbers, and in portable code it gets the proxies.
    """
    if not (found := [*_needing_proxies(constants)]):
        return f
    sources, first = generators_in(found), list[RNGState]()

    def run(x: Any, constants: Sequence[Any]) -> Any:
        scope, proxies = current(), _Proxies()
        if scope is None or scope.style != "portable":
            return f(x, *constants)
        try:
            return proxies.returned(f(x, *map(proxies.wrap, constants)))
        finally:
            proxies.write_back()

    @functools.wraps(f, updated=())
    def drawing(x: Any, *constants: Any) -> Any:
        if first:
            with Rerun.DIRECTION.aside(sources, first[0]):
                return run(x, constants)
        start = RNGState(sources)
        try:
            result = run(x, constants)
        except HiddenMemberError:  # f is about to be started again.
            start.restore()
            raise
        first.append(start)
        return result

    return drawing
