"""`scipy.interpolate`, with derivatives."""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.interpolate import _fitpack, _pieces, _splines  # noqa: F401

__getattr__ = _stand_in(globals())
