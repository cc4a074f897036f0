"""Running a user's body: recorded once where that can be done, and otherwise as plain Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from adinterface._call.body_state import recorded_once
from adinterface._call.running import pending_flag, run_watched
from adinterface._call.styles import call_portably, own_backend
from adinterface._compat.frames import user_line
from adinterface._control.layouts import Kind, Operands, cast
from adinterface._core.backend import Backend, Value, Values
from adinterface._core.checks import assume
from adinterface._core.errors import (
    REFUSALS,
    ConvergenceError,
    StructureError,
    TraceError,
    UnsupportedError,
    warn_slow,
)
from adinterface._core.reruns import with_shape_discovery
from adinterface._core.scope import Scope, current, innermost, value_for
from adinterface._core.traced import TracedArray, bare, copy_of, form_of, in_form
from adinterface._frontend.array.operands import NUMBERS, fresh, operand
from adinterface._ir import control
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import ClosedOverWriteError, record
from adinterface._libraries import NUMPY, Array, Form, Like, Spec, library_of

_T = TypeVar("_T")
_Traced = tuple[Function, Arrays, bool]
_Flat = Callable[..., tuple[Sequence[Any], Operands]]
"""Maps arrays to the leaves that a body returns, and their layout."""

# What a body may raise for want of values, or on a path that it will not take.
_MAY_NOT_HAPPEN = (
    TraceError,
    UnsupportedError,
    ConvergenceError,
    LookupError,
    TypeError,
    ValueError,
    ArithmeticError,
)


class Body(NamedTuple):
    """A recorded body.

    Attributes:
        captured: The arrays that it closes over, which are the last inputs of `function`.
        has_checks: Whether `function` has a further, last output, which is true if every check in it held.
        layout: That of what it returns.
    """

    stage: Stage
    function: Function
    captured: Arrays
    has_checks: bool
    layout: Operands

    def __call__(self, is_sound: Array, *args: Array) -> tuple[Array, list[Array]]:
        """Whether the checks so far and its own all hold, and its outputs."""
        outputs = self.function(*args, *self.captured)
        return is_sound & outputs.pop() if self.has_checks else is_sound, outputs

    def passes(self, results: list[Array]) -> bool:
        """Whether the checks held, by the results of an operation on `function`. It takes their flags out."""
        return not self.has_checks or assume(results.pop())


def _in_form(array: Array, form: Form) -> Any:
    """A copy of an array, which if it has no axis is of this form."""
    if type(array) is TracedArray:
        return in_form(fresh(array), "array" if array.shape else form)
    made = Like(NUMPY, None, form).make(np.asarray(array))
    return made.item() if form == "number" and isinstance(made, np.generic) else made


class Stage:
    """How portable code meets the operations."""

    def enter(self, leaf: Any, kind: Kind) -> Array:
        """A leaf as an argument of an operation."""
        array, scope = cast(operand(leaf), kind), current()
        # Nothing in a recorded body may run now, since the body itself may never run.
        return scope.adopt(array) if scope is not None and scope.backend._records else array

    def leave(self, array: Array, kind: Kind) -> Any:
        """A result of an operation as the user's object."""
        scope = current()
        # It is a NumPy array if the traced arrays that it came from all had values and no derivatives.
        return _in_form(array if scope is None else scope.adopt(array), kind.form)

    def entered(self, layout: Operands) -> list[Array]:
        """`enter`, for the distinct leaves of a structure."""
        return list(map(self.enter, layout.arrays, layout.distinct(layout.kinds)))

    def left(self, layout: Operands, arrays: Arrays) -> Any:
        """The inverse of `entered`."""
        return layout.build(list(map(self.leave, arrays, layout.distinct(layout.kinds))))

    def record(self, body: _Flat, examples: Arrays = (), kinds: Sequence[Kind] = ()) -> Body:
        """`body`, on arrays of these kinds. The `examples` have their dtypes."""
        layouts = []

        def leaves_of(*arrays: Array) -> Sequence[Any]:
            leaves, layout = body(*arrays)
            layouts.append(layout)
            return leaves

        return Body(self, *self._trace(leaves_of, examples, kinds), layouts[0])

    def record_call(self, fn: Callable[..., Any], examples: Arrays = (), kinds: Sequence[Kind] = ()) -> Body:
        """`record`, for a function that returns any structure. Each leaf is an output, tied or not."""

        def flat(*arrays: Array) -> tuple[Sequence[Any], Operands]:
            layout = Operands(fn(*arrays), "result")
            return layout.leaves, layout

        return self.record(flat, examples, kinds)

    def _trace(self, body: Callable[..., Sequence[Any]], examples: Arrays, kinds: Sequence[Kind]) -> _Traced:
        is_outermost, flags = current() is None, []

        def flat(*arrays: Array) -> Arrays:
            scope = current()
            assert scope is not None
            given = [in_form(array, kind.form) for array, kind in zip(arrays, kinds, strict=True)]
            leaves = run_watched(body, lambda: given, scope)[0] if is_outermost else body(*given)
            if is_outermost and scope.trace_state.cross_checks:
                # No operator is running that would compare the result with that on ordinary arrays.
                first = next(iter(scope.trace_state.cross_checks.values()))
                raise TraceError(f"The function {first.route} (at {first.line}).")
            flags.extend(scope.arrays(pending_flag(scope)))
            return [*(np.asarray(leaf) if type(leaf) in NUMBERS else leaf for leaf in leaves), *flags]

        return *record(flat, [kind.spec for kind in kinds]), bool(flags)


