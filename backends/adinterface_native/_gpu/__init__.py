"""The native engine on a GPU. Importing this package imports CuPy."""

from adinterface_native._gpu.backend import CuPyBackend

__all__ = ["CuPyBackend"]
