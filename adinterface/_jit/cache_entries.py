"""The ways in which the calls of one signature are served."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call import masking
from adinterface._call.closures import Walk
from adinterface._call.comparing import numbers_in
from adinterface._call.deferred import attached, is_attaching, named_tensors, sources_in, with_tensors
from adinterface._call.invocation import Invocation
from adinterface._compat.torch import has_dual_level
from adinterface._core.reruns import Rerun
from adinterface._jit.closure_guards import ClosureGuards, OwnState, all_hold
from adinterface._jit.direct import Direct, direct_gradient
from adinterface._jit.planning import Planner
from adinterface._jit.program import GuardFailure, Program, Run
from adinterface._jit.signature import Signature
from adinterface._jit.signature_guards import Guard, GuardWriter
from adinterface._jit.task import FailedCheck, Task, Uncompilable, Unrepeatable, is_surprise
from adinterface._libraries.torch import random_sources
from adinterface._pytree.keys import value_key
from adinterface._pytree.walk import Flat

MOST_PATHS = 16
_MANY_DECISIONS, _MOST_STEPS = 64, 5000
_NO_PROGRAM = GuardFailure()


def _is_finite(result: Any) -> bool:
    return all(np.isfinite(array).all() for array in numbers_in(result).values())


def _require_gradients(arrays: Sequence[Any]) -> bool:
    return any([getattr(array, "requires_grad", False) for array in arrays])  # noqa: C419  A list is quicker.


class Attaching:
    """Joins an entry's results to PyTorch's graph, unless its calls have shown that there is no need."""

    def __init__(self, task: Task, is_compiled: bool) -> None:
        self._task, self._is_compiled = task, is_compiled
        self._named: Sequence[Any] | None = None
        # Once a call has reached nothing that requires gradients: whether `f` still names the same objects.
        self._is_same: Callable[[], bool | None] | None = None

    def is_needless(self, inputs: Sequence[Any]) -> bool:
        """Whether it is known, with no look at PyTorch's graph, that nothing is to be attached."""
        if self._is_same is None or not self._is_same() or has_dual_level():
            return False
        return not _require_gradients([*inputs, *(self._named or ())])

    def __call__(self, compute: Callable[[Any], Any], inputs: Sequence[Any], args: Any, out: Any) -> Any:
        """`compute(out)`, attached. `inputs` are the arrays among `args`."""
        task, is_compiled = self._task, self._is_compiled
        if is_compiled and self._named is None:
            named = named_tensors(task.f)
            if set(map(id, named)) & set(map(id, inputs)):
                # Only an uncompiled call can tell whether f reaches a parameter of x by that name.
                with Rerun.PREPARATION.aside(random_sources()):
                    task.operate(args)
            self._named = named
        call = Invocation(task.op, task.f, task.selector, args, task.has_aux, out)
        result = attached(
            call, lambda: compute(out), is_compiled=is_compiled, named=self._named if is_compiled else None
        )
        if self._is_same is None and out is None and is_attaching() and not _require_gradients(inputs):
            self._is_same = self._watch(args) if not sources_in([Flat(result)]) else lambda: False
        return result

    def _watch(self, args: Sequence[Any]) -> Callable[[], bool | None]:
        if self._is_compiled:  # Its own guards follow the names.
            return lambda: True
        signature = Signature(args, self._task.varying)
        roots = self._task.f, *signature.fixed_objects()
        walk, self._named = Walk(roots), named_tensors(*roots)
        return (lambda: False) if signature.opaque or walk.unfollowed else all_hold(walk.slots)


