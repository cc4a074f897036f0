"""The ufuncs of `scipy.special`."""

from __future__ import annotations

import math

import numpy as np

from adinterface._frontend.registry import ufunc
from adinterface._libraries import Array


@ufunc("xlogy")
def _xlogy(x: Array, y: Array) -> Array:
    return x * np.log(np.where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y))
