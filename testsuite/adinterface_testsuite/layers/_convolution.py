"""Convolutions and pooling, on inputs of shape `(batch, channels, *space)`."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Literal, TypeAlias

import numpy as np

from adinterface import ops
from adinterface_testsuite.layers._layer import Array, Biased, Layer, Size, along_channels

Sizes: TypeAlias = int | tuple[int, ...]


class _Convolution(Biased):
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    groups: int

    def __post_init__(self, kernel_size: Sizes, bias: bool) -> None:
        self.kernel_size = self._as_shape("kernel_size", kernel_size, rank=2)
        if not 1 <= len(self.kernel_size) <= 3:
            raise ValueError(f"kernel_size must have one to three lengths, not {kernel_size!r}.")
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups={self.groups} must divide both {self.in_channels} and {self.out_channels} channels."
            )
        super().__post_init__(bias)

    def _draw(self, rng: np.random.Generator, first: int, second: int) -> None:
        shape = first, second // self.groups, *self.kernel_size
        fan_in = math.prod(shape[1:])
        self.weight = self._uniform(rng, fan_in, *shape)
        self.bias = self._uniform(rng, fan_in, self.out_channels) if self.has_bias else None

    def _convolve(self, x: Array) -> Array:
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        if x.ndim != len(self.kernel_size) + 2:
            raise ValueError(
                f"{type(self).__name__} with kernel_size={self.kernel_size} needs the axes batch, channels "
                f"and {len(self.kernel_size)} of space, but its input has the shape {x.shape}.\n"
                "Give kernel_size one length for each axis of space, such as (3,) or (3, 3, 3)."
            )
        self._require_axis(x, 1, self.in_channels)
        return self._finish(self._convolve(x), along_channels(self.bias, x.ndim))


@dataclass(eq=False, repr=False)
class Conv(_Convolution):
    """A convolution, as `torch.nn.Conv1d` to `Conv3d`. An integer `kernel_size` means two dimensions.

    >>> from adinterface_testsuite.layers import Conv
    >>> Conv(1, 4, (3, 3), padding=1)(np.ones((2, 1, 8, 8))).shape
    (2, 4, 8, 8)
    """

    in_channels: Size
    out_channels: Size
    kernel_size: InitVar[Sizes]
    stride: Sizes = 1
    padding: Sizes | Literal["same", "valid"] = 0
    dilation: Sizes = 1
    groups: Size = 1
    bias: InitVar[bool] = True

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self._draw(rng, self.out_channels, self.in_channels)

    def _convolve(self, x: Array) -> Array:
        return ops.conv(x, self.weight, self.stride, self.padding, self.dilation, self.groups)


@dataclass(eq=False, repr=False)
class ConvTranspose(_Convolution):
    """The transpose of a convolution, as `torch.nn.ConvTranspose1d` to `ConvTranspose3d`.

    >>> from adinterface_testsuite.layers import ConvTranspose
    >>> ConvTranspose(4, 1, (2,), stride=2)(np.ones((2, 4, 8))).shape
    (2, 1, 16)
    """

    in_channels: Size
    out_channels: Size
    kernel_size: InitVar[Sizes]
    stride: Sizes = 1
    padding: Sizes = 0
    output_padding: Sizes = 0
    groups: Size = 1
    bias: InitVar[bool] = True
    dilation: Sizes = 1

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self._draw(rng, self.in_channels, self.out_channels)

    def _convolve(self, x: Array) -> Array:
        return ops.conv_transpose(
            x,
            self.weight,
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation=self.dilation,
            groups=self.groups,
        )


@dataclass(eq=False, repr=False)
class MaxPool(Layer):
    """The largest value in each window, as `torch.nn.MaxPool1d` to `MaxPool3d`.

    >>> from adinterface_testsuite.layers import MaxPool
    >>> MaxPool(2)(np.array([[[1.0, 5.0, 3.0, 2.0]]]))
    array([[[5., 3.]]])
    """

    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, x: Array) -> Array:
        return ops.max_pool(x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


@dataclass(eq=False, repr=False)
class MeanPool(Layer):
    """The mean of each window, as `torch.nn.AvgPool1d` to `AvgPool3d`.

    >>> from adinterface_testsuite.layers import MeanPool
    >>> MeanPool(2)(np.array([[[1.0, 5.0, 3.0, 2.0]]]))
    array([[[3. , 2.5]]])
    """

    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Array) -> Array:
        return ops.avg_pool(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class GlobalMeanPool(Layer):
    """The mean over all of space, whose axes keep length one, as `torch.nn.AdaptiveAvgPool2d(1)`.

    >>> from adinterface_testsuite.layers import GlobalMeanPool
    >>> GlobalMeanPool()(np.ones((2, 3, 8, 8))).shape
    (2, 3, 1, 1)
    """

    def forward(self, x: Array) -> Array:
        if x.ndim < 3:
            raise ValueError(
                f"GlobalMeanPool needs the axes (batch, channels, space), not the shape {x.shape}."
            )
        return np.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
