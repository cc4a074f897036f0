"""The derivatives of a root by the implicit function theorem, and `implicit`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import from_vector, real_parts, real_specs, size_of
from adinterface._call.styles import call_portably
from adinterface._compat.frames import user_line
from adinterface._core.errors import ConvergenceError, NotConcreteError, StructureError
from adinterface._core.scope import current, recording
from adinterface._core.traced import TracedArray
from adinterface._custom.host_call import HostCall
from adinterface._custom.host_functions import host_function
from adinterface._custom.layout import HostArrays, on_host
from adinterface._custom.linear import Inverse, Jacobian, pulled, with_fixed_indices
from adinterface._custom.paths import record_at, record_paths
from adinterface._custom.rules import Wrapper, require_functions
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, parted, picked, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, DType, Spec
from adinterface._pytree.parameters import is_numeric_array
from adinterface._pytree.walk import Flat, describe


def as_vector(arrays: Arrays, dtype: DType) -> Array:
    """The real parts of some arrays, end to end."""
    return p.concat(*(p.cast(part, dtype).reshape(-1) for part in real_parts(arrays)), axis=0)


@dataclass(frozen=True)
class Root:
    """What is claimed of a solution, and is tested when its derivative is computed.

    Attributes:
        name: The solver's, for messages.
        line: The line of its call.
        tolerance: How long each element's Newton correction may be, relative to that element.
        floor: The same in absolute terms, for an element near zero.
        judge: `judge(the Newton correction, *evidence)` raises for the solver's own reasons.
        is_diagonal: Whether each element is known to have an equation of its own.
    """

    name: str
    line: str
    tolerance: float = 1e-3
    floor: float = 1e-6
    judge: Callable[..., None] | None = None
    is_diagonal: bool = False

    def _invert(self, flat: Function, jacobian: Jacobian, entries: Array, *given: Array) -> Inverse:
        (u, *args), evidence = parted(given, flat.arity)

        def residual(u: Array) -> Array:
            with np.errstate(all="ignore"):
                return np.array(host_function(flat)([u, *args])[0])

        inverse, r = jacobian.inverse(entries), residual(u)
        step = r if inverse is None else -inverse(r[:, None], False)[:, 0]
        if self.judge is not None:
            self.judge(step, *evidence)
        where = f"The solution of {self.name} (at {self.line})"
        if np.isfinite(r).all() and inverse is None:
            raise ConvergenceError(
                f"{where} has no derivative, because the Jacobian of its equations is singular or not finite "
                f"there (the largest residual is {np.abs(r).max():.3g}).\n"
                "Make the solution unique, as by fixing a free constant."
            )
        is_small = np.abs(step) <= self.tolerance * np.abs(u)
        floor = self.floor + self.tolerance / 100 * min(np.abs(u).max(), 1)
        is_near = is_small | (np.abs(step) <= floor)
        if inverse is not None and is_near.all() and not is_small.all():
            # An element may be small and still held at a kink. Then the next correction is no shorter.
            again = inverse(residual((u + step).astype(u.dtype))[:, None], False)[:, 0]
            is_near = is_small | ~(np.abs(again) > 0.9 * np.abs(step).max() + 1e-4 * floor)
        # An ill-conditioned system makes a long step out of a residual that is only rounding.
        if inverse is None or not (is_near.all() or self._is_rounding(jacobian, entries, r, u)):
            worst = int(np.argmax(np.where(is_near, 0, np.abs(step))))
            raise ConvergenceError(
                f"{where} has no derivative, because it is far from a root of its equations: its element "
                f"{worst} is {u[worst]:.6g}, and needs a correction of {step[worst]:.3g}.\n"
                "Tighten the solver's tolerance, or start it nearer. If that element is held at a kink, "
                "write the kink as a bound."
            )
        return inverse

    @staticmethod
    def _is_rounding(jacobian: Jacobian, entries: Array, r: Array, u: Array) -> bool:
        terms = jacobian.matrix(np.abs(entries)) @ np.abs(u)
        return bool(np.all(np.abs(r) <= 100 * np.finfo(r.dtype).eps * terms))

    def tie(self, residual: Function, solution: Arrays, args: Arrays, evidence: Arrays = ()) -> list[Array]:
        """`solution`, as a function of `args`. The outputs of `residual(*solution, *args)` are zero."""
        specs = residual.input_specs[: len(solution)]
        size, equations = size_of(real_specs(specs)), size_of(real_specs(residual.output_specs))
        if size != equations:
            raise StructureError(
                f"{self.name} has {equations} real equations for {size} real unknowns (at {self.line}).\n"
                "Give the residual as many elements as the solution."
            )
        if not args or not size:
            return list(solution)
        dtype = np.result_type(np.float32, *(spec.dtype for spec in real_specs(specs)))
        residual, args = with_fixed_indices(residual, args, size)
        vector, end = Spec((size,), dtype), 1 + len(args)
        flat = derive(
            lambda u, *args: [as_vector(residual(*from_vector(u, specs), *args), dtype)],
            [vector, *specs_of(args)],
        )

        def pull(du: Derivatives, u: Arrays, given: Arrays, wanted: Sequence[int]) -> Derivatives:
            jacobian = Jacobian.of(flat, 0, is_diagonal=self.is_diagonal, is_masked=True)
            point, chosen = [*u, *given[1:end]], [position for position in wanted if 0 < position < end]
            held = map(p.stop_gradient, [*point, *given[end:]])
            system = jacobian.system(self.name, functools.partial(self._invert, flat, jacobian))
            weights = system.solve(True, du[0], *jacobian.entries(*point), *held)
            return picked(pulled(flat, point, chosen, [-weights], masked=True), chosen, wanted)

        host = HostCallback(self.name, [vector], lambda u, *_: [u], pull)
        (u,) = callback(as_vector(solution, dtype), *args, *evidence, host=host)
        return from_vector(u, specs)


def _equations(residual: Any) -> list[Array]:
    flat = Flat(residual, "the residual")
    for place, leaf in enumerate(flat.leaves):
        if not (is_numeric_array(leaf) or isinstance(leaf, int | float | complex) or hasattr(leaf, "dtype")):
            raise StructureError(
                f"In ad.implicit, {flat.path(place)} is {describe(leaf)} (at {user_line()}).\n"
                "Return arrays that are zero at the solution."
            )
    return [as_inexact(leaf) for leaf in flat.leaves]


class _Implicit(Wrapper):
    def __init__(self, residual: Callable[..., Any], solve: Callable[..., Any]) -> None:
        super().__init__(solve)
        self._residual = residual

    def _apply(self, p: Any, *constants: Any) -> Any:
        host_call = HostCall("implicit", self.__wrapped__, p, constants, self._latest)
        u, scope = host_call.apply(host_call.run, None), current()
        if host_call.backend is None and (scope is None or scope.style != "portable"):
            return u
        return call_portably(self._tied, u, p, *constants)

    def _tied(self, u: Any, *args: Any) -> Any:
        flat = Flat(u, "u")
        layout = HostArrays(flat, lambda leaf: type(leaf) is TracedArray)
        arrays = [as_array(on_host(flat.leaves[place])) for place in layout.places]
        solution, rest = arrays[: layout.count], arrays[layout.count :]
        if not solution:
            raise StructureError(
                f"The solve of ad.implicit returned {describe(u)} with no float in it (at {user_line()}).\n"
                "Make it return the solution, as floats."
            )

        def equations(*guess: Array) -> Arrays:
            return _equations(self._residual(layout.value([*guess, *rest]), *args))

        try:
            residual, captured = record_paths(
                equations, specs_of(solution), lambda: [*map(np.copy, solution)]
            )
        except NotConcreteError:
            if recording() is not None or TracedArray in map(type, solution):
                raise
            residual, captured = record_at(equations, solution)
        return layout.value([*Root("ad.implicit", user_line()).tie(residual, solution, captured), *rest])


def implicit(residual: Callable[..., Any], solve: Callable[..., Any]) -> Callable[..., Any]:
    """`solve(p, *constants)`, with the derivatives of the `u` at which `residual(u, p, *constants)` is zero.

    `solve` gets ordinary arrays and may call anything. `residual` is portable code, with as many elements as
    `u`. Derivatives of any order come from the implicit function theorem. Asking for one raises
    `ConvergenceError` if the residual is far from zero, or its Jacobian is singular.

    >>> root = ad.implicit(lambda u, p: u**2 - p, math.sqrt)
    >>> ad.gradient(root, ad.AutoNumPy(), 4.0)
    0.25
    """
    require_functions("implicit", residual=residual, solve=solve)
    return _Implicit(residual, solve)
