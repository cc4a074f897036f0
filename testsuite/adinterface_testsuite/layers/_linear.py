"""Layers that act on the last axis, and `Flatten`."""

from __future__ import annotations

import math
from dataclasses import InitVar, dataclass

import numpy as np

import adinterface as ad
import adinterface.numpy as traced
from adinterface_testsuite.layers._layer import Array, Biased, Layer, Size, Weighted


@dataclass(eq=False, repr=False)
class Dense(Biased):
    """`activation(x @ weight.T + bias)`, as `torch.nn.Linear`.

    >>> from adinterface_testsuite.layers import Dense
    >>> Dense(3, 2, activation=np.tanh, rng=0)(np.ones((5, 3))).shape
    (5, 2)
    """

    in_features: Size
    out_features: Size
    bias: InitVar[bool] = True

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.weight = self._uniform(rng, self.in_features, self.out_features, self.in_features)
        self.bias = self._uniform(rng, self.in_features, self.out_features) if self.has_bias else None

    def forward(self, x: Array) -> Array:
        self._require_axis(x, -1, self.in_features)
        return self._finish(x @ self.weight.T, self.bias)


@dataclass(eq=False, repr=False)
class Scale(Biased):
    """`activation(x * weight + bias)`, element by element.

    >>> from adinterface_testsuite.layers import Scale
    >>> Scale(2)(np.array([3.0, 4.0]))
    array([3., 4.])
    """

    shape: int | tuple[int, ...]
    bias: InitVar[bool] = True

    def __post_init__(self, bias: bool) -> None:
        self.shape = self._as_shape("shape", self.shape)
        super().__post_init__(bias)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.weight = np.ones(self.shape, self.dtype)
        self.bias = np.zeros(self.shape, self.dtype) if self.has_bias else None

    def forward(self, x: Array) -> Array:
        return self._finish(x * self.weight, self.bias)


@dataclass(eq=False, repr=False)
class Bilinear(Biased):
    """`activation(x1 @ weight[k] @ x2 + bias[k])` for each output `k`. With one input, `x2` is `x1`.

    >>> from adinterface_testsuite.layers import Bilinear
    >>> Bilinear(3, 4, 2)(np.ones((5, 3)), np.ones((5, 4))).shape
    (5, 2)
    """

    in1_features: Size
    in2_features: Size
    out_features: Size
    bias: InitVar[bool] = True

    def reset_parameters(self, rng: np.random.Generator) -> None:
        fan_in = self.in1_features
        self.weight = self._uniform(rng, fan_in, self.out_features, fan_in, self.in2_features)
        self.bias = self._uniform(rng, fan_in, self.out_features) if self.has_bias else None

    def forward(self, x1: Array, x2: Array | None = None) -> Array:
        x2 = x1 if x2 is None else x2
        self._require_axis(x1, -1, self.in1_features)
        self._require_axis(x2, -1, self.in2_features)
        pairs = x1[..., :, None] * x2[..., None, :]
        pairs = pairs.reshape(*pairs.shape[:-2], self.in1_features * self.in2_features)
        return self._finish(pairs @ self.weight.reshape(self.out_features, -1).T, self.bias)


@dataclass(eq=False, repr=False)
class Embedding(Weighted):
    """The rows of `weight` at integer indices. The row `padding_idx` starts at zero and gets no gradient.

    >>> from adinterface_testsuite.layers import Embedding
    >>> Embedding(10, 3)(np.array([[1, 7]])).shape
    (1, 2, 3)
    """

    num_embeddings: Size
    embedding_dim: Size
    padding_idx: int | None = None

    def __post_init__(self) -> None:
        self._require_sizes()
        index, count = self.padding_idx, self.num_embeddings
        if index is not None and not -count <= index < count:
            raise ValueError(f"padding_idx is {index}, but there are only {count} rows.")
        self.padding_idx = None if index is None else index % count
        super().__post_init__()

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.weight = rng.standard_normal((self.num_embeddings, self.embedding_dim)).astype(self.dtype)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, indices: Array) -> Array:
        indices = np.asarray(indices) if isinstance(indices, int | list) else indices
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding takes integer indices, not {indices.dtype}.")
        # NumPy cannot index a plain array, such as a frozen weight, with traced indices.
        rows = np.take(traced.asarray(self.weight), indices, axis=0)
        if self.padding_idx is not None:
            is_padding = (indices == self.padding_idx) | (indices == self.padding_idx - self.num_embeddings)
            rows = np.where(is_padding[..., None], ad.stop_gradient(rows), rows)
        return self._finish(rows)


class Flatten(Layer):
    """Merge the axes from `start_dim` to `end_dim`.

    >>> from adinterface_testsuite.layers import Flatten
    >>> Flatten()(np.ones((5, 2, 3))).shape
    (5, 6)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Array) -> Array:
        shape = x.shape
        first, last = (
            np.lib.array_utils.normalize_axis_index(a, x.ndim) for a in (self.start_dim, self.end_dim)
        )
        if first > last:
            raise ValueError(f"Flatten's start_dim comes after its end_dim, for an input of shape {shape}.")
        return x.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
