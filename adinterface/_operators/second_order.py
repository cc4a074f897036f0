"""Second-order operators: each is a first-order operator applied to another."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from adinterface._call.calculus import size_of
from adinterface._call.invocation import Invocation
from adinterface._call.masking import only_differentiated
from adinterface._call.styles import in_style_of
from adinterface._core.selectors import Compressing, Selector, check_arguments, orders
from adinterface._operators.declaring import operator
from adinterface._operators.forward import push_forward, value_and_derivative, value_and_pushforward
from adinterface._operators.jacobian import require_fits, value_and_jacobian
from adinterface._operators.reverse import value_and_gradient
from adinterface._operators.static_types import Function, LikeX, TwoLikeX, ValueLikeXAndMatrix, typed
from adinterface._pytree.parameters import Parameters, spec_of


def compose(
    invocation: Invocation,
    outer: Function,
    inner: Function,
    run: Callable[[Invocation], Any] = Invocation.run,
) -> Any:
    """The operator `outer` applied to the derivative that `inner` takes. `run` makes that outer call."""
    _, f, selector, args, has_aux, out = invocation
    check_arguments(f, selector)
    selectors, form = orders(selector), invocation.form

    def first_derivative(x: Any, *constants: Any) -> Any:
        with only_differentiated() if form.derivatives == 1 else nullcontext():
            value, first = inner(f, selectors[1], x, *constants, has_aux=has_aux)
        return first, value

    (first, value), second = run(
        Invocation(outer, in_style_of(f, first_derivative), selectors[0], args, True)
    )
    if form.value:
        return form.fill((value, first, second), has_aux, out)
    result = (first, second) if form.derivatives == 2 else second
    return form.fill((result, value[1]) if has_aux else result, has_aux, out)


def _hvp(invocation: Invocation) -> Any:
    return compose(
        invocation, value_and_pushforward, value_and_gradient, lambda call: push_forward(call, "v")
    )


def _hessian(invocation: Invocation) -> Any:
    check_arguments(invocation.f, invocation.selector)
    if isinstance(invocation.selector, Compressing):
        return invocation.selector._hessian(invocation)
    size = size_of([spec_of(leaf) for leaf in Parameters.of(invocation.args[0]).leaves])
    require_fits(size, size, "Hessian", "ad.hvp")
    return compose(invocation, value_and_jacobian, value_and_gradient)


@typed[LikeX]()
@operator("second order", tangents=1)
def hvp(
    f: Function, backend: Selector, x: Any, v: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The product of the Hessian with `v`, which is like `x`, without forming the Hessian.

    >>> ad.hvp(lambda x: np.sum(x**3), ad.AutoNumPy(), np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    return _hvp(Invocation(hvp, f, backend, (x, v, *constants), has_aux, out))


@typed[TwoLikeX]()
@operator("second order", tangents=1, derivatives=2)
def gradient_and_hvp(
    f: Function, backend: Selector, x: Any, v: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(gradient, hvp)`, or `((gradient, hvp), aux)` with `has_aux=True`.

    >>> ad.gradient_and_hvp(lambda x: x**3, ad.AutoNumPy(), 2.0, 10.0)
    (12.0, 120.0)
    """
    return _hvp(Invocation(gradient_and_hvp, f, backend, (x, v, *constants), has_aux, out))


@operator("second order")
def hessian(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The Jacobian of the gradient. For a structure, an `x` whose leaves are `x`s.

    >>> ad.hessian(lambda x: x[0] * x[1] ** 2, ad.AutoNumPy(), np.array([1.0, 2.0]))
    array([[0., 4.],
           [4., 2.]])
    """
    return _hessian(Invocation(hessian, f, backend, (x, *constants), has_aux, out))


@typed[ValueLikeXAndMatrix]()
@operator("second order", value=True, derivatives=2)
def value_gradient_and_hessian(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, gradient, hessian)`, or `((y, aux), gradient, hessian)` with `has_aux=True`.

    >>> ad.value_gradient_and_hessian(lambda x: x**3, ad.AutoNumPy(), 3.0)
    (27.0, 27.0, 18.0)
    """
    return _hessian(Invocation(value_gradient_and_hessian, f, backend, (x, *constants), has_aux, out))


@operator("second order")
def second_derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The second derivative at a number `x`. It has the structure of `y`.

    >>> ad.second_derivative(lambda t: t**3, ad.AutoNumPy(), 3.0)
    18.0
    """
    invocation = Invocation(second_derivative, f, backend, (x, *constants), has_aux, out)
    return compose(invocation, value_and_derivative, value_and_derivative)


@operator("second order", value=True, derivatives=2)
def value_derivative_and_second_derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, derivative, second derivative)`, with `(y, aux)` first if `has_aux=True`.

    >>> ad.value_derivative_and_second_derivative(lambda t: t**3, ad.AutoNumPy(), 3.0)
    (27.0, 27.0, 18.0)
    """
    invocation = Invocation(value_derivative_and_second_derivative, f, backend, (x, *constants), has_aux, out)
    return compose(invocation, value_and_derivative, value_and_derivative)
