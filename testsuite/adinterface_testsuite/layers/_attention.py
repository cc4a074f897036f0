"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface import ops
from adinterface_testsuite.layers._dropout import Dropout
from adinterface_testsuite.layers._layer import Activation, Array, Layer, Seed
from adinterface_testsuite.layers._linear import Dense


def _as_bias(mask: Array, name: str, shapes: list[tuple[int, ...]], dtype: Any) -> Array:
    """A mask as a term to add to the scores."""
    if mask.shape not in shapes:
        raise ValueError(f"{name} must have the shape {' or '.join(map(str, shapes))}, not {mask.shape}.")
    if not mask.dtype.name.startswith(("bool", "float", "bfloat")):
        raise TypeError(f"{name} must be boolean, with True where attention is forbidden, or floating.")
    return (np.where(mask, -np.inf, 0.0) if mask.dtype.kind == "b" else mask).astype(dtype)


class MultiHeadAttention(Layer):
    """Attention over `(time, batch, features)`, as `torch.nn.MultiheadAttention`.

    `key` defaults to `query`, and `value` to `key`. A boolean mask is true where attention is forbidden; a
    floating one is added to the scores. A query that may attend to nothing gets weights of zero. It returns
    the output, or `(output, weights averaged over the heads)` with `need_weights=True`.

    >>> from adinterface_testsuite.layers import MultiHeadAttention
    >>> MultiHeadAttention(4, 2, batch_first=True)(np.ones((5, 7, 4)), is_causal=True).shape
    (5, 7, 4)
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        activation: Activation = None,
        dtype: Any = np.float32,
        rng: Seed = None,
    ) -> None:
        self._require_sizes(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}.")
        generator = np.random.default_rng(rng)
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.q_proj, self.k_proj, self.v_proj = (
            Dense(embed_dim if size is None else size, embed_dim, bias, dtype=dtype, rng=generator)
            for size in (embed_dim, kdim, vdim)
        )
        self.out_proj = Dense(embed_dim, embed_dim, bias, activation=activation, dtype=dtype, rng=generator)
        self.dropout = Dropout(dropout, rng=generator) if dropout else None

    def _heads(self, x: Array) -> Array:
        """The axes `(batch, head, time, features)`, with no batch axis if `x` has none."""
        if x.ndim == 3 and not self.batch_first:
            x = np.swapaxes(x, 0, 1)
        return np.swapaxes(x.reshape(*x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads), -2, -3)

    def _biases(
        self, scores: Array, key_padding_mask: Array, attn_mask: Array, is_causal: bool
    ) -> list[Array]:
        *batch, heads, queries, keys = scores.shape
        biases = []
        if is_causal:
            biases.append(np.triu(np.full((queries, keys), -np.inf, scores.dtype), 1))
        if attn_mask is not None:
            shapes: list[tuple[int, ...]] = [(queries, keys), (math.prod(batch) * heads, queries, keys)]
            bias = _as_bias(attn_mask, "attn_mask", shapes, scores.dtype)
            biases.append(bias if bias.ndim == 2 else bias.reshape(scores.shape))
        if key_padding_mask is not None:
            bias = _as_bias(key_padding_mask, "key_padding_mask", [(*batch, keys)], scores.dtype)
            biases.append(bias[..., None, None, :])
        return biases

    def forward(
        self,
        query: Array,
        key: Array = None,
        value: Array = None,
        key_padding_mask: Array = None,
        need_weights: bool = False,
        attn_mask: Array = None,
        *,
        is_causal: bool = False,
    ) -> Any:
        key = query if key is None else key
        value = key if value is None else value
        if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
            raise ValueError(
                "MultiHeadAttention needs inputs that all have two or three axes, and a value for each key, "
                f"but their shapes are {query.shape}, {key.shape} and {value.shape}."
            )
        q = self._heads(self.q_proj(query))
        k = self._heads(self.k_proj(key))
        v = self._heads(self.v_proj(value))
        scores = (q * q.shape[-1] ** -0.5) @ np.swapaxes(k, -1, -2)
        if biases := self._biases(scores, key_padding_mask, attn_mask, is_causal):
            bias = sum(biases[1:], biases[0])
            sees = np.any(bias > -np.inf, axis=-1, keepdims=True)
            weights = np.where(sees, ops.softmax(scores + np.where(sees, bias, 0)), 0)
        else:
            weights = ops.softmax(scores)
        if self.dropout is not None:
            weights = self.dropout(weights)
        mixed = np.swapaxes(weights @ v, -2, -3)
        y = self.out_proj(mixed.reshape(*mixed.shape[:-2], self.embed_dim))
        y = np.swapaxes(y, 0, 1) if y.ndim == 3 and not self.batch_first else y
        return (y, np.mean(weights, axis=-3)) if need_weights else y
