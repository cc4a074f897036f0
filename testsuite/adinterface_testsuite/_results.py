"""The outcome of one operator on one scenario."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from adinterface_testsuite._scenario import Scenario

Status: TypeAlias = Literal["pass", "fail", "crash", "timeout", "unsupported", "skip"]

FAILURES = "fail", "crash", "timeout"


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of all checks of one operator on one scenario. It is one entry of the JSON report.

    Attributes:
        status: "pass", "fail", "crash", "timeout", "unsupported" or "skip".
        check: The check that did not pass, such as "prepared".
        message: What happened. For a pass, anything worth knowing.
        path: The leaf at fault, with its `expected` and `actual` value as text.
        command: The command line that repeats it alone, where there is one.
        primitive: In the family `primitives`, the one whose case did not pass.

    >>> from adinterface_testsuite import Scenario, check
    >>> wrong = Scenario("square", np.square, 3.0, gradient=5.0)
    >>> (result,) = check("numpy", [wrong], operators="gradient")
    >>> result.status, result.path, result.expected, result.actual
    ('fail', 'gradient', '5.0', '6.0')
    """

    backend: str
    scenario: str
    family: str
    operator: str
    device: str
    dtype: str
    status: Status
    check: str = ""
    message: str = ""
    path: str = ""
    expected: str = ""
    actual: str = ""
    command: str = ""
    seconds: float = 0.0
    primitive: str = ""

    @property
    def failed(self) -> bool:
        """Whether the status is "fail", "crash" or "timeout"."""
        return self.status in FAILURES

    def __str__(self) -> str:
        where = (
            f"{self.backend}: {self.family}/{self.scenario}, {self.operator}, {self.dtype} on {self.device}"
        )
        details = {
            "check": self.check,
            "expected": self.expected,
            "actual": self.actual,
            "repeat": self.command,
        }
        lines = [*self.message.splitlines(), *(f"{name}: {text}" for name, text in details.items() if text)]
        return "\n  ".join([f"{self.status.upper()} {where}", *lines])


class Job(NamedTuple):
    backend: str
    scenario: Scenario
    dtype: str

    def entry(self, device: str, operator: str, outcome: dict[str, Any]) -> dict[str, Any]:
        """An entry of a report: what was run, and then how it went."""
        names = {"backend": self.backend, "scenario": self.scenario.name, "family": self.scenario.family}
        return {**names, "device": device, "dtype": self.dtype, "operator": operator, **outcome}


def tally(results: Iterable[Result]) -> str:
    """Counts by status, such as "12 pass, 1 fail"."""
    counts = collections.Counter(result.status for result in results)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status]) or "none"
