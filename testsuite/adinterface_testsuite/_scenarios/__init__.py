"""The built-in scenarios. The first two of each family make the quick run, so they test the most."""

from __future__ import annotations

import functools

from adinterface_testsuite._scenario import Scenario


@functools.cache
def _built_in() -> tuple[Scenario, ...]:
    from adinterface_testsuite._scenarios import algebra, arrays, conventions, models, networks, structures

    modules = arrays, structures, conventions, algebra, networks, models
    return tuple(scenario for module in modules for family in module.FAMILIES for scenario in family.build())


def scenarios() -> list[Scenario]:
    """The built-in scenarios.

    >>> from adinterface_testsuite import scenarios
    >>> [scenario.id for scenario in scenarios() if scenario.family == "ties"][0]
    'ties/total'
    """
    return list(_built_in())
