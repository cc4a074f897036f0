"""`scipy.fft`, with derivatives."""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.fft import _transforms  # noqa: F401

__getattr__ = _stand_in(globals())
