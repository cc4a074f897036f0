"""Linear systems, by SuperLU or a Krylov method. A derivative takes one more solve, with the transpose."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator

from adinterface._compat.frames import user_line
from adinterface._core.errors import ADError, ConvergenceError, trace_error
from adinterface._core.scope import known
from adinterface._custom.host_functions import host_function
from adinterface._custom.linear import LinearSystem, pulled
from adinterface._frontend.array.dispatch import no_rule, on_host
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.sparse.classes import Matrix, proxy, with_data
from adinterface._frontend.sparse.patterns import assembled, entries
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, parted, specs_of
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import derive, record
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface.scipy._registry import NoRule, implements, is_traced, replaces
from adinterface.scipy._solving import INTEGER
from adinterface.scipy.sparse.linalg._operators import is_portable

AN_ARRAY = scipy.sparse.coo_array((1, 1))
_SINGULAR = "The matrix is singular. Remove its null space, as with a boundary condition."
_UNCONVERGED = "It did not converge. Raise maxiter, loosen rtol, or give it a preconditioner M."
# For a derivative, if the caller gave only an absolute tolerance, which says nothing of a cotangent's scale.
_RELATIVE = 1e-8

_Method = Callable[..., tuple[Array, int]]
"""`method(transposed, b, *arrays)` gives a solution, and a code that is 0 for success."""


class _Operator(NamedTuple):
    """A square operator, without the traced arrays that it is made of, since compiled code keeps it.

    Attributes:
        make: `make(*arrays)` gives it. It is fit for SciPy if they are NumPy's.
        arity: Their number.
        product: `product(x, *arrays)` in portable code, unless that is `make(*arrays) @ x`.
    """

    make: Callable[..., Any]
    arity: int
    product: Function | None = None


def _on_pattern(matrix: Matrix) -> _Operator:
    """A sparse matrix as made of its values."""
    return _Operator(functools.partial(with_data, with_data(matrix, np.zeros(matrix.data.shape))), 1)


def _solver(name: str, A: _Operator, first: _Method, again: _Method, remedy: str) -> Callable[..., Arrays]:
    """`first` with derivatives, which use `again` and raise if either fails. Its first arrays are `A`'s."""
    failure = f"{name} failed (at {user_line()}), so its result has no derivative.\n{remedy}"

    def checked(transposed: bool, b: Array, *arrays: Array) -> Array:
        x, code = (b, arrays[-1]) if arrays[-1] else again(transposed, b, *arrays[:-1])
        if code:
            raise ConvergenceError(failure)
        return x

    @functools.cache
    def product(*specs: Spec) -> Function:
        return A.product or derive(lambda x, *arrays: [A.make(*arrays) @ x], specs)

    def outer(left: Array, right: Array, arrays: Arrays, wanted: Sequence[int]) -> Derivatives:
        return pulled(product(*specs_of([right, *arrays])), [right, *arrays], [i + 1 for i in wanted], [left])

    @functools.cache
    def host(transposed: bool, b: Spec) -> HostCallback:
        pull = functools.partial(LinearSystem(name, checked, outer, A.arity).pull, transposed)
        return HostCallback(name, [b, INTEGER], functools.partial(first, transposed), pull)

    return lambda transposed, b, *arrays: callback(b, *arrays, host=host(transposed, *specs_of([b])))


class _Factors:
    """SciPy's `SuperLU`, for a matrix or a right-hand side that may be traced. Derivatives use it again."""

    def __init__(self, name: str, spec: Spec, A: _Operator, factorise: Callable[..., Any], *arrays: Array):
        """`factorise(*arrays)` gives SciPy's object, once they are NumPy's."""

        def solve(transposed: bool, b: Array, *values: Array) -> tuple[Array, int]:
            try:
                factors = factorise(*values)
            except RuntimeError:  # SuperLU's way to report a pivot of zero.
                if name != "spsolve":
                    raise
                warnings.warn(
                    "Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning, stacklevel=2
                )
                return np.full_like(b, np.nan), 1
            return factors.solve(b, "T" if transposed else "N"), 0

        self.shape: Shape = spec.shape
        self._dtype, self._factorise, self._arrays = spec.dtype, factorise, arrays
        self._solve = _solver(name, A, solve, solve, _SINGULAR)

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
        x = self._solve(trans != "N", np.conj(b) if trans == "H" else b, *self._arrays)[0]
        return np.conj(x) if trans == "H" else x

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(scipy.sparse.linalg.SuperLU, name):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        what = f"SuperLU.{name}"
        return getattr(on_host(self._factorise, self._arrays, {}, what, lambda: no_rule(what)), name)


