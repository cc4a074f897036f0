"""Adaptive integrals, differentiated under the integral sign and at their limits."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.integrate

from adinterface import _primitives as p
from adinterface._call.calculus import from_vector
from adinterface._compat.frames import user_line
from adinterface._core.errors import ConvergenceError
from adinterface._custom.formulas import specs_of
from adinterface._custom.host_functions import interned
from adinterface._custom.layout import as_object
from adinterface._custom.linear import pulled
from adinterface._custom.roots import as_vector
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, Array
from adinterface.scipy._registry import implements, is_traced, override
from adinterface.scipy._solving import (
    FLAG,
    FLOAT,
    Unrecorded,
    are_known,
    as_scalar,
    in_double,
    needs_values,
    on_numpy,
    record_callable,
    run_unrecorded,
    vouched,
)
from adinterface.scipy.integrate._jumps import refuse_jumps, switches_of

# Up to so many elements of a derivative each get a call of `quad`, which is better at singular ends.
_FEW = 8
_WEIGHTS: dict[str, Callable[[Array, Any], Array]] = {
    "cos": lambda x, w: np.cos(w * x),
    "sin": lambda x, w: np.sin(w * x),
    "cauchy": lambda x, c: 1 / (x - c),
}


def _has_converged(output: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """For the full output of `quad`. A tolerance that rounding only just prevents is no failure."""
    if len(output) < 4:
        return True
    asked = max(options.get("epsabs", 1.49e-8), options.get("epsrel", 1.49e-8) * abs(output[0]), 1e-13)
    return "occurrence of roundoff" in output[3] and bool(output[1] < 100 * asked)


def _by_quad(f: Callable[[float], Any], a: float, b: float, options: Mapping[str, Any]) -> tuple[Any, bool]:
    output = scipy.integrate.quad(f, a, b, **{**options, "full_output": True})
    if options.get("complex_func"):
        parts = [(output[0], abs(output[1]), *rest) for rest in output[2].values()] if a != b else []
    else:
        parts = [output]
    if not options.get("full_output"):
        output = output[:2]
        for part in parts:
            for message in part[3:4]:
                warnings.warn(message, scipy.integrate.IntegrationWarning, stacklevel=2)
    return output, all(_has_converged(part, options) for part in parts)


def _by_quad_vec(
    f: Callable[[float], Any], a: float, b: float, options: Mapping[str, Any]
) -> tuple[Any, bool]:
    output = scipy.integrate.quad_vec(f, a, b, **{**options, "full_output": True, "workers": 1})
    return output if options.get("full_output") else output[:2], output[2].status in (0, 2)


@dataclass(eq=False)
class _Integral:
    """The integral of `integrand(x, *captured)`, given the limits, `captured` and the `traced` options.

    Attributes:
        name: That of SciPy's function, and `line` that of its call.
        origin: If it is a derivative, the integral that it is of, and the inputs of that one's integrand.
        output: What that function returned last.
    """

    name: str
    line: str
    integrand: Function
    options: Mapping[str, Any]
    traced: Sequence[str]
    origin: tuple[_Integral, Sequence[int]] | None = None
    output: Any = None

    def _failure(self) -> ConvergenceError:
        what = "the integral of the integrand's derivative" if self.origin else "it"
        return ConvergenceError(
            f"The result of scipy.integrate.{self.name} (at {self.line}) has no derivative, because {what} "
            "did not converge.\nRaise limit=, name the difficult places in points=, or change the variable."
        )

    def _of_derivative(
        self, f: Callable[[float], Array], a: float, b: float, options: Mapping[str, Any]
    ) -> Arrays:
        (size,) = self.integrand.output_specs[0].shape
        if self.name == "quad" and (size <= _FEW or options.get("weight")):
            f, own = functools.cache(f), {**options, "complex_func": False, "full_output": True}
            found = [_by_quad(lambda x, i=i: f(x)[i], a, b, own) for i in range(size)]  # type: ignore[misc]
            return [np.array([output[0] for output, _ in found]), 0.0, all(flag for _, flag in found)]
        if self.name == "quad":
            options = {"epsabs": 1.49e-8} | {
                k: options[k] for k in options.keys() & {"epsabs", "epsrel", "points"}
            }
        # A derivative that is zero meets no relative tolerance.
        own = {**options, "norm": "max", "epsabs": max(options.get("epsabs", 0), 1e-200)}
        output, success = _by_quad_vec(f, a, b, own)
        return [output[0], 0.0, success]

    def _refuse_jumps(
        self, inputs: Sequence[int], a: float, b: float, captured: Arrays, options: Mapping[str, Any]
    ) -> None:
        """Look between the points at which SciPy reads the integrand, which crowd around a jump."""
        if a == b or not switches_of(self.integrand, inputs).outputs:
            return
        f, points = on_numpy(self.integrand, captured), [a, b]

        def rng_recorder(x: float) -> Any:
            points.append(x)
            return f(x)

        own = {**options, "full_output": True}
        if self.origin:
            self._of_derivative(rng_recorder, a, b, own)
        else:
            (_by_quad if self.name == "quad" else _by_quad_vec)(rng_recorder, a, b, own)
        knots = np.unique([x for x in points if math.isfinite(x)])
        what = "The integrand's derivative" if self.origin else "The integrand"
        what += f" in scipy.integrate.{self.name} (at {self.line})"
        field, no_state = _as_field(self.integrand), np.zeros((len(knots), 1, 1))
        tolerance = options.get("epsabs", 1e-14)
        refuse_jumps(what, field, [i + 1 for i in inputs], knots, no_state, captured, tolerance)

    def _compute(self, a: Array, b: Array, *rest: Array) -> Arrays:
        count = self.integrand.arity - 1
        f = on_numpy(self.integrand, rest[:count])
        options = {
            **self.options,
            **{key: x.tolist() for key, x in zip(self.traced, rest[count:], strict=True)},
        }
        if self.origin:
            self.origin[0]._refuse_jumps(self.origin[1], float(a), float(b), rest[: count - 1], options)
            with np.errstate(all="ignore"):
                found = self._of_derivative(f, float(a), float(b), options)
            if not found[2] and np.isfinite(found[0]).all():
                raise self._failure()
            return [*found[:2], True]
        run = _by_quad if self.name == "quad" else _by_quad_vec
        self.output, success = run(f, float(a), float(b), options)
        return [
            np.broadcast_to(self.output[0], self.integrand.output_specs[0].shape),
            self.output[1],
            success,
        ]

    def __call__(self, *args: Array) -> list[Array]:
        """The integral, the estimate of its error, and whether it converged."""
        spec = self.integrand.output_specs[0]
        error = spec if self.options.get("complex_func") and not self.origin else FLOAT
        return callback(*args, host=HostCallback(self.name, [spec, error, FLAG], self._compute, self._pull))

    def _at_limit(self, limit: Array, other: Array, args: Arrays, dy: Array) -> Array:
        """The cotangent of an upper limit, which is zero if that is infinite."""
        is_finite, count = np.isfinite(limit), self.integrand.arity + 1
        x = np.where(is_finite, limit, _inside(limit, other))
        (height,) = self.integrand(x, *args[2:count])
        if (weight := self.options.get("weight")) is not None:
            if weight not in _WEIGHTS:
                raise unsupported("scipy.integrate.quad", f"weight={weight!r} and a limit that varies")
            settings = dict(zip(self.traced, args[count:], strict=True))
            height = height * _WEIGHTS[weight](x, {**self.options, **settings}["wvar"])
        return np.where(is_finite, np.sum(np.real(dy * height)), 0)

    def _pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        if cotangents[0] is None:
            return [None] * len(wanted)
        dy, count, parts = vouched(cotangents[0], results[2], self._failure), self.integrand.arity + 1, {}
        if "wvar" in self.traced and count + list(self.traced).index("wvar") in wanted:
            raise unsupported("scipy.integrate.quad", "a wvar= that varies")
        for position in {0, 1}.intersection(wanted):
            parts[position] = (2 * position - 1) * self._at_limit(
                args[position], args[1 - position], args, dy
            )
        if chosen := [position for position in wanted if 2 <= position < count]:
            inputs = [position - 1 for position in chosen]
            # The absolute tolerance is meant for a cotangent of size 1.
            largest = p.stop_gradient(np.max(np.abs(dy), initial=0))
            scale = np.where(largest > 0, largest, 1)
            derivative = dataclasses.replace(
                self, integrand=_pulled(self.integrand, inputs), origin=(self, inputs)
            )
            vector = scale * derivative(*args[:count], dy / scale, *args[count:])[0]
            specs = specs_of([args[position] for position in chosen])
            found = zip(from_vector(vector, specs), specs, strict=True)
            parts.update(zip(chosen, (p.cast(part, spec.dtype) for part, spec in found), strict=True))
        return list(map(parts.get, wanted))


def _as_field(integrand: Function) -> Function:
    """The integrand as the right-hand side of an ODE, which ignores its state."""
    if _as_field not in integrand.derived:
        x, *captured = integrand.input_specs
        specs = [x, FLOAT._replace(shape=(1,)), *captured]
        integrand.derived[_as_field] = derive(lambda x, _, *rest: integrand(x, *rest), specs)
    function: Function = integrand.derived[_as_field]
    return function


def _pulled(integrand: Function, inputs: Sequence[int]) -> Function:
    """The integrand's pullback to these inputs, as one real vector."""
    if (key := (_pulled, *inputs)) not in integrand.derived:
        integrand.derived[key] = derive(
            lambda *args: [
                as_vector(pulled(integrand, args[:-1], inputs, args[-1:], masked=True), FLOAT.dtype)
            ],
            [*integrand.input_specs, *integrand.output_specs],
        )
    function: Function = integrand.derived[key]
    return function


