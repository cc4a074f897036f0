"""A Jacobian of a known pattern, which is how `AutoSparse` computes a Hessian too."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from adinterface._call import masking
from adinterface._call.calculus import Calculus, Refusal, refusals, size_of
from adinterface._call.call import Call
from adinterface._call.invocation import Invocation
from adinterface._core.backend import FlatFunction, Values
from adinterface._core.errors import StructureError, TraceError, UnsupportedError, warn_slow
from adinterface._core.scope import current
from adinterface._libraries import NUMPY_ARRAY, Array, Shape
from adinterface._sparsity.compression import Sweep, compress, compress_symmetric, cost_of
from adinterface._sparsity.gathers import Gathered
from adinterface._sparsity.matrices import MatrixMaker
from adinterface._sparsity.products import Products, in_order
from adinterface._transforms.sparsity.patterns import Pattern, fingerprint

# A matrix with no more rows or columns than this is cheap however it is computed.
_SMALL = 64


@dataclass(frozen=True)
class _ByContent:
    key: tuple[Shape, bytes]
    pattern: Pattern = field(compare=False)


@functools.lru_cache(maxsize=4)
def _sweeps(matrix: _ByContent, is_symmetric: bool, forward: bool, reverse: bool) -> list[Sweep]:
    """The colouring is kept, since an operator that is not compiled meets its pattern at every call."""
    if is_symmetric:
        return compress_symmetric(matrix.pattern, by_rows=reverse)
    return compress(matrix.pattern, forward=forward, reverse=reverse)


@dataclass(frozen=True)
class SparseMatrix:
    """One sparse matrix that is to be computed.

    Attributes:
        what: "Jacobian" or "Hessian".
        is_symmetric: Whether its values are, and not only its pattern.
        is_given: Whether the pattern is the user's, and was not found from `f`.
        gathered: A shorter way to its values, if any.
    """

    what: str
    pattern: Pattern
    is_symmetric: bool = False
    is_given: bool = False
    gathered: Gathered | None = None

    def _misfit(self, message: str) -> Exception:
        """The error for a pattern that the matrix does not have. `message` is for one that is given."""
        if self.is_given:
            return StructureError(message)
        return TraceError(
            f"The {self.what} does not fit the pattern that another run of f gave, so f is random or keeps "
            "state.\nPass a np.random.Generator, or the indices themselves, as a constant."
        )

    def _require_shape(self, shape: Shape) -> None:
        if self.pattern.shape != shape:
            raise self._misfit(
                f"pattern has the shape {self.pattern.shape}, but the {self.what} has {shape}.\n"
                f"Give it a row for each element of {'y' if self.what == 'Jacobian' else 'x'} and a column "
                "for each element of x, in the order of ad.tree.ravel."
            )

    def _verify(self, products: Products, data: Array) -> None:
        scope = current()
        if not self.is_given and scope is not None and scope.compiles:
            return  # The pattern is that of the very steps that are being compiled.
        with np.errstate(all="ignore"):
            entry = products.left_out(self.pattern, data) if all(self.pattern.shape) else None
        if entry is not None:
            raise self._misfit(
                f"pattern is too small: it lacks row {entry[0]}, column {entry[1]}, where the {self.what} is "
                "not zero.\nAdd every entry that can be other than zero, or leave pattern out to have it "
                "found."
            )

    def _warn_if_dense(self, sweeps: Sequence[Sweep], only_forward: bool) -> None:
        (rows, columns), cost = self.pattern.shape, cost_of(sweeps)
        if min(rows, columns) <= _SMALL:
            return
        if 2 * self.pattern.nnz > rows * columns:
            warn_slow(
                f"The pattern of this {self.what} is dense: it has {self.pattern.nnz:,} of {rows:,} by "
                f"{columns:,} entries.\nUse the backend without AutoSparse. If only a dense matrix among the "
                "constants or a custom rule makes it so, pass the true pattern as pattern=."
            )
        elif only_forward and 2 * cost > columns:
            warn_slow(
                f"This sparse {self.what} takes {cost:,} pushforwards, since a row of it is nearly full.\n"
                "Use a backend with a reverse mode, which takes such a row in one product."
            )

    def _compute(self, call: Call) -> masking.Derived:
        calculus, inputs, gathered = call.calculus(), call.inputs(), self.gathered
        if gathered is None or calculus.goes_forward:
            outputs, aux, data = self._entries(calculus, call.function, inputs)
        else:
            outputs, aux = call.function(inputs)
            in_rows = replace(self, pattern=gathered.pattern)
            data = gathered.summed(in_rows._entries(calculus, *gathered.flat(calculus, inputs))[2])
        return masking.Derived(outputs, aux, calculus.scope.values([data]))

    def _entries(
        self, calculus: Calculus, function: FlatFunction, inputs: Values
    ) -> tuple[Values, Values, Array]:
        """The outputs of a function, its aux, and the data of its Jacobian."""
        pattern, by_rows = self.pattern, not calculus.goes_forward
        outputs, aux, linear = (calculus.reverse if by_rows else calculus.forward)(function, inputs)
        self._require_shape((size_of(outputs), size_of(inputs)))
        # The seeds of gathered rows are too dense to repay a search for their zeros.
        own = Products(calculus, inputs, outputs, linear, by_rows, self.gathered is None)
        is_symmetric, key = (
            self.is_symmetric and own.dtype.kind != "c",
            _ByContent(fingerprint(pattern), pattern),
        )

        def values(sweeps: Sequence[Sweep]) -> Array:
            pieces: list[tuple[Array, Array]] = []
            for sweep in sweeps:
                products = own
                if sweep.by_rows != by_rows:
                    push = calculus.pushforward(linear, own.domain)
                    products = Products(calculus, inputs, outputs, push, False, False)
                pieces += products.entries(pattern, sweep)
            return in_order(pieces) if pieces else calculus.scope.constant(np.zeros(0, own.dtype))

        sweeps, data = _sweeps(key, is_symmetric, True, by_rows), None
        self._warn_if_dense(sweeps, not by_rows)
        if any(sweep.by_rows != by_rows for sweep in sweeps):
            # Not every pullback can be differentiated.
            with contextlib.suppress(Refusal, UnsupportedError, TraceError), refusals():
                data = values(sweeps)
            sweeps = sweeps if data is not None else _sweeps(key, is_symmetric, False, True)
        data = values(sweeps) if data is None else data
        self._verify(own, data)
        return outputs, aux, data

    def apply(self, invocation: Invocation) -> Any:
        """`jacobian` or its variant, with this matrix for its derivative."""
        return invocation.differentiate(
            self._compute,
            lambda call, values: MatrixMaker(self.pattern).result(call.export(values[0], NUMPY_ARRAY)),
        )
