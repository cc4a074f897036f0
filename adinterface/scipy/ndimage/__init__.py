"""`scipy.ndimage`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy._twins.borrowing import borrow as _borrow
from adinterface.scipy.ndimage import _filtering, _sampling  # noqa: F401

_borrow("ndimage", "center_of_mass")
__getattr__ = _stand_in(globals())
