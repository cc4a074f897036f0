"""The checks that each operator must pass on a scenario."""

from __future__ import annotations

import contextlib
import functools
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import adinterface as ad
from adinterface._call import masking
from adinterface_testsuite._calls import Problem
from adinterface_testsuite._comparison import EXACT, Mismatch, Tolerance, compare, require_holds
from adinterface_testsuite._coordinates import like, map_leaves, untied
from adinterface_testsuite._differences import BadScenario
from adinterface_testsuite._operators import OPERATORS, Operator
from adinterface_testsuite._placement import Place, Subject, fetch, place_of
from adinterface_testsuite._reference import Reference, blaming_the_scenario
from adinterface_testsuite._scenario import Scenario

DTYPES = "float64", "float32"
NOT_FOR_DIFFERENCES = {"status": "skip", "message": "Conventions do not bind differences."}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Scenarios take slow paths and meet infinities on purpose."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ad.PerformanceWarning)
        yield


def describe_error(error: BaseException) -> dict[str, Any]:
    """The fields of a `Result` that say what an exception means."""
    if isinstance(error, Mismatch):
        found = {"path": error.path, "expected": error.expected, "actual": error.actual}
        return {"status": "fail", "message": f"{error}.", **found}
    if isinstance(error, BadScenario):
        return {"status": "fail", "check": "scenario", "message": f"The scenario is at fault: {error}."}
    if isinstance(error, ad.UnsupportedError):
        return {"status": "unsupported", "message": str(error)}
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = f"{type(error).__name__}: {str(error)[:2000]}\nRaised at {frame.filename}:{frame.lineno}."
    return {"status": "fail", "message": message}


@dataclass
class Trial:
    """One scenario on one backend, in one dtype."""

    subject: Subject
    scenario: Scenario
    dtype: str

    def _reference(self, *, is_other: bool) -> Reference:
        with blaming_the_scenario():
            reference = Reference(self.scenario, self.dtype, is_other=is_other)
            if self.subject.place.library != "jax" or not reference.has_ties:
                return reference
            # JAX's arrays are values, so the formulas for tied ones do not hold.
            x = untied(self.scenario.x)
            free = replace(self.scenario, x=x, gradient=None, jacobian=None, hessian=None, other=None)
            return Reference(free, self.dtype, is_other=is_other)

    @functools.cached_property
    def here(self) -> Reference:
        return self._reference(is_other=False)

    @functools.cached_property
    def elsewhere(self) -> Reference:
        return self._reference(is_other=True)

    def plan(self, operators: Sequence[str]) -> list[str]:
        """Those of the operators that suit the scenario. If it is broken, one, which will say so."""
        try:
            with quietly(), blaming_the_scenario():
                return [name for name in operators if OPERATORS[name].suits(self.here)]
        except BadScenario:
            return list(operators[:1])

    def run(self, name: str) -> dict[str, Any]:
        """The fields of a `Result` that say how one operator did."""
        operator, start = OPERATORS[name], time.perf_counter()
        if operator.order and not (self.scenario.smooth or self.subject.is_exact):
            return NOT_FOR_DIFFERENCES
        with quietly():
            with masking.watching() as seen:
                fields = self._outcome(operator)
            # An operator mends a NaN by a second run on its own rules, which would hide a backend's fault.
            if seen.needed and not self._leaves_out_a_nan(operator):
                with masking.decided(False):
                    fields = self._outcome(operator)
        return {**fields, "seconds": round(time.perf_counter() - start, 4)}

    def _leaves_out_a_nan(self, operator: Operator) -> bool:
        """Whether right rules give a NaN too, from an element that takes no part."""
        native = replace(self, subject=Subject.of(ad.AutoNumPy(), "cpu"))
        with masking.watching() as seen:
            # A backend may build any operator from pullbacks.
            return any(native._outcome(each) and seen.needed for each in (OPERATORS["pullback"], operator))

    def _outcome(self, operator: Operator) -> dict[str, Any]:
        fields, self._note = {}, ""
        try:
            for name in self._checks(Problem(operator, self.here, self.subject)):
                fields["check"] = name
        except (Exception, SystemExit) as error:
            return fields | describe_error(error)
        return {"status": "pass", "message": self._note}

    def _checks(self, problem: Problem) -> Iterator[str]:
        """Give the name of each check, and then make it. One that does not pass raises."""
        operator, own = problem.operator, self.subject.own_place
        yield "result"
        first = problem.solve()
        yield "second call"
        _check_second_call(problem, first)
        yield "aux"
        replace(problem, has_aux=True).solve()
        if self.subject.place.library != "jax":
            yield "out"
            out = _stale_buffer(first)
            require_holds(operator.parts[-1], problem.solve(out), out)
        if own is not None and not (own.library == "jax" and self.here.has_ties):
            yield "own arrays"
            replace(problem, subject=replace(self.subject, place=own)).solve()
        if operator.name != "vjp":
            yield "prepared"
            # Preparation is the costly step, so one serves all its checks. The commonest use has no aux.
            here = replace(problem, has_aux=operator.name != "gradient" or self.scenario.has_aux)
            self._note = _check_prepared(here, replace(here, reference=self.elsewhere))
        if self.scenario.family == "sparse" and operator.name in ("jacobian", "hessian"):
            yield "sparse"
            _check_sparse(problem, replace(problem, reference=self.elsewhere))


