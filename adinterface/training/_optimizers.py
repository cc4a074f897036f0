"""The optimisers: their settings, and their arithmetic on one real array."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from adinterface._libraries import Array


def _require_in_range(name: str, value: Any, below: float = math.inf) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a finite number, at least 0{limit}, not {value!r}.")


@dataclass(frozen=True)
class Optimizer:
    """An update rule. Its numbers reach the arithmetic as coefficients, so compiled code fixes none."""

    lr: float | Callable[[int], float]

    def __post_init__(self) -> None:
        if not callable(self.lr):
            _require_in_range("lr", self.lr)
        if self._bound is not None:
            _require_in_range("clip_norm", self._bound)

    @property
    def _bound(self) -> float | None:
        """`clip_norm`, which each subclass declares, so that it comes after that one's own settings."""
        return getattr(self, "clip_norm", None)

    def _decays(self, paths: Mapping[str, Sequence[str]]) -> dict[str, float]:
        """The weight decay of each array, if that depends on the paths at which it stands."""
        return {}

    def _rate(self, step: int) -> float:
        if not callable(self.lr):
            return self.lr
        rate: Any = self.lr(step)
        rate = float(rate) if getattr(rate, "shape", None) == () else rate
        _require_in_range(f"The learning rate at step {step}", rate)
        return float(rate)

    @property
    def _moments(self) -> int:
        """How many arrays it keeps for each parameter."""
        raise NotImplementedError

    def _coefficients(self, rate: float, count: int, decay: float | None) -> list[float]:
        """What `_apply` needs for a parameter's update number `count`, from 1. `decay` is its own, if any."""
        raise NotImplementedError

    @staticmethod
    def _apply(coefficients: Sequence[Array], weight: Array, gradient: Array, *moments: Array) -> list[Array]:
        """The new weight, then the new moments."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with momentum as in `torch.optim.SGD`. `lr` is a number, or a function of the step.

    >>> from adinterface.training import SGD, setup, update
    >>> w = np.array([1.0, 2.0])
    >>> update(setup(SGD(0.5), w), w, np.array([1.0, -1.0]))[1]
    array([0.5, 2.5])
    """

    _: KW_ONLY
    momentum: float = 0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_in_range("momentum", self.momentum)

    @property
    def _moments(self) -> int:
        return 1 if self.momentum else 0

    def _coefficients(self, rate: float, count: int, decay: float | None) -> list[float]:
        return [rate, self.momentum]

    @staticmethod
    def _apply(coefficients: Sequence[Array], weight: Array, gradient: Array, *moments: Array) -> list[Array]:
        rate, momentum = coefficients
        if not moments:
            return [weight - rate * gradient]
        velocity = momentum * moments[0] + gradient
        return [weight - rate * velocity, velocity]


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, as in `torch.optim.Adam`. `lr` is a number, or a function of the step.

    >>> from adinterface.training import Adam, setup, update
    >>> w = np.array([1.0, 2.0])
    >>> update(setup(Adam(0.1), w), w, np.array([30.0, -5.0]))[1]
    array([0.9, 2.1])
    """

    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ValueError(f"betas must be a pair of numbers, not {self.betas!r}.")
        object.__setattr__(self, "betas", tuple(self.betas))
        for beta in self.betas:
            _require_in_range("Each of betas", beta, below=1)
        _require_in_range("eps", self.eps)

    @property
    def _moments(self) -> int:
        return 2

    def _coefficients(self, rate: float, count: int, decay: float | None) -> list[float]:
        first, second = self.betas
        corrected = rate / (1 - first**count), 1 / math.sqrt(1 - second**count)
        return [*corrected, first, 1 - first, second, 1 - second, self.eps]

    @staticmethod
    def _apply(coefficients: Sequence[Array], weight: Array, gradient: Array, *moments: Array) -> list[Array]:
        rate, correction, first, first_rest, second, second_rest, eps = coefficients
        mean = first * moments[0] + first_rest * gradient
        square = second * moments[1] + second_rest * gradient * gradient
        return [weight - rate * mean / (np.sqrt(square) * correction + eps), mean, square]


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, as in `torch.optim.AdamW`. The decay may be a function of the path.

    >>> from adinterface.training import AdamW, setup, update
    >>> w = np.array([1.0, 2.0])
    >>> update(setup(AdamW(0.1, weight_decay=0.5), w), w, np.zeros(2))[1]
    array([0.95, 1.9 ])
    """

    _: KW_ONLY
    weight_decay: float | Callable[[str], float] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.weight_decay):
            _require_in_range("weight_decay", self.weight_decay)

    def _decays(self, paths: Mapping[str, Sequence[str]]) -> dict[str, float]:
        if not callable(function := self.weight_decay):
            return {}

        def decay(path: str) -> float:
            found = function(path)
            if isinstance(found, bool | np.bool_):
                raise ValueError(
                    f"weight_decay({path!r}) must be the decay itself, such as 0.01, not {found}."
                )
            _require_in_range(f"weight_decay({path!r})", found)
            return float(found)

        return {path: min(map(decay, places)) for path, places in paths.items()}

    def _coefficients(self, rate: float, count: int, decay: float | None) -> list[float]:
        if not callable(self.weight_decay):
            decay = self.weight_decay
        return [1 - rate * (decay or 0), *super()._coefficients(rate, count, decay)]

    @staticmethod
    def _apply(coefficients: Sequence[Array], weight: Array, gradient: Array, *moments: Array) -> list[Array]:
        return Adam._apply(coefficients[1:], coefficients[0] * weight, gradient, *moments)