def square(A: Any, format: str) -> Matrix:
    """A matrix of any kind, as a sparse array of floats."""
    if isinstance(A, scipy.sparse.linalg.LinearOperator):
        raise NoRule("a LinearOperator in place of a matrix")
    parts = entries(A)
    if len(parts.shape) != 2 or parts.shape[0] != parts.shape[1]:
        raise ValueError(f"matrix must be square (has shape {parts.shape})")
    return assembled(parts._replace(values=as_inexact(parts.values)), AN_ARRAY, format)


def _factors(name: str, A: Any, options: dict[str, Any], least: DType) -> _Factors:
    matrix, latest = square(A, "csc"), None
    operator, dtype = _on_pattern(matrix), np.result_type(np.float32, matrix.dtype, least)

    def factorise(values: Array) -> Any:
        nonlocal latest
        if (kept := latest) is None or not np.array_equal(kept[0], values):
            values = np.array(values)
            kept = latest = values, scipy.sparse.linalg.splu(operator.make(values), **options)
        return kept[1]

    return _Factors(name, Spec(matrix.shape, dtype), operator, factorise, matrix.data.astype(dtype))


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
    factors, dtype = scipy.sparse.linalg.splu(A, **given), np.result_type(np.float32, A.dtype)
    return _Factors("splu", Spec(factors.shape, dtype), _Operator(lambda: factors, 0), lambda: factors)


@replaces("sparse.linalg.factorized")
def factorized(A: Any) -> Callable[..., Array]:
    """See `scipy.sparse.linalg.factorized`."""
    return splu(A).solve


class _Recorded(LinearOperator):  # type: ignore[misc]
    """The operator of a recorded `product(x, *arrays)`, for NumPy arrays."""

    def __init__(self, product: Function, *arrays: Array) -> None:
        self._product, self._run, self._arrays = product, host_function(product), arrays
        super().__init__(product.specs[0].dtype, product.specs[0].shape * 2)

    def _matvec(self, x: Array) -> Array:
        return np.array(self._run([np.asarray(x, self.dtype).ravel(), *self._arrays])[0])

    def _transpose(self) -> _Recorded:
        product = self._product

        def transposed(y: Array, *arrays: Array) -> Arrays:
            return pulled(product, [zeros(product.specs[0]), *arrays], [0], [y])

        return _Recorded(
            product.kept(_Recorded, lambda: derive(transposed, product.input_specs)), *self._arrays
        )


def _taken_apart(A: Any, x: Spec) -> tuple[_Operator, Arrays]:
    """What a Krylov method takes for a matrix, and the traced arrays that it is made of."""
    if is_portable(A):
        try:
            product, captured = record(lambda v: [A.matvec(v).astype(x.dtype)], [x])
            return _Operator(functools.partial(_Recorded, product), len(captured), product), captured
        except (ADError, TypeError, ValueError):
            pass  # It calls code that takes no traced array. If it also closes over one, running it says so.
    if not is_traced(A):
        return _Operator(lambda: A, 0), []
    if not scipy.sparse.issparse(A):
        return _Operator(proxy, 1), [as_array(A)]
    matrix = assembled(entries(A), AN_ARRAY, "csr")
    return _on_pattern(matrix), [matrix.data]


def _probes(b: Array) -> Array:
    return np.cos(np.arange(2, 4)[:, None] * np.arange(1, len(b) + 1) ** 1.5).astype(b.dtype)


def _is_hermitian(A: Any, b: Array) -> bool:
    (u, v), (left, right) = _probes(b), (np.ravel(A @ probe) for probe in _probes(b))
    gap = abs(np.vdot(u, right) - np.vdot(left, v))
    return bool(gap <= 100 * np.finfo(b.dtype).eps * np.linalg.norm(left.astype(complex)))


