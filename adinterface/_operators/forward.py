"""The operators that push forward: `pushforward` and `derivative`."""

from __future__ import annotations

from typing import Any

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.invocation import Invocation
from adinterface._core.errors import StructureError
from adinterface._core.selectors import Selector
from adinterface._operators.declaring import operator
from adinterface._operators.static_types import Function
from adinterface._pytree.parameters import spec_of
from adinterface._pytree.walk import describe


def push_forward(invocation: Invocation, name: str = "dx") -> Any:
    """`name` is what errors call the tangent. An operator that takes none pushes 1 forward."""
    x, has_tangent = invocation.args[0], invocation.form.tangents

    def compute(call: Call) -> masking.Derived:
        if not has_tangent and (call.x.flat.treedef is not None or spec_of(x).shape):
            raise StructureError(
                f"A derivative needs x to be one number, but x is {describe(x)}.\n"
                "Use ad.gradient or ad.jacobian, or ad.pushforward along one direction."
            )
        inputs = call.inputs()
        tangents = call.tangents(invocation.args[1] if has_tangent else 1, name, inputs)
        return masking.Derived(*call.calculus().jvp(call.function, inputs, tangents))

    return invocation.differentiate(compute, Call.like_y)


@operator(tangents=1)
def pushforward(
    f: Function, backend: Selector, x: Any, dx: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The product of the Jacobian with `dx`, which is like `x`. It has the structure of `y`.

    >>> ad.pushforward(lambda x: x**2, ad.AutoNumPy(), np.array([1.0, 2.0]), np.array([1.0, 10.0]))
    array([ 2., 40.])
    """
    return push_forward(Invocation(pushforward, f, backend, (x, dx, *constants), has_aux, out))


@operator(tangents=1, value=True)
def value_and_pushforward(
    f: Function, backend: Selector, x: Any, dx: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, pushforward)`, or `((y, aux), pushforward)` with `has_aux=True`.

    >>> ad.value_and_pushforward(lambda x: x**2, ad.AutoNumPy(), 3.0, 10.0)
    (9.0, 60.0)
    """
    return push_forward(Invocation(value_and_pushforward, f, backend, (x, dx, *constants), has_aux, out))


@operator()
def derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The derivative at a number `x`. It has the structure of `y`.

    >>> ad.derivative(lambda t: t * np.array([1.0, 2.0]), ad.AutoNumPy(), 3.0)
    array([1., 2.])
    """
    return push_forward(Invocation(derivative, f, backend, (x, *constants), has_aux, out))


@operator(value=True)
def value_and_derivative(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, derivative)`, or `((y, aux), derivative)` with `has_aux=True`.

    >>> ad.value_and_derivative(lambda t: t**2, ad.AutoNumPy(), 3.0)
    (9.0, 6.0)
    """
    return push_forward(Invocation(value_and_derivative, f, backend, (x, *constants), has_aux, out))
