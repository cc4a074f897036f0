"""Tangents and cotangents that the user gives: checked against their leaves, and cast to their dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.backend import Backend
from adinterface._core.checks import check
from adinterface._core.errors import StructureError
from adinterface._core.scope import differentiating_bits, value_for
from adinterface._core.traced import TracedArray, activity
from adinterface._frontend.array.operands import as_array
from adinterface._libraries import NUMPY, Spec, library_of
from adinterface._pytree.parameters import Parameters, is_numeric_array, spec_of
from adinterface._pytree.walk import describe


def fitting(given: Any, spec: Spec, path: Callable[[], str]) -> Any:
    """`given` as an array or a number that can be cast to `spec`."""
    leaf = given
    if not is_numeric_array(leaf) and not isinstance(leaf, int | float | complex):
        try:
            leaf = None if leaf is None else as_array(leaf)
        except (TypeError, ValueError):
            leaf = None
    if leaf is None or spec_of(leaf).shape != spec.shape:
        raise StructureError(
            f"{path()} is {describe(given)}, where an array of shape {spec.shape} is expected.\n"
            "Give it the shape of the leaf that it belongs to."
        )
    if spec_of(leaf).dtype.kind == "c" and spec.dtype.kind != "c":
        raise StructureError(f"{path()} is complex, but belongs to a real leaf.\nPass its real part.")
    return leaf


def _traced(backend: Backend, given: Any, spec: Spec, path: Callable[[], str]) -> TracedArray:
    leaf = fitting(given, spec, path)
    if type(leaf) is TracedArray:
        active = activity(leaf)
    elif library_of(leaf) in (None, NUMPY):
        leaf, active = np.array(leaf, spec.dtype), 0
    else:
        active = differentiating_bits(backend) if backend.owns(leaf) else 0
    tangent: TracedArray = p.cast(backend._ambient.wrap(value_for(backend, leaf), active), spec.dtype)
    return tangent


def _untied(first: str, second: str) -> StructureError:
    return StructureError(
        f"{first} and {second} differ, but x holds one array at both places.\n"
        "Give them equal tangents, or untie them in x with .copy()."
    )


def read_tangents(
    backend: Backend, parameters: Parameters, specs: Sequence[Spec], tree: Any, name: str, *, adds: bool
) -> list[TracedArray]:
    """What `tree` holds for each of `parameters`. At tied places cotangents add; tangents must be equal."""
    tangents = []
    for spec, ((place, given), *others) in zip(specs, parameters.match(tree, name), strict=True):
        first = functools.partial(parameters.path_in, name, place)
        total = _traced(backend, given, spec, first)
        for other_place, other in others:
            if other is given and not adds:
                continue
            second = functools.partial(parameters.path_in, name, other_place)
            array = _traced(backend, other, spec, second)
            if adds:
                total = total + array
            else:
                same = (total == array) | ((total != total) & (array != array))
                check(same, functools.partial(_untied, first(), second()))
        tangents.append(total)
    return tangents
