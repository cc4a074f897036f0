"""Solving by SuperLU's factors, which the derivatives use again."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from adinterface._frontend.array.dispatch import no_rule, on_host
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.sparse.classes import Matrix, with_data
from adinterface._frontend.sparse.patterns import assembled, entries
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface.scipy._registry import NoRule, implements, is_traced, replaces
from adinterface.scipy.sparse.linalg._system import Request, System

_AN_ARRAY = scipy.sparse.csc_array((1, 1))
_SINGULAR = "The matrix is singular. Remove its null space, as with a boundary condition."


class _Factors:
    """SciPy's `SuperLU`, for a matrix or a right-hand side that may be traced."""

    def __init__(
        self,
        name: str,
        spec: Spec,
        factorise: Callable[..., Any],
        arrays: Arrays = (),
        product: Callable[[Spec], Function] | None = None,
    ) -> None:
        """`factorise(*arrays)` gives SciPy's object, once they are NumPy's."""

        def solve(request: Request, b: Array, arrays: Arrays) -> tuple[Array, int]:
            try:
                factors = factorise(*arrays)
            except RuntimeError:  # SuperLU's way to report a pivot of zero.
                if name != "spsolve":
                    raise
                warnings.warn(
                    "Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning, stacklevel=2
                )
                return np.full_like(b, np.nan), 1
            return factors.solve(b, "T" if request.transposed else "N"), 0

        self.shape: Shape = spec.shape
        self._dtype, self._factorise, self._arrays = spec.dtype, factorise, arrays
        self._system = System(name, product, solve, _SINGULAR)

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        """Solve with the matrix, its transpose ("T") or its adjoint ("H")."""
        if not self._arrays and not is_traced(rhs):
            return self._factorise().solve(rhs, trans)
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b = as_array(rhs)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError(f"matrix - rhs dimension mismatch ({self.shape} - {b.shape})")
        b = b.astype(self._dtype, casting="safe")
        x = self._system.solve(np.conj(b) if trans == "H" else b, self._arrays, transposed=trans != "N")[0]
        return np.conj(x) if trans == "H" else x

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(scipy.sparse.linalg.SuperLU, name):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        what = f"SuperLU.{name}"
        return getattr(on_host(self._factorise, self._arrays, {}, what, lambda: no_rule(what)), name)


class _Factoriser:
    """What a compiled program keeps of a matrix: its pattern, and the factors for its latest values."""

    def __init__(self, pattern: Matrix, options: dict[str, Any]) -> None:
        self._pattern, self._options = pattern, options
        self._latest: tuple[Array, Any] | None = None

    def product(self, x: Spec) -> Function:
        specs = [x, Spec(self._pattern.data.shape, x.dtype)]
        return derive(lambda x, values: [with_data(self._pattern, values) @ x], specs)

    def __call__(self, values: Array) -> Any:
        latest = self._latest
        if latest is None or not np.array_equal(latest[0], values):
            matrix = with_data(self._pattern, np.array(values))
            latest = self._latest = matrix.data, scipy.sparse.linalg.splu(matrix, **self._options)
        return latest[1]


def square(A: Any, format: str) -> Matrix:
    """A matrix of any kind, as a sparse array of floats."""
    if isinstance(A, scipy.sparse.linalg.LinearOperator):
        raise NoRule("a LinearOperator in place of a matrix")
    parts = entries(A)
    if len(parts.shape) != 2 or parts.shape[0] != parts.shape[1]:
        raise ValueError(f"matrix must be square (has shape {parts.shape})")
    return assembled(parts._replace(values=as_inexact(parts.values)), _AN_ARRAY, format)


def _factors(name: str, A: Any, options: dict[str, Any], least: DType) -> _Factors:
    matrix = square(A, "csc")
    values = matrix.data.astype(np.result_type(np.float32, matrix.dtype, least))
    factoriser = _Factoriser(with_data(matrix, np.zeros(values.shape, values.dtype)), options)
    return _Factors(name, Spec(matrix.shape, values.dtype), factoriser, [values], factoriser.product)


@implements("sparse.linalg.spsolve")
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    if scipy.sparse.issparse(b):
        if b.ndim == 2 and b.shape[1] != 1:
            raise NoRule("a sparse right-hand side of several columns")
        b = b.toarray()
    b = as_array(b)
    x = _factors("spsolve", A, {"permc_spec": permc_spec}, b.dtype).solve(b)
    return x[:, 0] if x.shape[1:] == (1,) else x


@replaces("sparse.linalg.splu")
def splu(A: Any, *args: Any, **keywords: Any) -> _Factors:
    """See `scipy.sparse.linalg.splu`."""
    given = dict(inspect.signature(scipy.sparse.linalg.splu).bind(A, *args, **keywords).arguments)
    del given["A"]
    if is_traced(A):
        return _factors("splu", A, given, A.dtype)
    factors = scipy.sparse.linalg.splu(A, **given)
    return _Factors("splu", Spec(factors.shape, np.result_type(np.float32, A.dtype)), lambda: factors)


@replaces("sparse.linalg.factorized")
def factorized(A: Any) -> Callable[..., Array]:
    """See `scipy.sparse.linalg.factorized`."""
    return splu(A).solve
