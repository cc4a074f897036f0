"""`jacobian` and `hessian` on `AutoSparse`."""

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
from adinterface._call.styles import forced_style
from adinterface._core.backend import FlatFunction, Values
from adinterface._core.errors import StructureError, TraceError, UnsupportedError, warn_slow
from adinterface._core.scope import current
from adinterface._libraries import NUMPY_ARRAY, Array, Shape
from adinterface._operators.jacobian import value_and_jacobian
from adinterface._operators.reverse import value_and_gradient
from adinterface._operators.second_order import compose
from adinterface._sparsity.compression import Sweep, compress, compress_symmetric, cost_of
from adinterface._sparsity.detection import Detected, detect, needs_pattern
from adinterface._sparsity.gathers import Gathered
from adinterface._sparsity.matrices import MatrixMaker
from adinterface._sparsity.products import Products, dtype_for, in_order
from adinterface._sparsity.verification import left_out
from adinterface._transforms.sparsity.patterns import Pattern, fingerprint, rows_of, symmetrised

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
class _Matrix:
    """One sparse matrix that is to be computed. `what` is "Jacobian" or "Hessian"."""

    pattern: Pattern
    is_symmetric: bool
    gathered: Gathered | None
    is_given: bool
    what: str

    def _require_shape(self, shape: Shape) -> None:
        if self.pattern.shape == shape:
            return
        if not self.is_given:
            raise self._unrepeatable()
        raise StructureError(
            f"pattern has the shape {self.pattern.shape}, but the {self.what} has {shape}.\n"
            f"Give it a row for each element of {'y' if self.what == 'Jacobian' else 'x'} and a column for "
            "each element of x, in the order of ad.tree.ravel."
        )

    def _unrepeatable(self) -> TraceError:
        return TraceError(
            f"The {self.what} does not fit the pattern that another run of f gave, so f is random or keeps "
            "state.\nPass a np.random.Generator, or the indices themselves, as a constant."
        )

    def _verify(self, products: Products, data: Array) -> None:
        scope = current()
        if not self.is_given and scope is not None and scope.compiles:
            return  # The pattern is that of the very steps that are being compiled.
        if (entry := left_out(products, self.pattern, data)) is None:
            return
        if not self.is_given:
            raise self._unrepeatable()
        raise StructureError(
            f"pattern is too small: it lacks row {entry[0]}, column {entry[1]}, where the {self.what} is not "
            "zero.\nAdd every entry that can be other than zero, or leave pattern out to have it found."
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

    def compute(self, call: Call) -> masking.Derived:
        calculus, inputs, gathered = call.calculus(), call.inputs(), self.gathered
        if gathered is None or calculus.goes_forward:
            outputs, aux, data = self._entries(calculus, call.function, inputs)
        else:
            outputs, aux = call.function(inputs)
            *_, data = replace(self, pattern=gathered.pattern)._entries(
                calculus, *gathered.flat(calculus, inputs)
            )
            data = gathered.summed(data, self.pattern.nnz)
        return masking.Derived(outputs, aux, calculus.unwrap([data]))

    def _entries(
        self, calculus: Calculus, function: FlatFunction, inputs: Values
    ) -> tuple[Values, Values, Array]:
        """The outputs of a function, its aux, and the data of its Jacobian."""
        only_forward = calculus.goes_forward
        outputs, aux, linear = (calculus.forward if only_forward else calculus.reverse)(function, inputs)
        xs, ys = calculus.specs(inputs), calculus.specs(outputs)
        self._require_shape((size_of(ys), size_of(xs)))
        pattern, dtype = self.pattern, dtype_for(xs, ys)
        is_symmetric, key = self.is_symmetric and dtype.kind != "c", _ByContent(fingerprint(pattern), pattern)
        ends = (xs, ys) if only_forward else (ys, xs)
        # The seeds of gathered rows are too dense to repay a search for their zeros.
        own = Products(calculus, outputs, linear, *ends, not only_forward, self.gathered is None)

        def values(sweeps: Sequence[Sweep]) -> Array:
            pieces = []
            for sweep in sweeps:
                products = own
                if sweep.by_rows != own.by_rows:
                    products = Products(calculus, outputs, calculus.pushforward(linear, ys), xs, ys, False)
                seeded = rows_of(pattern) if sweep.by_rows else pattern.indices
                pieces += products.entries(sweep, seeded[sweep.entries])
            return in_order(pieces) if pieces else calculus.scope.constant(np.zeros(0, dtype))

        sweeps, data = _sweeps(key, is_symmetric, True, not only_forward), None
        self._warn_if_dense(sweeps, only_forward)
        if any(sweep.by_rows != own.by_rows for sweep in sweeps):
            # Not every pullback can be differentiated.
            with contextlib.suppress(Refusal, UnsupportedError, TraceError), refusals():
                data = values(sweeps)
            sweeps = sweeps if data is not None else _sweeps(key, is_symmetric, False, True)
        data = values(sweeps) if data is None else data
        if all(pattern.shape):
            with np.errstate(all="ignore"):
                self._verify(own, data)
        return outputs, aux, data

    def apply(self, invocation: Invocation) -> Any:
        """`jacobian` or its variant, with this matrix for its derivative."""
        return invocation.differentiate(
            self.compute,
            lambda call, values: MatrixMaker(self.pattern).result(call.export(values[0], NUMPY_ARRAY)),
        )


def _detected(invocation: Invocation, is_hessian: bool) -> Detected:
    style, (x, *constants) = invocation.new_call().style, invocation.args
    if "raw" in (style, forced_style(invocation.f)[1]):
        raise needs_pattern()
    try:
        return detect(invocation.f, x, constants, invocation.has_aux, is_hessian)
    except Exception as error:
        if style == "plain":
            error.add_note(
                "AutoSparse traced f to find its pattern. For code that cannot be traced, pass pattern=."
            )
        raise


def sparse_jacobian(invocation: Invocation, pattern: Pattern | None) -> Any:
    found = _detected(invocation, False) if pattern is None else Detected(pattern, False)
    return _Matrix(*found, pattern is not None, "Jacobian").apply(invocation)


def sparse_hessian(invocation: Invocation, pattern: Pattern | None) -> Any:
    if pattern is None:
        found = _detected(invocation, True)
    else:
        found = Detected(symmetrised(pattern) if pattern.shape[0] == pattern.shape[1] else pattern, True)
    matrix = _Matrix(*found, pattern is not None, "Hessian")
    return compose(invocation, value_and_jacobian, value_and_gradient, matrix.apply)
