"""The check of a gradient that may be infinite or NaN, but never finite and wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite._checks import Trial, describe_error
from adinterface_testsuite._comparison import Tolerance, compare
from adinterface_testsuite._operators import Operator
from adinterface_testsuite._placement import Place, fetch


class HazardTrial(Trial):
    """A `Hazard` on one backend, in one dtype."""

    def plan(self, operators: Sequence[str]) -> list[str]:
        return [name for name in operators if name == "gradient"]

    def _check(self, operator: Operator) -> dict[str, Any]:
        place, selector, check = self.subject.place, self.subject.selector, "result"
        try:
            here = self.here
            f = here.f if place == Place() else ad.portable(here.f)
            arguments = place.put([here.x, *here.constants])
            self._judge(ad.gradient(f, selector, *arguments))
            check = "prepared"
            self._judge(ad.prepare(ad.gradient, f, selector, *arguments)(*arguments))
        except (Exception, SystemExit) as error:
            return {"check": check, **describe_error(error)}
        return {"status": "pass"}

    def _judge(self, gradient: Any) -> None:
        found, right = fetch(gradient), self.scenario.gradient.astype(self.here.x.dtype)
        tolerance = Tolerance.of(self.here.epsilon, 1, is_exact=True)
        compare("gradient", np.where(np.isfinite(found), found, right), right, tolerance)
