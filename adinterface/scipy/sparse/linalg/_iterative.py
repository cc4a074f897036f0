"""SciPy's Krylov methods. A derivative takes one more run, on the transposed operator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator

from adinterface._core.errors import ADError, trace_error
from adinterface._core.scope import known
from adinterface._custom.formulas import filled
from adinterface._custom.host_functions import host_function
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.sparse.classes import proxy, with_data
from adinterface._frontend.sparse.patterns import assembled, entries
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import derive, record
from adinterface._libraries import Array, Spec
from adinterface._transforms.vjp import vjp
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy.sparse.linalg._operators import is_portable
from adinterface.scipy.sparse.linalg._system import Request, System

_AN_ARRAY = scipy.sparse.csr_array((1, 1))
_REMEDY = "It did not converge. Raise maxiter, loosen rtol, or give it a preconditioner M."
# For a derivative, if the caller gave only an absolute tolerance, which says nothing of a cotangent's scale.
_RELATIVE = 1e-8


class _Operand(NamedTuple):
    """A square operator in any form.

    Attributes:
        arrays: The traced arrays that it depends on.
        product: Maps a vector and those arrays to the product, if it depends on any.
        on_host: `on_host(arrays, transposed)` is the operator for SciPy, once they are NumPy's.
    """

    arrays: Arrays
    product: Function | None
    on_host: Callable[[Arrays, bool], Any]


def _recorded(product: Function, captured: Arrays, x: Spec) -> _Operand:
    def transposed(y: Array, *arrays: Array) -> Arrays:
        return filled(vjp(product, [zeros(x), *arrays], [0])[1]([y]), [y])

    transpose = functools.cache(lambda: derive(transposed, product.input_specs))

    def on_host(arrays: Arrays, is_transposed: bool) -> Any:
        run = host_function(transpose() if is_transposed else product)
        return LinearOperator(
            x.shape * 2, lambda v: np.array(run([np.asarray(v, x.dtype).ravel(), *arrays])[0]), dtype=x.dtype
        )

    return _Operand(captured, product, on_host)


def _operand(A: Any, x: Spec) -> _Operand:
    if is_portable(A):
        try:
            return _recorded(*record(lambda v: [A.matvec(v).astype(x.dtype)], [x]), x)
        except (ADError, TypeError, ValueError):
            pass  # It calls code that takes no traced array. If it also closes over one, running it says so.
    if not is_traced(A):
        return _Operand([], None, lambda _, is_transposed: A.T if is_transposed else A)
    if scipy.sparse.issparse(A):
        matrix = assembled(entries(A), _AN_ARRAY, "csr")
        values, pattern = matrix.data, with_data(matrix, np.zeros(matrix.data.shape))
        rebuilt: Callable[[Array], Any] = functools.partial(with_data, pattern)
    else:
        values, rebuilt = as_array(A), proxy
    product = derive(lambda v, values: [rebuilt(values) @ v], [x, Spec(values.shape, values.dtype)])
    return _Operand(
        [values],
        product,
        lambda arrays, is_transposed: rebuilt(arrays[0]).T if is_transposed else rebuilt(arrays[0]),
    )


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


def _solve(name: str, A: Any, b: Any, x0: Any = None, M: Any = None, **options: Any) -> Any:
    if not (is_traced([A, b, x0, M]) or is_portable(A) or is_portable(M)):
        return NotImplemented
    b = as_array(b)
    if len(A.shape) != 2 or A.shape[0] != A.shape[1] or b.shape not in (A.shape[:1], (A.shape[0], 1)):
        raise ValueError(f"shapes of A {A.shape} and b {b.shape} are incompatible")
    dtype = np.result_type(np.float32, A.dtype, b.dtype)
    x, method = Spec(A.shape[:1], dtype), getattr(scipy.sparse.linalg, name)
    operator, preconditioner = _operand(A, x), _operand(M, x)
    starts, start = ([as_array(x0)], None) if is_traced(x0) else ([], x0)
    arrays = [*operator.arrays, *preconditioner.arrays, *starts]
    if not (arrays or is_traced(b)):
        return NotImplemented
    if options.get("callback") is not None:
        raise NoRule("callback=")
    if is_traced(options):
        raise NoRule("a traced tolerance or count")
    # What runs later must not keep the traced arrays.
    count, end, product = len(operator.arrays), len(arrays) - len(starts), operator.product
    host_operator, host_preconditioner = operator.on_host, preconditioner.on_host

    def run(request: Request, b: Array, arrays: Arrays) -> tuple[Array, int]:
        A = host_operator(arrays[:count], False)
        # Any preconditioner gives the same solution, so one that has no transpose serves as it is.
        M = host_preconditioner(arrays[count:end], False)
        if not request.for_derivative:
            found: tuple[Array, int] = method(A, b, x0=arrays[end] if arrays[end:] else start, M=M, **options)
            return found
        settings = options | {"atol": 0.0, "rtol": options.get("rtol", 1e-5) or _RELATIVE}
        # A Hermitian operator is its own adjoint, and need not have an rmatvec.
        if name == "cg" and _is_hermitian(A, b):
            y, code = _refined(
                functools.partial(method, M=M), A, b.conj() if request.transposed else b, settings
            )
            return y.conj() if request.transposed else y, code
        if request.transposed:
            A = host_operator(arrays[:count], True)
            M = M if M is None or isinstance(M, LinearOperator) else M.T
        try:
            return _refined(
                functools.partial(scipy.sparse.linalg.gmres if name == "cg" else method, M=M), A, b, settings
            )
        except NotImplementedError:
            raise trace_error(
                f"The derivative of {name} needs the transpose of an operator that is not portable code",
                "Give the LinearOperator an rmatvec.",
            ) from None

    system = System(name, None if product is None else lambda _: product, run, _REMEDY)
    solution, code = system.solve(b.astype(dtype).reshape(-1), arrays)
    return solution, code if known(code) is None else int(code)


for _name in "cg", "gmres", "bicgstab":
    implements(f"sparse.linalg.{_name}", always=True)(functools.partial(_solve, _name))
