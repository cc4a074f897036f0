"""`scipy.signal`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.signal import _convolving, _filtering, _spectra  # noqa: F401

_borrow(
    "signal",
    "butter cheby1 cheby2 chirp coherence cont2discrete decimate deconvolve fftconvolve firwin freqs "
    "freqz_sos gausspulse hilbert iirnotch lombscargle periodogram resample sosfilt_zi sosfreqz welch wiener",
)
__getattr__ = _stand_in(globals())
