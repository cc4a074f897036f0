"""The backend for HIPS autograd."""

from adinterface_autograd._backend import AutogradBackend

__all__ = ["AutogradBackend"]
