"""`scipy.spatial`, with derivatives."""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.spatial import _distances  # noqa: F401

__getattr__ = _stand_in(globals())
