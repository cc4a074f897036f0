"""Portable `f`, run once on symbols, and the stand-in that replays it for an operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.call import Call
from adinterface._call.running import pending_flag
from adinterface._call.styles import portable
from adinterface._core.backend import Values
from adinterface._core.scope import Scope, current, isolated, value_for
from adinterface._core.trace_state import TraceState
from adinterface._ir.control import cond
from adinterface._ir.function import Function
from adinterface._ir.nodes import Node
from adinterface._ir.operation import Operation
from adinterface._ir.recorder import close_over
from adinterface._jit.length import TooLong
from adinterface._jit.path_tracing import PathObserver, or_zeros
from adinterface._jit.program import Assumptions, Target, traced_result
from adinterface._jit.progress import now_doing
from adinterface._jit.rng_inputs import RNGRecorder
from adinterface._jit.signature import Signature, leaves_of
from adinterface._jit.task import FailedCheck, Task, attempt
from adinterface._libraries import NUMPY, Array, Spec, canonical, convert, is_inexact, like_of
from adinterface._operators.reverse import evaluate
from adinterface._pytree.nodes import TUPLE
from adinterface._pytree.parameters import as_kind, spec_of
from adinterface._transforms.masked_rules import uses_all


def _native(spec: Spec) -> Spec:
    return spec if spec.dtype.isnative else Spec(spec.shape, spec.dtype.newbyteorder("="))


def _may_need_masking(function: Function) -> bool:
    """Whether a pullback could meet a slope of an element that is not used, and so need the masked VJP."""
    has_slope = function.slots([False] * function.arity, False)
    for operation, args, _, results in function.steps:
        if isinstance(operation, Operation):
            return True
        if operation.differentiable and is_inexact(function.specs[results[0]].dtype):
            has_slope[results[0]] = not operation.linear or any(has_slope[slot] for slot in args)
            if has_slope[results[0]] and not uses_all(operation):
                return True
    return False


class Recorded:
    """What `f` does along one path. It keeps none of the arguments' arrays.

    Attributes:
        function: Maps the inputs that `f` gets, and then the draws, to the traced results and the flags.
        assumed: What it is right for, and needs.
    """

    def __init__(
        self, task: Task, signature: Signature, inputs: Sequence[int], target: Target, trace_state: TraceState
    ) -> None:
        observer = PathObserver(target.backend, functools.partial(task.warn_once, "long"))
        recorder, examples = observer.recorder, observer.examples
        of_f = itertools.chain(*task.for_f(signature.places))
        renumbered = {place: number for number, place in enumerate(of_f)}
        self._treedef = TUPLE, None, task.for_f(signature.treedef[2])
        self._positions = [i for i, place in enumerate(inputs) if place in renumbered]
        places = [inputs[position] for position in self._positions]
        self._places = [renumbered[place] for place in places]
        leaves = [signature.leaves[place] for place in places]
        rng_recorder = RNGRecorder(observer, [signature.leaves[place] for place in signature.generators])
        self._generators = {
            id(stand_in): renumbered[place]
            for stand_in, place in zip(rng_recorder.generators, signature.generators, strict=True)
        }
        template = signature.template([*places, *signature.generators])

        def differentiable_value(args: Sequence[Any]) -> Any:
            x, *constants = task.for_f(args)
            call = Call(
                task.f, task.selector, x, constants, task.has_aux, differentiates=task.op is not evaluate
            )
            call.receive(*call.function(call.inputs()))
            return call.value()

        def run(variables: list[Node]) -> Values:
            examples.give(variables, leaves)
            with (
                Scope(recorder, "portable", target.like, compiles=True) as scope,
                observer.path.followed(),
                rng_recorder,
            ):
                scope.trace_state = trace_state
                args = template(
                    [*map(scope.present, variables, map(like_of, leaves)), *rng_recorder.generators]
                )
                self._output, _ = traced_result(task, differentiable_value, args, signature.treedef, scope)
                _, results = self._output.release()
                # The boolean alone says whether all is well, whatever is done with the guards' number.
                flags = pending_flag(scope)
                if flags and flags[0].dtype.kind != "b":
                    flags = [value_for(recorder, np.greater(scope.wrap(flags[0]), 0)), *flags]
                if observer.path.has_raised:
                    raise FailedCheck
                self._kept = len(results) + len(observer.witness)
                return [*results, *observer.witness, *flags, *rng_recorder.parameters]

        try:
            with attempt():
                function, drawn = close_over(run, [_native(spec_of(leaf)) for leaf in leaves])
        except TooLong as stop:
            raise stop.error from None
        finally:
            examples.forget()
        now_doing(f"rerolling the loops of {len(function.steps):,} operations")
        every, end = range(function.arity), len(function.outputs) - len(rng_recorder.parameters)
        self.function = observer.optimised(
            function.selected(every, range(end)) if rng_recorder.parameters else function
        )
        draws = rng_recorder.finished(
            lambda at: function.selected(every, [end + i for i in at]), drawn, self._positions
        )
        self.assumed, self._has_tie = Assumptions(observer.path, draws, trace_state), trace_state.has_tie

    @property
    def may_need_masking(self) -> bool:
        """Whether the masked VJP could change a pullback of the whole result."""
        return _may_need_masking(self.function)

    def _value(self, results: Sequence[Any], leaves: Sequence[Any]) -> Any:
        found = self._output.leaves_with(results)
        own = self._generators
        return self._output.flat.build([leaves[own[id(x)]] if id(x) in own else x for x in found])

    def value_at(self, inputs: Sequence[Any], args: Sequence[Any]) -> Any:
        """What `f(*args)` comes to by NumPy's kernels, unless a check fails. `inputs` are the guard's."""
        arrays = [canonical(convert(inputs[position], NUMPY, None)) for position in self._positions]
        try:
            with isolated(), np.errstate(all="ignore"):
                results = self.function.on(None)([*arrays, *self.assumed.draws(inputs)])
        except Exception:
            if not self.function.calls_back:
                raise
            return None
        holds = all(flag > 0 for flag in results[self._kept :])
        return self._value(results, list(leaves_of(self._treedef, args))) if holds else None

    @property
    def _staged(self) -> Callable[..., list[Array]]:
        """`function`; if it calls back and decides, only once its decisions are known to hold.

        Each callback is already skipped after a failed guard, but its pullback also depends on later ones.
        """
        function, count = self.function, self._kept
        if not (self.assumed.path.decisions and function.calls_back):
            return function
        guards = function.selected(range(function.arity), range(count, len(function.outputs)))
        branches = or_zeros(function)

        def staged(*args: Array) -> list[Array]:
            flags = guards(*map(p.stop_gradient, args))
            return [*cond(flags[0], *args, branches=branches)[:count], *flags]

        return staged

    def stand_in(self, drawn: Sequence[Array]) -> Callable[..., Any]:
        """A function of `f`'s arguments, traced on any backend, that does what `f` did."""

        def replayed(*args: Any) -> Any:
            scope, leaves = current(), list(leaves_of(self._treedef, args))
            assert scope is not None
            scope.trace_state.has_tie |= self._has_tie
            results, origins = (
                self._staged(*[leaves[p] for p in self._places], *drawn),
                self._output.extra_origins,
            )
            scope.checks += [value_for(scope.backend, flag) for flag in results[len(origins) :]]
            return self._value([as_kind(y, o.like) for y, o in zip(results, origins, strict=False)], leaves)

        return portable(replayed)
