"""Making a program for some arguments, or finding out why there can be none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from adinterface._call import arguments, masking
from adinterface._call.comparing import ordinary
from adinterface._call.styles import choose_style
from adinterface._compat.collector import collector_paused
from adinterface._core.checks import Path
from adinterface._core.reruns import Rerun, RNGState, rewound
from adinterface._core.scope import kind_of
from adinterface._core.selectors import Compressing, orders, resolve
from adinterface._core.shape_discovery import with_shape_discovery
from adinterface._core.trace_state import TraceState
from adinterface._jit.closure_guards import ClosureGuards
from adinterface._jit.program import Assumptions, Compilation, GuardFailure, Program, Target
from adinterface._jit.progress import now_doing, progress
from adinterface._jit.recorded import Recorded
from adinterface._jit.replay import ReplayBackend
from adinterface._jit.rng_inputs import RNGInputs
from adinterface._jit.signature import Signature
from adinterface._jit.task import FailedCheck, Task, TracingFailed, Uncompilable
from adinterface._jit.validation import Check, on_copies, unrepeatable
from adinterface._libraries import Array, library_of
from adinterface._operators.reverse import (
    evaluate,
    gradient,
    pullback,
    value_and_gradient,
    value_and_pullback,
    vjp,
)
from adinterface._operators.second_order import SECOND_ORDER
from adinterface._pytree.parameters import Parameters, is_numeric_array

_ONE_PULLBACK = gradient, value_and_gradient, pullback, value_and_pullback


def _private(leaf: Any) -> Any:
    library = library_of(leaf)
    if library is None or kind_of(leaf).form != "array":
        return leaf
    return ordinary(leaf) if type(leaf) is np.ndarray else library.copy(library.detach(leaf))


class Planner:
    """One task, at the arguments of one call.

    Attributes:
        no_compiler: If the backend has none, the sentence that says so.
    """

    def __init__(self, task: Task, signature: Signature, inputs: Sequence[int], names: ClosureGuards) -> None:
        """`inputs` are the places of the leaves that a program takes."""
        self._task, self._signature, self._inputs = task, signature, inputs
        selector, self._x = task.selector, Parameters.of(signature.args[0])
        leaves = self._x.leaves or [leaf for leaf in self._x.flat.leaves if is_numeric_array(leaf)]
        backend = arguments.choose_backend(selector, self._x, [kind_of(leaf) for leaf in self._x.leaves])
        second, first = orders(selector)
        outer = backend if second is first else resolve(second, backend.device)
        like = arguments.result_like([kind_of(leaf) for leaf in leaves])
        self._target = Target(backend, choose_style(task.f, backend, leaves), like)
        lacking = [part for part in (outer, backend) if not part.offers("compile")]
        self.no_compiler = f"{lacking[0].selector!r} has no compiler" if lacking else None
        self._generators = [signature.leaves[place] for place in signature.generators]
        self._names = names
        self._streams = [*self._generators, *names.sources]

    def _pulls_once(self) -> bool:
        is_forward = getattr(self._target.backend.selector, "mode", None) == "forward"
        return self._task.op in _ONE_PULLBACK and not is_forward

    def _replays(self) -> bool:
        backend, style, _ = self._target
        fits = style == "portable" and backend.device == "cpu" and not self._signature.modules
        return backend.repeats_kernels and self._pulls_once() and fits and not backend.offers("compile")

    def _require_known(self, places: Sequence[int]) -> None:
        if places:
            raise Uncompilable(
                f"{self._signature.describe(places[0])}, an argument of {self._task.f_at}, may change "
                "unseen; pass its arrays instead, or close over it if it never changes"
            )

    def _require_compilable(self) -> None:
        backend, style, _ = self._target
        if self.no_compiler is not None:
            if not self._replays():
                raise Uncompilable(self.no_compiler)
        else:
            arguments.require_modules_fit(self._x.flat, backend, style)
            if self._task.op is vjp:
                raise Uncompilable("vjp returns a function; prepare ad.pullback instead")
            if not arguments.fits_modules(self._signature, backend, style):  # type: ignore[arg-type]
                raise Uncompilable("a constant is a module of another framework")
        self._require_known(self._signature.opaque)
        if self._names.unfollowed:
            raise Uncompilable(
                f"{self._task.f_at} names {self._names.unfollowed}; pass what it gives as constants"
            )

    def _recorded(self) -> Recorded | None:
        """`f` as a function, unless it needs the backend's own tracers."""
        if self._target.style != "portable":
            return None
        record = functools.partial(Recorded, self._task, self._signature, self._inputs, self._target)
        state = functools.partial(TraceState, is_second_order=self._task.op in SECOND_ORDER)
        try:
            recorded = record(state())
            if recorded.assumed.trace_state.needs_members and recorded.assumed.draws:
                return record(state(needs_members=True))  # f was started twice, and drew twice.
            return recorded
        except TracingFailed as failure:
            if self.no_compiler is not None:
                raise Uncompilable(self.no_compiler) from failure
            return None

    def _compiled(
        self, known: Sequence[Sequence[Hashable]], is_masked: bool
    ) -> tuple[Program, Recorded | None, Assumptions]:
        task, target, recorded = self._task, self._target, self._recorded()
        if recorded is None:
            self._require_known(self._signature.generators)
        elif recorded.assumed.path.decisions in known:
            raise FailedCheck
        now_doing("differentiating and compiling")
        # Testing that a derivative is finite costs a pass over it, which is spared where masking cannot help.
        is_decided = is_masked or (
            self._pulls_once() and recorded is not None and not recorded.may_need_masking
        )
        if self.no_compiler is not None:
            target = target._replace(backend=ReplayBackend(target.backend, needs_finite=not is_decided))

        # A backend may keep `operate`, which must not keep `self` and so the example arrays.
        is_decided = is_decided or self.no_compiler is not None

        def operate(args: Sequence[Any], drawn: Sequence[Array]) -> Any:
            f = task.f if recorded is None else recorded.stand_in(drawn)
            with masking.decided(is_masked) if is_decided else contextlib.nullcontext():
                return task.op(f, task.selector, *args, has_aux=task.has_aux)

        assumed = (
            Assumptions(Path(lambda _: None), RNGInputs(), TraceState())
            if recorded is None
            else recorded.assumed
        )
        may_raise = recorded is None or recorded.function.calls_back
        return (
            Compilation(task, operate, target, self._signature, self._inputs, assumed, may_raise).program,
            recorded,
            assumed,
        )

    def program(self, known: Sequence[Sequence[Hashable]] = (), *, is_masked: bool = False) -> Program:
        """A program for these arguments, unless their decisions are `known`; or raise `Uncompilable`.

        One that `is_masked` keeps unused elements out of its derivatives. Others fail a check on a NaN.
        """
        self._require_compilable()
        self._names.follow()
        if self._target.backend.device != "cpu" and self._target.style == "portable" and not is_masked:
            with masking.watching() as seen:  # There no check is read, so the example decides.
                self._run_uncompiled()
            is_masked = seen.needed
        task, signature, streams = self._task, self._signature, self._streams
        check, before = Check(task, signature, self._uncompiled_value), RNGState(streams).key()
        with rewound(streams), progress(task.name):
            with collector_paused(), masking.decided(True) if is_masked else contextlib.nullcontext():
                program, recorded, assumed = with_shape_discovery(
                    lambda: self._compiled(known, is_masked), self._run_uncompiled
                )
            now_doing("checking itself")
            self._names.allow_changes()
            has_pattern = isinstance(task.selector, Compressing) and task.selector.pattern is not None
            # An uncompiled call makes the cross-checks, and tests the pattern.
            if assumed.trace_state.cross_checks or has_pattern:
                self._run_uncompiled()
            # If f drew by itself, it is repeatable only if it also seeds the stream.
            if (after := RNGState(streams).key()) != before:
                check.plain() if self._target.style == "portable" else on_copies(
                    signature, _private, task.operate
                )
                if RNGState(streams).key() != after:
                    raise unrepeatable(task)
            elif self._target.style == "portable":
                inputs = [*(signature.leaves[place] for place in self._inputs), *self._generators]
                own = assumed.draws.streams(inputs)
                floats = [place for place in self._inputs if place in signature.floats]
                check.compare(
                    lambda: self._value(program, recorded, inputs), own, is_frozen=True, floats=floats
                )
        self._names.allow_changes()
        # The state of a callback is no matter, since that runs at every call.
        if self._names.counter and recorded is not None and not recorded.function.calls_back:
            raise unrepeatable(task, self._names.counter)
        return program._replace(steps=len(recorded.function.steps) if recorded else 0, is_masked=is_masked)

    def _value(self, program: Program, recorded: Recorded | None, inputs: Sequence[Any]) -> Any:
        """The value of `f` by the program, or if that gives none, by what the program was made from."""
        task, form = self._task, self._task.form
        if form.value:
            result = program.run(inputs, ())
            return None if type(result) is GuardFailure else result[0] if form.derivatives else result
        if recorded is None:
            return self._uncompiled_value()
        return recorded.value_at(inputs, task.for_f(self._signature.args))

    def _uncompiled_value(self) -> Any:
        task = self._task

        def value(args: Sequence[Any]) -> Any:
            op = evaluate if task.op is evaluate else vjp
            result = op(task.f, task.selector, *task.for_f(args), has_aux=task.has_aux)
            return result if op is evaluate else result[0]

        return on_copies(self._signature, _private, value)

    def _run_uncompiled(self) -> None:
        with Rerun.PREPARATION.aside(self._streams):
            on_copies(self._signature, _private, self._task.operate)

    def dry_run(self) -> None:
        """Run uncompiled on copies of the arguments, so that a fault that is not the compiler's is raised."""
        if self._signature.opaque:
            return
        self._run_uncompiled()
        if self._target.style == "portable" and not self._signature.modules:
            check = Check(self._task, self._signature, self._uncompiled_value)
            check.compare(self._uncompiled_value, self._streams, is_frozen=False)
