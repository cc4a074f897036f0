"""The operators that push forward: `pushforward` and `derivative`."""

from __future__ import annotations

import functools
from typing import Any

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.results import operator
from adinterface._core.errors import StructureError
from adinterface._core.selectors import Selector
from adinterface._operators.reverse import differentiate
from adinterface._operators.static_types import Function
from adinterface._pytree.parameters import spec_of
from adinterface._pytree.walk import describe

_UNIT = object()


def _pushforward(
    op: Function,
    f: Function,
    backend: Selector,
    x: Any,
    dx: Any,
    constants: Any,
    has_aux: bool,
    out: Any,
    name: str = "dx",
) -> Any:
    def compute(call: Call) -> masking.Derived:
        if dx is _UNIT and (call.x.flat.treedef is not None or spec_of(x).shape):
            raise StructureError(
                f"A derivative needs x to be one number, but x is {describe(x)}.\n"
                "Use ad.gradient or ad.jacobian, or ad.pushforward along one direction."
            )
        inputs = call.inputs()
        tangents = call.tangents(1 if dx is _UNIT else dx, name, inputs)
        return masking.Derived(*call.calculus().jvp(call.function, inputs, tangents))

    return differentiate(
        op, functools.partial(Call, f, backend, x, constants, has_aux), compute, Call.like_y, has_aux, out
    )


def value_and_product(f: Function, backend: Selector, x: Any, v: Any, *constants: Any, has_aux: bool) -> Any:
    """`value_and_pushforward` for `hvp`, whose errors call the tangent `v`."""
    return _pushforward(value_and_pushforward, f, backend, x, v, constants, has_aux, None, "v")


@operator(tangents=1)
def pushforward(
    f: Function, backend: Selector, x: Any, dx: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The product of the Jacobian with `dx`, which is like `x`. It has the structure of `y`.

    >>> ad.pushforward(lambda x: x**2, ad.AutoNumPy(), np.array([1.0, 2.0]), np.array([1.0, 10.0]))
    array([ 2., 40.])
    """
    return _pushforward(pushforward, f, backend, x, dx, constants, has_aux, out)


@operator(tangents=1, value=True)
def value_and_pushforward(
    f: Function, backend: Selector, x: Any, dx: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, pushforward)`, or `((y, aux), pushforward)` with `has_aux=True`.

    >>> ad.value_and_pushforward(lambda x: x**2, ad.AutoNumPy(), 3.0, 10.0)
    (9.0, 60.0)
    """
    return _pushforward(value_and_pushforward, f, backend, x, dx, constants, has_aux, out)


@operator()
def derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The derivative at a number `x`. It has the structure of `y`.

    >>> ad.derivative(lambda t: t * np.array([1.0, 2.0]), ad.AutoNumPy(), 3.0)
    array([1., 2.])
    """
    return _pushforward(derivative, f, backend, x, _UNIT, constants, has_aux, out)


@operator(value=True)
def value_and_derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, derivative)`, or `((y, aux), derivative)` with `has_aux=True`.

    >>> ad.value_and_derivative(lambda t: t**2, ad.AutoNumPy(), 3.0)
    (9.0, 6.0)
    """
    return _pushforward(value_and_derivative, f, backend, x, _UNIT, constants, has_aux, out)
