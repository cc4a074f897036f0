"""`scipy.special`, with derivatives."""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.special import _functions  # noqa: F401

__getattr__ = _stand_in(globals())