class HazardTrial(Trial):
    """A `Hazard`, whose gradient may be infinite or NaN, but never finite and wrong."""

    def plan(self, operators: Sequence[str]) -> list[str]:
        return [name for name in operators if name == "gradient"]

    def _checks(self, problem: Problem) -> Iterator[str]:
        f, selector, arguments = problem.f, self.subject.selector, problem.arguments()
        yield "result"
        self._judge(ad.gradient(f, selector, *arguments))
        yield "prepared"
        self._judge(ad.prepare(ad.gradient, f, selector, *arguments)(*arguments))

    def _judge(self, gradient: Any) -> None:
        found, right = fetch(gradient), self.scenario.gradient.astype(self.here.x.dtype)
        tolerance = Tolerance.of(self.here.epsilon, 1, is_exact=True)
        compare("gradient", np.where(np.isfinite(found), found, right), right, tolerance)


def uncompiled_note(reason: str | None, must_compile: bool) -> str:
    """What to say of a prepared operator that has this `info.reason`.

    It raises if the backend is at fault.
    """
    if reason is None or reason.endswith("has no compiler"):
        return ""
    if must_compile and "there is no C compiler" not in reason:
        raise Mismatch(f"ran uncompiled, because {reason}", "The prepared operator", "compiled", "uncompiled")
    return f"Prepared, it ran uncompiled: {reason}."


def _stale_buffer(result: Any) -> Any:
    """An `out` with each leaf where that of a right result lives, and already full of numbers as large."""

    def stale(leaf: Any) -> Any:
        place, values = place_of(leaf), fetch(leaf)
        filled = like(values, 7 + 2 * np.abs(values))
        return like(leaf, filled) if place is None or place == Place() else place.put(filled)

    return ad.tree.map(stale, result)


def _check_second_call(problem: Problem, first: Any) -> None:
    name, is_on_cpu = problem.operator.parts[-1], problem.subject.device == "cpu"
    before = map_leaves(lambda leaf: np.array(fetch(leaf)) if place_of(leaf) else leaf, first)
    again = replace(problem, operator=problem.operator.brief).solve()
    compare(f"the earlier {name}", first, before, EXACT)
    # A GPU may add in another order each time.
    rounding = problem.reference.epsilon * (4 if is_on_cpu else 200)
    compare(name, again, before, Tolerance(rounding, rounding, 0 if is_on_cpu else problem.right(name).error))


def _check_prepared(here: Problem, there: Problem) -> str:
    """Prepare at one point and call at both. Gives what is worth knowing of a pass."""
    prepared = here.prepare(here.subject.selector, there.arguments())
    arguments, moved = here.arguments(), there.arguments()
    first = prepared(*arguments)
    derivative = here.judge(first, arguments)

    # Second differences at a second point would double the cost of the references.
    there.judge(prepared(*moved), moved, up_to_order=1)
    try:
        here.judge(first, arguments)
    except Mismatch as error:
        raise Mismatch("was overwritten by a later call", error.path, error.expected, error.actual) from None

    out = None if here.subject.place.library == "jax" else _stale_buffer(derivative)
    for _ in range(2):
        again = here.judge(prepared(*arguments, out=out), arguments)
    if out is not None:
        require_holds(here.operator.parts[-1], again, out)
    return uncompiled_note(prepared.info.reason, here.reference.scenario.compiles)


def _check_sparse(here: Problem, there: Problem) -> None:
    name, selector = here.operator.name, ad.AutoSparse(here.subject.selector)
    prepared = here.prepare(selector, there.arguments())
    rows = here.reference.ys if name == "jacobian" else here.reference.xs
    for call in functools.partial(here.operator.function, here.f, selector), prepared:
        found = here.reference.blocks(call(*here.arguments())[-1].toarray(), rows)
        compare(name, found, here.right(name).values, here.tolerance(name), allows_numbers=True)
