"""The checks of the family `primitives`: one call for many cases, and a verdict on each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import adinterface as ad
from adinterface.extend import PRIMITIVES
from adinterface_testsuite._calls import inner_product
from adinterface_testsuite._checks import Trial, describe_error, uncompiled_note
from adinterface_testsuite._comparison import require_unchanged
from adinterface_testsuite._directions import CaseReference, bent
from adinterface_testsuite._hazards import HazardTrial
from adinterface_testsuite._operators import Operator
from adinterface_testsuite._placement import Place, Subject
from adinterface_testsuite._reference import blaming_the_scenario, narrowed
from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios.edges import Hazard
from adinterface_testsuite._scenarios.primitives import Pack
from adinterface_testsuite._table import Case

_OPERATORS = "evaluate", "gradient", "pullback", "pushforward", "jacobian", "hvp"


class _Outcome(NamedTuple):
    """What one call gave: the pack's two lists of results, and for each case a check of its derivative."""

    values: tuple[Sequence[Any], Sequence[Any]]
    judge: Callable[[CaseReference, int, int], None] | None = None


class _Call:
    """Some cases as one function, with a method for each operator.

    A judge takes a case's reference, its place in `x`, and its place among the smooth results.
    """

    def __init__(self, trial: PackTrial, references: Sequence[CaseReference], prepares: bool) -> None:
        self.references, self._prepares = references, prepares
        self._subject, self.note = trial.subject, ""
        pack = Pack.of(trial.scenario.name, [reference.case for reference in references])
        self._f, (self._x, self._fixed) = pack.f, narrowed((pack.x, *pack.constants), trial.dtype)

    def _dy(self, which: int = 0) -> list[Any]:
        return [self._x[0].copy(), *(r.dy[which] for r in self.references if r.is_smooth)]

    def _dx(self) -> Any:
        return self._x[0].copy(), [reference.dx for reference in self.references]

    def _apply(self, operator: Callable[..., Any], f: Callable[..., Any], *rest: Any) -> Any:
        place, selector = self._subject.place, self._subject.selector
        f, originals = f if place == Place() else ad.portable(f), [self._x, *rest]
        arguments = place.put(originals)
        if self._prepares:
            prepared = ad.prepare(operator, f, selector, *arguments, has_aux=True)
            result, self.note = prepared(*arguments), uncompiled_note(prepared.info.reason, True)
        else:
            result = operator(f, selector, *arguments, has_aux=True)
        require_unchanged("arguments", arguments, originals)
        return result

    def _loss(self, term: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def loss(x: Any, fixed: Any, *weights: Any) -> Any:
            values = self._f(x, fixed)
            totals = [sum(map(term, values[0], own)) for own in weights]
            return totals[0] if len(totals) == 1 else np.stack(totals), values

        return loss

    def evaluate(self) -> _Outcome:
        return _Outcome(self._apply(ad.evaluate, self._f, self._fixed))

    def gradient(self) -> _Outcome:
        (_, dx), values = self._apply(ad.gradient, self._loss(inner_product), self._fixed, self._dy())
        return _Outcome(values, lambda r, i, _: r.require_pullback("gradient", dx[i]))

    def pullback(self) -> _Outcome:
        values, (_, dx) = self._apply(ad.value_and_pullback, self._f, self._dy(), self._fixed)
        return _Outcome(values, lambda r, i, _: r.require_pullback("pullback", dx[i]))

    def pushforward(self) -> _Outcome:
        values, dy = self._apply(ad.value_and_pushforward, self._f, self._dx(), self._fixed)
        return _Outcome(values, lambda r, _, j: r.require_pushforward(dy[j]))

    def jacobian(self) -> _Outcome:
        """Two gradients at once, which an engine may batch."""
        loss = self._loss(inner_product)
        (_, blocks), values = self._apply(ad.jacobian, loss, self._fixed, self._dy(0), self._dy(1))

        def judge(reference: CaseReference, i: int, _: int) -> None:
            for row in range(2):
                reference.require_pullback("jacobian", [block[row, ...] for block in blocks[i]], row)

        return _Outcome(values, judge)

    def hvp(self) -> _Outcome:
        loss = self._loss(lambda y, weights: inner_product(bent(y), weights))
        (_, product), values = self._apply(ad.hvp, loss, self._dx(), self._fixed, self._dy())
        return _Outcome(values, lambda r, i, _: r.require_hvp(product[i]))


def _blame(case: Case, check: str, error: BaseException) -> dict[str, Any]:
    fields = {"check": check, "primitive": case.primitive, **describe_error(error)}
    if fields["status"] == "fail":
        fields["message"] = f"In {case}: {fields['message']}"
    return fields


class PackTrial(Trial):
    """A pack on one backend, in one dtype."""

    scenario: Pack

    @functools.cached_property
    def _references(self) -> list[CaseReference]:
        with blaming_the_scenario():
            return [CaseReference(case, self.dtype, self.subject.is_exact) for case in self.scenario.cases]

    def plan(self, operators: Sequence[str]) -> list[str]:
        # The packs of many primitives are for the quick run, whose time the last two operators would double.
        known = _OPERATORS if self.scenario.name in PRIMITIVES else _OPERATORS[:-2]
        return [
            name
            for name in operators
            if name in known and any(self._suits(name, case) for case in self.scenario.cases)
        ]

    def _suits(self, operator: str, case: Case) -> bool:
        if operator == "evaluate":
            return True
        if not PRIMITIVES[case.primitive].differentiable:
            # Differences cannot know that a derivative is zero by decree. The pullback also compiles kernels.
            return self.subject.is_exact and (
                operator == "pullback" or (operator == "pushforward" and bool(case.varied))
            )
        if operator in ("pullback", "pushforward"):
            # Without reverse mode, a pullback takes a pass for each element.
            return operator == "pushforward" or self.subject.pulls or not case.is_large
        return bool(case.varied) and not case.is_large

    def _check(self, operator: Operator) -> dict[str, Any]:
        references = [r for r in self._references if self._suits(operator.name, r.case)]
        self._note = ""
        problems = self._problems(operator.name, references, prepares=False)
        if operator.name == "pullback" and all(p["status"] != "fail" for p in problems):
            problems += self._problems(operator.name, references, prepares=True)
        if not problems:
            return {"status": "pass", "message": self._note}
        first = min(problems, key=lambda p: (p["status"] != "fail", p["check"] != "kernel"))
        alike = [
            p["primitive"]
            for p in problems
            if p["status"] == first["status"] and p is not first and p["primitive"]
        ]
        if alike:
            first["message"] += (
                f"\nSo it is in {len(alike)} more cases, of {', '.join(dict.fromkeys(alike))}."
            )
        return first

    def _problems(
        self, operator: str, references: Sequence[CaseReference], prepares: bool
    ) -> list[dict[str, Any]]:
        """The fields of a `Result` for each case that does not pass."""
        call = _Call(self, references, prepares)
        try:
            outcome: _Outcome = getattr(call, operator)()
        except (Exception, SystemExit) as error:
            # Halving finds the case that raised, and still checks all the others.
            middle = len(references) // 2
            halves = (references[:middle], references[middle:]) if middle else ()
            found = [problem for half in halves for problem in self._problems(operator, half, prepares)]
            check = "prepared" if prepares else "kernel" if operator == "evaluate" else "result"
            if found or not middle:
                return found or [_blame(references[0].case, check, error)]
            return [{"check": check, "primitive": "", **describe_error(error)}]
        self._note = self._note or call.note
        problems, (smooth, others), j = [], outcome.values, 0
        for i, reference in enumerate(references):
            j += reference.is_smooth
            check = "kernel"
            try:
                reference.require_value(smooth[j] if reference.is_smooth else others[i - j])
                check = "result"
                if reference.is_smooth and outcome.judge is not None:
                    outcome.judge(reference, i, j)
            except Exception as error:
                problems.append(_blame(reference.case, "prepared" if prepares else check, error))
        return problems


def trial_of(subject: Subject, label: str, scenario: Scenario, dtype: str) -> Trial:
    kind = PackTrial if isinstance(scenario, Pack) else HazardTrial if isinstance(scenario, Hazard) else Trial
    return kind(subject, label, scenario, dtype)
