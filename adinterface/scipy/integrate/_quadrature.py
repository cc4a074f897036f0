"""Adaptive integrals, differentiated under the integral sign, at their limits and at their jumps."""

from __future__ import annotations

import dataclasses
import functools
import itertools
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
from adinterface._custom.host_functions import host_function, interned
from adinterface._custom.layout import as_object
from adinterface._custom.linear import pulled, pushed
from adinterface._custom.roots import as_vector
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.callback import callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, Array
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import implements, is_traced, override
from adinterface.scipy._solving import (
    FLAG,
    FLOAT,
    INTEGER,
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
from adinterface.scipy.integrate._crossings import Gap, Survey, inset
from adinterface.scipy.integrate._stages import row
from adinterface.scipy.integrate._switches import ALL, Switching, has_switches, is_polynomial, switches_of

# Up to so many elements of a derivative each get a call of `quad`, which is better at singular ends.
_FEW = 8
# A panel of a derivative spans so many of the value's points, of which its own panels have 15 or 21.
_POINTS = 10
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
    _read: tuple[object, Array] | None = dataclasses.field(default=None, init=False)

    @property
    def _result(self) -> str:
        return f"The result of scipy.integrate.{self.name} (at {self.line})"

    def _judge(self, _: Array, success: Array, a: Array, b: Array) -> None:
        if not success:
            what = "the integral of the integrand's derivative" if self.origin else "it"
            raise ConvergenceError(
                f"{self._result} has no derivative, because {what} did not converge between {a:.6g} and "
                f"{b:.6g}.\nRaise limit=, name the difficult places in points=, or change the variable."
            )

    @property
    def _first(self) -> _Integral:
        return self.origin[0]._first if self.origin else self

    def _points(
        self, a: float, b: float, captured: Arrays, options: Mapping[str, Any]
    ) -> tuple[Array, Array]:
        """Where SciPy reads the integrand, which is most where it is hard, and its sizes there."""
        f, seen = on_numpy(self.integrand, captured), {}

        def noted(x: float) -> Any:
            seen[x] = np.max(np.abs(value := f(x)), initial=0)
            return value

        key = a, b, [x.tobytes() for x in captured], repr(options)
        if self._read is None or self._read[0] != key:
            (_by_quad if self.name == "quad" else _by_quad_vec)(noted, a, b, {**options, "full_output": True})
            self._read = key, np.array(sorted(seen.items())).reshape(-1, 2).T
        return self._read[1][0], self._read[1][1]

    def _surveyed(self, knots: Array, captured: Arrays) -> tuple[Array, list[Gap]]:
        """Where the integrands of which this is a derivative are steep, and where they jump."""
        assert self.origin is not None
        parent, field, link, wanted = self.origin[0], _as_field(self._first.integrand), self, set[int]()
        if is_polynomial(field) or len(knots) < 2:
            return np.zeros(0), []
        earlier = []
        while link.origin:
            link, inputs = link.origin
            earlier.append(on_numpy(link.integrand, captured[: link.integrand.arity - 1]))
            wanted.update(i + 1 for i in inputs if i + 1 < field.arity)
        none, own = np.zeros(1), captured[: field.arity - 2]
        pieces = on_numpy(switches_of(field, ALL[: 2 if parent.origin else 1], (0,)), own)

        def sample(points: Array) -> Arrays:
            values = [np.concatenate([np.ravel(f(x)) for f in earlier]) for x in points]
            return [np.array(values), np.array([pieces(x, none)[0] for x in points])]

        survey = Survey(
            self._result, field, own, sorted(wanted), sample, lambda _: [none, none], none, np.abs
        )
        return survey(knots, np.zeros(()))

    def _derivative(self, a: float, b: float, captured: Arrays, options: Mapping[str, Any]) -> Array:
        """The integral over panels that lie within the value's, and the term of each switch that moves."""
        first, (size,), (low, high) = self._first, self.integrand.output_specs[0].shape, sorted([a, b])
        own = captured[: first.integrand.arity - 1]
        points, heights = first._points(a, b, own, options)
        if a == b or not len(points):
            return np.zeros(size)
        slopes, value = on_numpy(self.integrand, captured), on_numpy(first.integrand, own)
        negligible = 1e-100 * np.fmax.reduce(heights)

        @functools.cache
        def f(x: float) -> Array:
            found = slopes(x)
            # Far out, what overflows on the way to a value of nothing leaves NaN in its slope. So may a jump.
            is_lost = np.isnan(found).any() and (
                np.max(np.abs(value(x))) < negligible or any(gap.start <= x <= gap.end for gap in gaps)
            )
            return np.where(np.isnan(found), 0, found) if is_lost else found

        inner = [
            x + inset(x, other - x) if math.isfinite(x) else np.nan for x, other in [(low, high), (high, low)]
        ]
        named = [] if options.get("points") is None else list(options["points"])
        knots = np.unique([*points[_POINTS::_POINTS][: (len(points) - _POINTS // 2) // _POINTS], *named])
        ends = np.where(np.isnan(inner), points[[0, -1]], inner)
        knots = knots[(knots > ends[0]) & (knots < ends[1])]
        more, gaps = self._surveyed(np.array([ends[0], *knots, ends[1]]), captured)
        total = np.zeros(size)
        for crossing in (crossing for gap in gaps for crossing in gap.crossings):
            t, _, which, dt, _, moved = crossing
            (term,) = host_function(self._at_switch)([t, which, dt, *moved, *captured[len(moved) :]])
            total += term
        edges = np.unique([low, *knots, *more, *((gap.start + gap.end) / 2 for gap in gaps), high])
        probes = np.unique([*points[1::3], *more])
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
        assert self.origin is not None
        (parent, inputs), levels = self.origin, switches_of(_as_field(self._first.integrand))

        def body(x: Array, which: Array, dx: Array, *rest: Array) -> Arrays:
            *captured, dy = rest
            point = [x, np.zeros(1), *captured[: levels.arity - 2]]
            level = derive(lambda i, *args: [row(levels(*args)[1], i)], [INTEGER, *levels.input_specs])
            rise = parent.integrand(x, *captured)[0] - parent.integrand(x + dx, *captured)[0]
            weight, parts = (
                np.sum(np.real(dy * rise)) * parent._weight(x),
                [0 * captured[i - 1] for i in inputs],
            )
            if parent.origin:
                wanted = [0, *(i + 2 for i in inputs)]
                slope, *parts = pulled(
                    parent._at_switch, [x, which, dx, *captured], wanted, [dy], masked=True
                )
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
        if weight not in _WEIGHTS or (setting := {**self.options, **traced}.get("wvar")) is None:
            raise unsupported("scipy.integrate.quad", f"weight={weight!r} and a limit or a jump that varies")
        return _WEIGHTS[weight](x, setting)

    def _compute(self, a: Array, b: Array, *rest: Array) -> Arrays:
        count = self.integrand.arity - 1
        options = {**self.options, **dict(zip(self.traced, [x.tolist() for x in rest[count:]], strict=True))}
        if self.origin:
            with np.errstate(all="ignore"):
                return [self._derivative(float(a), float(b), rest[:count], options), 0.0, True]
        run = _by_quad if self.name == "quad" else _by_quad_vec
        self.output, success = run(on_numpy(self.integrand, rest[:count]), float(a), float(b), options)
        value, error = self.output[:2]
        return [np.broadcast_to(value, self.integrand.output_specs[0].shape), error, success]

    def __call__(self, *args: Array) -> list[Array]:
        """The integral, the estimate of its error, and whether it converged."""
        spec = self.integrand.output_specs[0]
        error = spec if self.options.get("complex_func") and not self.origin else FLOAT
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
        if has_switches(_as_field(self._first.integrand), ALL[:2]):
            x = x + p.stop_gradient(inset(x, other - x))
        (height,) = self.integrand(x, *args[2:count])
        height = height * self._weight(x, **dict(zip(self.traced, args[count:], strict=True)))
        return np.where(is_finite, np.sum(np.real(dy * height)), 0)

    def _pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        if cotangents[0] is None:
            return [None] * len(wanted)
        dy, count, parts = (
            vouched(cotangents[0], self._judge, results[2], *args[:2]),
            self.integrand.arity + 1,
            {},
        )
        if self.options.get("complex_func") and not self.origin and _drops_the_sign():
            dy = np.where(args[1] < args[0], -dy, dy)
        if "wvar" in self.traced and count + list(self.traced).index("wvar") in wanted:
            raise unsupported("scipy.integrate.quad", "a wvar= that varies")
        for position in {0, 1}.intersection(wanted):
            parts[position] = (2 * position - 1) * self._at_limit(
                args[position], args[1 - position], args, dy
            )
        if chosen := [position for position in wanted if 2 <= position < count]:
            inputs = [position - 1 for position in chosen]
            derivative = dataclasses.replace(
                self, integrand=_pulled(self.integrand, inputs), origin=(self, inputs)
            )
            vector = derivative(*args[:count], dy, *args[count:])[0]
            specs = specs_of([args[position] for position in chosen])
            found = zip(from_vector(vector, specs), specs, strict=True)
            parts.update(zip(chosen, (p.cast(part, spec.dtype) for part, spec in found), strict=True))
        return list(map(parts.get, wanted))


def _as_field(integrand: Function) -> Function:
    """The integrand as the second output of the right-hand side of an ODE whose state stands still."""
    x, *captured = integrand.input_specs
    specs = [x, FLOAT._replace(shape=(1,)), *captured]
    return integrand.kept(
        _as_field, lambda: derive(lambda x, _, *rest: [np.zeros(1), *integrand(x, *rest)], specs)
    )


def _pulled(integrand: Function, inputs: Sequence[int]) -> Function:
    """The integrand's pullback to these inputs, as one real vector."""

    def body(*args: Array) -> Arrays:
        return [as_vector(pulled(integrand, args[:-1], inputs, args[-1:], masked=True), FLOAT.dtype)]

    specs = [*integrand.input_specs, *integrand.output_specs]
    return integrand.kept((_pulled, *inputs), lambda: derive(body, specs))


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
        value = in_double(for_traced(function)(x, *(args if isinstance(args, tuple) else (args,))))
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


@implements("integrate.dblquad", always=True)
def dblquad(
    func: Callable[..., Any], a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **tolerances: Any
) -> Any:
    quad = override("integrate.quad", scipy.integrate.quad)

    def inner(x: Any) -> Any:
        low, high = (for_traced(end)(x) if callable(end) else end for end in (gfun, hfun))
        return quad(lambda y: for_traced(func)(y, x, *args), low, high, **tolerances)[0]

    return quad(inner, a, b, **tolerances)
