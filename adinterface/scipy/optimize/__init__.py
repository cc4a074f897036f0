"""`scipy.optimize`. A root or a minimum is differentiated where it is, by the implicit function theorem.

>>> from adinterface.scipy import optimize
>>> round(ad.gradient(lambda p: optimize.brentq(lambda x: x**2 - p, 0, 9), ad.AutoNumPy(), 4.0), 9)
0.25
"""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.optimize import _minima, _roots  # noqa: F401

__getattr__ = _stand_in(globals())
