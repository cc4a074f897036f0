"""`scipy.optimize.elementwise`: a root or a minimum for each element of an array."""

from adinterface.scipy._reexport import reexport as _stand_in

__getattr__ = _stand_in(globals())
