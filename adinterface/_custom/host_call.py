"""Leaving the running engine with ordinary arrays, and returning a result that it can differentiate."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from adinterface._call import arguments
from adinterface._call.styles import call_portably, own_backend
from adinterface._compat.code_names import with_closure_frozen
from adinterface._compat.frames import user_line
from adinterface._compat.torch import is_transforming
from adinterface._core.backend import Backend
from adinterface._core.checks import OtherPath, at_example, peek
from adinterface._core.errors import (
    ADError,
    NoPushforwardError,
    NotConcreteError,
    StructureError,
    TraceError,
    UnsupportedError,
    trace_error,
)
from adinterface._core.reruns import GLOBAL_SOURCES, Rerun, known_shapes
from adinterface._core.scope import (
    closed_over,
    current,
    innermost,
    is_transformed,
    known,
    recording,
    require_not_suspended,
    suspended,
)
from adinterface._core.traced import TracedArray, activity, scope_of, value_of
from adinterface._custom.formulas import Compute, Formula, as_host_callback
from adinterface._custom.layout import HostArrays, made_up, on_host
from adinterface._frontend.array.operands import operand
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.operation import Arrays, parted, picked
from adinterface._libraries import NUMPY, Array, Spec, library_of, like_of
from adinterface._libraries.jax import untraced
from adinterface._pytree.parameters import Parameters, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat

Product = Callable[[bool, Arrays, Arrays, Arrays], Arrays]
"""`product(is_pull, args, results, vector)`: the pullback to all of `x`, or the pushforward from there."""

Rule = Callable[[HostArrays], tuple[Product, Formula]]
"""For the layout of `y`, the first derivatives, and the formula from which all others come."""

Latest = dict[int, Array]
"""The arrays of `x`, by position, at the latest call that had values."""


class _OtherResult(OtherPath, StructureError):
    """`prepare` makes another program. Where there is no such way out, it is the user's error."""


class _StaleClosure(OtherPath, TraceError):
    """The code closes over an array that was traced only so that it could be compiled."""


def _tracing(leaf: Any) -> Backend | None:
    """The backend that is tracing a leaf, if any."""
    if type(leaf) is TracedArray:
        return scope_of(leaf).backend
    scope = current()
    if scope is not None and scope.compiles and scope.style == "raw" and scope.backend.owns(leaf):
        library = library_of(leaf) or NUMPY
        if library.mutable or library.is_tracer(leaf):
            return scope.backend
    return own_backend(leaf) if (library_of(leaf) or NUMPY).is_tracer(leaf) else None


def _opened(flat: Flat) -> Flat:
    flat.leaves = [operand(leaf) if getattr(leaf, "dtype", None) == "O" else leaf for leaf in flat.leaves]
    return flat


