"""NumPy, with constructors that give traced arrays while portable code runs.

It is also the Array API namespace of the traced array, and stands in for CuPy as `cp`.

>>> import adinterface.numpy as anp
>>> def f(x):
...     y = anp.zeros(2)
...     y[0] = x[0] * x[1]
...     return y.sum()
>>> ad.gradient(f, ad.AutoNumPy(), np.array([2.0, 3.0]))
array([3., 2.])
"""

from __future__ import annotations

import importlib as _importlib
from typing import Any

import numpy as _numpy

from adinterface.numpy import fft as fft
from adinterface.numpy import linalg as linalg
from adinterface.numpy import random as random
from adinterface.numpy._constructors import CONSTRUCTORS as _CONSTRUCTORS
from adinterface.numpy._forwarding import forwarder as _forwarder

globals().update(_CONSTRUCTORS)
__all__ = sorted({*_numpy.__all__, *_CONSTRUCTORS})
_forward = _forwarder(_numpy, globals())
# With SCIPY_ARRAY_API set, SciPy looks for its special functions in an array's namespace.
_SUBMODULES = {"polynomial": "adinterface.numpy.polynomial", "special": "adinterface.scipy.special"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return _importlib.import_module(_SUBMODULES[name])
    return _forward(name)


def __dir__() -> list[str]:
    return __all__
