"""The checks that each operator must pass on a scenario."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import adinterface as ad
from adinterface._call import masking
from adinterface_testsuite import _comparison
from adinterface_testsuite._calls import Problem
from adinterface_testsuite._comparison import Mismatch, Tolerance
from adinterface_testsuite._coordinates import like, map_leaves, untied
from adinterface_testsuite._differences import BadScenario
from adinterface_testsuite._operators import OPERATORS, PARTS, Operator
from adinterface_testsuite._placement import Place, Subject, fetch, place_of
from adinterface_testsuite._reference import Reference, blaming_the_scenario
from adinterface_testsuite._results import Result
from adinterface_testsuite._scenario import Scenario

DTYPES = "float64", "float32"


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


class Trial:
    """One scenario on one backend, in one dtype."""

    def __init__(self, subject: Subject, label: str, scenario: Scenario, dtype: str) -> None:
        self.subject, self.scenario, self.dtype = subject, scenario, dtype
        self._result = functools.partial(
            Result,
            backend=label,
            scenario=scenario.name,
            family=scenario.family,
            device=subject.device,
            dtype=dtype,
        )

    def _reference(self, *, is_other: bool) -> Reference:
        with blaming_the_scenario():
            reference = Reference(self.scenario, self.dtype, is_other=is_other)
            if self.subject.place.library != "jax" or not reference.has_ties:
                return reference
            # JAX's arrays are values, so the formulas for tied ones do not hold.
            free = dataclasses.replace(
                self.scenario,
                x=untied(self.scenario.x),
                gradient=None,
                jacobian=None,
                hessian=None,
                other=None,
            )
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

    def run(self, name: str) -> Result:
        operator, start = OPERATORS[name], time.perf_counter()
        if operator.order and not (self.scenario.smooth or self.subject.is_exact):
            return self._result(operator=name, status="skip", message="Conventions do not bind differences.")
        with quietly():
            with masking.watching() as seen:
                fields = self._check(operator)
            # An operator mends a NaN by a second run on its own rules, which would hide a backend's fault.
            if seen.needed and not self._leaves_out_a_nan(operator):
                with masking.decided(False):
                    fields = self._check(operator)
        return self._result(operator=name, seconds=round(time.perf_counter() - start, 4), **fields)

    def _leaves_out_a_nan(self, operator: Operator) -> bool:
        """Whether right rules give a NaN too, from an element that takes no part."""
        native = type(self)(Subject.of(ad.AutoNumPy(), "cpu"), "numpy", self.scenario, self.dtype)
        with masking.watching() as seen:
            # A backend may build any operator from pullbacks.
            return any(native._check(each) and seen.needed for each in (OPERATORS["pullback"], operator))

    def _check(self, operator: Operator) -> dict[str, Any]:
        """The fields of a `Result` that say how it went."""
        fields: dict[str, Any] = {"status": "pass"}
        try:
            checks = _Checks(self, operator)
            for fields["check"], check in checks.in_order():
                check()
            fields.update(check="", message=checks.note)
        except (Exception, SystemExit) as error:
            fields.update(describe_error(error))
        return fields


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


class _Checks:
    """Each check raises if it does not pass. Later ones compare with the result of the first."""

    def __init__(self, trial: Trial, operator: Operator) -> None:
        self.trial, self.operator = trial, operator
        self.selector, self.place = trial.subject.selector, trial.subject.place
        self.problem = Problem(operator, trial.here, trial.subject.is_exact)
        self.highest = operator.parts[-1]
        self.note = ""

    def in_order(self) -> Iterator[tuple[str, Callable[[], None]]]:
        yield "result", self.result
        yield "second call", self.second_call
        yield "aux", self.aux
        if self.place.library != "jax":
            yield "out", self.out
        own = self.trial.subject.own_place
        if own is not None and not (own.library == "jax" and self.trial.here.has_ties):
            yield "own arrays", functools.partial(self._call, own)
        if self.operator.prepares:
            yield "prepared", self.prepared
        if self.trial.scenario.family == "sparse" and self.highest in ("jacobian", "hessian"):
            yield "sparse", self.sparse

    def _call(self, place: Place, has_aux: bool = False, out: Any = None) -> Any:
        operator, problem = self.operator, self.problem
        arguments = problem.arguments(place)
        result = operator.full(
            problem.function(place, has_aux), self.selector, *arguments, has_aux=has_aux, out=out
        )
        parts = operator.name_parts(result, has_aux)
        problem.judge(parts, arguments, place)
        return parts

    def result(self) -> None:
        self.first = self._call(self.place)

    def second_call(self) -> None:
        problem, highest = self.problem, self.highest
        before = map_leaves(
            lambda leaf: np.array(fetch(leaf)) if place_of(leaf) else leaf, self.first[highest]
        )
        if self.operator.brief is None:
            again = self._call(self.place)[highest]
        else:
            arguments = problem.arguments(self.place)
            again = self.operator.brief(problem.function(self.place, False), self.selector, *arguments)
            problem.judge({highest: again}, arguments, self.place)
        _comparison.compare(f"the earlier {highest}", self.first[highest], before, _comparison.EXACT)
        # A GPU may add in another order each time.
        rounding = self.trial.here.epsilon * (4 if self.place.device == "cpu" else 200)
        tolerance = Tolerance(rounding, rounding, problem.right(highest).error * (self.place.device != "cpu"))
        _comparison.compare(highest, again, before, tolerance)

    def aux(self) -> None:
        self._call(self.place, has_aux=True)

    def out(self) -> None:
        out = _stale_buffer(self.first[self.highest])
        _comparison.require_holds(self.highest, self._call(self.place, out=out)[self.highest], out)

    def sparse(self) -> None:
        operator, place, here = self.operator, self.place, self.problem
        there = Problem(operator, self.trial.elsewhere, self.trial.subject.is_exact)
        f, selector = here.function(place, False), ad.AutoSparse(self.selector)
        prepared = ad.prepare(operator.full, f, selector, *there.arguments(place))
        rows = here.reference.ys if self.highest == "jacobian" else here.reference.xs
        for call in functools.partial(operator.full, f, selector), prepared:
            matrix = call(*here.arguments(place))[-1]
            found, right = here.reference.blocks(matrix.toarray(), rows), here.right(self.highest).values
            _comparison.compare(self.highest, found, right, here.tolerance(self.highest), allows_numbers=True)

    def prepared(self) -> None:
        operator, place, here = self.operator, self.place, self.problem
        there = Problem(operator, self.trial.elsewhere, self.trial.subject.is_exact)
        # Preparation is the costly step, so one serves all its checks. The commonest use goes without aux.
        has_aux = operator.name != "gradient" or self.trial.scenario.has_aux
        f = here.function(place, has_aux)
        prepared = ad.prepare(operator.full, f, self.selector, *there.arguments(place), has_aux=has_aux)

        arguments = here.arguments(place)
        first = operator.name_parts(prepared(*arguments), has_aux)
        here.judge(first, arguments, place)

        moved = there.arguments(place)
        second = operator.name_parts(prepared(*moved), has_aux)
        # Second differences at a second point would double the cost of the references.
        there.judge({k: v for k, v in second.items() if k == "aux" or PARTS[k].order < 2}, moved, place)
        try:
            here.judge(first, arguments, place)
        except Mismatch as error:
            raise Mismatch(
                "was overwritten by a later call", error.path, error.expected, error.actual
            ) from None

        out = None if place.library == "jax" else _stale_buffer(first[self.highest])
        for _ in range(2):
            again = operator.name_parts(prepared(*arguments, out=out), has_aux)
            here.judge(again, arguments, place)
        if out is not None:
            _comparison.require_holds(self.highest, again[self.highest], out)
        self.note = uncompiled_note(
            prepared.info.reason, self.trial.scenario.compiles and operator.name != "vjp"
        )
