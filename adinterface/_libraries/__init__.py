"""The array libraries whose arrays may be leaves, and conversions between them.

A framework is looked up in `sys.modules`: whoever holds one of its arrays has imported it.
"""

from adinterface._libraries.conversion import (
    NUMBER,
    NUMPY_ARRAY,
    NUMPY_SCALAR,
    Form,
    Like,
    convert,
    library_of,
    like_of,
)
from adinterface._libraries.cupy import CUPY
from adinterface._libraries.jax import JAX
from adinterface._libraries.numpy import AUTOGRAD, NUMPY, Library, canonical, library_named
from adinterface._libraries.specs import (
    Array,
    DType,
    Shape,
    Spec,
    complex_dtype,
    finfo,
    is_floating,
    is_half,
    is_inexact,
    real_dtype,
    shared_spec,
)
from adinterface._libraries.torch import TORCH

__all__ = [
    "AUTOGRAD",
    "CUPY",
    "JAX",
    "NUMBER",
    "NUMPY",
    "NUMPY_ARRAY",
    "NUMPY_SCALAR",
    "TORCH",
    "Array",
    "DType",
    "Form",
    "Library",
    "Like",
    "Shape",
    "Spec",
    "canonical",
    "complex_dtype",
    "convert",
    "finfo",
    "is_floating",
    "is_half",
    "is_inexact",
    "library_named",
    "library_of",
    "like_of",
    "real_dtype",
    "shared_spec",
]
