"""Dense Jacobians, by rows or by columns."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call import masking
from adinterface._call.calculus import Calculus, Refusal, real_specs, refusals, size_of, spans
from adinterface._call.call import Call
from adinterface._call.invocation import Invocation
from adinterface._core.backend import Values, ValuesMap
from adinterface._core.checks import check
from adinterface._core.errors import TraceError, UnsupportedError
from adinterface._core.selectors import Compressing, Selector
from adinterface._frontend.array.views import with_shape
from adinterface._libraries import Array, Spec, complex_dtype, finfo
from adinterface._libraries.specs import MAX_ENTRIES
from adinterface._operators.declaring import operator
from adinterface._operators.static_types import Function


def require_fits(rows: int, columns: int, what: str, instead: str) -> None:
    if rows * columns > MAX_ENTRIES:
        raise UnsupportedError(
            f"A dense {what} of {rows:,} by {columns:,} has more than 2**28 entries.\n"
            f"If it is sparse, use ad.AutoSparse(backend). Use {instead} for products with it, which need "
            "no matrix."
        )


def _responses(calculus: Calculus, linear: ValuesMap, domain: Sequence[Spec], image: Sequence[Spec]) -> Any:
    """`[a][b]`: the responses of leaf `b` of the image to the real, then the imaginary, basis of leaf `a`.

    Each has the shape of leaf `a` followed by that of leaf `b`.
    """
    stacked = calculus.on_basis(linear, domain, image)
    remaining = iter(spans(real_specs(domain)))
    responses = []
    for a in domain:
        own = [next(remaining) for _ in real_specs([a])]
        responses.append(
            [
                [with_shape(rows[start:stop], a.shape + b.shape) for start, stop in own]
                for rows, b in zip(stacked, image, strict=True)
            ]
        )
    return responses


def _not_holomorphic() -> Exception:
    return UnsupportedError(
        "The function is not holomorphic, so no single complex matrix is its Jacobian (for a Hessian, the "
        "function is the gradient).\nPass the real and imaginary parts as separate real arrays, or use "
        "ad.pushforward, ad.pullback or ad.hvp."
    )


def _block(parts: Sequence[Array], by_rows: bool, y: Spec, x: Spec) -> Array:
    """One block, of shape `y.shape + x.shape`, from the responses to real and imaginary basis vectors."""
    block = parts[0]
    if len(parts) == 1:
        # A real y has the gradient's convention as it stands, and a real x needs none.
        pass
    elif block.dtype.kind != "c":
        block = p.complex(*parts)
    else:
        # Holomorphic means linear over the complex numbers, and then so is the adjoint.
        if block.size:
            scale = np.max(np.abs(block)) + np.max(np.abs(parts[1]))
            tolerance = max(float(finfo(spec.dtype).eps) for spec in (x, y)) ** 0.3
            check(~(np.abs(parts[1] - 1j * block) > tolerance * scale), _not_holomorphic)
        block = p.conj(block) if by_rows else block
    if not by_rows and x.shape and y.shape:
        block = p.permute_dims(block, axes=(*range(len(x.shape), block.ndim), *range(len(x.shape))))
    return p.cast(block, complex_dtype(x.dtype) if y.dtype.kind == "c" else x.dtype)


def _blocks(calculus: Calculus, linear: ValuesMap, xs: Sequence[Spec], ys: Sequence[Spec]) -> list[Array]:
    """The block for each leaf of `y` and then each leaf of `x`, from the cheaper of rows and columns."""
    columns = None
    if calculus.goes_forward:
        columns = _responses(calculus, linear, xs, ys)
    elif calculus.mode is None and size_of(xs) < size_of(ys):
        # Not every pullback can be differentiated.
        with contextlib.suppress(Refusal, UnsupportedError, TraceError), refusals():
            columns = _responses(calculus, calculus.pushforward(linear, ys), xs, ys)
    if columns is not None:
        return [_block(columns[j][i], False, y, x) for i, y in enumerate(ys) for j, x in enumerate(xs)]
    rows = _responses(calculus, linear, ys, xs)
    return [_block(rows[i][j], True, y, x) for i, y in enumerate(ys) for j, x in enumerate(xs)]


def _dense(call: Call) -> masking.Derived:
    calculus, inputs = call.calculus(), call.inputs()
    linearise = calculus.forward if calculus.goes_forward else calculus.reverse
    outputs, aux, linear = linearise(call.function, inputs)
    xs, ys = calculus.specs(inputs), calculus.specs(outputs)
    require_fits(size_of(ys), size_of(xs), "Jacobian", "ad.pushforward or ad.pullback")
    return masking.Derived(outputs, aux, calculus.scope.values(_blocks(calculus, linear, xs, ys)))


def _arranged(call: Call, blocks: Values) -> Any:
    rows, rest = [], iter(blocks)
    for y in call.outputs:
        likes = [like.for_other_shapes() for like in call.likes] if y.shape else call.likes
        rows.append(call.x.derivative([call.export(next(rest), like) for like in likes]))
    return call.y_parameters.derivative(rows)


def _jacobian(invocation: Invocation) -> Any:
    if isinstance(invocation.selector, Compressing):
        return invocation.selector._jacobian(invocation)
    return invocation.differentiate(_dense, _arranged)


@operator()
def jacobian(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The Jacobian, of shape `y.shape + x.shape`. For structures, a `y` whose leaves are `x`s.

    Where `x` is complex, a real `y` has gradients for rows, and a complex `y` must be holomorphic.

    >>> ad.jacobian(lambda x: x * x[0], ad.AutoNumPy(), np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _jacobian(Invocation(jacobian, f, backend, (x, *constants), has_aux, out))


@operator(value=True)
def value_and_jacobian(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, jacobian)`, or `((y, aux), jacobian)` with `has_aux=True`.

    >>> ad.value_and_jacobian(lambda x: x**2, ad.AutoNumPy(), np.array([3.0]))
    (array([9.]), array([[6.]]))
    """
    return _jacobian(Invocation(value_and_jacobian, f, backend, (x, *constants), has_aux, out))
