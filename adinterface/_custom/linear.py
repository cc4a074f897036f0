"""The Jacobian of a recorded function, dense or sparse, and linear systems with it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import example, guard
from adinterface._core.traced import TracedArray
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, picked, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface._sparsity.compression import Sweep, compress
from adinterface._transforms.jvp import jvp
from adinterface._transforms.masked_rules import Cotangent
from adinterface._transforms.masked_vjp import masked_vjp
from adinterface._transforms.sparsity.propagation import pattern_of
from adinterface._transforms.vjp import vjp
from adinterface._transforms.vmap import vmap

# A Jacobian is sparse from so many unknowns on, if at most this share of its entries can be nonzero.
_LARGE, _DENSEST = 128, 0.1

Places = tuple[Array, Array]
Inverse = Callable[[Array, bool], Array]
"""`inverse(columns, transposed)` solves a system for each column."""


def pulled(
    function: Function, args: Arrays, wanted: Sequence[int], cotangents: Derivatives, *, masked: bool = False
) -> list[Array]:
    """The pullback of a function to the positions `wanted`, with zeros for `None`.

    If it is `masked`, the elements that the function leaves unused add nothing, even where they are NaN.
    """
    if masked:
        pull = masked_vjp(function, args, wanted)[1]
        found = pull([None if dy is None else Cotangent(dy, None) for dy in cotangents])
        parts = [None if part is None else part.value for part in found]
    else:
        parts = vjp(function, args, wanted)[1](cotangents)
    return filled(parts, [args[i] for i in wanted])


def pushed(function: Function, args: Arrays, wanted: Sequence[int], tangents: Arrays) -> list[Array]:
    """The outputs of a function, and then their tangents given those at `wanted`."""
    outputs, found = jvp(function, args, picked(tangents, wanted, range(len(args))))
    return [*outputs, *filled(found, outputs)]


def _sparse_inverse(matrix: Any) -> Inverse | None:
    from scipy.sparse.linalg import splu

    try:
        factors = splu(matrix)
    except RuntimeError:  # SuperLU's way to report a pivot of zero.
        return None
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N")


def with_fixed_indices(function: Function, captured: Arrays, size: int) -> tuple[Function, Arrays]:
    """For a large system in a preparation, the integer arrays among its last inputs as guarded constants.

    An index that is not known could point anywhere, which would make the Jacobian dense.
    """
    first, fixed = function.arity - len(captured), {}
    for position, array in enumerate(captured if size >= _LARGE else (), first):
        is_index = type(array) is TracedArray and array.dtype.kind in "iu" and array.ndim
        if is_index and (values := example(array)) is not None:
            fixed[position] = guard(array, np.array(values))
    if not fixed:
        return function, captured
    kept = [position for position in range(function.arity) if position not in fixed]
    bound = dataclasses.replace(function, constants={**function.constants, **fixed}, derived={})
    return bound.cut(kept, function.outputs), [captured[position - first] for position in kept[first:]]


def _plan(function: Function, position: int, is_diagonal: bool) -> tuple[Places | None, Sequence[Sweep]]:
    """The places of a sparse Jacobian's entries, and the products that give them in that order."""
    (size,) = function.specs[position].shape
    if is_diagonal and size > 1:
        each, same = np.arange(size), np.zeros(size, int)
        return (each, each), [Sweep(True, same, each, same, each)]
    if size < _LARGE or (pattern := pattern_of(function, [position])[0]).nnz > _DENSEST * size**2:
        return None, []
    # A custom rule may have no pushforward.
    sweeps, places = compress(pattern, forward=not function.calls_back, reverse=True), pattern.tocoo()
    order = np.concatenate([np.zeros(0, int), *(sweep.entries for sweep in sweeps)])
    return (places.row[order].astype(int), places.col[order].astype(int)), sweeps