class CacheEntry:
    """How to answer the calls of one signature. This base class runs the operator as if it were not prepared.

    Attributes:
        guard: Tells whether a call has the signature.
        fixed: The key of each float and value that is fixed in it, by place.
        run: The quick way. If it gives a `GuardFailure`, ask `recover`.
        reason: Why `run` is not compiled code, or `None`.
        names: What `f` names, if `run` depends on that.
        program: The one that `run` belongs to, if any.
        attaching: How results join PyTorch's graph, if `x` holds tensors.
    """

    def __init__(self, task: Task, reason: str | None, direct: Direct | None = None) -> None:
        self._task, self.reason, self._direct = task, reason, direct
        self.guard: Guard = lambda args, exact: None
        self.fixed: dict[int, Any] = {}
        self.run: Run = lambda inputs: _NO_PROGRAM
        self.names: ClosureGuards | None = None
        self.program: Program | None = None
        self.attaching: Attaching | None = None

    def is_current(self) -> bool:
        return self.names is None or bool(self.names.unchanged())

    def changed(self, signature: Signature, places: Sequence[int]) -> list[int]:
        """Those of `places` where a signature has another leaf than the one that is fixed here."""
        return [p for p in places if p in self.fixed and self.fixed[p] != value_key(signature.leaves[p])]

    def recover(
        self, miss: GuardFailure, inputs: Sequence[Any], args: Sequence[Any]
    ) -> tuple[Any, str | None]:
        """The result of a call that `run` missed, and why that was not compiled code."""
        result = None if self._direct is None else self._direct(inputs, args[1:])
        return self._task.operate(args) if result is None else result, self.reason


class Paths(CacheEntry):
    """A program for each path that calls have taken, the latest first."""

    names: ClosureGuards

    def __init__(
        self, task: Task, names: ClosureGuards, moving: Sequence[int], no_compiler: str | None
    ) -> None:
        """`moving` are the places of the floats that are inputs."""
        super().__init__(task, no_compiler or str(FailedCheck()))
        self.names, self._moving, self._no_compiler = names, moving, no_compiler
        self._programs: list[Program] = []
        self._is_masked, self._may_mask = False, True
        # How often preparing has been in vain, after a failed check and after a failed guard.
        self._in_vain = {False: 0, True: 0}

    def prefer(self, program: Program) -> None:
        self._programs = [program, *(other for other in self._programs if other is not program)]
        self.program, self.run, self.reason = program, program.run, self._no_compiler or program.reason

    def recover(
        self, miss: GuardFailure, inputs: Sequence[Any], args: Sequence[Any]
    ) -> tuple[Any, str | None]:
        left = self._programs
        while left := [program for program in left if miss.allows(program.path.decisions)]:
            if type(result := left[0].run(inputs)) is not GuardFailure:
                self._note_success(left[0], result)
                reason = self.reason
                break
            miss = result
        else:
            result, reason = self._without_program(miss, inputs, args)
        self.names.allow_changes()
        return result, reason

    def _without_program(
        self, miss: GuardFailure, inputs: Sequence[Any], args: Sequence[Any]
    ) -> tuple[Any, str | None]:
        """`recover`, by a program for a new path or else uncompiled."""
        Rerun.GUARD.instead()
        failure: Uncompilable = FailedCheck()
        may_be_new = bool(miss.decisions) and self._in_vain[False] < MOST_PATHS
        if tries := miss.is_wrong_path or may_be_new or not self._programs:
            try:
                if type(result := self._another(miss, args).run(inputs)) is not GuardFailure:
                    return result, self.reason
            except Uncompilable as error:
                failure = error
        with masking.watching() as seen:
            result = self._task.operate(args)
        self._in_vain[miss.is_wrong_path] += tries  # Not if f has raised, which no program could serve.
        if seen.needed and type(failure) is FailedCheck and self._may_mask:
            try:
                with self._task.lock:
                    self._may_mask = sum(bool(program.is_masked) for program in self._programs) < MOST_PATHS
                    self._note_success(self._planner(args).program(is_masked=True), result)
                return result, self.reason
            except Uncompilable as error:
                failure, self._may_mask = error, False
        if type(failure) is not FailedCheck and (self._no_compiler is None or is_surprise(failure)):
            self._task.warn_once("uncompiled", f"runs some calls uncompiled, because {failure}")
        return result, self._no_compiler or str(failure)

    def _planner(self, args: Sequence[Any]) -> Planner:
        signature = Signature(args, self._task.varying)
        signature.let_move(self._moving)
        return Planner(self._task, signature, self.names)

    def _note_success(self, program: Program, result: Any) -> None:
        """Try a program first from now on, unless it is masked and that was no help.

        An optimiser that strays out of the domain of `f` once should not pay for masking ever after.
        """
        if program.is_masked and not self._is_masked and not _is_finite(result):
            self._programs = [*(other for other in self._programs if other is not program), program]
        else:
            self._is_masked |= bool(program.is_masked)
            self.prefer(program)

    def _is_full(self) -> bool:
        paths = {tuple(program.path.decisions): program.steps for program in self._programs}
        # With a decision for each element, a path is slow to prepare and is hardly ever taken again.
        tangled = [steps for decisions, steps in paths.items() if len(decisions) > _MANY_DECISIONS]
        return max(len(paths), self._in_vain[True]) >= MOST_PATHS or (
            len(tangled) > 1 and sum(tangled) > _MOST_STEPS
        )

    def _another(self, miss: GuardFailure, args: Sequence[Any]) -> Program:
        """Prepare the path that a call takes."""
        with self._task.lock:
            if self._is_full():
                if not miss.is_wrong_path:
                    raise FailedCheck
                lines = self._programs[0].path.lines
                where = f" (it decides at {lines[-1]})" if lines else ""
                raise Uncompilable(
                    f"f takes too many paths{where}; write a branch with np.where, np.maximum or ad.cond, a "
                    "loop with ad.while_loop, and a moving window as x[i + np.arange(n)]"
                )
            known = [] if miss.flag is None else [program.path.decisions for program in self._programs]
            program = self._planner(args).program(known, is_masked=self._is_masked)
            self._task.preparations += 1
            self.prefer(program)
        return program


