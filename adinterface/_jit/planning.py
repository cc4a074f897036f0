"""Making a program for some arguments and validating it against `f`, or finding out why there can be none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from adinterface._call import arguments, masking
from adinterface._call.comparing import Numbers, Reference, numbers_in, ordinary, warn_inconsistent
from adinterface._call.styles import choose_style
from adinterface._compat.collector import collector_paused
from adinterface._core.reruns import Rerun, RNGState, with_shape_discovery
from adinterface._core.scope import kind_of
from adinterface._core.selectors import Compressing, orders, resolve
from adinterface._core.trace_state import TraceState
from adinterface._jit.closure_guards import ClosureGuards
from adinterface._jit.program import GuardFailure, Program
from adinterface._jit.progress import now_doing, progress
from adinterface._jit.recorded import Recorded, Target
from adinterface._jit.replay import ReplayBackend
from adinterface._jit.signature import Signature
from adinterface._jit.task import FailedCheck, Task, TracingFailed, Uncompilable, Unrepeatable
from adinterface._libraries import is_inexact, library_of
from adinterface._operators.reverse import evaluate, vjp
from adinterface._pytree.parameters import Parameters, is_numeric_array

# If the loops of a plain run take more steps than this between them, each is cut short.
_MOST_STEPS = 128


def _private(leaf: Any) -> Any:
    """A copy of an array, in its own library."""
    library = library_of(leaf)
    if library is None or kind_of(leaf).form != "array":
        return leaf
    return ordinary(leaf) if type(leaf) is np.ndarray else library.copy(library.detach(leaf))


def _is_zeros(leaf: Any) -> bool:
    return not np.any(leaf) and np.size(leaf) > 0 and is_inexact(np.asarray(leaf).dtype)


class Planner:
    """One task, at the arguments of one call.

    Attributes:
        target: Where the operator runs.
        no_compiler: If the backend has none, the sentence that says so.
    """

    def __init__(self, task: Task, signature: Signature, names: ClosureGuards) -> None:
        self._task, self._signature, self._names = task, signature, names
        selector, self._x = task.selector, Parameters.of(signature.args[0])
        leaves = self._x.leaves or [leaf for leaf in self._x.flat.leaves if is_numeric_array(leaf)]
        backend = arguments.choose_backend(selector, self._x, [kind_of(leaf) for leaf in self._x.leaves])
        second, first = orders(selector)
        outer = backend if second is first else resolve(second, backend.device)
        like = arguments.result_like([kind_of(leaf) for leaf in leaves])
        self.target = Target(backend, choose_style(task.f, backend, leaves), like)
        lacking = [part for part in (outer, backend) if not part.offers("compile")]
        self.no_compiler = f"{lacking[0].selector!r} has no compiler" if lacking else None
        self._is_portable = self.target.style == "portable"
        is_forward = getattr(backend.selector, "mode", None) == "forward"
        self._pulls_once = task.form.kind == "pullback" and not is_forward
        self._streams = [*signature.at(signature.generators), *names.sources]
        self._reference = Reference(task.f, signature.leaves)

    def _require_known(self, places: Sequence[int]) -> None:
        if places:
            raise Uncompilable(
                f"{self._signature.describe(places[0])}, an argument of {self._task.f_at}, may change "
                "unseen; pass its arrays instead, or close over it if it never changes"
            )

    def _require_compilable(self) -> None:
        backend, style, _ = self.target
        if self.no_compiler is not None:
            replays = backend.repeats_kernels and backend.device == "cpu" and not backend.offers("compile")
            if not (replays and self._pulls_once and self._is_portable) or self._signature.modules:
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
        """Portable `f` as a function, unless it needs the backend's own tracers."""
        record = functools.partial(Recorded, self._task, self._signature, self.target)
        state = functools.partial(TraceState, is_second_order=self._task.form.kind == "second order")
        try:
            recorded = record(state())
            if recorded.trace_state.needs_members and recorded.draws:
                return record(state(needs_members=True))  # f was started twice, and drew twice.
            return recorded
        except TracingFailed as failure:
            if self.no_compiler is not None:
                raise Uncompilable(self.no_compiler) from failure
            return None

    def _compiled(
        self, known: Sequence[Sequence[Hashable]], is_masked: bool
    ) -> tuple[Program, Recorded | None]:
        target, recorded = self.target, self._recorded() if self._is_portable else None
        if recorded is None:
            self._require_known(self._signature.generators)
        elif recorded.path.decisions in known:
            raise FailedCheck
        now_doing("differentiating and compiling")
        # Testing that a derivative is finite costs a pass over it, which is spared where masking cannot help.
        is_decided = is_masked or (
            self._pulls_once and recorded is not None and not recorded.may_need_masking
        )
        if self.no_compiler is not None:
            target = target._replace(backend=ReplayBackend(target.backend, needs_finite=not is_decided))
            is_decided = True
        return Program(
            self._task, self._signature, target, recorded, is_masked if is_decided else None
        ), recorded

    def program(self, known: Sequence[Sequence[Hashable]] = (), *, is_masked: bool = False) -> Program:
        """A program for these arguments, unless their decisions are `known`; or raise `Uncompilable`.

        One that `is_masked` keeps unused elements out of its derivatives. Others fail a check on a NaN.
        """
        self._require_compilable()
        self._names.follow()
        if self.target.backend.device != "cpu" and self._is_portable and not is_masked:
            with masking.watching() as seen:  # There no check is read, so the example decides.
                self._run_uncompiled()
            is_masked = seen.needed
        task, streams = self._task, self._streams
        with RNGState(streams) as before, progress(task.name):
            with collector_paused(), masking.decided(True) if is_masked else contextlib.nullcontext():
                make = functools.partial(self._compiled, known, is_masked)
                program, recorded = with_shape_discovery(make, self._run_uncompiled)
            now_doing("checking itself")
            self._names.allow_changes()
            has_pattern = isinstance(task.selector, Compressing) and task.selector.pattern is not None
            # An uncompiled call makes the cross-checks, and tests the pattern.
            if program.trace_state.cross_checks or has_pattern:
                self._run_uncompiled()
            # If f drew by itself, it is repeatable only if it also seeds the stream.
            if (after := RNGState(streams).key()) != before.key():
                self._plain() if self._is_portable else self._on_copies(task.operate)
                if RNGState(streams).key() != after:
                    raise Unrepeatable(task)
            elif self._is_portable:
                inputs = self._signature.at([*self._signature.inputs, *self._signature.generators])
                value = functools.partial(self._value, program, recorded, inputs)
                self._validate(value, program.draws.streams(inputs), is_frozen=True)
        self._names.allow_changes()
        # The state of a callback is no matter, since that runs at every call.
        if self._names.counter and recorded is not None and not recorded.function.calls_back:
            raise Unrepeatable(task, self._names.counter)
        return program

    def dry_run(self) -> None:
        """Run uncompiled on copies of the arguments, so that a fault that is not the compiler's is raised."""
        if not self._signature.opaque:
            self._run_uncompiled()
            if self._is_portable and not self._signature.modules:
                self._validate(self._uncompiled_value, self._streams, is_frozen=False)

    def _on_copies(self, run: Callable[[Sequence[Any]], Any], copy: Callable[[Any], Any] = _private) -> Any:
        """`run(args)` for copies of the arrays, with any change to the containers undone."""
        signature = self._signature
        args = signature.template(signature.inputs)([*map(copy, signature.at(signature.inputs))])
        try:
            return run(args.tree)
        finally:
            args.restore()

    def _run_uncompiled(self) -> None:
        with Rerun.PREPARATION.aside(self._streams):
            self._on_copies(self._task.operate)

    def _value(self, program: Program, recorded: Recorded | None, inputs: Sequence[Any]) -> Any:
        """The value of `f` by the program, or if that gives none, by what the program was made from."""
        if (form := self._task.form).value:
            result = program.run(inputs)
            return None if type(result) is GuardFailure else result[0] if form.derivatives else result
        return recorded.value_at(self._signature, inputs) if recorded else self._uncompiled_value()

    def _uncompiled_value(self) -> Any:
        """The value of `f` on traced arrays."""
        task, op = self._task, evaluate if self._task.op is evaluate else vjp
        result = self._on_copies(
            lambda args: op(task.f, task.selector, *task.for_f(args), has_aux=task.has_aux)
        )
        return result if op is evaluate else result[0]

    def _plain(self, own: Sequence[Any] = (), copy: Callable[[Any], Any] = ordinary) -> Numbers | None:
        """`f` on ordinary copies of the arguments. Nothing is used up of the streams `own`."""

        def run() -> Any:
            with Rerun.PREPARATION.aside(own):
                return self._on_copies(lambda args: self._reference.plain(self._task.for_f(args)), copy)

        numbers: Numbers | None = self._reference.bounded(run, _MOST_STEPS)
        return numbers

    def _are_apart(self, a: Numbers | None, b: Numbers | None) -> bool:
        return a is not None and b is not None and self._reference.difference(a, b, closely=True) is not None

    def _validate(self, value: Callable[[], Any], own: Sequence[Any], *, is_frozen: bool) -> None:
        """Warn if `value()` is not what `f` gives. Raise `Unrepeatable` if that varies, and `is_frozen`.

        It takes at most three plain runs. `own` are the streams that give each run the same numbers.
        """
        task, signature, reference, result = self._task, self._signature, self._reference, None
        plain = functools.partial(self._plain, own)
        if (first := plain()) is None:
            return
        with Rerun.PREPARATION.aside(own):
            if not reference.is_cut_short:
                result = value()
            else:
                with contextlib.suppress(Exception):  # What follows a loop may need it to have ended.
                    result = reference.bounded(self._uncompiled_value)
        traced = None if result is None else numbers_in(result)
        if traced is not None and (difference := reference.difference(traced, first)) is not None:
            # Two runs of a random f may agree by chance, but three are less likely to.
            varies = self._are_apart(first, plain()) or self._are_apart(first, plain())
            if not varies and is_frozen and signature.moving and "consistency" not in task.warned:
                raise Uncompilable(
                    f"{task.f_at} gives another value once {signature.describe(signature.moving[0])}, "
                    "which changes, is traced; test it with isinstance, and not with type"
                )
            if not varies and task.is_first("consistency"):
                warn_inconsistent(task.name, difference)
        elif not is_frozen:
            return
        elif (moved := self._away_from_zeros()) is not None:
            varies = self._are_apart(plain(moved), plain(moved))
        else:  # Faint noise passes for rounding, until a second run differs too.
            varies = self._are_apart(traced, first) and self._are_apart(first, plain())
        if varies and is_frozen:
            raise Unrepeatable(task)

    def _away_from_zeros(self) -> Callable[[Any], Any] | None:
        """A way to copy that moves any zeros among the leaves of `x`, which would hide a random factor."""
        signature = self._signature
        leaves = signature.at(place for place in signature.inputs if place in signature.places[0])
        zeros = {id(leaf) for leaf in leaves if _is_zeros(ordinary(leaf))}

        def moved(leaf: Any) -> Any:
            if id(leaf) not in zeros:
                return ordinary(leaf)
            steps = np.cos(np.arange(np.size(leaf := ordinary(leaf)))).reshape(np.shape(leaf)) / 8
            return steps.astype(leaf.dtype) if type(leaf) is np.ndarray else leaf + 0.125

        return moved if zeros else None
