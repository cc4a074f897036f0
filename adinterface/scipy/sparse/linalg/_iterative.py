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
        # A Hermitian operator is its own adjoint, and need not have an rmatvec.
        conjugates = request.transposed and name == "cg"
        A = host_operator(arrays[:count], request.transposed and not conjugates)
        # Any preconditioner gives the same solution, so one that has no transpose serves as it is.
        M = host_preconditioner(arrays[count:end], False)
        if not request.for_derivative:
            found: tuple[Array, int] = method(A, b, x0=arrays[end] if arrays[end:] else start, M=M, **options)
            return found
        if request.transposed and not conjugates and M is not None and not isinstance(M, LinearOperator):
            M = M.T
        scale, relative = (
            np.linalg.norm(b) or 1,
            {"atol": 0.0, "rtol": options.get("rtol", 1e-5) or _RELATIVE},
        )
        if not np.isfinite(scale):
            return np.full_like(b, np.nan), 0
        try:
            y, code = method(A, (b.conj() if conjugates else b) / scale, M=M, **options | relative)
        except NotImplementedError:
            raise trace_error(
                f"The derivative of {name} needs the transpose of an operator that is not portable code",
                "Give the LinearOperator an rmatvec.",
            ) from None
        return scale * (y.conj() if conjugates else y), code

    system = System(name, None if product is None else lambda _: product, run, _REMEDY)
    solution, code = system.solve(b.astype(dtype).reshape(-1), arrays)
    return solution, code if known(code) is None else int(code)


for _name in "cg", "gmres", "bicgstab":
    implements(f"sparse.linalg.{_name}", always=True)(functools.partial(_solve, _name))
