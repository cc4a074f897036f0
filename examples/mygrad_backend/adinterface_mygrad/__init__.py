"""A MyGrad backend for adinterface. This module holds only the selector, so it does not import MyGrad."""

from dataclasses import dataclass

from adinterface.extend import Selector

__all__ = ["AutoMyGrad"]


@dataclass(frozen=True, kw_only=True)
class AutoMyGrad(Selector):
    """MyGrad: first derivatives of real functions, in reverse mode, on the CPU."""

    name = "mygrad"
    implementation = "adinterface_mygrad._backend:MyGradBackend"
    install = "pip install mygrad"
