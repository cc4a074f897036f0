"""Matching a structure of gradients with the arrays that an optimiser was set up for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._call.styles import call_portably
from adinterface._core.checks import check
from adinterface._core.errors import StructureError
from adinterface._core.scope import kind_of
from adinterface._libraries import Array, Like
from adinterface._pytree.parameters import Parameters, at_rest, is_numeric_array, spec_of
from adinterface._pytree.walk import describe

Moments = dict[str, tuple[Array, ...]]


def array_like(leaf: Any) -> Like:
    """The kind of a leaf, but an array even at shape `()`."""
    return kind_of(leaf)._replace(form="array")


def arrays_of(parameters: Parameters) -> dict[str, int]:
    """The slot of each array, by its path. Python floats are differentiated, but they are never updated."""
    pairs = enumerate(zip(parameters.paths(), parameters.leaves, strict=True))
    slots = [(path, slot) for slot, (path, leaf) in pairs if kind_of(leaf).form != "number"]
    if len(found := dict(slots)) < len(slots):
        path = next(path for path, slot in slots if found[path] != slot)
        raise StructureError(f"Two arrays have the path {path}.\nGive them keys whose reprs differ.")
    return found


def trained(parameters: Parameters, moments: Moments, frozen: Collection[str]) -> dict[str, int]:
    """The slot of each array to update, by its path. The structure must be the one that was set up."""
    name, remedy = parameters.flat.name, "Set the optimiser up again for this structure."
    slots = {path: slot for path, slot in arrays_of(parameters).items() if path not in frozen}
    for path, slot in slots.items():
        if path not in moments:
            raise StructureError(f"The optimiser has no state for {parameters.path(slot)}.\n{remedy}")
        shape = spec_of(parameters.leaves[slot]).shape
        if moments[path] and tuple(moments[path][0].shape) != shape:
            raise StructureError(
                f"{parameters.path(slot)} has the shape {shape}, but had {tuple(moments[path][0].shape)} "
                f"when the optimiser was set up.\n{remedy}"
            )
    if len(slots) < len(moments):
        # A module's parameter that no longer requires a gradient is still there, and is skipped.
        resting = {
            parameters.inner_path(place) for place, slot in enumerate(parameters.slots) if slot is None
        }
        for path in moments:
            if path not in slots and path not in resting:
                raise StructureError(f"The optimiser has a state for {path}, which {name} lacks.\n{remedy}")
    return slots


def _gradient(parameters: Parameters, slot: int, found: Sequence[tuple[int, Any]]) -> Array | None:
    """The gradient of one array, from what `grads` holds at each place where the array stands."""
    spec = spec_of(parameters.leaves[slot])
    given = [(place, value) for place, value in found if value is not None]
    for place, value in given:
        if not (is_numeric_array(value) or isinstance(value, float | complex)) or (
            spec_of(value).shape != spec.shape
        ):
            raise StructureError(
                f"{parameters.path_in('grads', place)} is {describe(value)}, where an array of shape "
                f"{spec.shape} is expected.\nGive it the shape of its parameter, or None to skip that."
            )
        if spec_of(value).dtype.kind == "c" and spec.dtype.kind != "c":
            raise StructureError(
                f"{parameters.path_in('grads', place)} is complex, but its parameter is real.\n"
                "Pass its real part."
            )
        if value is not given[0][1]:
            first, path = parameters.path_in("grads", given[0][0]), parameters.path_in("grads", place)
            message = (
                f"{first} and {path} differ, but one array stands at both places.\n"
                "Give its total gradient at each, as ad.gradient does, or at one with None at the other."
            )
            call_portably(_require_same, given[0][1], value, message)
    if not given:
        return None
    return at_rest(given[0][1]) if is_numeric_array(given[0][1]) else np.asarray(given[0][1])


def _require_same(first: Array, second: Array, message: str) -> None:
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    check(same, lambda: StructureError(message))


class Work(NamedTuple):
    """One array to update. Its gradient may be `None`."""

    path: str
    slot: int
    weight: Array
    gradient: Array


def work_for(parameters: Parameters, grads: Any, moments: Moments, frozen: Collection[str]) -> list[Work]:
    """The arrays to train, in the order of `moments`. Any misfit raises now, and not halfway through."""
    slots = trained(parameters, moments, frozen)
    if grads is None:
        raise StructureError("grads is None.\nPass what ad.gradient returned.")
    try:
        found = parameters.match(grads, "grads")
    except StructureError as error:
        if type(grads) is tuple and len(grads) == 2:
            error.add_note("If grads is what value_and_gradient returned, unpack it: loss, grads = ...")
        raise
    gradients = [_gradient(parameters, slot, places) for slot, places in enumerate(found)]
    places = ((path, slots[path]) for path in moments if path in slots)
    return [Work(path, slot, at_rest(parameters.leaves[slot]), gradients[slot]) for path, slot in places]
