"""A point at which to run an opaque function for the shapes of its results, where there are no values."""

from __future__ import annotations

import math

import numpy as np

from adinterface._libraries import Array, Spec, is_inexact


def made_up(spec: Spec) -> Array:
    """An array that most functions accept: distinct, rising numbers between 0 and 1, or index 0.

    A square matrix is symmetric and positive definite.
    """
    shape, dtype = spec
    if not is_inexact(dtype):
        return np.full(shape, dtype.kind == "b", dtype)
    values = np.linspace(0.25, 0.75, math.prod(shape)).reshape(shape)
    if len(shape) > 1 and shape[-1] == shape[-2] > 1:
        values = (values + np.swapaxes(values, -1, -2)) / (8 * shape[-1]) + np.eye(shape[-1]) / 2
    return values.astype(dtype)
