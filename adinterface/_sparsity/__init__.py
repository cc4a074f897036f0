"""Sparse Jacobians and Hessians: their patterns, their colourings, and the products that fill them."""

from adinterface._sparsity.detection import sparsity
from adinterface._sparsity.selector import AutoSparse

__all__ = ["AutoSparse", "sparsity"]
