"""`scipy.sparse.linalg`. SciPy solves, and a derivative costs one more solve, with the transposed matrix.

>>> from adinterface.scipy import sparse
>>> f = lambda d: sparse.linalg.spsolve(sparse.diags_array(d, format="csc"), np.ones(2)).sum()
>>> ad.gradient(f, ad.AutoNumPy(), np.array([1.0, 2.0]))
array([-1.  , -0.25])
"""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.sparse.linalg import _operators, _solves, _spectral  # noqa: F401

__getattr__ = _stand_in(globals())
