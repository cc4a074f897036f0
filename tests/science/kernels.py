"""For each primitive, a call to test it with, and plain NumPy or SciPy code that does the same."""

import numpy as np

from adinterface.extend import Region
from scipy import special

REAL, FLOATING, INTEGER = "f", "fc", "iu"
ORDERED, NUMERIC, ANY = "biuf", "iufc", "biufc"
_ANALYTIC = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

# name: (kinds of dtype, number of arguments, reference)
ELEMENTWISE = {
    **{name: (NUMERIC, 2, getattr(np, name)) for name in ["add", "subtract", "multiply", "pow"]},
    **{name: (NUMERIC, 1, getattr(np, name)) for name in ["negative", "square"]},
    **{name: (FLOATING, 1, getattr(np, name)) for name in _ANALYTIC.split()},
    **{name: (REAL, 1, getattr(np, name)) for name in ["floor", "ceil", "trunc", "round", "signbit"]},
    **{name: (REAL, 2, getattr(np, name)) for name in ["atan2", "hypot", "logaddexp"]},
    **{name: ("iuf", 2, getattr(np, name)) for name in ["maximum", "minimum", "remainder", "floor_divide"]},
    **{name: (ANY, 2, getattr(np, name)) for name in ["equal", "not_equal"]},
    **{name: (ORDERED, 2, getattr(np, name)) for name in ["less", "less_equal"]},
    **{name: ("biu", 2, getattr(np, name)) for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]},
    **{name: (INTEGER, 2, getattr(np, name)) for name in ["bitwise_left_shift", "bitwise_right_shift"]},
    **{name: ("c", 1, getattr(np, name)) for name in ["conj", "real", "imag"]},
    **{name: (REAL, 1, getattr(special, name)) for name in ["erf", "erfc", "gammaln", "ndtri"]},
    "abs": ("if", 1, np.abs),
    "bitwise_invert": ("biu", 1, np.invert),
    "divide": (FLOATING, 2, np.divide),
    "relu": (REAL, 1, lambda x: np.maximum(x, 0)),
    "sech_squared": (REAL, 1, lambda x: np.cosh(x) ** -2),
    "sigmoid": (REAL, 1, special.expit),
    "sign": ("iuf", 1, np.sign),
    "silu": (REAL, 1, lambda x: x * special.expit(x)),
    "softplus": (REAL, 1, lambda x: np.logaddexp(x, 0)),
}

_ROWS = np.array([2, 0, 2])
_BOX = Region([range(0, 3, 2), range(1, 3)])
_MASK = np.array([True, False, False, True])
_WINDOWS = {"stride": (1,), "dilation": (2,)}


def _written(x, key, part):
    result = x.copy()
    result[key] = part
    return result


def _rows_added(x):
    return np.stack([x[1], np.zeros_like(x[1]), x[0] + x[2]])


def _folded(x):
    return np.pad(x[0], (0, 2)) + np.pad(x[1], (2, 0))


def _gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def _as_indices(p, x):
    return p(x.astype(np.int64) % 3, size=4)


def _last_positions(x):
    found = {index: place for place, index in enumerate(x.astype(np.int64) % 3)}
    return np.array([found.get(index, -1) for index in range(4)])


# name: (kinds of dtype, a call of the primitive `p` on `x` of shape (3, 4), reference)
OTHERS = {
    "argmax": ("iuf", lambda p, x: p(x, axis=1), lambda x: x.argmax(1, keepdims=True)),
    "argmin": ("iuf", lambda p, x: p(x, axis=0), lambda x: x.argmin(0, keepdims=True)),
    "argsort": (ORDERED, lambda p, x: p(x), lambda x: x.argsort(kind="stable")),
    "astype": (ANY, lambda p, x: p(x, dtype=np.dtype(complex)), lambda x: x.astype(complex)),
    "broadcast_to": (ANY, lambda p, x: p(x, shape=(2, 3, 4)), lambda x: np.stack([x, x])),
    "complex": (REAL, lambda p, x: p(x, x[0]), lambda x: x + 1j * x[0]),
    "concat": (ANY, lambda p, x: p(x, x[:, :1], axis=1), lambda x: np.hstack([x, x[:, :1]])),
    "cumulative_sum": (NUMERIC, lambda p, x: p(x, axis=1), lambda x: x.cumsum(1, x.dtype)),
    "embed": (
        ANY,
        lambda p, x: p(x[:2, :2], region=_BOX, shape=(3, 4)),
        lambda x: _written(np.zeros_like(x), _BOX.key, x[:2, :2]),
    ),
    "flip": (ANY, lambda p, x: p(x, axes=(0, 1)), np.flip),
    "fold": (FLOATING, lambda p, x: p(x[:2], spatial=(6,), **_WINDOWS), _folded),
    "gelu": (
        REAL,
        lambda p, x: p(x, approximate=True) + p(x, approximate=False),
        lambda x: _gelu_by_tanh(x) + x * special.ndtr(x),
    ),
    "last_position": ("i", lambda p, x: _as_indices(p, x[0]), lambda x: _last_positions(x[0])),
    "log_softmax": (REAL, lambda p, x: p(x, axes=(0, 1)), special.log_softmax),
    "logsumexp": (REAL, lambda p, x: p(x, axes=(1,)), lambda x: special.logsumexp(x, 1, keepdims=True)),
    "matmul": (NUMERIC, lambda p, x: p(x[None], x.T), lambda x: x[None] @ x.T),
    "max": (ORDERED, lambda p, x: p(x, axes=(1,)), lambda x: x.max(1, keepdims=True)),
    "min": (ORDERED, lambda p, x: p(x, axes=(0, 1)), lambda x: x.min(keepdims=True)),
    "permute_dims": (ANY, lambda p, x: p(x, axes=(1, 0)), np.transpose),
    "polygamma": (
        REAL,
        lambda p, x: p(x, order=0) + p(x, order=1),
        lambda x: special.digamma(x) + special.polygamma(1, x).astype(x.dtype),
    ),
    "reshape": (ANY, lambda p, x: p(x.T, shape=(2, 6)), lambda x: x.T.reshape(2, 6)),
    "scatter_add": (NUMERIC, lambda p, x: p(x, _ROWS, size=3), _rows_added),
    "slice": (ANY, lambda p, x: p(x, region=_BOX), lambda x: x[::2, 1:3]),
    "softmax": (REAL, lambda p, x: p(x, axes=(0,)), lambda x: special.softmax(x, 0)),
    "sum": (NUMERIC, lambda p, x: p(x, axes=(0,)), lambda x: x.sum(0, x.dtype, keepdims=True)),
    "take": (ANY, lambda p, x: p(x, _ROWS), lambda x: x[_ROWS]),
    "unfold": (FLOATING, lambda p, x: p(x, window=(2,), **_WINDOWS), lambda x: x.reshape(3, 2, 2)),
    "update": (ANY, lambda p, x: p(x, x[1:, 2:], region=_BOX), lambda x: _written(x, _BOX.key, x[1:, 2:])),
    "where": (ANY, lambda p, x: p(_MASK, x, x[0]), lambda x: np.where(_MASK, x, x[0])),
}
