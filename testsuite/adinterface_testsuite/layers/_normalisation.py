"""Normalisation layers. All but `LayerNorm` take inputs of shape `(batch, channels, *space)`."""

from __future__ import annotations

import math
from dataclasses import InitVar, dataclass, field

import numpy as np

import adinterface as ad
from adinterface_testsuite.layers._layer import STATIC, Array, Biased, Size, along_channels


class _Normalisation(Biased):
    eps: float

    def __post_init__(self, shape: tuple[int, ...], affine: bool, bias: bool = True) -> None:
        if not self.eps >= 0:
            raise ValueError(f"eps must not be negative, but it is {self.eps!r}.")
        self.shape, self.eps, self.affine = shape, float(self.eps), affine
        super().__post_init__(affine and bias)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.weight = np.ones(self.shape, self.dtype) if self.affine else None
        self.bias = np.zeros(self.shape, self.dtype) if self.has_bias else None

    def _standardised(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """`x` with mean 0 and variance 1 over `axes`, and the mean and variance that it had."""
        if x.dtype.itemsize == 2 and x.dtype.kind not in "iu":  # A square soon overflows half precision.
            y, mean, variance = self._standardised(x.astype(np.float32), axes)
            return y.astype(x.dtype), mean, variance
        mean = np.mean(x, axis=axes, keepdims=True)
        centred = x - mean
        variance = np.mean(centred * centred, axis=axes, keepdims=True)
        return centred / np.sqrt(variance + self.eps), mean, variance

    def _by_channel(self, y: Array) -> Array:
        scaled = y if self.weight is None else y * along_channels(self.weight, y.ndim)
        return self._finish(scaled, along_channels(self.bias, y.ndim))


@dataclass(eq=False, repr=False)
class _Tracking(_Normalisation):
    """A normalisation that may keep running statistics of each channel."""

    num_features: InitVar[int]
    eps: float = field(default=1e-5, metadata=STATIC)
    momentum: float = field(default=0.1, metadata=STATIC)
    affine: bool = True
    track_running_stats: bool = True
    running_mean: Array = field(init=False, metadata=STATIC)
    running_var: Array = field(init=False, metadata=STATIC)

    def __post_init__(self, num_features: int) -> None:
        self._require_sizes(num_features=num_features)
        if self.momentum is None or not 0 <= self.momentum <= 1:
            raise ValueError(f"momentum must be between 0 and 1, not {self.momentum!r}.")
        self.momentum = float(self.momentum)
        super().__post_init__((num_features,), self.affine)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        super().reset_parameters(rng)
        self.running_mean = np.zeros(self.shape, self.dtype) if self.track_running_stats else None
        self.running_var = np.ones(self.shape, self.dtype) if self.track_running_stats else None

    def _moved(self, running: Array, seen: Array) -> Array:
        seen = np.mean(ad.stop_gradient(seen), axis=0).reshape(self.shape)
        return ((1 - self.momentum) * running + self.momentum * seen).astype(running.dtype)

    def _normalise(self, x: Array, axes: tuple[int, ...], remedy: str) -> Array:
        self._require_axis(x, 1, self.shape[0])
        if self.track_running_stats and not self.training:
            mean, deviation = self.running_mean, np.sqrt(self.running_var + self.eps)
            return self._by_channel((x - along_channels(mean, x.ndim)) / along_channels(deviation, x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if count < 2:
            raise ValueError(
                f"{type(self).__name__} needs more than one value a channel to measure a variance "
                f"in training mode, but its input has the shape {x.shape}.\n{remedy}"
            )
        y, mean, variance = self._standardised(x, axes)
        if self.track_running_stats:
            self.running_mean = self._moved(self.running_mean, mean)
            self.running_var = self._moved(self.running_var, variance * (count / (count - 1)))
        return self._by_channel(y)


class BatchNorm(_Tracking):
    """Normalise each channel over the batch and space. In test mode, use the running statistics instead.

    >>> from adinterface_testsuite.layers import BatchNorm
    >>> y, layer = BatchNorm(1).step(np.array([[1.0], [3.0]]))
    >>> y.round(3).ravel(), layer.running_mean
    (array([-1.,  1.]), array([0.2], dtype=float32))
    """

    def forward(self, x: Array) -> Array:
        return self._normalise(x, (0, *range(2, x.ndim)), "Pass a larger batch, or call model.eval() first.")


@dataclass(eq=False, repr=False)
class InstanceNorm(_Tracking):
    """Normalise each channel of each example over space.

    >>> from adinterface_testsuite.layers import InstanceNorm
    >>> InstanceNorm(1)(np.array([[[1.0, 3.0]]])).round(3)
    array([[[-1.,  1.]]])
    """

    affine: bool = False
    track_running_stats: bool = False

    def forward(self, x: Array) -> Array:
        return self._normalise(x, tuple(range(2, x.ndim)), "Give it axes of space, or use LayerNorm.")


@dataclass(eq=False, repr=False)
class GroupNorm(_Normalisation):
    """Normalise each group of channels of each example.

    >>> from adinterface_testsuite.layers import GroupNorm
    >>> GroupNorm(2, 4)(np.array([[1.0, 3.0, 9.0, 5.0]])).round(3)
    array([[-1.,  1.,  1., -1.]])
    """

    num_groups: Size
    num_channels: InitVar[int]
    eps: float = field(default=1e-5, metadata=STATIC)
    affine: bool = True

    def __post_init__(self, num_channels: int) -> None:
        self._require_sizes(num_channels=num_channels)
        if num_channels % self.num_groups:
            raise ValueError(f"num_groups={self.num_groups} must divide num_channels={num_channels}.")
        super().__post_init__((num_channels,), self.affine)

    def forward(self, x: Array) -> Array:
        self._require_axis(x, 1, self.shape[0])
        groups = x.reshape(x.shape[0], self.num_groups, math.prod(x.shape[1:]) // self.num_groups)
        return self._by_channel(self._standardised(groups, (2,))[0].reshape(x.shape))


@dataclass(eq=False, repr=False)
class LayerNorm(_Normalisation):
    """Normalise over the last axes, which have the shape `normalized_shape`.

    >>> from adinterface_testsuite.layers import LayerNorm
    >>> LayerNorm(2)(np.array([1.0, 3.0])).round(3)
    array([-1.,  1.])
    """

    normalized_shape: InitVar[int | tuple[int, ...]]
    eps: float = field(default=1e-5, metadata=STATIC)
    elementwise_affine: InitVar[bool] = True
    bias: InitVar[bool] = True

    def __post_init__(self, shape: int | tuple[int, ...], affine: bool, bias: bool) -> None:
        super().__post_init__(self._as_shape("normalized_shape", shape), affine, bias)

    def forward(self, x: Array) -> Array:
        axes = tuple(range(-len(self.shape), 0))
        for axis in axes:
            self._require_axis(x, axis, self.shape[axis])
        y = self._standardised(x, axes)[0]
        return self._finish(y if self.weight is None else y * self.weight, self.bias)


# The argument's default would pass for a layer's own value.
del LayerNorm.elementwise_affine  # type: ignore[attr-defined]
