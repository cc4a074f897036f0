"""`scipy.ndimage`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.ndimage import _filtering, _sampling  # noqa: F401

_borrow("ndimage", "center_of_mass")
__getattr__ = _stand_in(globals())