class _RawStage(Stage):
    """How a framework's own code meets the operations, where the framework can trace it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def admit(self, layout: Operands) -> None:
        """Give a layout the dtypes that the framework gives its leaves."""
        for i, leaf in enumerate(layout.leaves):
            layout.kinds[i] = layout.kinds[i]._replace(dtype=self._backend.dtype(self._backend.asarray(leaf)))

    def enter(self, leaf: Any, kind: Kind) -> Array:
        return cast(self._backend._ambient.wrap(self._backend.asarray(leaf)), kind)

    def leave(self, array: Array, kind: Kind) -> Any:
        return self._backend.asarray(value_for(self._backend, array))

    def _trace(self, body: Callable[..., Sequence[Any]], examples: Arrays, kinds: Sequence[Kind]) -> _Traced:
        backend, flags = self._backend, []

        def flat(*values: Value) -> Values:
            with Scope(backend, "raw", compiles=True) as scope:
                leaves = body(*values)
                flags.extend(pending_flag(scope))
            return [*map(backend.asarray, leaves), *flags]

        # A random key has a dtype that only the framework can name.
        specs = [
            Spec(k.shape, x.dtype if k.dtype.kind == "V" else k.dtype)
            for x, k in zip(examples, kinds, strict=True)
        ]
        function, captured = backend._stage(flat, specs, [kind.form == "number" for kind in kinds])
        return function, backend._ambient.arrays(captured), bool(flags)


PORTABLE = Stage()


def raw_backend(leaves: Sequence[Any]) -> Backend | None:
    """The backend whose own arrays a body will see, if any."""
    if (scope := current()) is not None:
        return scope.backend if scope.style == "raw" else None
    return next(filter(None, map(own_backend, leaves)), None)


def stage_for(*layouts: Operands, even_numpy: bool = False) -> Stage | None:
    """Where to record a body for these arguments, or `None` to run it in Python.

    With no operator running and no framework in sight, it is recorded only if `even_numpy` is true.
    """
    leaves = [leaf for layout in layouts for leaf in layout.leaves]
    if (scope := current() or innermost(leaves)) is not None and scope.style == "portable":
        return PORTABLE
    if even_numpy and scope is None and all(type(x) in NUMBERS or library_of(x) is NUMPY for x in leaves):
        return PORTABLE
    if (backend := raw_backend(leaves)) is None or type(backend)._stage is Backend._stage:
        return None
    stage = _RawStage(backend)
    for layout in layouts:
        stage.admit(layout)
    return stage


def frugally(run: Callable[[], _T], leaves: Sequence[Any]) -> _T:
    """`run()` under the framework's own checkpoint, if it is raw code and the framework has one."""
    recompute = getattr(backend := raw_backend(leaves), "_frugally", None)
    if backend is not None and recompute is None and current() is not None:
        warn_slow(
            f"A checkpoint saves no memory in raw code on {backend.selector!r} (at {user_line()}). "
            "It does in portable code."
        )
    result: _T = run() if recompute is None else recompute(run)
    return result


