"""The Jacobian of a recorded function, dense or sparse, and linear systems with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._core import transforms
from adinterface._core.callback import Arrays, Derivatives, Routine, callback
from adinterface._core.function import Function
from adinterface._core.recording import derive
from adinterface._custom.formulas import filled, specs_of
from adinterface._libraries import Array

Inverse = Callable[[Array, bool], Array]
"""`inverse(columns, transposed)` solves a system for each column."""


def pulled(function: Function, args: Arrays, wanted: Sequence[int], cotangents: Derivatives) -> list[Array]:
    """The pullback of a function to the positions `wanted`, with zeros for `None`."""
    return filled(transforms.linearise(function, args, wanted)[1](cotangents), [args[i] for i in wanted])


def pushed(function: Function, args: Arrays, wanted: Sequence[int], tangents: Arrays) -> list[Array]:
    """The outputs of a function, and then their tangents given those at `wanted`."""
    outputs, pull = transforms.linearise(function, args, wanted)
    return [*outputs, *filled(transforms.push_by_transposing(pull, function.output_specs, tangents), outputs)]


class Jacobian:
    """The square Jacobian of a function's one output in one of its inputs. Both are real vectors.

    Attributes:
        entries: Maps the function's inputs to the matrix, or if it is sparse, to a vector of its entries.
        pattern: The row and the column of each of those, or `None` if it is dense.
    """

    def __init__(self, function: Function, position: int, *, is_diagonal: bool = False) -> None:
        (spec,) = function.output_specs
        (self.size,) = spec.shape
        self.pattern: tuple[Array, Array] | None = None
        colours = np.arange(self.size)
        if is_diagonal and self.size > 1:
            self.pattern, colours = (colours, colours), np.zeros_like(colours)
        seeds = (colours == np.arange(colours.max(initial=0) + 1)[:, None]).astype(spec.dtype)
        row = derive(
            lambda *args: pulled(function, args[:-1], [position], args[-1:]), [*function.input_specs, spec]
        )

        def entries(*args: Array) -> Arrays:
            (rows,) = transforms.batch(row, [*args, seeds], [*[False] * len(args), True])
            if self.pattern is None:
                return [rows]
            return [rows.reshape(-1)[colours[self.pattern[0]] * self.size + self.pattern[1]]]

        self.entries = derive(entries, function.input_specs)

    @classmethod
    def of(cls, function: Function, position: int, *, is_diagonal: bool = False) -> Jacobian:
        """The same, made once for each function."""
        key = cls, position, is_diagonal
        if key not in function.derived:
            function.derived[key] = cls(function, position, is_diagonal=is_diagonal)
        jacobian: Jacobian = function.derived[key]
        return jacobian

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
        from scipy.sparse.linalg import splu

        try:
            factors = splu(self.matrix(entries))
        except RuntimeError:  # SuperLU's way to report a pivot of zero.
            return None
        return lambda b, transposed: factors.solve(b, "T" if transposed else "N")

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

    def _outer(self, left: Array, right: Array) -> Array:
        """The entries of the sum of the outer products of two stacks of vectors."""
        left, right = left.reshape(-1, self.size), right.reshape(-1, self.size)
        if self.pattern is None:
            return left.T @ right
        return np.sum(left[:, self.pattern[0]] * right[:, self.pattern[1]], axis=0)

    def solve(
        self,
        name: str,
        invert: Callable[..., Inverse],
        transposed: bool,
        b: Array,
        entries: Array,
        *more: Array,
    ) -> Array:
        """The solution for each vector in `b`, with derivatives of any order in `b` and in the entries.

        `invert(entries, *more)` gives the inverse when it is needed, or raises.
        """
        again = functools.partial(self.solve, name, invert)

        def compute(b: Array, *others: Array) -> Arrays:
            return [invert(*others)(b.reshape(-1, self.size).T, transposed).T.reshape(b.shape)]

        def pull(dy: Derivatives, y: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
            parts = {0: again(not transposed, dy[0], *args[1:])}
            if 1 in wanted:
                parts[1] = -(self._outer(y[0], parts[0]) if transposed else self._outer(parts[0], y[0]))
            return [parts.get(position) for position in wanted]

        def batch(args: Arrays, batched: Sequence[bool]) -> Arrays | None:
            return None if any(batched[1:]) else [again(transposed, *args)]

        routine = Routine(name, specs_of([b]), compute, pull, batch=batch)
        return callback(b, entries, *more, routine=routine)[0]
