"""A family of scenarios, and the random points that they are written with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface_testsuite._scenario import Scenario, generator_for


class Family:
    """Decorates a function that fills it: `add(name, f, x, *constants, **options)`.

    The family is named after the function. Any module of this package may hold some, and needs no entry
    elsewhere.
    """

    def __init__(self, fill: Callable[[Family], None]) -> None:
        self.name, self._fill = fill.__name__.strip("_").replace("_", "-"), fill

    def build(self) -> list[Scenario]:
        self._scenarios: list[Scenario] = []
        self.rng = generator_for(self.name)
        self._fill(self)
        return self._scenarios

    def __call__(self, name: str, f: Callable[..., Any], x: Any, *constants: Any, **options: Any) -> None:
        self.scenario(Scenario(name, f, x, constants, family=self.name, **{"compiles": True, **options}))

    def scenario(self, scenario: Scenario) -> None:
        self._scenarios.append(scenario)

    def normal(self, *shape: int) -> Any:
        return np.asarray(self.rng.standard_normal(shape))

    def positive(self, *shape: int) -> Any:
        """Between 0.2 and 0.8, which is inside the domain of most functions."""
        return np.asarray(self.rng.uniform(0.2, 0.8, shape))

    def normal_complex(self, *shape: int) -> Any:
        return np.asarray(self.normal(*shape) + 1j * self.normal(*shape))

    def definite(self, *shape: int) -> Any:
        """Symmetric, well-conditioned matrices, with distinct positive eigenvalues."""
        noise = 0.15 * self.normal(*shape, shape[-1])
        return noise + noise.mT + np.diag(np.arange(2.0, 2 + shape[-1]))