def _refined(method: Callable[..., Any], A: Any, b: Array, options: dict[str, Any]) -> tuple[Array, int]:
    """A solution whose true residual is small, and if two more runs can do it, small in each row.

    A Krylov method tests only a norm, which hides small elements, and which underflows for a small `b`.
    """
    y, r, rtol, eps = np.zeros_like(b), b, options["rtol"], np.finfo(b.dtype).eps
    if not np.isfinite(b).all():
        return y + np.nan, 0
    for attempt in range(3):
        scale = np.abs(r).max(initial=0) or 1
        step, code = method(A, r / scale, **options)
        if code:
            return y, 0 if attempt else code
        y = y + scale * step
        r = b - np.ravel(A @ y)
        terms = np.abs(b) + sum(np.abs(np.ravel(A @ (y * np.sign(probe)))) for probe in _probes(b))
        if np.all(
            np.abs(r) <= (100 * rtol + 1000 * eps) * terms + (rtol**2 + eps**2) * np.abs(b).max(initial=0)
        ):
            return y, 0
    return y, int(not np.abs(r).max() <= (10 * rtol + 1000 * eps) * terms.max())


def _krylov(name: str, A: Any, b: Any, x0: Any = None, M: Any = None, **options: Any) -> Any:
    if not (is_traced([A, b, x0, M]) or is_portable(A) or is_portable(M)):
        return NotImplemented
    b = as_array(b)
    if len(A.shape) != 2 or A.shape[0] != A.shape[1] or b.shape not in (A.shape[:1], (A.shape[0], 1)):
        raise ValueError(f"shapes of A {A.shape} and b {b.shape} are incompatible")
    dtype = np.result_type(np.float32, A.dtype, b.dtype)
    x, method = Spec(A.shape[:1], dtype), getattr(scipy.sparse.linalg, name)
    (operator, own), (preconditioner, its) = _taken_apart(A, x), _taken_apart(M, x)
    arrays, start = ([*own, *its, as_array(x0)], None) if is_traced(x0) else ([*own, *its], x0)
    if not (arrays or is_traced(b)):
        return NotImplemented
    if options.get("callback") is not None:
        raise NoRule("callback=")
    if is_traced(options):
        raise NoRule("a traced tolerance or count")

    def made(arrays: Arrays) -> tuple[Any, Any, Any]:
        own, its, starts = parted(arrays, operator.arity, preconditioner.arity)
        return operator.make(*own), preconditioner.make(*its), starts[0] if starts else start

    def first(_: bool, b: Array, *arrays: Array) -> Any:
        A, M, x0 = made(arrays)
        return method(A, b, x0=x0, M=M, **options)

    def again(transposed: bool, b: Array, *arrays: Array) -> tuple[Array, int]:
        A, M, _ = made(arrays)
        settings = options | {"atol": 0.0, "rtol": options.get("rtol", 1e-5) or _RELATIVE, "M": M}
        # A Hermitian operator is its own adjoint, and need not have an rmatvec.
        if name == "cg" and _is_hermitian(A, b):
            y, code = _refined(method, A, b.conj() if transposed else b, settings)
            return y.conj() if transposed else y, code
        # Any preconditioner gives the same solution, so one that may have no transpose serves as it is.
        if transposed:
            A, settings["M"] = A.T, M if M is None or isinstance(M, LinearOperator) else M.T
        try:
            return _refined(scipy.sparse.linalg.gmres if name == "cg" else method, A, b, settings)
        except NotImplementedError:
            raise trace_error(
                f"The derivative of {name} needs the transpose of an operator that is not portable code",
                "Give the LinearOperator an rmatvec.",
            ) from None

    solve = _solver(name, operator, first, again, _UNCONVERGED)
    solution, code = solve(False, b.astype(dtype).reshape(-1), *arrays)
    return solution, code if known(code) is None else int(code)


for _name in "cg", "gmres", "bicgstab":
    implements(f"sparse.linalg.{_name}", always=True)(functools.partial(_krylov, _name))
