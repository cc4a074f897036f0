"""`scipy.signal`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy.signal import _convolving, _filtering, _spectra  # noqa: F401

__getattr__ = _stand_in(globals())
