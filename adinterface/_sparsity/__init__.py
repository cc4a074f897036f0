"""Sparse Jacobians and Hessians: their patterns, their colourings, and the products that fill them."""

from adinterface._sparsity.compression import compress
from adinterface._sparsity.detection import sparsity
from adinterface._sparsity.selector import AutoSparse
from adinterface._transforms.sparsity.propagation import pattern_of

__all__ = ["AutoSparse", "compress", "pattern_of", "sparsity"]
