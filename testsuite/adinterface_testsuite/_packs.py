"""The checks of the family `primitives`: one call for many cases, and a verdict on each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import adinterface as ad
from adinterface.extend import PRIMITIVES
from adinterface_testsuite._calls import inner_product
from adinterface_testsuite._checks import HazardTrial, Trial, describe_error, uncompiled_note
from adinterface_testsuite._comparison import require_unchanged
from adinterface_testsuite._directions import CaseReference, bent
from adinterface_testsuite._operators import Operator
from adinterface_testsuite._placement import Subject
from adinterface_testsuite._reference import blaming_the_scenario, narrowed
from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios.edges import Hazard
from adinterface_testsuite._scenarios.primitives import Pack
from adinterface_testsuite._table import Case

# The operators, each with the number of losses that it differentiates. An engine may batch a Jacobian's two.
_LOSSES = {"evaluate": 0, "gradient": 1, "pullback": 0, "pushforward": 0, "jacobian": 2, "hvp": 1}


def _losses(f: Callable[..., Any], is_bent: bool) -> Callable[..., Any]:
    """The inner products of a pack's smooth results with each list of weights, and all results as aux."""

    def losses(x: Any, fixed: Any, *weights: Any) -> Any:
        values = f(x, fixed)
        ys = [bent(y) for y in values[0]] if is_bent else values[0]
        totals = [sum(map(inner_product, ys, own)) for own in weights]
        return totals[0] if len(totals) == 1 else np.stack(totals), values

    return losses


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
        # The packs of many primitives are for the quick run, whose time these two operators would double.
        left_out = () if self.scenario.name in PRIMITIVES else ("jacobian", "hvp")
        known = [name for name in operators if name in _LOSSES and name not in left_out]
        return [name for name in known if any(self._suits(name, case) for case in self.scenario.cases)]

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

    def _outcome(self, operator: Operator) -> dict[str, Any]:
        references = [r for r in self._references if self._suits(operator.name, r.case)]
        self._note = ""
        problems = self._problems(operator, references, prepares=False)
        if operator.name == "pullback" and all(p["status"] != "fail" for p in problems):
            problems += self._problems(operator, references, prepares=True)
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

    def _call(self, operator: Operator, references: Sequence[CaseReference], prepares: bool) -> Any:
        """Apply an operator to some cases at once. Gives the pack's two lists, and a derivative."""
        pack = Pack.of(self.scenario.name, [reference.case for reference in references])
        f, (x, fixed) = pack.f, narrowed((pack.x, *pack.constants), self.dtype)
        dx = x[0].copy(), [reference.dx for reference in references]
        dys = [[x[0].copy(), *(r.dy[row] for r in references if r.is_smooth)] for row in range(2)]
        tangents = [dx if operator.tangent == "x" else dys[0]] if operator.tangent else []
        if weights := dys[: _LOSSES[operator.name]]:
            operator, f = operator.brief, _losses(f, is_bent=operator.order == 2)
        place, selector = self.subject.place, self.subject.selector
        originals = [x, *tangents, fixed, *weights]
        f, arguments = place.accepting(f), place.put(originals)
        if prepares:
            prepared = ad.prepare(operator.function, f, selector, *arguments, has_aux=True)
            result = prepared(*arguments)
            self._note = uncompiled_note(prepared.info.reason, True) or self._note
        else:
            result = operator.function(f, selector, *arguments, has_aux=True)
        require_unchanged("arguments", arguments, originals)
        parts = operator.name_parts(result, has_aux=True)
        return parts["aux"] if weights else (parts["value"], parts["aux"]), parts[operator.parts[-1]]

    def _problems(
        self, operator: Operator, references: Sequence[CaseReference], prepares: bool
    ) -> list[dict[str, Any]]:
        """The fields of a `Result` for each case that does not pass."""
        try:
            (smooth, others), derivative = self._call(operator, references, prepares)
        except (Exception, SystemExit) as error:
            # Halving finds the case that raised, and still checks all the others.
            middle = len(references) // 2
            halves = (references[:middle], references[middle:]) if middle else ()
            found = [problem for half in halves for problem in self._problems(operator, half, prepares)]
            check = "prepared" if prepares else "result" if operator.order else "kernel"
            if found or not middle:
                return found or [_blame(references[0].case, check, error)]
            return [{"check": check, "primitive": "", **describe_error(error)}]
        problems, j = [], 0  # The place of a case among the smooth results, after the anchor.
        for i, reference in enumerate(references):
            j += reference.is_smooth
            check = "kernel"
            try:
                reference.require_value(smooth[j] if reference.is_smooth else others[i - j])
                check = "result"
                if reference.is_smooth and operator.order:
                    own = derivative[j] if operator.name == "pushforward" else derivative[1][i]
                    reference.require_derivative(operator.name, own)
            except Exception as error:
                problems.append(_blame(reference.case, "prepared" if prepares else check, error))
        return problems


def trial_of(subject: Subject, scenario: Scenario, dtype: str) -> Trial:
    kind = PackTrial if isinstance(scenario, Pack) else HazardTrial if isinstance(scenario, Hazard) else Trial
    return kind(subject, scenario, dtype)
