"""The format of the table of NumPy functions, and arrays to fill it with.

`Row(np.var, M, axis=0)` stands for the call `np.var(M, axis=0)`. Each ndarray among the arguments, inside
lists and tuples too, is traced, and the floating ones are differentiated. Lists of numbers stay plain.
The result is an array or a sequence of them. `test_functions.py` runs every row on every engine.
"""

import numpy as np


class Row:
    """One call of a supported function.

    `via(function, *args, **keywords)` makes the call, for a function that writes in place or whose result
    needs a sign fixed. `compiles=False` marks a result whose shape depends on data.
    """

    def __init__(self, function, /, *args, via=None, compiles=True, **keywords):
        self.function, self.args, self.keywords = function, args, keywords
        self.via, self.compiles = via, compiles


def uniform(*shape, seed=0, low=-1.0, high=1.0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


# Few shapes, because JAX compiles each primitive again for each one.
S = np.array(0.7)
V, W = uniform(4), uniform(4, seed=1)
M, N = uniform(3, 4), uniform(3, 4, seed=1)
Q = uniform(3, 3)
T = uniform(2, 3, 4)
P = uniform(4, seed=2, low=0.1, high=0.9)
Z, Y = V + 1j * W, uniform(4, seed=3) + 1j * uniform(4, seed=4)
C = M + 1j * N
F32 = V.astype(np.float32)
K, L = np.array([3, -2, 0, 7]), np.array([2, 3, 1, 2])
B, D = np.array([True, False, True, True]), np.array([False, False, True, False])
EMPTY = np.zeros((0, 4))
