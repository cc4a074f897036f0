"""`scipy.ndimage`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy.ndimage import _filtering, _sampling  # noqa: F401

__getattr__ = _stand_in(globals())
