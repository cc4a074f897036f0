"""Portable `f`, run once on symbols, and the stand-in that replays it for an operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._call.call import Call
from adinterface._call.outputs import Output
from adinterface._call.running import pending_flag
from adinterface._call.styles import portable
from adinterface._core.backend import Backend, Values
from adinterface._core.checks import Path
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import Scope, Style, current, isolated, value_for
from adinterface._core.trace_state import TraceState
from adinterface._ir.control import cond
from adinterface._ir.nodes import Node
from adinterface._ir.operation import Operation
from adinterface._ir.recorder import close_over
from adinterface._jit.path_tracing import PathRecorder, TooLong, or_zeros
from adinterface._jit.progress import now_doing
from adinterface._jit.rng_inputs import RNGRecorder
from adinterface._jit.signature import Signature, Snapshot, leaves_of
from adinterface._jit.task import FailedCheck, Task, Uncompilable, attempt
from adinterface._libraries import NUMPY, Array, Like, Spec, canonical, convert, is_inexact, like_of
from adinterface._operators.reverse import evaluate
from adinterface._pytree.nodes import TUPLE
from adinterface._pytree.parameters import as_kind, spec_of
from adinterface._transforms.masked_rules import uses_all


class Target(NamedTuple):
    """Where a program is traced, what `f` sees there, and the kind of a result that has none of its own."""

    backend: Backend
    style: Style
    like: Like


def traced_result(task: Task, run: Callable[..., Any], args: Snapshot, scope: Scope, path: Path) -> Output:
    """What `run(*args)` returns in a scope that compiles. Its decisions are added to `path`."""
    try:
        with path.followed():
            result = run(*args.tree)
        if args.has_changed():
            raise Uncompilable(f"{task.f_at} changes one of its constants")
        if path.has_raised:
            raise FailedCheck
        return Output(result, "result", scope, differentiated=False)
    finally:
        args.restore()
        if scope.obstacles:
            raise NotConcreteError(scope.obstacles[0])


class Recorded:
    """What `f` does along one path. It keeps none of the arguments' arrays.

    Attributes:
        function: Maps the inputs that `f` gets, and then the draws, to the traced results and the flags.
        path, draws, trace_state: What `f` decided, drew and noted.
    """

    def __init__(self, task: Task, signature: Signature, target: Target, trace_state: TraceState) -> None:
        recorder = PathRecorder(target.backend, functools.partial(task.warn_once, "long"))
        self.path, self.trace_state = recorder.path, trace_state
        self._treedef = TUPLE, None, task.for_f(signature.treedef[2])
        self._places_of_f = dict.fromkeys(itertools.chain(*task.for_f(signature.places)))
        positions = [i for i, place in enumerate(signature.inputs) if place in self._places_of_f]
        self._inputs = [signature.inputs[position] for position in positions]
        leaves, rng = signature.at(self._inputs), RNGRecorder(recorder, signature.at(signature.generators))
        self._generators = dict(zip(map(id, rng.generators), signature.generators, strict=True))
        template = signature.template([*self._inputs, *signature.generators])

        def differentiable_value(*args: Any) -> Any:
            (x, *constants), differentiates = task.for_f(args), task.op is not evaluate
            call = Call(task.f, task.selector, x, constants, task.has_aux, differentiates=differentiates)
            call.receive(*call.function(call.inputs()))
            return call.value()

        def run(nodes: list[Node]) -> Values:
            recorder.examples.give(nodes, leaves)
            with Scope(recorder, "portable", target.like, compiles=True) as scope, rng:
                scope.trace_state = trace_state
                args = template([*map(scope.present, nodes, map(like_of, leaves)), *rng.generators])
                self._output = traced_result(task, differentiable_value, args, scope, self.path)
                results, flags = [*self._output.release()[1], *recorder.witness], pending_flag(scope)
                # The boolean alone says whether all is well, whatever is done with the guards' number.
                if flags and flags[0].dtype.kind != "b":
                    flags = [value_for(recorder, np.greater(scope.wrap(flags[0]), 0)), *flags]
                self._kept = len(results)
                return [*results, *flags, *rng.parameters]

        specs = [
            s if s.dtype.isnative else Spec(s.shape, s.dtype.newbyteorder("=")) for s in map(spec_of, leaves)
        ]
        try:
            with attempt():
                function, drawn = close_over(run, specs)
        except TooLong as stop:
            raise stop.error from None
        finally:
            recorder.examples.forget()
        now_doing(f"rerolling the loops of {len(function.steps):,} operations")
        function, self.draws = rng.separated(function, drawn, positions)
        self.function, self._has_tie = recorder.optimised(function), trace_state.has_tie

    @property
    def may_need_masking(self) -> bool:
        """Whether a pullback could meet a slope of an unused element, and so need the masked VJP."""
        function = self.function
        has_slope = function.slots([False] * function.arity, False)
        for operation, args, _, results in function.steps:
            if isinstance(operation, Operation):
                return True
            if operation.differentiable and is_inexact(function.specs[results[0]].dtype):
                has_slope[results[0]] = not operation.linear or any(has_slope[slot] for slot in args)
                if has_slope[results[0]] and not uses_all(operation):
                    return True
        return False

    def _value(self, results: Sequence[Any], leaves: Mapping[int, Any]) -> Any:
        """The value of `f` with these traced results, and with the generators among these leaves."""
        found, own = self._output.leaves_with(results), self._generators
        return self._output.flat.build([leaves[own[id(x)]] if id(x) in own else x for x in found])

    def value_at(self, signature: Signature, inputs: Sequence[Any]) -> Any:
        """What `f` comes to by NumPy's kernels, unless a check fails. `inputs` are as a guard gives them."""
        arrays = [canonical(convert(leaf, NUMPY, None)) for leaf in signature.at(self._inputs)]
        try:
            with isolated(), np.errstate(all="ignore"):
                results = self.function.on(None)([*arrays, *self.draws(inputs)])
        except Exception:
            if not self.function.calls_back:
                raise
            return None
        holds = all(flag > 0 for flag in results[self._kept :])
        return self._value(results, dict(enumerate(signature.leaves))) if holds else None

    def _staged(self, *args: Array) -> list[Array]:
        """`function`; if it calls back and decides, only once its decisions are known to hold.

        Each callback is already skipped after a failed guard, but its pullback also depends on later ones.
        """
        function, count = self.function, self._kept
        if not (self.path.decisions and function.calls_back):
            return function(*args)
        guards = function.selected(range(function.arity), range(count, len(function.outputs)))
        flags = guards(*map(p.stop_gradient, args))
        return [*cond(flags[0], *args, branches=or_zeros(function))[:count], *flags]

    def stand_in(self, drawn: Sequence[Array]) -> Callable[..., Any]:
        """A function of `f`'s arguments, traced on any backend, that does what `f` did."""

        def replayed(*args: Any) -> Any:
            scope, origins = current(), self._output.extra_origins
            assert scope is not None
            scope.trace_state.has_tie |= self._has_tie
            leaves = dict(zip(self._places_of_f, leaves_of(self._treedef, args), strict=True))
            results = self._staged(*[leaves[place] for place in self._inputs], *drawn)
            scope.checks += [value_for(scope.backend, flag) for flag in results[len(origins) :]]
            return self._value([as_kind(y, o.like) for y, o in zip(results, origins, strict=False)], leaves)

        return portable(replayed)
