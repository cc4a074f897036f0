"""Functions of SciPy's that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._frontend.array.operands import promote
from adinterface._libraries import Array


def arranged(function: Callable[..., Array], *values: Any) -> Array:
    """A function that places its arguments' elements among zeros. It is run on their labels."""
    arrays = promote(*values, weak=False)
    starts = itertools.accumulate((array.size for array in arrays), initial=1)
    labels = [
        np.arange(start, start + x.size).reshape(x.shape) for x, start in zip(arrays, starts, strict=False)
    ]
    elements = np.concatenate([np.zeros(1, arrays[0].dtype), *(array.reshape(-1) for array in arrays)])
    return elements[np.asarray(function(*labels)).astype(int)]
