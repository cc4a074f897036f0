"""The built-in scenarios. The first two of each family make the quick run, so they test the most."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios.family import Family

# The order of the report. The other modules follow by name.
_FIRST = "arrays", "structures", "conventions", "algebra", "networks", "models"


@functools.cache
def _built_in() -> tuple[Scenario, ...]:
    names = dict.fromkeys([*_FIRST, *sorted(module.name for module in pkgutil.iter_modules(__path__))])
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    families = [value for module in modules for value in vars(module).values() if isinstance(value, Family)]
    return tuple(scenario for family in dict.fromkeys(families) for scenario in family.build())


def scenarios() -> list[Scenario]:
    """The built-in scenarios.

    >>> from adinterface_testsuite import scenarios
    >>> [scenario.id for scenario in scenarios() if scenario.family == "ties"][0]
    'ties/total'
    """
    return list(_built_in())
