"""Adaptive integrals, differentiated under the integral sign, at their limits and at their jumps."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from adinterface import _primitives as p
from adinterface._call.calculus import from_vector
from adinterface._compat.frames import user_line
from adinterface._core.context import setting
from adinterface._core.errors import ConvergenceError
from adinterface._custom.host_functions import host_function, interned
from adinterface._custom.layout import as_object
from adinterface._custom.linear import pulled, pushed
from adinterface._custom.roots import as_vector
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.callback import callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, Array
from adinterface._primitives.indexed import row
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import implements, is_traced, override
from adinterface.scipy._solving import (
    FLAG,
    FLOAT,
    INTEGER,
    are_known,
    as_scalar,
    in_double,
    needs_values,
    on_numpy,
    record_callable,
    solver,
    vouched,
)
from adinterface.scipy.integrate._crossings import NEAR, Gap, Survey, inset
from adinterface.scipy.integrate._switches import ALL, Switching, has_switches, is_polynomial, switches_of

# Up to so many elements of a derivative each get a call of `quad`, which is better at singular ends.
_FEW = 8
# A panel of a derivative spans so many of the value's points, of which its own panels have 15 or 21.
_POINTS = 10
_SPLITS = contextvars.ContextVar("adinterface_splits", default=False)
"""Whether this runs for a derivative. Then an inner integral is split at its jumps, so it has no noise."""
_PASSED_ON = {"weight", "wvar", "wopts", "limit", "limlst", "maxp1"}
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


def _over_panel(
    f: Callable[[float], Array], a: float, b: float, sizes: Array, options: Mapping[str, Any]
) -> tuple[Array, float]:
    """The integral of a vector, each element to a tolerance that is relative to its size; and the error of
    those that missed it."""
    if len(sizes) > _FEW and not options.get("weight"):
        settings = {"epsabs": options["epsabs"], "epsrel": options["epsrel"], "norm": "max"}
        (total, error), success = _by_quad_vec(lambda x: f(x) / sizes, a, b, settings)
        return total * sizes, 0.0 if success else error * sizes.max()
    total, error = np.zeros(len(sizes)), 0.0
    for i, size in enumerate(sizes):
        settings = {**options, "epsabs": options["epsabs"] * size, "full_output": True}
        (total[i], own, *_), success = _by_quad(lambda x, i=i: f(x)[i], a, b, settings)  # type: ignore[misc]
        error += 0 if success or own < options["epsrel"] * size else own
    return total, error


@functools.cache
def _drops_the_sign() -> bool:
    """Whether this SciPy ignores the order of the limits of a complex integral."""
    return bool(scipy.integrate.quad(lambda x: 1.0, 1, 0, complex_func=True)[0].real > 0)


class _Call(NamedTuple):
    """The arguments of an integral, once they are known."""

    a: float
    b: float
    captured: Arrays
    options: dict[str, Any]

    @property
    def named(self) -> Any:
        return () if self.options.get("points") is None else self.options["points"]

    def bound(self, integrand: Function) -> Callable[[float], Any]:
        """Its integrand, or one that this is a derivative of, as SciPy calls it."""
        return on_numpy(integrand, self.captured[: integrand.arity - 1])


@dataclass(eq=False)
class _Integral:
    """The integral of `integrand(x, *captured)`, given the limits, `captured` and the `traced` options.

    Attributes:
        name: That of SciPy's function. `result` names this call's, for messages.
        earlier: If it is a derivative, the user's integral and then each derivative that led to it.
        inputs: Those of the last one's integrand, in which it is taken.
        output: What that function returned last.
    """

    name: str
    result: str
    integrand: Function
    options: Mapping[str, Any]
    traced: Sequence[str]
    earlier: Sequence[_Integral] = ()
    inputs: Sequence[int] = ()
    output: Any = None
    _read: tuple[object, Array] | None = dataclasses.field(default=None, init=False)

    def _judge(self, _: Array, success: Array, a: Array, b: Array) -> None:
        if not success:
            what = "the integral of the integrand's derivative" if self.earlier else "it"
            raise ConvergenceError(
                f"{self.result} has no derivative, because {what} did not converge between {a:.6g} and "
                f"{b:.6g}.\nRaise limit=, name the difficult places in points=, or change the variable."
            )

    @property
    def _first(self) -> _Integral:
        return self.earlier[0] if self.earlier else self

    @property
    def _field(self) -> Function:
        """The user's integrand, as the second output of the slope of an ODE whose state stands still."""
        f = self._first.integrand
        specs = [FLOAT, FLOAT._replace(shape=(1,)), *f.input_specs[1:]]
        return f.kept(Survey, lambda: derive(lambda x, _, *rest: [np.zeros(1), *f(x, *rest)], specs))

    def _by_scipy(self, f: Callable[[float], Any], call: _Call, **more: Any) -> tuple[Any, bool]:
        return (_by_quad if self.name == "quad" else _by_quad_vec)(f, call.a, call.b, call.options | more)

    def _points(self, call: _Call) -> Array:
        """Where SciPy reads the integrand, which is most where it is hard; and in a second row, its sizes."""
        f, seen = call.bound(self.integrand), {}

        def noted(x: float) -> Any:
            seen[x] = np.max(np.abs(value := f(x)), initial=0)
            return value

        key = call[:2], [x.tobytes() for x in call.captured[: self.integrand.arity - 1]], repr(call.options)
        if self._read is None or self._read[0] != key:
            self._by_scipy(noted, call, full_output=True)
            self._read = key, np.array(sorted(seen.items())).reshape(-1, 2).T
        return self._read[1]

    def _surveyed(self, call: _Call, points: Array) -> tuple[Array, list[Gap]]:
        """Knots among the value's points, and where this integrand or those that it is a derivative of are
        steep or switch; and where they jump."""
        ends, span, field = np.sort(call[:2]), abs(call.b - call.a), self._field
        ends = np.where(np.isfinite(ends), ends + inset(ends, np.array([span, -span])), points[[0, -1]])
        knots = points[_POINTS::_POINTS][: (len(points) - _POINTS // 2) // _POINTS]
        knots = np.union1d(knots, call.named)
        knots = knots[(knots > ends[0]) & (knots < ends[1])]
        if is_polynomial(field):
            return knots, []
        wanted = {i + 1 for link in (*self.earlier, self) for i in link.inputs if i + 1 < field.arity}
        watched = [call.bound(link.integrand) for link in self.earlier or [self]]
        y, own = np.zeros(1), call.captured[: field.arity - 2]
        pieces = on_numpy(switches_of(field, ALL[: 2 if len(self.earlier) > 1 else 1]), own)

        def sample(points: Array) -> Arrays:
            values = [np.concatenate([np.ravel(f(x)) for f in watched]) for x in points]
            return [np.array(values), np.array([pieces(x, y)[0] for x in points])]

        survey = Survey(self.result, field, own, sorted(wanted), sample, lambda _: [y, y], y, np.abs)
        more, gaps = survey(np.array([ends[0], *knots, ends[1]]), np.zeros(()))
        for x in filter(math.isfinite, [call.a, call.b, *call.named]):
            more = more[np.abs(more - x) > NEAR * abs(x)]  # Nearer to a singular end, rounding shows.
        return np.union1d(knots, more), gaps

    def _split(self, call: _Call) -> tuple[Any, bool]:
        """SciPy's output and its success, when it is told of the jumps."""
        more: dict[str, Any] = {}
        if 0 < abs(call.b - call.a) < math.inf and not call.options.get("weight"):
            jumps = [gap.start for gap in self._surveyed(call, self._points(call)[0])[1]]
            more["points"] = np.union1d(jumps, call.named)
            more["limit"] = call.options.get("limit", 50) + len(more["points"])
        return self._by_scipy(call.bound(self.integrand), call, full_output=True, **more)

    def _derivative(self, call: _Call) -> Array:
        """The integral over panels that lie within the value's, and the term of each switch that moves."""
        (a, b, captured, options), (low, high) = call, sorted(call[:2])
        (points, heights), total = self._first._points(call), np.zeros(self.integrand.output_specs[0].shape)
        if a == b or not len(points):
            return total
        slopes, value = call.bound(self.integrand), call.bound(self._first.integrand)
        knots, gaps = self._surveyed(call, points)
        for t, _, which, dt, _, moved in (crossing for gap in gaps for crossing in gap.crossings):
            total += host_function(self._at_switch)([t, which, dt, *moved, *captured[len(moved) :]])[0]
        edges = np.unique([low, *knots, *((gap.start + gap.end) / 2 for gap in gaps), high])
        # The two sides of a switch are one edge.
        is_apart = ~(np.diff(edges) < 16 * np.abs(inset(edges[:-1], high - low))) | (edges[:-1] == low)
        edges, negligible = np.append(edges[:-1][is_apart], high), 1e-100 * np.fmax.reduce(heights)

        @functools.cache
        def f(x: float) -> Array:
            if np.isfinite(found := slopes(x)).all():
                return found
            # A slope may be infinite at an edge. Far out, what overflows on the way to nothing leaves NaN.
            is_edge = np.abs(edges - x).min() <= 16 * inset(x, high - low)
            is_lost = is_edge or np.max(np.abs(value(x))) < negligible
            return np.where(np.isfinite(found), found, 0) if is_lost else found

        probes = np.union1d(points[1::3], (edges[1:-2] + edges[2:-1]) / 2)
        weights = np.gradient([*probes, probes[-1]])[:-1]
        sizes = np.maximum(weights @ np.nan_to_num(np.abs([f(x) for x in probes]), posinf=0), 1e-200)
        relative = max(options.get("epsrel") or 1.49e-8, 1e-13)
        settings = {key: options[key] for key in options.keys() & _PASSED_ON}
        settings |= {"epsabs": relative / len(edges), "epsrel": relative}
        for panel in itertools.pairwise(edges[[0, -1]] if options.get("weight") else edges):
            found, error = _over_panel(f, *panel, sizes, settings)
            # What is zero but for rounding has no scale of its own to converge at.
            is_sound = error <= options.get("epsabs", 1.49e-8) * 1e-3 or not np.isfinite(found).all()
            self._judge(found, is_sound, *panel)
            total += found
        return math.copysign(1, b - a) * total

    @property
    def _at_switch(self) -> Function:
        """What a crossing adds to a derivative, from `(x, which, dx, *captured)`.

        That is the jump in the parent's integrand times the switch's move, and the slope of its own term.
        """
        parent, inputs, levels = self.earlier[-1], self.inputs, switches_of(self._field)

        def body(x: Array, which: Array, dx: Array, *rest: Array) -> Arrays:
            *captured, dy = rest
            point = [x, np.zeros(1), *captured[: levels.arity - 2]]
            level = derive(lambda i, *args: [row(levels(*args)[1], i)], [INTEGER, *levels.input_specs])
            rise = parent.integrand(x, *captured)[0] - parent.integrand(x + dx, *captured)[0]
            weight = np.sum(np.real(dy * rise)) * parent._weight(x)
            parts = [0 * captured[i - 1] for i in inputs]
            if parent.earlier:
                wanted, earlier = [0, *(i + 2 for i in inputs)], [x, which, dx, *captured]
                slope, *parts = pulled(parent._at_switch, earlier, wanted, [dy], masked=True)
                weight = weight + slope
            weight = -weight / pushed(level, [which, *point], [1], [np.ones(())])[1]
            own = [i for i in inputs if i + 1 < levels.arity]
            moves = pulled(level, [which, *point], [i + 2 for i in own], [weight], masked=True) if own else []
            found = dict(zip(own, moves, strict=True))
            return [as_vector([x + found.get(i, 0) for i, x in zip(inputs, parts, strict=True)], FLOAT.dtype)]

        specs = [FLOAT, INTEGER, FLOAT, *self.integrand.input_specs[1:]]
        key = Gap, self.options.get("weight"), repr(self.options.get("wvar"))
        return self.integrand.kept(key, lambda: derive(body, specs))

    def _weight(self, x: Array, **traced: Array) -> Any:
        if (weight := self.options.get("weight")) is None:
            return 1
        if weight not in _WEIGHTS or (wvar := {**self.options, **traced}.get("wvar")) is None:
            raise unsupported("scipy.integrate.quad", f"weight={weight!r} and a limit or a jump that varies")
        return _WEIGHTS[weight](x, wvar)

    def _compute(self, a: Array, b: Array, *rest: Array) -> Arrays:
        count = self.integrand.arity - 1
        options = {**self.options, **dict(zip(self.traced, [x.tolist() for x in rest[count:]], strict=True))}
        call, has_jumps = _Call(float(a), float(b), rest[:count], options), has_switches(self._field, ALL[:1])
        if self.earlier:
            with np.errstate(all="ignore"), setting(_SPLITS, True):
                return [self._derivative(call), 0.0, True]
        if has_jumps and _SPLITS.get():
            self.output, success = self._split(call)
        else:
            self.output, success = self._by_scipy(call.bound(self.integrand), call)
            if has_jumps and not success:  # If only its jumps defeated SciPy, the derivative is sound.
                with np.errstate(all="ignore"), setting(_SPLITS, True):
                    success = self._split(call)[1]
        value, error = self.output[:2]
        return [np.broadcast_to(value, self.integrand.output_specs[0].shape), error, success]

    def __call__(self, *args: Array) -> list[Array]:
        """The integral, the estimate of its error, and whether it converged."""
        spec = self.integrand.output_specs[0]
        error = spec if self.options.get("complex_func") and not self.earlier else FLOAT
        host = Switching(self.name, [spec, error, FLAG], self._compute, self._pull, probe=self._at_limits)
        return callback(*args, host=host)

    def _at_limits(self, a: Array, b: Array, *rest: Array) -> Arrays:
        """An integral can jump or have a kink where a switch passes a limit, or flips for the whole range."""
        integrand = self._first.integrand
        ends = [np.where(np.isfinite(x), x, _inside(a, b)) for x in (a, b)]
        return [integrand(x, *rest[: integrand.arity - 1])[0] for x in ends]

    def _at_limit(self, limit: Array, other: Array, args: Arrays, dy: Array) -> Array:
        """The cotangent of an upper limit, which is zero if that is infinite."""
        is_finite, count = np.isfinite(limit), self.integrand.arity + 1
        x = np.where(is_finite, limit, _inside(limit, other))
        if has_switches(self._field, ALL[:2]):
            x = x + p.stop_gradient(inset(x, other - x))
        (height,) = self.integrand(x, *args[2:count])
        height = height * self._weight(x, **dict(zip(self.traced, args[count:], strict=True)))
        return np.where(is_finite, np.sum(np.real(dy * height)), 0)

    def _pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        if cotangents[0] is None:
            return [None] * len(wanted)
        dy, count = vouched(cotangents[0], self._judge, results[2], *args[:2]), self.integrand.arity + 1
        if self.options.get("complex_func") and not self.earlier and _drops_the_sign():
            dy = np.where(args[1] < args[0], -dy, dy)
        if "wvar" in self.traced and count + list(self.traced).index("wvar") in wanted:
            raise unsupported("scipy.integrate.quad", "a wvar= that varies")
        parts = {i: (2 * i - 1) * self._at_limit(args[i], args[1 - i], args, dy) for i in wanted if i < 2}
        if chosen := [position for position in wanted if 2 <= position < count]:
            vector = self._differentiated([position - 1 for position in chosen])(
                *args[:count], dy, *args[count:]
            )[0]
            specs = specs_of([args[position] for position in chosen])
            found = zip(from_vector(vector, specs), specs, strict=True)
            parts.update(zip(chosen, (p.cast(part, spec.dtype) for part, spec in found), strict=True))
        return list(map(parts.get, wanted))

    def _differentiated(self, inputs: Sequence[int]) -> _Integral:
        """The integral of the integrand's pullback to these inputs, as one real vector."""
        f = self.integrand

        def body(*args: Array) -> Arrays:
            return [as_vector(pulled(f, args[:-1], inputs, args[-1:], masked=True), FLOAT.dtype)]

        slopes = f.kept((_Integral, *inputs), lambda: derive(body, [*f.input_specs, *f.output_specs]))
        return dataclasses.replace(self, integrand=slopes, earlier=[*self.earlier, self], inputs=inputs)


def _inside(a: Array, b: Array) -> Array:
    """A point between two limits."""
    x, y = (np.where(np.isfinite(end), end, 0) for end in (a, b))
    return (np.where(np.isfinite(a), a, y + np.sign(a)) + np.where(np.isfinite(b), b, x + np.sign(b))) / 2


@solver("integrate.quad", "integrate.quad_vec", varied=["a", "b", "wvar"])
def _(name: str, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    name, limits = name.partition(".")[2], [in_double(limit).reshape(()) for limit in (a, b)]
    function = options.pop("func" if name == "quad" else "f")

    def integrand(x: Any) -> Arrays:
        value = in_double(for_traced(function)(x, *(args if isinstance(args, tuple) else (args,))))
        if name == "quad_vec":
            return [value]
        if math.prod(value.shape) != 1:
            raise TypeError("The integrand of quad must give one number. For an array, use quad_vec.")
        return [value.reshape(()).astype(complex if options.get("complex_func") else float)]

    recorded, captured = record_callable(integrand, [FLOAT], [_inside(*limits)])
    if not is_traced([limits, args, captured, options]):
        return NotImplemented
    recorded, captured = interned(recorded, captured)
    traced = {key: in_double(value) for key, value in options.items() if is_traced(value)}
    settings = [x if key == "wvar" else p.stop_gradient(x) for key, x in traced.items()]
    operands = [*limits, *captured, *settings]
    plain = {key: value for key, value in options.items() if key not in traced}
    result = f"The result of scipy.integrate.{name} (at {user_line()})"
    integral = _Integral(name, result, recorded, plain, list(traced))
    if options.get("full_output") and not are_known(operands):
        needs_values(f"The full output of {name}")
    value, error, _ = integral(*operands)
    error = as_object(p.stop_gradient(error), NUMBER)
    rest = integral.output[2:] if options.get("full_output") else ()
    return as_object(value, NUMBER) if name == "quad" else as_scalar(value), error, *rest


@implements("integrate.dblquad", always=True)
def dblquad(
    func: Callable[..., Any], a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **tolerances: Any
) -> Any:
    quad = override("integrate.quad", scipy.integrate.quad)

    def inner(x: Any) -> Any:
        low, high = (for_traced(end)(x) if callable(end) else end for end in (gfun, hfun))
        return quad(lambda y: for_traced(func)(y, x, *args), low, high, **tolerances)[0]

    return quad(inner, a, b, **tolerances)