class HostCall:
    """One call `fn(x, *constants)` of an opaque function.

    The callback's arguments are the arrays of `x`, and then the traced arrays among the constants.

    Attributes:
        backend: The backend that traces any of them, or `None` if all are ordinary.
        fn: The function, which may be called after the code around it has moved on.
        x: The layout of `x`.
        where: The function's name and the line of the call, for messages.
    """

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        x: Any,
        constants: Sequence[Any],
        latest: Latest | None = None,
    ) -> None:
        """`latest` keeps the arrays of `x` from one call to the next."""
        self.name, self._line, self._latest = name, user_line(), {} if latest is None else latest
        self.where = f"{getattr(fn, '__name__', type(fn).__name__)} (at {self._line})"
        flat = _opened(Flat(x, "x"))
        varied = Parameters(flat).leaves
        flats = [_opened(arguments.Argument(c)) for c in constants]
        others = [leaf for part in (flat, *flats) for leaf in part.leaves]
        scope = innermost(others)
        # With no operator running, a framework's own transform may trace the constants alone.
        is_alone = current() is None
        transformed = [leaf for leaf in others if is_alone and is_transformed(leaf)]
        self._own = next(filter(None, map(_tracing, [*varied, *transformed])), None)
        self.backend = scope.backend if scope else self._own or _compiling(others)
        self._is_raw = scope is None
        self.x = HostArrays(flat, self._passes)
        self._leaves = [flat.leaves[place] for place in self.x.places]
        taken = set(self.x.places[: self.x.count])
        self._static = [leaf for place, leaf in enumerate(flat.leaves) if place not in taken]
        self._in_constants = others[len(flat.leaves) :]
        self._parts = [self.x, *map(self._constant, constants, flats)]
        self.is_eager = self.backend is None or (recording() is None and self._values(known) is not None)
        self.fn = fn if self.is_eager else with_closure_frozen(fn)
        self._is_wide = arguments.is_wide("raw", self._leaves)

    def _passes(self, leaf: Any) -> bool:
        return type(leaf) is TracedArray or (
            self.backend is not None and self.backend.owns(leaf) and _tracing(leaf) is not None
        )

    def _constant(self, constant: Any, flat: Flat) -> Any:
        """The constant itself if it has no arrays or is a module, and otherwise its layout."""
        if flat.modules:
            for leaf in filter(self._passes, flat.leaves):
                if known(self._traced(leaf)) is None:
                    raise NotConcreteError(f"{self.name} needs the values of a module (at {self._line}).")
        if flat.modules or not any(map(is_numeric_array, flat.leaves)):
            return constant
        layout = HostArrays(flat, self._passes, constant=True)
        self._leaves += [flat.leaves[place] for place in layout.places]
        return layout

    def _is_followed(self, leaf: Any) -> bool:
        if type(leaf) is TracedArray:
            return bool(activity(leaf))
        backend = own_backend(leaf) if (library_of(leaf) or NUMPY).is_tracer(leaf) else None
        # A backward pass around `torch.func` may want any parameter.
        return backend is not None and (backend.follows(leaf) or (current() is None and is_transforming()))

    def _may_be_data(self, leaf: Any) -> bool:
        if type(leaf) is TracedArray:
            return is_transformed(value_of(leaf)) and known(leaf) is None
        return is_transformed(leaf) and self._passes(leaf) and (current() is None or not self.is_eager)

    def _lost(self, what: str) -> TraceError:
        return trace_error(
            f"{what} given to {self.name} depends on x, and would get no derivative",
            "Pass it in the first argument, as in fn((a, b)), or wrap it in ad.stop_gradient.",
        )

    def _traced(self, leaf: Any) -> Any:
        assert self.backend is not None
        return leaf if type(leaf) is TracedArray else self.backend._ambient.wrap(leaf)

    def _values(self, read: Callable[[TracedArray], Array | None]) -> list[Array] | None:
        """The callback's arguments as ordinary arrays, or `None` if `read` cannot tell one of them."""
        values = [read(self._traced(leaf)) if self._passes(leaf) else leaf for leaf in self._leaves]
        return None if any(value is None for value in values) else values

    def arguments(self, arrays: Arrays) -> list[Any]:
        """`(x, *constants)` around the callback's arguments, which may be followed by other arrays."""
        rest = iter(arrays)
        return [
            part.value([next(rest) for _ in part.places]) if type(part) is HostArrays else part
            for part in self._parts
        ]

    def give_numpy(self) -> None:
        """Make `arguments` hold NumPy's arrays in place of the framework's."""
        for part in self._parts:
            if type(part) is HostArrays:
                part.give_numpy()

    def run(self, arrays: Arrays) -> Any:
        """`fn`, on the callback's arguments."""
        return self.fn(*self.arguments(arrays))

    def _outside(self, compute: Compute) -> Compute:
        """A function that calls the user's code, as one that a callback can run at any time."""
        if self.is_eager or (backend := self.backend) is None:
            return compute
        is_raw, is_wide = self._is_raw, self._is_wide

        def later(*arrays: Array) -> Arrays:
            try:
                with backend.context(is_wide, False) if is_raw else contextlib.nullcontext():
                    return compute(*arrays)
            except TraceError as error:
                raise _StaleClosure(*error.args) from error

        return later

    def _paused(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext() if self.backend is None else self.backend.paused()

    def _run_now(self, run: Callable[[Arrays], Any], values: Arrays) -> tuple[Any, Flat]:
        is_alone = current() is None or not self.is_eager
        with suspended(), self._paused(), untraced(closed_over) if is_alone else contextlib.nullcontext():
            result = run([np.array(on_host(value)) for value in values])
            flat = Flat(result, "y")
            for leaf in flat.leaves:
                if type(leaf) is TracedArray or is_transformed(leaf):
                    raise closed_over()
                require_not_suspended(leaf)
        return result, flat

    def _probed(self, run: Callable[[Arrays], Any]) -> Flat:
        """The result at the `x` of an earlier call or at a made-up one, for a transform with no values."""
        values, unknown = [], []
        for position, leaf in enumerate(self._leaves):
            value = known(self._traced(leaf)) if self._passes(leaf) else leaf
            if value is None:
                unknown.append(leaf)
                spec, earlier = spec_of(leaf), self._latest.get(position)
                fits = earlier is not None and earlier.shape == spec.shape
                value = np.asarray(earlier, spec.dtype) if fits else made_up(spec)
            values.append(value)
        try:
            with np.errstate(all="ignore"), Rerun.SHAPES.aside(GLOBAL_SOURCES):
                return self._run_now(run, values)[1]
        except (ADError, Warning):
            raise
        except BaseException as error:
            tracer = value_of(self._traced(unknown[0]))
            message = (
                f"Under {like_of(tracer).library.transform_of(tracer)}, {self.name} runs {self.where} at a "
                f"made-up point for the shapes of its results, and that raised {type(error).__name__}: "
                f"{error}\nCall it once outside the transform, on arrays of these shapes, to use that point."
            )
            if isinstance(error, Exception):
                raise UnsupportedError(message) from error
            error.add_note(message)  # A loop may never end there, and be interrupted.
            raise

    def _key(self) -> Hashable:
        code: object = getattr(self.fn, "__code__", type(self.fn))
        return self.name, self._line, code, tuple(self.x.specs)

    def _discovered(self, flat: Flat) -> HostArrays:
        """The layout of a result for code that has no values, which is kept for shape discovery."""
        with self._paused():
            y = HostArrays(flat, lambda leaf: is_numeric_array(leaf) or isinstance(leaf, int | float))
        if (shapes := known_shapes()) is not None:
            earlier = shapes.results.setdefault(self._key(), y)
            if earlier is not None and earlier.specs != y.specs:
                shapes.results[self._key()] = None
        return y

    def _result_layout(self, run: Callable[[Arrays], Any]) -> HostArrays:
        """The layout of the result, from the values at the point of preparation or from shape discovery."""
        values, shapes, scope = self._values(_example), known_shapes(), current()
        y: HostArrays | None = None if shapes is None else shapes.results.get(self._key())
        if values is not None:
            with at_example():
                y = self._discovered(self._run_now(run, values)[1])
        elif y is None and recording() is None and not (scope is not None and scope.compiles):
            y = self._discovered(self._probed(run))
        elif y is None and shapes is not None:
            shapes.misses += 1
        if y is None:
            obstacle = f"{self.name} needs the values of an array (at {self._line})"
        elif (path := y.stranger()) is not None or not y.places:
            obstacle = f"{self.where} returns {path or 'y'}, which is not an array, a number or a string"
        else:
            return y
        if scope is not None:
            scope.obstacles.append(obstacle)
        raise NotConcreteError(f"{obstacle}, so it cannot be compiled or batched.")

    def apply(self, run: Callable[[Arrays], Any], rule: Rule | None) -> Any:
        """`run(the callback's arguments)`, tied to `x` by a rule. With none, it is a constant."""
        scope = current()
        # Every parameter of a body counts as active, so only its derivative can tell which ones are.
        in_body = scope is not None and bool(scope.body_bit)
        for what, leaves in ("A constant", self._in_constants), ("A static field", self._static):
            # The same goes for what a framework's own transform traces, which may be only data.
            certain = [leaf for leaf in leaves if not self._may_be_data(leaf)]
            if rule is not None and not in_body and any(map(self._is_followed, certain)):
                raise self._lost(what)
        in_body = in_body or any(map(self._may_be_data, [*self._in_constants, *self._static]))
        ready: list[Arrays] = []
        if self.is_eager:
            result, flat = self._run_now(run, values := self._values(known) or [])
            for position, value in enumerate(values[: len(self.x.places)] if scope is None else ()):
                self._latest[position] = np.array(on_host(value))
            if known_shapes() is not None:
                self._discovered(flat)
            if self._own is None or rule is None:
                return result
            with self._paused():
                y = HostArrays(flat, lambda leaf: False)
                ready.append([on_host(flat.leaves[place]) for place in y.places])
            if not y.places:
                return result
        else:
            y = self._result_layout(run)

        def compute(*arrays: Array) -> Arrays:
            found = ready.pop() if ready else y.arrays(run(arrays))
            if found is None:
                raise _OtherResult(
                    f"{self.where} returned another structure, shape or dtype than when it was traced.\n"
                    "Inside a loop or a batch, make them depend only on the shapes of its arguments."
                )
            return found

        specs = list(map(self._held, y.specs)) if self._is_raw else y.specs
        host = HostCallback(self.name, specs, self._outside(compute))
        if rule is not None:
            host = self._with_derivatives(host, *rule(y), len(self._leaves) if in_body else self.x.count)
        with self._paused():
            leaves = [x if self._passes(x) else on_host(like_of(x).make(x)) for x in self._leaves]
        # The host callback lives as long as the tape or the program, and must not keep their arrays.
        self._leaves = self._static = self._in_constants = []
        try:
            return call_portably(lambda *arrays: _attached(host, y, arrays), *leaves)
        finally:
            ready.clear()

    def _held(self, spec: Spec) -> Spec:
        """A result as raw code can hold it, which may be in a narrower dtype."""
        assert self.backend is not None
        return Spec(spec.shape, self.backend.dtype(self.backend.asarray(np.zeros((), spec.dtype))))

    def _with_derivatives(
        self, host: HostCallback, product: Product, general: Formula, varied: int
    ) -> HostCallback:
        """Its first `varied` arguments may be asked for a derivative. Only those of `x` have one."""
        count = self.x.count

        def derive(wanted: Sequence[int], arity: int, end: int, is_pull: bool) -> Formula:
            if max(wanted) >= count:
                raise self._lost("A constant")
            if general.missing is not None and not is_pull:
                raise NoPushforwardError(general.missing)

            def compute(*arrays: Array) -> Arrays:
                args, results, vector = parted(arrays, arity, end - arity)
                if is_pull:
                    return picked(product(True, args, results, vector), range(count), wanted)
                return product(
                    False, args, results, filled(picked(vector, wanted, range(count)), args[:count])
                )

            first = compute if general.is_traceable else self._outside(compute)
            return general.derive(wanted, arity, end, is_pull)._replace(compute=first)

        formula = general._replace(compute=host.compute, varied=range(varied), derive=derive)
        return as_host_callback(self.name, formula, host.results)


def require_repeated(where: str, first: Arrays, second: Arrays) -> None:
    """Refuse a derivative that belongs to other results than those that the framework has used."""
    for old, new in zip(first, second, strict=False):
        size = np.abs(old).max(initial=0, where=np.isfinite(old))
        if not np.allclose(new, old, 0, size * np.spacing(old.real.dtype.type(1)) ** 0.5, equal_nan=True):
            raise trace_error(
                f"{where} gave other results when it ran again for its derivative",
                "Pass its random numbers, and whatever else changes, as constants.",
            )


def _compiling(leaves: Sequence[Any]) -> Backend | None:
    """The backend that is compiling raw code, if it traces any of these leaves."""
    scope = current()
    is_traced = scope is not None and scope.compiles and scope.backend in map(_tracing, leaves)
    return scope.backend if scope is not None and is_traced else None


def _example(array: TracedArray) -> Array | None:
    """`peek`, for a caller that has another way."""
    obstacles = scope_of(array).obstacles
    count = len(obstacles)
    try:
        return peek(array, "A rule")
    except NotConcreteError:
        del obstacles[count:]
        return None


def _attached(host: HostCallback, y: HostArrays, arrays: Arrays) -> Any:
    results, scope = callback(*arrays, host=host), current()
    # The result belongs to the running call, which may write to it, even if x comes from one further out.
    if scope is not None and scope.style == "portable" and scope.backend is scope_of(results[0]).backend:
        results = [TracedArray(value_of(a), a.shape, a.dtype, scope, activity(a)) for a in results]
    return y.value(results)
