"""The NumPy front end: what makes a traced array behave as an `ndarray`, written once for every backend.

Importing a module registers its functions.
"""

from adinterface._frontend import (  # noqa: F401
    array,
    basics,
    conversions,
    einsum,
    fft,
    joining,
    linalg,
    methods,
    missing,
    pointwise,
    polynomials,
    products,
    rearranging,
    reducing,
    sampling,
    selecting,
    shaping,
    sorting,
    special,
    statistics,
    ufuncs,
    writing,
)
