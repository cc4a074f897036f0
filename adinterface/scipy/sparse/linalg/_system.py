"""A linear system that SciPy solves, with derivatives of any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.errors import ConvergenceError
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._libraries import Array, Spec
from adinterface._transforms.vjp import vjp

_CODE = Spec((), np.dtype(np.int64))


class Request(NamedTuple):
    """Which solve is asked for. One that serves a derivative has no result to fall back on."""

    transposed: bool
    for_derivative: bool


class System:
    """`A x = b`, where `A` depends on some arrays."""

    def __init__(
        self,
        name: str,
        product: Callable[[Spec], Function] | None,
        method: Callable[[Request, Array, Arrays], tuple[Array, int]],
        remedy: str,
    ) -> None:
        """`product(spec)` maps such an `x` and the first of those arrays to `A x`; `None` for a fixed `A`.

        `method(request, b, arrays)` works in NumPy, and gives the solution and a code that is 0 for success.
        """
        self._name, self._method = name, method
        self._product = product and functools.cache(product)
        self._failure = f"{name} failed (at {user_line()}), so its result has no derivative.\n{remedy}"
        # The iterations of a loop can be rerolled only if they have the same host callback.
        self._routines: dict[tuple[Request, Spec], HostCallback] = {}

    def solve(self, b: Array, arrays: Arrays, *, transposed: bool = False) -> Arrays:
        """The solution, which is like `b`, and the method's code."""
        return self._solve(Request(transposed, False), np.zeros((), np.int64), b, arrays)

    def _solve(self, request: Request, earlier: Array, b: Array, arrays: Arrays) -> Arrays:
        key = request, Spec(b.shape, b.dtype)
        if key not in self._routines:
            compute, pull = (functools.partial(part, request) for part in (self._compute, self._pull))
            self._routines[key] = HostCallback(self._name, [key[1], _CODE], compute, pull)
        return callback(earlier, b, *arrays, host=self._routines[key])

    def _compute(self, request: Request, earlier: Array, b: Array, *arrays: Array) -> Arrays:
        x, code = (b, earlier) if earlier else self._method(request, b, arrays)
        if code and request.for_derivative:
            raise ConvergenceError(self._failure)
        return [x, code]

    def _pull(
        self, request: Request, dy: Derivatives, y: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        (x, code), arrays = y, args[2:]
        adjoint = self._solve(Request(not request.transposed, True), code, dy[0], arrays)[0]
        parts = {1: adjoint}
        if self._product is not None:
            product = self._product(Spec(x.shape, x.dtype))
            moving = [position for position in wanted if 1 < position <= product.arity]
            left, right = (x, adjoint) if request.transposed else (adjoint, x)
            if moving:
                operands = [right, *arrays[: product.arity - 1]]
                pull = vjp(product, operands, [position - 1 for position in moving])[1]
                parts.update(zip(moving, pull([-left]), strict=True))
        return [parts.get(position) for position in wanted]