@dataclasses.dataclass(eq=False)
class LinearSystem:
    """`A x = b`, solved on the host, with derivatives of any order in `b` and in what `A` is made of.

    Attributes:
        method: `method(transposed, b, *arrays)` gives `x` for NumPy arrays, or raises.
        outer: `outer(left, right, arrays, wanted)` is the gradient of `sum(left * (A @ right))` in the arrays
            at `wanted`. It gets the first `arity`, of which `A` is made.
        takes_stacks: Whether those two take a batch of vectors.
    """

    name: str
    method: Callable[..., Array]
    outer: Callable[[Array, Array, Arrays, Sequence[int]], Derivatives]
    arity: int
    takes_stacks: bool = False
    # The iterations of a loop can be rerolled only if they have the same host callback.
    _hosts: dict[object, HostCallback] = dataclasses.field(default_factory=dict)

    def solve(self, transposed: bool, b: Array, *arrays: Array) -> Array:
        def batch(args: Arrays, batched: Sequence[bool]) -> Arrays | None:
            return [self.solve(transposed, *args)] if self.takes_stacks and not any(batched[1:]) else None

        pull, specs = functools.partial(self.pull, transposed), specs_of([b])
        host = HostCallback(self.name, specs, lambda *x: [self.method(transposed, *x)], pull, batch=batch)
        return callback(b, *arrays, host=self._hosts.setdefault((transposed, *specs), host))[0]

    def pull(
        self, transposed: bool, dy: Derivatives, y: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        """That of any callback which solves it. Its results after `x` follow the arrays in later solves."""
        parts = {0: self.solve(not transposed, dy[0], *args[1:], *y[1:])}
        left, right = (y[0], parts[0]) if transposed else (parts[0], y[0])
        if moving := [position for position in wanted if 0 < position <= self.arity]:
            found = self.outer(-left, right, args[1 : self.arity + 1], [i - 1 for i in moving])
            parts.update(zip(moving, found, strict=True))
        return list(map(parts.get, wanted))


class Jacobian:
    """The square Jacobian of a function's one output in one of its inputs. Both are real vectors.

    Attributes:
        entries: Maps the function's inputs to the matrix, or if it is sparse, to a vector of its entries.
        pattern: The row and the column of each of those, or `None` if it is dense.
    """

    def __init__(self, function: Function, position: int, is_diagonal: bool, is_masked: bool) -> None:
        (spec,) = function.output_specs
        (self.size,) = spec.shape
        self.pattern, sweeps = _plan(function, position, is_diagonal)

        def products(by_rows: bool, colours: Array, args: Arrays) -> Array:
            def product(*inputs: Array) -> Arrays:
                if by_rows:
                    return pulled(function, inputs[:-1], [position], inputs[-1:], masked=is_masked)
                return pushed(function, inputs[:-1], [position], inputs[-1:])[1:]

            seeds = (colours == np.arange(colours.max(initial=0) + 1)[:, None]).astype(spec.dtype)
            one = derive(product, [*function.input_specs, spec])
            return vmap(one, [*args, seeds], [*[False] * len(args), True])[0]

        def entries(*args: Array) -> Arrays:
            if self.pattern is None:
                return [products(True, np.arange(self.size), args)]
            parts = [
                products(s.by_rows, s.colours, args).reshape(-1)[s.products * self.size + s.places]
                for s in sweeps
            ]
            return [np.concatenate([np.zeros(0, spec.dtype), *parts])]

        self.entries = derive(entries, function.input_specs)

    @classmethod
    def of(
        cls, function: Function, position: int, *, is_diagonal: bool = False, is_masked: bool = False
    ) -> Jacobian:
        """The same, made once for each function."""
        options = position, is_diagonal, is_masked
        return function.kept((Jacobian, *options), lambda: cls(function, *options))

    def matrix(self, entries: Array) -> Any:
        """A NumPy array, or one of SciPy's sparse matrices."""
        if self.pattern is None:
            return entries
        import scipy.sparse

        return scipy.sparse.csc_matrix((entries, self.pattern), shape=(self.size, self.size))

    def _scaled(self, entries: Array) -> tuple[Array, Array, Array]:
        """The entries with each row and then each column scaled to a largest of 1, and those scales."""
        scales = []
        for axis in 0, 1:
            if self.pattern is None:
                largest = np.abs(entries).max(1 - axis)
                entries = entries / (largest if axis else largest[:, None])
            else:
                largest = np.zeros(self.size)
                np.maximum.at(largest, self.pattern[axis], np.abs(entries))
                entries = entries / largest[self.pattern[axis]]
            scales.append(largest[:, None])
        return entries, scales[0], scales[1]

    def _factorised(self, entries: Array) -> Inverse | None:
        if self.pattern is None:
            from scipy.linalg.lapack import dgetrf, dgetrs

            lu, pivots, zero = dgetrf(entries)
            return None if zero else lambda b, transposed: dgetrs(lu, pivots, b, trans=int(transposed))[0]
        return _sparse_inverse(self.matrix(entries))

    def inverse(self, entries: Array) -> Inverse | None:
        """Solves with the matrix, in double precision; `None` if it is singular to that of its entries."""
        with np.errstate(all="ignore"):
            scaled, rows, columns = self._scaled(entries.astype(float))
        if not np.isfinite(scaled).all() or (solve := self._factorised(scaled)) is None:
            return None
        # Almost any vector grows by about the condition number.
        probe = np.cos(np.arange(self.size) ** 1.5)[:, None]
        if not np.abs(solve(probe, False)).max() < 0.05 / np.finfo(entries.dtype).eps:
            return None

        def inverse(b: Array, transposed: bool) -> Array:
            first, second = (columns, rows) if transposed else (rows, columns)
            return solve(b / first, transposed) / second

        return inverse

    def resolvent(self, entries: Array, scale: Array, b: Array, transposed: bool) -> Array:
        """The solution of `x - scale * matrix @ x = b`, with no derivative. It is NaN if there is none."""
        if self.pattern is None:
            matrix = np.eye(self.size) - scale * (entries.T if transposed else entries)
            return p.solve(matrix, b[:, None])[:, 0]

        def compute(scaled: Array, b: Array) -> Arrays:
            from scipy.sparse import identity

            if not scaled.any():
                return [b]
            solve = _sparse_inverse(identity(self.size, format="csc") - self.matrix(scaled))
            return [np.full_like(b, np.nan) if solve is None else solve(b, transposed)]

        return callback(scale * entries, b, host=HostCallback("a sparse solve", specs_of([b]), compute))[0]

    def system(self, name: str, invert: Callable[..., Inverse]) -> LinearSystem:
        """Its arrays are the entries and any others from which `invert` gives the inverse, or raises."""

        def method(transposed: bool, b: Array, *arrays: Array) -> Array:
            return invert(*arrays)(b.reshape(-1, self.size).T, transposed).T.reshape(b.shape)

        def outer(left: Array, right: Array, *_: object) -> Derivatives:
            left, right = left.reshape(-1, self.size), right.reshape(-1, self.size)
            if self.pattern is None:
                return [left.T @ right]
            return [np.sum(left[:, self.pattern[0]] * right[:, self.pattern[1]], axis=0)]

        return LinearSystem(name, method, outer, 1, takes_stacks=True)
