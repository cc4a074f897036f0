"""The native engine on a GPU. Importing this package imports CuPy."""

from adinterface_native.gpu.backend import CuPyBackend

__all__ = ["CuPyBackend"]
