"""Each contender's own kernels for the workloads."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface import ops
from benchmarks.workloads import Array, Toolkit


def _numpy_style(xp: Any, **others: Any) -> Toolkit:
    return Toolkit(
        sum=xp.sum,
        mean=lambda x, axes: xp.mean(x, axis=axes, keepdims=True),
        exp=xp.exp,
        sqrt=xp.sqrt,
        tanh=xp.tanh,
        **others,
    )


def portable() -> Toolkit:
    return _numpy_style(
        np,
        relu=ops.relu,
        gelu=lambda x: ops.gelu(x, approximate=True),
        log_softmax=ops.log_softmax,
        logsumexp=ops.logsumexp,
        conv=ops.conv,
    )


def jax() -> Toolkit:
    import jax

    return _numpy_style(
        jax.numpy,
        relu=jax.nn.relu,
        gelu=jax.nn.gelu,
        log_softmax=jax.nn.log_softmax,
        logsumexp=jax.nn.logsumexp,
        conv=lambda x, w: jax.lax.conv(x, w, (1, 1), "VALID"),
    )


def torch() -> Toolkit:
    import torch

    functional = torch.nn.functional
    return Toolkit(
        sum=torch.sum,
        mean=lambda x, axes: x.mean(axes, keepdim=True),
        exp=torch.exp,
        sqrt=torch.sqrt,
        tanh=torch.tanh,
        relu=torch.relu,
        gelu=lambda x: functional.gelu(x, approximate="tanh"),
        log_softmax=lambda x: torch.log_softmax(x, -1),
        logsumexp=torch.logsumexp,
        conv=functional.conv2d,
    )


def autograd() -> Toolkit:
    import autograd.numpy as anp

    def logsumexp(x: Array, axis: int) -> Array:
        peak = anp.max(x, axis=axis, keepdims=True)
        return anp.log(anp.sum(anp.exp(x - peak), axis=axis)) + anp.squeeze(peak, axis)

    def conv(x: Array, w: Array) -> Array:
        # autograd's own convolution is far slower than a product with shifted copies.
        height, width = (size - window + 1 for size, window in zip(x.shape[2:], w.shape[2:], strict=True))
        shifted = anp.stack([x[..., i : i + height, j : j + width] for i, j in np.ndindex(w.shape[2:])], 2)
        return anp.swapaxes(anp.tensordot(w.reshape(*w.shape[:2], -1), shifted, ((1, 2), (1, 2))), 0, 1)

    return _numpy_style(
        anp,
        relu=lambda x: anp.maximum(x, 0),
        gelu=lambda x: x * (0.5 + 0.5 * anp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        log_softmax=lambda x: x - logsumexp(x, 1)[:, None],
        logsumexp=logsumexp,
        conv=conv,
    )
