"""The JAX backend."""

from adinterface_jax._backend import JaxBackend

__all__ = ["JaxBackend"]
