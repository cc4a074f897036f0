"""The NumPy front end: what makes a traced array behave as an `ndarray`, written once for every backend.

Importing a module registers its functions.
"""

from adinterface._frontend.array import (
    arithmetic,  # noqa: F401
    conversions,  # noqa: F401
    methods,  # noqa: F401
)
from adinterface._frontend.functions import (
    creation,  # noqa: F401
    eigen,  # noqa: F401
    einsum,  # noqa: F401
    fft,  # noqa: F401
    joining,  # noqa: F401
    linalg,  # noqa: F401
    pointwise,  # noqa: F401
    polynomials,  # noqa: F401
    products,  # noqa: F401
    rearranging,  # noqa: F401
    reducing,  # noqa: F401
    sampling,  # noqa: F401
    selecting,  # noqa: F401
    shaping,  # noqa: F401
    sorting,  # noqa: F401
    special,  # noqa: F401
    special_slopes,  # noqa: F401
    statistics,  # noqa: F401
    ufuncs,  # noqa: F401
    writing,  # noqa: F401
)
