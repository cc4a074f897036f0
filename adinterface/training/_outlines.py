"""The structure in which Optax gets the parameters: their own, with `None` for what it does not train."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from adinterface._libraries import JAX
from adinterface._pytree.nodes import MAPPING_PROXY, Instance, Registered
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import TreeDef


def _outlined(treedef: TreeDef, leaves: Iterator[int | None]) -> Any:
    if treedef is None:
        return next(leaves)
    node, static, children = treedef
    parts = [_outlined(child, leaves) for child in children]
    is_known = getattr(node, "fields", None) or getattr(node, "cls", None) is collections.OrderedDict
    if is_known or not (node is MAPPING_PROXY or isinstance(node, Instance | Registered)):
        return node.build_derivative(static, parts)
    # JAX would take such an object for a leaf.
    labels = [node.label(static, position) for position in range(len(parts))]
    if labels == [f"[{position}]" for position in range(len(parts))]:
        return parts
    return {label.removeprefix("."): part for label, part in zip(labels, parts, strict=True)}


class Outline:
    """Goes between the arrays at some slots of the parameters, as a list, and the structure."""

    def __init__(self, parameters: Parameters, slots: Iterable[int]) -> None:
        positions = {parameters.places[slot]: position for position, slot in enumerate(slots)}
        outline = _outlined(parameters.flat.treedef, map(positions.get, range(len(parameters.slots))))
        self._order, self._treedef = JAX.module.tree.flatten(outline)

    def build(self, arrays: Sequence[Any]) -> Any:
        return self._treedef.unflatten([arrays[position] for position in self._order])

    def arrays(self, tree: Any) -> list[Any]:
        found = dict(zip(self._order, self._treedef.flatten_up_to(tree), strict=True))
        return [found[position] for position in range(len(found))]

    def migrated(self, state: Any) -> Any:
        """An optimiser's state that was made for lists, as it would be for the structure."""

        def is_list(part: Any) -> bool:
            return type(part) is list and len(part) == len(self._order)

        return JAX.module.tree.map(
            lambda part: self.build(part) if is_list(part) else part, state, is_leaf=is_list
        )