def _quickest(task: Task, signature: Signature, names: ClosureGuards, dry_run: bool) -> CacheEntry:
    planner = Planner(task, signature, names)
    entry, no_compiler = Paths(task, names, signature.moving, planner.no_compiler), planner.no_compiler
    try:
        entry.prefer(program := planner.program())
    except FailedCheck:  # A call at another point may fare better.
        if dry_run:
            planner.dry_run()
        return entry
    except Uncompilable as error:
        failure = error
    else:
        if program.reason is not None:
            task.warn_once("uncompiled", f"runs uncompiled, because {program.reason}")
        return entry
    warns = no_compiler is None or is_surprise(failure)
    if (dry_run or warns) and type(failure) is not Unrepeatable:
        planner.dry_run()
    if warns:
        task.warn_once("uncompiled", f"runs uncompiled, because {failure}")
    signature.let_move(signature.floats)  # Nothing is compiled, so no float needs another entry.
    is_plain = not (signature.opaque or signature.generators)
    direct = direct_gradient(task, planner.target, signature.args) if is_plain else None
    return CacheEntry(task, no_compiler or str(failure), direct)


def make_entry(task: Task, signature: Signature, own: OwnState, dry_run: bool) -> CacheEntry:
    """The quickest entry for a signature. With `dry_run`, a fault in `f` is raised even if none compiles."""
    names = ClosureGuards(task.f, signature.fixed_objects(), own)
    entry = _quickest(task, signature, names, dry_run)
    names.allow_changes()
    entry.guard = GuardWriter(signature).guard
    if entry.guard(signature.args, True) is None:  # No later call could be matched to this one either.
        reason = entry.reason or "an argument has static data that does not equal itself"
        if entry.reason is None:
            task.warn_once("uncompiled", f"runs uncompiled, because {reason}")
        entry = CacheEntry(task, reason)
        entry.guard = lambda args, exact: []
        return entry
    entry.fixed = {
        place: value_key(signature.leaves[place]) for place in (*signature.floats, *signature.values)
    }
    if with_tensors(signature.args[0]):
        entry.attaching = Attaching(task, entry.names is not None)
    return entry
