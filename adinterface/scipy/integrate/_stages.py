"""What the compiled steppers share. Their stages are a loop, so the right-hand side is compiled once."""

from __future__ import annotations

import numpy as np

from adinterface._ir.region import Region
from adinterface._libraries import Array
from adinterface._primitives.indexed import slice_at, update_at


def row(stack: Array, position: Array) -> Array:
    return slice_at(stack, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def with_row(stack: Array, new: Array, position: Array) -> Array:
    return update_at(stack, new, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, for a few rows, in a form that fuses with the code around it."""
    return np.sum(weights[..., None] * rows, axis=-2)


def polynomial_at(coefficients: Array, x: Array) -> Array:
    """Horner's rule, with a row for each power from 0 up."""
    total = coefficients[-1]
    for power in range(len(coefficients) - 1)[::-1]:
        total = total * x + coefficients[power]
    return total


def growth(error: Array, order: int) -> Array:
    """By how much to change a step whose error was so many tolerances, or NaN."""
    factor = 0.9 * error ** (-1 / order)
    return np.where(factor > 0.2, np.minimum(factor, 10), 0.2)
