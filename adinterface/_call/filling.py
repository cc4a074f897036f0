"""`out=`: checking the arrays that the user gives for a result, and writing it into them."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface._call.shared_memory import overlap
from adinterface._core.errors import StructureError
from adinterface._core.scope import kind_of
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.views import assign
from adinterface._libraries import library_of
from adinterface._pytree.parameters import Parameters, dtype_of, spec_of
from adinterface._pytree.walk import describe


def _misfit(target: Any, leaf: Any) -> str | None:
    """Why `leaf` cannot be written into `target`."""
    spec, like = spec_of(leaf), kind_of(leaf)
    if isinstance(target, np.generic):
        return "is a NumPy scalar, which cannot be written to"
    if dtype_of(target) is None or spec_of(target).shape != spec.shape:
        return f"is {describe(target)}, where an array of shape {spec.shape} is expected"
    if dtype_of(target) != spec.dtype:
        return f"has the dtype {dtype_of(target)}, where {spec.dtype} is expected"
    if type(target) is TracedArray:
        return None
    library = library_of(target)
    assert library is not None
    if not library.is_writable(target):
        return "is immutable or read-only"
    if type(leaf) is TracedArray:
        return "is a plain array, which cannot hold a derivative that is being traced"
    if library is not like.library or kind_of(target).device != like.device:
        return f"is not a {like.library.name} array on {like.device}, as the result is"
    return None


def _is_returned_fresh(leaf: Any, target: Any) -> bool:
    """Whether a leaf is a Python number, or a scalar for which `out` holds no array."""
    form = "array" if spec_of(leaf).shape else kind_of(leaf).form
    holds_array = dtype_of(target) is not None and not isinstance(target, np.generic)
    return form == "number" or (form == "scalar" and not holds_array)


def _fill_sparse(result: Any, out: Any) -> Any:
    if not (
        getattr(out, "format", None) == "csr"
        and out.shape == result.shape
        and np.array_equal(out.indptr, result.indptr)
        and np.array_equal(out.indices, result.indices)
    ):
        raise StructureError(
            "out is not a CSR matrix with the pattern of the result.\n"
            "Pass a copy of an earlier result with that pattern, or leave it out."
        )
    if (problem := _misfit(out.data, result.data)) is not None:
        raise StructureError(f"out {problem}.\nPass a copy of an earlier result, or leave it out.")
    out.data[...] = result.data
    return out


def fill(result: Any, out: Any) -> Any:
    """Write the arrays of `result` into those of `out`, and return a result that holds them."""
    if type(result).__module__.startswith("scipy.sparse") and result.format == "csr":
        return _fill_sparse(result, out)
    parameters = Parameters.of(result, "result")
    leaves = parameters.flat.leaves.copy()
    targets: dict[int, tuple[Any, int, int]] = {}
    shared = None
    for slot, (leaf, found) in enumerate(zip(parameters.leaves, parameters.match(out, "out"), strict=True)):
        for place, target in found:
            if _is_returned_fresh(leaf, target):
                continue
            if (problem := _misfit(target, leaf)) is not None:
                raise StructureError(
                    f"{parameters.path_in('out', place)} {problem}.\n"
                    "Make out with ad.tree.zeros_like from an earlier result, or leave it out."
                )
            known = targets.setdefault(id(target), (target, slot, place))
            shared = (known[2], place) if known[1] != slot else shared
            leaves[place] = target
    if shared := shared or overlap(targets):
        first, second = (parameters.path_in("out", place) for place in shared)
        raise StructureError(
            f"{first} and {second} share memory, but hold different results.\nCopy one of them."
        )
    for target, slot, _ in targets.values():
        library = library_of(target)
        (assign if library is None else library.write)(target, parameters.leaves[slot])
    return parameters.flat.build(leaves)
