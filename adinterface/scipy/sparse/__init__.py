"""`scipy.sparse`. A matrix made here is SciPy's, and may also hold traced values and meet traced arrays.

>>> from adinterface.scipy import sparse
>>> K = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(3, 3))
>>> ad.gradient(lambda x: x @ (K @ x), ad.AutoNumPy(), np.ones(3))
array([-2.,  0., -2.])
"""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.sparse._building import giving_proxies as _giving_proxies

__getattr__ = _giving_proxies(_stand_in(globals()), globals())
