"""Optimisers from elsewhere, which have Optax's `init` and `update`."""

from __future__ import annotations

import collections
import contextlib
import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from adinterface import _primitives as p
from adinterface._call.arguments import is_wide
from adinterface._call.styles import Styled, call_portably
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, kind_of
from adinterface._core.selectors import AutoJAX, resolve
from adinterface._ir.operation import parted
from adinterface._ir.recorder import record
from adinterface._libraries import JAX, NUMPY, Array, convert, library_of
from adinterface._pytree.nodes import MAPPING_PROXY, Instance, Registered
from adinterface._pytree.parameters import Parameters, as_kind, at_rest, spec_of
from adinterface._pytree.walk import Flat, TreeDef, describe
from adinterface.training._carrying import next_state
from adinterface.training._gradients import Moments, Work, array_like


class Outside(Protocol):
    """Optax's get the structure of the parameters, and others flat lists. The updates are added."""

    def init(self, params: Any, /) -> Any: ...

    def update(self, grads: Any, state: Any, params: Any, /) -> tuple[Any, Any]: ...


Code = Literal["portable", "optax", "opaque", "stored lists"]
"""What an optimiser is written in, which decides the arrays that it gets and the backends that compile it.

The last is one of Optax's whose state was stored for flat lists, until it has met the parameters.
"""


class OutsideStep(NamedTuple):
    """All that one update needs. `moments` has only the paths, in the order of the optimiser's lists."""

    update: Callable[..., Any]
    code: Code
    state: Any
    moments: Moments
    frozen: frozenset[str]


def _ordinary(arrays: Iterable[Array]) -> list[Array]:
    """Arrays that both NumPy and JAX take, and that the optimiser may write into."""
    return [a if library_of(a) is JAX else np.array(convert(a, NUMPY, None)) for a in arrays]


def _in_width_of(arrays: Sequence[Array]) -> contextlib.AbstractContextManager[object]:
    """Outside its 64-bit mode, JAX would round float64 parameters to float32."""
    if "jax" not in sys.modules or current() is not None:
        return contextlib.nullcontext()
    return resolve(AutoJAX(), JAX.device(None)).context(is_wide("raw", arrays), False)


def _is_portable(optimizer: Outside, state: Any, arrays: Sequence[Array]) -> bool:
    def update(*given: Array) -> Any:
        gradients, weights = parted(given, len(arrays))
        return optimizer.update(gradients, copy.deepcopy(state), weights)[0]

    try:
        record(update, [spec_of(array) for array in arrays] * 2)
    except Exception:  # It may refuse a traced array in any way. A fault of its own comes again later.
        return False
    return True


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


def _outline(parameters: Parameters, slots: Sequence[int]) -> Any:
    """The structure that Optax gets, with each slot's position in the list, and `None` for other leaves."""
    positions = {parameters.places[slot]: position for position, slot in enumerate(slots)}
    return _outlined(parameters.flat.treedef, map(positions.get, range(len(parameters.slots))))


def _filled(outline: Any, arrays: Sequence[Array]) -> Any:
    return JAX.module.tree.map(arrays.__getitem__, outline)


def begin(optimizer: Outside, parameters: Parameters, slots: Sequence[int]) -> tuple[Code, Any]:
    """What an optimiser is written in, and its first state for the arrays at `slots`."""
    arrays = _ordinary(at_rest(parameters.leaves[slot]) for slot in slots)
    with _in_width_of(arrays):
        if type(optimizer).__module__.partition(".")[0] == "optax":
            return "optax", optimizer.init(_filled(_outline(parameters, slots), arrays))
        state = optimizer.init(arrays)
    return "portable" if _is_portable(optimizer, state, arrays) else "opaque", state


def migrated(
    optimizer: Outside, state: Any, parameters: Parameters, slots: Sequence[int]
) -> tuple[Code, Any]:
    """A state that Optax made for flat lists, in the structure of the parameters.

    An optimiser that was written for those lists, as with a list for its mask, goes on getting them.
    """
    outline, tree = _outline(parameters, slots), JAX.module.tree

    def is_list(part: Any) -> bool:
        return type(part) is list and len(part) == len(slots)

    new = tree.map(lambda part: _filled(outline, part) if is_list(part) else part, state, is_leaf=is_list)
    try:
        expected = begin(optimizer, parameters, slots)[1]
    except (ValueError, TypeError, LookupError):
        return "opaque", state
    return ("optax", new) if tree.structure(new) == tree.structure(expected) else ("opaque", state)


def _on_lists(update: Callable[..., Any], outline: Any) -> Callable[..., Any]:
    def listed(gradients: Sequence[Array], state: Any, weights: Sequence[Array]) -> Any:
        updates, state = update(_filled(outline, gradients), state, _filled(outline, weights))
        order, treedef = JAX.module.tree.flatten(outline)
        found = dict(zip(order, treedef.flatten_up_to(updates), strict=True))
        return [found[position] for position in range(len(found))], state

    return listed


def _added(weights: Sequence[Array], updates: Sequence[Array]) -> list[Array]:
    return [p.cast(np.add(w, u), w.dtype) for w, u in zip(weights, updates, strict=True)]


def _updates(result: Any, work: Sequence[Work]) -> tuple[Sequence[Array], Any]:
    updates = result[0] if isinstance(result, tuple | list) and len(result) == 2 else None
    if not isinstance(updates, tuple | list) or len(updates) != len(work):
        raise StructureError(
            f"The optimiser's update returned {describe(result)}.\nIt must return (updates, state), with "
            f"a list of {len(work)} updates like the gradients that it got."
        )
    for item, update in zip(work, updates, strict=True):
        if spec_of(update).shape != spec_of(item.weight).shape:
            raise StructureError(
                f"The optimiser's update for {item.path or 'the array'} is {describe(update)}.\nIt must have "
                f"the shape of the parameter, {spec_of(item.weight).shape}."
            )
    return updates, result[1]


def advance_outside(
    step: OutsideStep, parameters: Parameters, work: Sequence[Work]
) -> tuple[list[Array], Any]:
    """The new arrays, and the optimiser's new state. One with no gradient shows it zeros, and stays."""
    if len(work) < len(step.moments):
        path = next(iter(step.moments.keys() - {item.path for item in work}))
        raise StructureError(
            f"{path} is no longer differentiated, but an outside optimiser needs the same arrays at each "
            "step.\nSet the optimiser up again."
        )
    if step.code == "optax":
        step = step._replace(update=_on_lists(step.update, _outline(parameters, [w.slot for w in work])))
    weights = [item.weight for item in work]
    gradients = [call_portably(np.zeros_like, w.weight) if w.gradient is None else w.gradient for w in work]
    is_running = current() is not None and step.code != "opaque"
    if step.code == "portable" or is_running:
        update = Styled(step.update, "portable" if step.code == "portable" else "raw")
        updates, state = _updates(update(gradients, step.state, weights), work)
    else:
        with _in_width_of(weights):
            updates, state = _updates(step.update(_ordinary(gradients), step.state, _ordinary(weights)), work)
        updates = [array_like(weight).make(update) for weight, update in zip(weights, updates, strict=True)]
    moved = call_portably(_added, weights, updates)
    new = [
        w.weight if w.gradient is None else as_kind(m, kind_of(w.weight), fresh=True)
        for w, m in zip(work, moved, strict=True)
    ]
    return new, next_state(state, Flat(step.state, "the optimiser's state")) if is_running else state
