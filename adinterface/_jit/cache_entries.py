"""The ways in which the calls of one signature are served."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call import masking
from adinterface._call.comparing import numbers_in
from adinterface._call.running import Modules
from adinterface._core.reruns import Rerun
from adinterface._jit.closure_guards import ClosureGuards
from adinterface._jit.direct import DirectGradient, direct_gradient
from adinterface._jit.planning import Planner
from adinterface._jit.program import GuardFailure, Program, Run
from adinterface._jit.signature import Signature
from adinterface._jit.task import FailedCheck, Task, Uncompilable, Unrepeatable, is_surprise

MOST_PATHS = 16
_MANY_DECISIONS, _MOST_STEPS = 64, 5000
_NO_PROGRAM = GuardFailure()


def _is_finite(result: Any) -> bool:
    return all(np.isfinite(array).all() for array in numbers_in(result).values())


class CacheEntry:
    """How to answer a call. This base class runs the operator as if it were not prepared.

    Attributes:
        run: The quick way. If it gives a `GuardFailure`, ask `recover`.
        reason: Why `run` is not compiled code, or `None`.
        names: What `f` names, if `run` depends on that.
        program: The one that `run` belongs to, if any.
    """

    def __init__(self, task: Task, reason: str | None, direct: DirectGradient | None = None) -> None:
        self._task, self._direct = task, direct
        self.reason = reason
        self.run: Run = lambda inputs, modules: _NO_PROGRAM
        self.names: ClosureGuards | None = None
        self.program: Program | None = None

    def recover(
        self, miss: GuardFailure, inputs: Sequence[Any], modules: Modules, args: Sequence[Any]
    ) -> tuple[Any, str | None]:
        """The result of a call that `run` missed, and why that was not compiled code."""
        result = None if self._direct is None else self._direct(inputs, args[1:])
        return self._task.operate(args) if result is None else result, self.reason


class Paths(CacheEntry):
    """A program for each path that calls have taken, the latest first."""

    def __init__(
        self,
        task: Task,
        program: Program | None,
        inputs: Sequence[int],
        names: ClosureGuards,
        no_compiler: str | None,
    ) -> None:
        super().__init__(task, no_compiler or str(FailedCheck()))
        self.names = self._names = names
        self._inputs, self._no_compiler = inputs, no_compiler
        self._programs: list[Program] = []
        self._is_masked, self._may_mask = False, True
        # How often preparing has been in vain, after a failed check and after a failed guard.
        self._in_vain = {False: 0, True: 0}
        if program is not None:
            self._prefer(program)

    def _prefer(self, program: Program) -> None:
        self._programs = [program, *(other for other in self._programs if other is not program)]
        self.program, self.run, self.reason = program, program.run, self._no_compiler or program.reason

    def recover(
        self, miss: GuardFailure, inputs: Sequence[Any], modules: Modules, args: Sequence[Any]
    ) -> tuple[Any, str | None]:
        left = self._programs
        while left := [program for program in left if miss.allows(program.decisions)]:
            if type(result := left[0].run(inputs, modules)) is not GuardFailure:
                self._note_success(left[0], result)
                return result, self.reason
            miss = result
        Rerun.GUARD.instead()
        failure: Uncompilable = FailedCheck()
        tries = (
            miss.is_wrong_path
            or not self._programs
            or (bool(miss.decisions) and self._in_vain[False] < MOST_PATHS)
        )
        if tries:
            try:
                if type(result := self._another(miss, args).run(inputs, modules)) is not GuardFailure:
                    return result, self.reason
            except Uncompilable as error:
                failure = error
        with masking.watching() as seen:
            result = self._task.operate(args)
        self._in_vain[miss.is_wrong_path] += tries  # Not if f has raised, which no program could serve.
        if seen.needed and type(failure) is FailedCheck and self._may_mask:
            try:
                with self._task.lock:
                    self._may_mask = sum(program.is_masked for program in self._programs) < MOST_PATHS
                    self._note_success(self._planner(args).program(is_masked=True), result)
                return result, self.reason
            except Uncompilable as error:
                failure, self._may_mask = error, False
        if type(failure) is not FailedCheck and (self._no_compiler is None or is_surprise(failure)):
            self._task.warn_once("uncompiled", f"runs some calls uncompiled, because {failure}")
        return result, self._no_compiler or str(failure)

    def _planner(self, args: Sequence[Any]) -> Planner:
        return Planner(self._task, Signature(args, self._task.varying), self._inputs, self._names)

    def _note_success(self, program: Program, result: Any) -> None:
        """Try a program first from now on, unless it is masked and that was no help.

        An optimiser that strays out of the domain of `f` once should not pay for masking ever after.
        """
        if program.is_masked and not self._is_masked and not _is_finite(result):
            self._programs = [*(other for other in self._programs if other is not program), program]
        else:
            self._is_masked |= program.is_masked
            self._prefer(program)

    def _is_full(self) -> bool:
        paths = {tuple(program.decisions): program.steps for program in self._programs}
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
                line = self._programs[0].line
                raise Uncompilable(
                    f"f takes too many paths{line and f' (it decides at {line})'}; write a branch "
                    "with np.where, np.maximum or ad.cond, a loop with ad.while_loop, and a moving window "
                    "as x[i + np.arange(n)]"
                )
            known = [] if miss.flag is None else [program.decisions for program in self._programs]
            program = self._planner(args).program(known, is_masked=self._is_masked)
            self._task.preparations += 1
            self._prefer(program)
        return program


def make_entry(
    task: Task, signature: Signature, inputs: Sequence[int], names: ClosureGuards, *, dry_run: bool
) -> CacheEntry:
    """The quickest route for a signature. With `dry_run`, a fault in `f` is raised even if none compiles."""
    planner = Planner(task, signature, inputs, names)
    no_compiler = planner.no_compiler
    try:
        program = planner.program()
    except FailedCheck:  # A call at another point may fare better.
        if dry_run:
            planner.dry_run()
        return Paths(task, None, inputs, names, no_compiler)
    except Uncompilable as error:
        failure = error
    else:
        if program.reason is not None:
            task.warn_once("uncompiled", f"runs uncompiled, because {program.reason}")
        return Paths(task, program, inputs, names, no_compiler)
    if (dry_run or no_compiler is None or is_surprise(failure)) and type(failure) is not Unrepeatable:
        planner.dry_run()
    if no_compiler is None or is_surprise(failure):
        task.warn_once("uncompiled", f"runs uncompiled, because {failure}")
    if signature.opaque or signature.generators:
        return CacheEntry(task, no_compiler or str(failure))
    direct = direct_gradient(task.op, task.f, task.selector, signature.args, task.has_aux)
    return CacheEntry(task, no_compiler or str(failure), direct)
