"""SciPy, with derivatives: the same modules, signatures and results.

Each function is SciPy's own unless a traced array is involved. Modules load when they are first used.

>>> from adinterface.scipy import special
>>> ad.gradient(lambda x: special.expit(x).sum(), ad.AutoNumPy(), np.zeros(2))
array([0.25, 0.25])
"""

from adinterface.scipy._reexport import reexport as _stand_in

__getattr__ = _stand_in(globals())
