"""What NumPy lacks, on each backend's own kernels.

Every function takes traced arrays, ordinary arrays of any library, and a framework's raw tracers.
"""

from adinterface._public import publish as _publish
from adinterface.ops._activations import (
    erf,
    gelu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from adinterface.ops._solving import solve_triangular
from adinterface.ops._windows import avg_pool, conv, conv_transpose, max_pool

__all__ = [
    "avg_pool",
    "conv",
    "conv_transpose",
    "erf",
    "gelu",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "solve_triangular",
]
_publish(globals())
