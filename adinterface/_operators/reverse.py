"""The operators that pull back: `gradient`, `pullback` and `vjp`; and `evaluate`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.filling import fill
from adinterface._call.invocation import FORMS, Invocation
from adinterface._core.errors import StructureError
from adinterface._core.selectors import Selector
from adinterface._libraries import Spec
from adinterface._operators.declaring import operator
from adinterface._operators.static_types import Function, LikeX, ValueAndLikeX, ValueAndPull, typed
from adinterface._pytree.labelled import DATA_ARRAY
from adinterface._pytree.parameters import spec_of
from adinterface._pytree.walk import TreeDef, describe


def _is_structure(treedef: TreeDef) -> bool:
    return treedef is not None and treedef[0] is not DATA_ARRAY


def _require_one_real_number(call: Call, specs: Sequence[Spec]) -> None:
    flat = call.y.flat
    if _is_structure(flat.treedef):
        found = describe(call.y_parameters.replace([np.zeros(*spec) for spec in specs]))
        remedy = (
            "If f returns (loss, something else), pass has_aux=True. For several outputs, use ad.jacobian"
        )
    elif not specs and not isinstance(flat.leaves[0], int) and not hasattr(flat.leaves[0], "dtype"):
        found, remedy = describe(flat.leaves[0]), "Make f return its result"
    elif math.prod((spec := specs[0] if specs else spec_of(flat.leaves[0])).shape) != 1:
        found = f"an array of shape {spec.shape}"
        remedy = "Reduce it, as with np.sum(y), or use ad.jacobian or ad.pullback"
    elif spec.dtype.kind == "c":
        found, remedy = "complex", "Return np.real(y) or np.abs(y), or use ad.jacobian or ad.pullback"
    else:
        return
    raise StructureError(f"f must return one real number, but y is {found}.\n{remedy}.")


def _gradient(call: Call) -> masking.Derived:
    calculus = call.calculus()
    outputs, aux, pull = calculus.vjp(call.function, call.inputs())
    specs = calculus.specs(outputs)
    if _is_structure(call.y.flat.treedef) or not specs:
        call.receive(outputs, aux)  # The other leaves of y are known only then.
    _require_one_real_number(call, specs)
    seeds = [call.backend.constant(np.array(1, dtype).reshape(shape)) for shape, dtype in specs]
    return masking.Derived(outputs, aux, pull(seeds))


@typed[LikeX]()
@operator("pullback")
def gradient(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The gradient in `x` of `f(x, *constants)`, which returns one real number. It has the structure of `x`.

    With `has_aux=True`, `f` returns `(y, aux)` and the result is `(gradient, aux)`. With `out=`, the
    gradient is written into the arrays of `out`.

    >>> ad.gradient(lambda p, c: np.sum(c * p["w"] ** 2), ad.AutoNumPy(), {"w": np.array([1.0, 2.0])}, 3.0)
    {'w': array([ 6., 12.])}
    """
    invocation = Invocation(gradient, f, backend, (x, *constants), has_aux, out)
    return invocation.differentiate(_gradient, Call.like_x)


@typed[ValueAndLikeX]()
@operator("pullback", value=True)
def value_and_gradient(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, gradient)`, or `((y, aux), gradient)` with `has_aux=True`.

    >>> ad.value_and_gradient(lambda x: x**3, ad.AutoNumPy(), 2.0)
    (8.0, 12.0)
    """
    invocation = Invocation(value_and_gradient, f, backend, (x, *constants), has_aux, out)
    return invocation.differentiate(_gradient, Call.like_x)


def _pull_back(invocation: Invocation) -> Any:
    def compute(call: Call) -> masking.Derived:
        outputs, aux, pull = call.calculus().vjp(call.function, call.inputs())
        return masking.Derived(
            outputs, aux, pull(call.tangents(invocation.args[1], "dy", outputs, of_y=True))
        )

    return invocation.differentiate(compute, Call.like_x)


@typed[LikeX]()
@operator("pullback", tangents=1)
def pullback(
    f: Function, backend: Selector, x: Any, dy: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """The product of `dy`, which is like `y`, with the Jacobian. It has the structure of `x`.

    >>> ad.pullback(lambda x: x**2, ad.AutoNumPy(), np.array([1.0, 2.0]), np.array([1.0, 10.0]))
    array([ 2., 40.])
    """
    return _pull_back(Invocation(pullback, f, backend, (x, dy, *constants), has_aux, out))


@typed[ValueAndLikeX]()
@operator("pullback", tangents=1, value=True)
def value_and_pullback(
    f: Function, backend: Selector, x: Any, dy: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, pullback)`, or `((y, aux), pullback)` with `has_aux=True`.

    >>> ad.value_and_pullback(lambda x: x**2, ad.AutoNumPy(), 3.0, 10.0)
    (9.0, 60.0)
    """
    return _pull_back(Invocation(value_and_pullback, f, backend, (x, dy, *constants), has_aux, out))


@typed[ValueAndPull]()
@operator(value=True)
def vjp(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`(y, pull)`, where `pull(dy)` is the pullback at `x`.

    `pull` can be called many times. On a backend with a reverse mode, whatever the selector's `mode`, it runs
    `f` again only for a result that is not finite, or at a tie. With `out=`, here or in `pull`, it writes
    into the arrays of `out`.

    >>> y, pull = ad.vjp(lambda x: x**2, ad.AutoNumPy(), 3.0)
    >>> y, pull(1.0), pull(10.0)
    (9.0, 6.0, 60.0)
    """
    call = masking.as_decided(Call(f, backend, x, constants, has_aux))
    with call.context():
        calculus, inputs = call.calculus(), call.inputs(keeps=True)
        linearise = calculus.reverse if calculus.has_reverse else calculus.vjp
        (outputs, aux, pull_values), tie = masking.noting_tie(call, lambda: linearise(call.function, inputs))
        call.receive(outputs, aux)
        value = call.value()

    def pull(dy: Any, *, out: Any = out) -> Any:
        call.require_running()
        with call.context():
            seeds = call.tangents(dy, "dy", outputs, of_y=True)
            found = masking.Derived(outputs, aux, pull_values(seeds))
            cotangent = call.like_x(masking.pulled_again(call, inputs, seeds, found, tie))
        return cotangent if out is None else fill(cotangent, out)

    return value, pull


@operator(value=True, derivatives=0)
def evaluate(
    f: Function, backend: Selector, x: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`f(x, *constants)`, computed by the backend. With `prepare`, it compiles any function.

    >>> ad.evaluate(lambda x: np.sum(x**2), ad.AutoNumPy(), np.array([1.0, 2.0]))
    np.float64(5.0)
    """
    call = masking.as_decided(Call(f, backend, x, constants, has_aux, differentiates=False))
    with call.context():
        call.receive(*call.function(call.inputs()))
        return FORMS[evaluate].fill(call.value(), has_aux, out)
