"""Grouping failures by their likely cause, so that one bad kernel is reported once."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import adinterface as ad
from adinterface.extend import Kernel, Primitive, Selector
from adinterface_testsuite._checks import quietly
from adinterface_testsuite._results import Result
from adinterface_testsuite._scenario import Scenario, grouped_by

_MOST_NAMES = 4


class Group(NamedTuple):
    """Failures with one likely cause. The first says the most about it."""

    cause: str
    results: list[Result]

    def __str__(self) -> str:
        first, *rest = self.results
        if not rest:
            return str(first)
        names = list(dict.fromkeys(f"{result.family}/{result.scenario}" for result in rest))
        others = f" and {len(names) - _MOST_NAMES} other scenarios" if len(names) > _MOST_NAMES else ""
        return (
            f"{first}\n  and {len(rest)} more that {self.cause}, in {', '.join(names[:_MOST_NAMES])}{others}"
        )


def reached_by(scenario: Scenario) -> set[str]:
    """The primitives in a scenario's value and pullback, on the native engine."""
    names: set[str] = set()
    engine: Any = ad.AutoNumPy().load()

    class Noting(engine):  # type: ignore[misc]
        runs_rules_directly = False

        def kernel(self, primitive: Primitive) -> Kernel | None:
            names.add(primitive.name)
            kernel: Kernel | None = super().kernel(primitive)
            return kernel

    @dataclasses.dataclass(frozen=True)
    class Chosen(Selector):
        def load(self) -> Any:
            return Noting

    # A scenario may itself be at fault. What it reached until then still counts.
    with quietly(), contextlib.suppress(Exception):
        value, pull = ad.vjp(scenario.f, Chosen(), scenario.x, *scenario.constants, has_aux=scenario.has_aux)
        pull(value[0] if scenario.has_aux else value)
    return names


def _by_primitive(failures: list[Result], scenarios: dict[str, Scenario]) -> list[Group]:
    """Blame the suspect that explains the most failures, again and again."""
    if not any(result.primitive for result in failures):
        return []
    reached = functools.cache(lambda name: reached_by(scenarios[name]))
    uses = {r: {r.primitive, *reached(f"{r.family}/{r.scenario}")} for r in failures if r.status == "fail"}
    for result, used in uses.items():
        if result.operator in ("gradient", "jacobian", "hvp", "hessian"):
            used |= {"sum", "multiply"}  # The suite's own losses.
    groups = []
    while suspects := dict.fromkeys(result.primitive for result in uses if result.primitive):
        members = {name: [result for result in uses if name in uses[result]] for name in suspects}
        # A sound primitive that many failures happen to use is not to blame for them.
        credible = {r.primitive for r in uses if r.operator in ("evaluate", "pullback", "pushforward")}
        name = max(suspects, key=lambda name: (name in credible, len(members[name])))
        members[name].sort(key=lambda result: (result.primitive != name, result.check != "kernel"))
        groups.append(Group(f"use {name}", members[name]))
        for result in members[name]:
            del uses[result]
    return groups


def _symptom(result: Result) -> tuple[str, ...]:
    """How it failed, without what differs between scenarios: the leaf and the numbers."""
    message = result.message.removeprefix(result.path).partition("\n")[0]
    return result.status, result.check, re.sub(r" \(.*\)|\d+", "", message)


def grouped(results: Sequence[Result], scenarios: Iterable[Scenario]) -> list[Group]:
    """The failures by the faulty primitive that they use, and else by their symptom."""
    by_id, groups = {scenario.id: scenario for scenario in scenarios}, []
    for own in grouped_by(results, lambda result: result.backend).values():
        failures = [result for result in own if result.failed]
        found = _by_primitive(failures, by_id)
        explained = {result for group in found for result in group.results}
        alike = grouped_by([result for result in failures if result not in explained], _symptom)
        groups += found + [Group("fail in the same way", members) for members in alike.values()]
    return groups
