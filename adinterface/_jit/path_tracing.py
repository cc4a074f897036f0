"""Tracing with example values: the recording follows the path that `f` takes at the point being prepared."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.frames import stack_depth
from adinterface._compat.loops import RunningLoop, outermost_loop
from adinterface._core.backend import Backend, Value, Values
from adinterface._core.checks import Path, at_example
from adinterface._core.errors import UnsupportedError
from adinterface._core.scope import current
from adinterface._ir.callback import callback
from adinterface._ir.control import cond, scan
from adinterface._ir.examples import Examples
from adinterface._ir.function import Function, functions_in
from adinterface._ir.nodes import Node
from adinterface._ir.operation import Operation, specs_of
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import Recorder, derive
from adinterface._jit.task import FailedCheck
from adinterface._libraries import Array
from adinterface._passes import optimised

# The scope of the recording, and that of the call of `f`.
_DEPTH_OF_F = 2

MANY_OPERATIONS, MOST_OPERATIONS = 200_000, 5_000_000
_REMEDY = "write the loop with ad.scan or ad.while_loop, whose body is recorded once"


class TooLong(BaseException):
    """Ends a recording, whatever `f` catches."""

    def __init__(self, line: str) -> None:
        self.error = UnsupportedError(
            f"Preparing f would record more than {MOST_OPERATIONS:,} operations, in the loop at {line}.\n"
            f"To prepare it, {_REMEDY}."
        )


def or_zeros(body: Function) -> tuple[Function, Function]:
    """The branches of a `cond` that gives zeros in place of running `body`."""
    zeros = [np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for spec in body.output_specs]
    return derive(lambda *_: zeros, body.input_specs), body


def _flags() -> list[Value]:
    """The checks that the running code has left, outermost first."""
    scope = current()
    scopes = [] if scope is None else list(scope.chain())[::-1]
    return [flag for scope in scopes for flag in scope.checks if flag.dtype.kind == "b"]


class PathRecorder(Recorder):
    """Records one run of `f` for the backend that will compile it.

    Attributes:
        path: The decisions so far.
        witness: If `f` calls back, a flag that is always true and that needs each callback to have run.
    """

    examples: Examples

    def __init__(
        self, target: Backend, warn: Callable[[str], None], reveals: Literal["never", "always"] = "never"
    ) -> None:
        """`warn` is told if the recording grows long."""
        super().__init__(target.selector, Examples(), reveals)
        self.path = Path(self._example)
        self.witness: list[Value] = []
        vars(self)["_step_cost"] = target._step_cost
        self._compiles_loops = target.offers("compile") and target.operation(scan) is not None
        self._warn, self._depth = warn, stack_depth()
        self.countdown = self._length = MANY_OPERATIONS
        self._loop: RunningLoop | None = None

    def grown(self) -> int:
        """After each `MANY_OPERATIONS`, warn of the loop that is to blame, or stop it."""
        loop = outermost_loop(self._depth)
        before, self._loop = self._loop, loop
        if before is None:
            self._warn(
                f"has recorded {MANY_OPERATIONS:,} operations in the loop at {loop.line}, which makes "
                f"preparing slow; {_REMEDY}"
            )
        elif self._length >= MOST_OPERATIONS:
            raise TooLong(loop.line)
        elif loop.progress and before.progress and loop.line == before.line:
            # To reach the limit takes minutes and gigabytes, so a loop that is bound to is stopped now.
            (done, iterations), pace = loop.progress, loop.progress[0] - before.progress[0]
            if pace > 0 and (iterations - done) / pace * MANY_OPERATIONS > 1.5 * MOST_OPERATIONS:
                raise TooLong(loop.line)
        self._length += MANY_OPERATIONS
        return MANY_OPERATIONS

    def apply(self, operation: Operation, args: Values, params: Params) -> Values:
        """The user's Python code is called back only while the decisions so far hold."""
        calls_back = operation is callback or any(body.calls_back for body in functions_in(params))
        apply = self._gated if self.path.decisions and calls_back else super().apply
        results = apply(operation, args, params)
        running, scope = current(), self._ambient
        # A callback may raise, so it is never dead code. Those of an inner operator come by here again.
        if calls_back and running is not None and len([*running.chain()]) <= _DEPTH_OF_F:
            for result in [result for result in scope.arrays(results) if result.size][:1]:
                element = p.cast(np.real(p.stop_gradient(result)[(0,) * result.ndim]), np.dtype(np.float32))
                has_run = np.isfinite(element) | np.isinf(element) | np.isnan(element)
                all_have_run = functools.reduce(np.logical_and, scope.arrays(self.witness), has_run)
                self.witness = scope.values([all_have_run])
        return results

    def _gated(self, operation: Operation, args: Values, params: Params) -> Values:
        scope = self._ambient
        holds = functools.reduce(np.logical_and, scope.arrays(_flags()), np.True_)
        body = derive(lambda *arrays: operation(*arrays, **params), specs_of(args))
        return super().apply(cond, [*scope.values([holds]), *args], {"branches": or_zeros(body)})

    def optimised(self, function: Function) -> Function:
        return optimised(function, self._step_cost) if self._compiles_loops else function

    def _example(self, value: Value) -> Array | None:
        if type(value) is not Node:
            return None
        # After a failed check the values are arbitrary, and a loop that depends on them might never end.
        with at_example():
            for flag in _flags():
                if (holds := self.examples.computed(flag)) is not None and not holds:
                    raise FailedCheck
            return self.examples.computed(value)