def _inside(a: Array, b: Array) -> Array:
    """A point between two limits."""
    near = [np.where(np.isfinite(x), x, 0) for x in (a, b)]
    ends = [
        np.where(np.isfinite(x), x, other + np.sign(x)) for x, other in zip((a, b), near[::-1], strict=True)
    ]
    return (ends[0] + ends[1]) / 2


def _integrate(name: str, key: str, /, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    function, limits = options.pop(key), [in_double(limit).reshape(()) for limit in (a, b)]

    def integrand(x: Any) -> Arrays:
        value = in_double(function(x, *(args if isinstance(args, tuple) else (args,))))
        if name == "quad_vec":
            return [value]
        if math.prod(value.shape) != 1:
            raise TypeError("The integrand of quad must give one number. For an array, use quad_vec.")
        return [value.reshape(()).astype(complex if options.get("complex_func") else float)]

    try:
        recorded, captured = record_callable(integrand, [FLOAT], [_inside(*limits)])
    except Unrecorded as refusal:
        given = {key: function, "a": a, "b": b, "args": args, **options}
        return run_unrecorded(
            f"integrate.{name}", refusal, [key], given, ["a", "b", *options.keys() & {"wvar"}]
        )
    if not is_traced([limits, captured, options]):
        return NotImplemented
    recorded, captured = interned(recorded, captured)
    traced = {key: in_double(value) for key, value in options.items() if is_traced(value)}
    operands = [
        *limits,
        *captured,
        *(x if key == "wvar" else p.stop_gradient(x) for key, x in traced.items()),
    ]
    plain = {key: value for key, value in options.items() if key not in traced}
    integral = _Integral(name, user_line(), recorded, plain, list(traced))
    if options.get("full_output") and not are_known(operands):
        needs_values(f"The full output of {name}")
    value, error, _ = integral(*operands)
    error = as_object(p.stop_gradient(error), NUMBER)
    rest = integral.output[2:] if options.get("full_output") else ()
    return as_object(value, NUMBER) if name == "quad" else as_scalar(value), error, *rest


for _name, _key in ("quad", "func"), ("quad_vec", "f"):
    implements(f"integrate.{_name}", always=True)(functools.partial(_integrate, _name, _key))


def _iterated(func: Callable[..., Any], limits: Sequence[Any], args: Any, **tolerances: Any) -> Any:
    """An integral of integrals. The limits come outermost first, and may depend on the outer variables."""
    quad = override("integrate.quad", scipy.integrate.quad)

    def inner(*outer: Any) -> Any:
        a, b = (end(*outer) if callable(end) else end for end in limits[2 * len(outer) :][:2])
        if 2 * len(outer) + 2 == len(limits):
            return quad(lambda x: func(x, *outer[::-1], *args), a, b, **tolerances)
        return quad(lambda x: inner(*outer, x)[0], a, b, **tolerances)

    return inner()


@implements("integrate.dblquad", always=True)
def dblquad(
    func: Callable[..., Any], a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **tolerances: Any
) -> Any:
    return _iterated(func, [a, b, gfun, hfun], args, **tolerances)
