"""A few eigenpairs of a sparse matrix, and the action of its exponential."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._core.checks import decide
from adinterface._core.errors import ConvergenceError
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.sparse.classes import Matrix, with_data
from adinterface._frontend.sparse.patterns import Entries, assembled
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy._solving import vouched
from adinterface.scipy.sparse.linalg._solves import AN_ARRAY, spsolve, square

# So many terms of Taylor's series leave only rounding, for a matrix of this norm.
_TERMS, _REACH = 30, 3.0


@implements("sparse.linalg.eigsh")
def eigsh(A: Any, k: int = 6, M: Any = None, return_eigenvectors: bool = True, **options: Any) -> Any:
    A, line = square(A, "coo"), user_line()
    size, has_mass = A.shape[0], M is not None
    M = square(M if has_mass else scipy.sparse.eye_array(size, dtype=A.dtype), "coo")
    if is_traced(options) or "c" in (A.dtype.kind, M.dtype.kind) or not 0 < k < size:
        raise NoRule("a complex matrix, a traced option, or a k that is not between 0 and the size")
    if options.get("mode") == "buckling":
        raise NoRule("mode='buckling'")
    patterns, dtype = [with_data(X, np.zeros(X.data.shape)) for X in (A, M)], np.result_type(A.dtype, M.dtype)
    # The same call gives the same signs.
    options = options | ({"v0": np.cos(np.arange(size) ** 1.5)} if options.get("v0") is None else {})

    def compute(*values: Array) -> Arrays:
        a, m = (with_data(X, x).tocsc() for X, x in zip(patterns, values, strict=True))
        found: Arrays = scipy.sparse.linalg.eigsh(a, k, m if has_mass else None, **options)
        return found[::-1]

    def outer(X: Matrix, left: Array, right: Array) -> Array:
        return np.sum(left[X.row] * right[X.col], axis=1)

    def judge(_: Array, w: Array, growth: Array) -> None:
        for i in np.flatnonzero(~(growth < 1e-4 / np.finfo(dtype).eps)):
            raise ConvergenceError(
                f"Eigenvector {i} of eigsh (at {line}) has no derivative, because its eigenvalue {w[i]:.6g} "
                "is repeated.\nBreak the symmetry of the problem, or take only a gradient of the eigenvalues."
            )

    def pull(given: Derivatives, results: Arrays, values: Arrays, wanted: Sequence[int]) -> Derivatives:
        """Each eigenvector's cotangent takes one solve, with its equations bordered by its norm."""
        (V, _), (a, m), dV = results, map(with_data, patterns, values), filled(given, results)[0]
        w, MV, edge, last = np.sum(V * (a @ V), axis=0), m @ V, np.arange(size), np.full(size, size)
        coords = [np.concatenate(x) for x in ([a.row, m.row, edge, last], [a.col, m.col, last, edge])]
        # Almost any vector grows by the inverse of the gap to the next eigenvalue, found or not. A shift as
        # small as rounding keeps that finite.
        scale, columns = p.stop_gradient(np.max(np.abs(a.data), initial=1e-30)), []
        shifted = w + 4 * np.finfo(dtype).eps * p.stop_gradient(np.abs(w) + scale / np.max(np.abs(m.data)))
        for i in range(k):
            data = np.concatenate([a.data, -shifted[i] * m.data, MV[:, i], MV[:, i]])
            bordered = assembled(Entries(coords, data, (size + 1, size + 1)), AN_ARRAY, "csc")
            sides = np.stack([dV[:, i], scale * np.sin(edge**1.5 + 1).astype(dtype)], 1)
            columns.append(spsolve(bordered, np.pad(sides, [(0, 1), (0, 0)])))
        found, grown = np.moveaxis(np.stack(columns, 1), 2, 0)
        found = vouched(found, judge, w, np.max(np.abs(grown[:-1]), 0))
        parts = -outer(a, found[:-1], V), outer(m, found[:-1] * w - V * found[-1] / 2, V)
        return [p.cast(parts[i], values[i].dtype) for i in wanted]

    def pull_values(given: Derivatives, w: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
        V = args[2]
        parts = outer(patterns[0], V * given[0], V), -outer(patterns[1], V * (given[0] * w[0]), V)
        return [p.cast(parts[i], args[i].dtype) if i < 2 else None for i in wanted]

    specs = [Spec((size, k), dtype), Spec((k,), dtype)]
    V, w = callback(A.data, M.data, host=HostCallback("eigsh", specs, compute, pull))
    # An eigenvalue is stationary in its vector, so its gradient needs no solve.
    host = HostCallback("eigsh", specs[1:], lambda *args: args[3:], pull_values)
    (w,) = callback(A.data, M.data, V, p.stop_gradient(w), host=host)
    if return_eigenvectors:
        return w, V
    # ARPACK then gives the most wanted last, unless it has a shift.
    which = options.get("which", "LM") if options.get("sigma") is None else "LA"
    keys: dict[str, Array] = {"LM": np.abs(w), "SM": -np.abs(w), "SA": -w, "LA": w, "BE": w}
    return w[np.argsort(keys[which])]


def _exponential(A: Matrix, shift: Array, norm: Array, t: Array, B: Array, length: int) -> Array:
    """`B` after each of `length` times `t`, by Taylor's series of `A - shift` over short enough times."""
    needed = np.nan_to_num(np.ceil(p.stop_gradient(norm * np.abs(t)) / _REACH), posinf=0).astype(np.int64)
    count = max(int(decide(needed, "The number of expm_multiply's steps")), 1)

    def term(total: Array, latest: Array, order: Array) -> Arrays:
        latest = ((A @ latest - shift * latest) * (t / count / order)).astype(B.dtype)
        return [total + latest, latest]

    def short(x: Array) -> Arrays:
        total = scanned(term, [x, x], [np.arange(1.0, _TERMS + 1)], _TERMS)[0]
        return [(np.exp(shift * t / count) * total).astype(B.dtype)]

    return scanned(lambda x: scanned(short, [x], [], count) * 2, [B], [], length)[1]


@implements("sparse.linalg.expm_multiply")
def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Array:
    if scipy.sparse.issparse(B):
        raise NoRule("a sparse B")
    A, B = square(A, "coo"), as_array(B)
    if B.ndim not in (1, 2) or len(B) != A.shape[1]:
        raise ValueError(f"shapes of matrices A {A.shape} and B {B.shape} are incompatible")
    fixed = with_data(A, p.stop_gradient(A.data))
    shift, diagonal = fixed.trace() / len(B), fixed.diagonal()
    norm = np.max(abs(fixed).sum(0) - np.abs(diagonal) + np.abs(diagonal - shift))
    advance, B = functools.partial(_exponential, A, shift, norm), B.astype(np.result_type(A.dtype, B.dtype))
    if all(x is None for x in (start, stop, num, endpoint)):
        return advance(np.ones(()), B, 1)[0]
    if (num := 50 if num is None else num) < 2:
        raise ValueError("at least two time points (start and stop) must be provided")
    first = advance(as_array(start) * 1.0, B, 1)
    step = as_array(stop - start) / (num - (endpoint is None or endpoint))
    return np.concatenate([first, advance(step, first[0], num - 1)])
