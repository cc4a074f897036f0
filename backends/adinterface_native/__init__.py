"""The native reverse engine: a tape over the shared rules, and a compiler for what it records."""

from adinterface_native._backend import NumPyBackend

__all__ = ["NumPyBackend"]
