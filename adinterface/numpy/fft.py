"""`numpy.fft`, under the drop-in import."""

from __future__ import annotations

import numpy as _numpy

from adinterface.numpy._forwarding import forwarder as _forwarder

__all__ = list(_numpy.fft.__all__)
__getattr__ = _forwarder(_numpy.fft, globals())
