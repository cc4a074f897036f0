"""One step of a built-in optimiser, as portable code that compiles, and in place."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._core.scope import current, kind_of
from adinterface._core.selectors import AutoNumPy
from adinterface._jit.prepared import Prepared
from adinterface._libraries import NUMPY, Array, DType, convert, real_dtype
from adinterface._operators.reverse import evaluate
from adinterface._pytree.parameters import as_kind, spec_of
from adinterface.training._gradients import Moments, Work, array_like
from adinterface.training._optimizers import Optimizer

# A large array is updated in place in blocks of this many elements, which stay in the cache.
_BLOCK = 2**16
# Compiling the update of a block pays for arrays of this many elements.
_WORTH_COMPILING = 2**18


class Update(NamedTuple):
    """All that one update needs of an optimiser. From one step to the next, only its arrays change.

    Parameters that have missed as many updates, and have the same decay, share a row of `coefficients`.
    `rows` names the row of each one that does not have the first. With `clips`, a row ends with the bound.
    """

    rule: type[Optimizer]
    coefficients: Array
    rows: dict[str, int]
    clips: bool
    moments: Moments
    frozen: frozenset[str]


def working_dtype(dtype: DType) -> DType:
    """In half precision, Adam's `eps` and most squared gradients would be zero."""
    return dtype if dtype.itemsize > 2 else np.dtype(np.float32)


def _factor(step: Update, work: Sequence[Work]) -> Array | None:
    """The factor that brings the norm of all the gradients within the bound, as `clip_grad_norm_` has it."""

    def portable(table: Array, gradients: Sequence[Array]) -> Array:
        total: Array = 0
        for gradient in gradients:
            wide = p.cast(gradient, working_dtype(gradient.dtype)).reshape(-1)
            total = total + p.cast(np.vdot(wide, wide), table.dtype)
        return np.minimum(table[0, -1] / (np.sqrt(total) + 1e-6), 1)

    return call_portably(portable, step.coefficients, [w.gradient for w in work]) if step.clips else None


def _arithmetic(
    rule: type[Optimizer],
    table: Array,
    rows: Sequence[int],
    factor: Array | None,
    groups: Sequence[Sequence[Array]],
) -> list[list[Array]]:
    """Portable code. Each group is a weight, its gradient and its moments. `factor` scales the gradients."""

    @functools.cache
    def coefficients(row: int, dtype: DType) -> list[Array]:
        return list(p.cast(table[row] if factor is None else table[row, :-1], dtype))

    results = []
    for row, group in zip(rows, groups, strict=True):
        dtype = working_dtype(group[0].dtype)
        arrays = [p.cast(array, dtype) for array in group]
        if factor is not None:
            arrays[1] = arrays[1] * p.cast(factor, real_dtype(dtype))
        apply = functools.partial(rule._apply, coefficients(row, real_dtype(dtype)))
        if dtype.kind == "c":  # Two real parameters, as in PyTorch.
            new = list(map(p.complex, apply(*map(p.real, arrays)), apply(*map(p.imag, arrays))))
        else:
            new = apply(*arrays)
        results.append([p.cast(new[0], group[0].dtype), *new[1:]])
    return results


def _advance(step: Update, work: Sequence[Work], factor: Array | None) -> list[list[Array]]:
    groups = [(item.weight, item.gradient, *step.moments[item.path]) for item in work]
    rows = [step.rows.get(item.path, 0) for item in work]
    return call_portably(_arithmetic, step.rule, step.coefficients, rows, factor, groups)


def advance(step: Update, work: Sequence[Work]) -> tuple[list[Array], Moments]:
    """The new arrays, each of the old one's kind, and their new moments."""
    results = _advance(step, work, _factor(step, work))
    weights = [as_kind(new[0], kind_of(w.weight), fresh=True) for w, new in zip(work, results, strict=True)]
    moments = {
        item.path: tuple(
            as_kind(moment, array_like(old), fresh=True)
            for moment, old in zip(new[1:], step.moments[item.path], strict=True)
        )
        for item, new in zip(work, results, strict=True)
    }
    return weights, moments


@functools.lru_cache(maxsize=16)
def _on_blocks(rule: Any) -> Prepared[Any]:
    def block(group: Sequence[Array], row: Array, factor: Array | None) -> list[Array]:
        return _arithmetic(rule, row, [0], factor, [group])[0]

    return Prepared(evaluate, block, AutoNumPy(), False, "update")


def _have_numpy_views(arrays: Sequence[Array]) -> bool:
    kinds = [kind_of(array) for array in arrays]
    return (
        len(arrays[0].shape) > 0
        and current() is None
        and all(kind.device == "cpu" for kind in kinds)
        and all(spec_of(array).dtype.char in "fd" for array in arrays)
        and all(convert(array, NUMPY, None).flags.c_contiguous for array in arrays)
    )


def _in_blocks(step: Update, item: Work, factor: Array | None) -> None:
    olds = item.weight, *step.moments[item.path]
    weight, *moments, gradient = (convert(a, NUMPY, None).reshape(-1) for a in (*olds, item.gradient))
    row = step.coefficients[[step.rows.get(item.path, 0)]]
    factor = None if factor is None else np.asarray(convert(factor, NUMPY, None))
    for start in range(0, weight.size, _BLOCK):
        group = [array[start : start + _BLOCK] for array in (weight, gradient, *moments)]
        if group[0].size == _BLOCK and weight.size >= _WORTH_COMPILING:
            results = _on_blocks(step.rule)(group, row, factor)  # type: ignore[arg-type]  # A class is hashable.
        else:
            (results,) = _arithmetic(step.rule, row, [0], factor, [group])
        for target, new in zip((group[0], *group[2:]), results, strict=True):
            target[...] = new
    for old in olds:
        # A library that counts the writes to an array has seen none of those.
        kind_of(old).library.write(nothing := old[:0], nothing)


def advance_in_place(step: Update, work: Sequence[Work]) -> None:
    """Write into the arrays and their moments, one at a time, so that the scratch memory stays small."""
    factor = _factor(step, work)
    for item in work:
        olds = item.weight, *step.moments[item.path]
        if _have_numpy_views([*olds, item.gradient]):
            _in_blocks(step, item, factor)
            continue
        for old, new in zip(olds, _advance(step, [item], factor)[0], strict=True):
            like = array_like(old)
            like.library.write(old, like.make(new, fresh=True))
