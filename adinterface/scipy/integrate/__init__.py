"""`scipy.integrate`. The derivatives of an integral or of an ODE's solution have their own error control.

>>> from adinterface.scipy import integrate
>>> def left(rate):
...     return integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-8).y[0, -1]
>>> round(ad.gradient(left, ad.AutoNumPy(), 1.0), 5)
-0.36788
"""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.integrate import _ivp, _quadrature, _samples  # noqa: F401

__getattr__ = _stand_in(globals())
