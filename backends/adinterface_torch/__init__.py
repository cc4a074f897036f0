"""The PyTorch backend."""

from adinterface_torch._backend import TorchBackend

__all__ = ["TorchBackend"]