def attempt(
    stage: Stage | None,
    recording: Callable[[Stage], _T],
    dry_run: Callable[[], object],
    repeated: Callable[[_T], Sequence[Function]] | None = None,
) -> tuple[_T | None, str]:
    """What `recording` returns, or `None` and any reason to run in Python, where a real error comes again.

    `dry_run` runs the body once on real values, should a custom rule in it need that to learn its shapes.
    `repeated` finds what was recorded, if that stands for many runs of the body.
    """
    if stage is None:
        return None, ""
    count = len(REFUSALS.get() or ())
    try:
        run = functools.partial(with_shape_discovery, lambda: recording(stage), dry_run)
        return recorded_once(run, recording, repeated, runs_in_python=True), ""
    except ClosedOverWriteError:
        raise
    except _MAY_NOT_HAPPEN as refusal:
        del (REFUSALS.get() or [])[count:]  # The body did not catch them, so it needs no cross-check.
        return None, str(refusal).partition("\n")[0]


def own(leaf: Any) -> Any:
    """A copy for a body to write into."""
    if type(leaf) is TracedArray:
        return copy_of(leaf)
    library, scope = library_of(leaf), current()
    if library is None or isinstance(leaf, np.generic):
        return leaf
    if scope is not None and scope.style == "portable":
        return in_form(scope.constant(leaf), "array")
    return library.copy(leaf)


def rows(batches: Sequence[Any], length: int, reverse: bool = False) -> Iterator[list[Any]]:
    """For each step of a loop in Python, a copy of a row of every batch."""
    sources = [control.rows(batch, reverse) for batch in batches]
    for _ in range(length):
        yield [row.copy() if type(row) is np.ndarray else own(row) for row in map(next, sources)]


def as_kind(leaf: Any, kind: Kind) -> Any:
    """A leaf, with the dtype of `kind` if it is a number."""
    if type(leaf) in NUMBERS or (type(leaf) is TracedArray and form_of(leaf) == "number"):
        return _in_form(cast(leaf, kind), kind.form)
    return leaf.astype(kind.dtype) if kind.form != "number" and Kind.of(leaf).form == "number" else leaf


def stack(leaves: Sequence[Any], kind: Kind) -> Array:
    """Leaves of any library along a new first axis."""
    return call_portably(lambda *arrays: np.stack(arrays), *(as_kind(leaf, kind) for leaf in leaves))


def truth(value: Any, name: str) -> Any:
    """A predicate, which is checked to be one number."""
    value = bare(value)
    shape = getattr(value, "shape", ()) if type(value) in NUMBERS or hasattr(value, "dtype") else None
    if shape is None or any(size != 1 for size in shape):
        found = repr(value) if shape is None else f"an array of shape {tuple(shape)}"
        raise StructureError(
            f"{name} is {found}, where one truth value is expected (at {user_line()}).\n"
            "Reduce it with np.any or np.all. To choose element by element, use np.where."
        )
    return value


def as_flag(array: Array) -> Array:
    """An array of one element as a boolean scalar."""
    array = array.reshape(()) if array.shape else array
    return array if array.dtype.kind == "b" else array != 0


def require_callable(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
