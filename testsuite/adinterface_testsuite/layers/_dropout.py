"""Dropout from a counter hash, which every backend computes alike and can compile."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from adinterface_testsuite.layers._layer import STATIC, Array, Layer, Seed

# JAX's 32-bit mode computes in int32. The low 31 bits of a sum or a product are the same there as in int64.
_BITS = 31
_WORD = 2**_BITS - 1


def _mixed(word: Array) -> Array:
    """A bijection of words, in which each bit affects every other."""
    word = ((word ^ (word >> 16)) * 0x21F0AAAD) & _WORD
    word = ((word ^ (word >> 15)) * 0x735A2D97) & _WORD
    return word ^ (word >> 15)


@dataclass(init=False, eq=False, repr=False)
class Dropout(Layer):
    """In training mode, zero each element with probability `p` and scale the rest by `1 / (1 - p)`.

    The mask depends only on the state `seed` and the element's position. Each step adds one to the seed.

    >>> from adinterface_testsuite.layers import Dropout
    >>> y, layer = Dropout(0.5, rng=0).step(np.ones(100))
    >>> np.unique(y), np.array_equal(y, layer(np.ones(100)))
    (array([0., 2.]), False)
    """

    p: float = field(metadata=STATIC)
    seed: Array = field(metadata=STATIC)

    def __init__(self, p: float = 0.5, *, rng: Seed = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout needs a probability between 0 and 1, not {p!r}.")
        self.p = float(p)
        self.reset_parameters(np.random.default_rng(rng))

    def reset_parameters(self, rng: np.random.Generator) -> None:
        # Small enough to survive JAX's 32-bit mode. With no axis, NumPy would make the next seed a scalar.
        self.seed = rng.integers(2**30, size=1, dtype=np.int64)

    def forward(self, x: Array) -> Array:
        if not self.training or self.p == 0:
            return x
        seed = self.seed.astype(np.int64)
        self.seed = self.seed + 1
        key = _mixed((seed & _WORD) ^ _mixed((seed >> _BITS) & _WORD))
        words = _mixed(_mixed((np.arange(x.size, dtype=np.int64) + key) & _WORD) ^ key)
        is_kept = (words > round(self.p * 2**_BITS) - 1).reshape(x.shape)
        return np.where(is_kept, x * (1 / (1 - self.p) if self.p < 1 else 0.0), 0)
