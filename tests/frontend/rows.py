"""One or more calls of each of NumPy's own supported functions. See `table.py` for the format."""

import numpy as np

from frontend.table import EMPTY, F32, B, C, D, K, L, M, N, P, Q, Row, S, T, V, W, Y, Z, uniform

GAPS = np.where(uniform(3, 4, seed=5) > 0.4, np.nan, 0.0)
GAPS[:, 0] = GAPS[0] = 0
MASK = M > -0.4
ORDER = np.argsort(N, axis=1)
U8, U32 = np.array([1, 200, 7, 255], np.uint8), np.array([1, 2**31 + 5, 7, 2**32 - 1], np.uint32)
KNOTS = np.array([-0.9, -0.2, 0.3, 0.55])
LONG, TAPS = uniform(14), uniform(11)


def with_gaps(function, x, *args, **keywords):
    return function(np.where(np.isnan(GAPS), np.nan, x), *args, **keywords)


def in_place(function, target, *args, **keywords):
    target = target.copy()
    assert function(target, *args, **keywords) is None
    return target


def into_out(function, out, *args, **keywords):
    out = out.copy()
    assert function(*args, out=out, **keywords) is out
    return out


def method(name):
    return lambda ufunc, *args, **keywords: getattr(ufunc, name)(*args, **keywords)


def at(ufunc, target, *args):
    return in_place(ufunc.at, target, *args)


def each(names, *args, **keywords):
    return [Row(getattr(np, name), *args, **keywords) for name in names.split()]


ANALYTIC = (
    "negative positive square sqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos "
    "arctan sinh cosh tanh arcsinh arctanh conjugate absolute sign rint isnan isinf isfinite logical_not"
)
ORDERINGS = "equal not_equal less less_equal greater greater_equal maximum minimum fmax fmin"

UFUNCS = [
    *each(ANALYTIC, P),
    *each(ANALYTIC, Z),
    *each("negative square absolute sign sqrt floor isnan isinf isfinite invert logical_not", L),
    *each("absolute invert logical_not isnan", B),
    Row(np.arccosh, P + 1),
    Row(np.arccosh, Z),
    *each("fabs cbrt floor ceil trunc signbit deg2rad rad2deg degrees radians modf", 3 * V),
    *each("add subtract multiply divide " + ORDERINGS, M, V),
    *each("add subtract multiply divide power " + ORDERINGS, Z, Y),
    *each("add subtract multiply divide power floor_divide remainder fmod divmod " + ORDERINGS, K, L),
    *each("add multiply maximum minimum less equal bitwise_and bitwise_or bitwise_xor", B, D),
    *each("remainder fmod divmod floor_divide hypot arctan2 logaddexp logaddexp2 copysign heaviside", V, W),
    *each("logical_and logical_or logical_xor", K, D),
    *each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", K, L),
    *each("add subtract multiply bitwise_xor left_shift right_shift remainder floor_divide less", U32, 13),
    *each("power float_power", P, W),
    *[Row(np.power, P, exponent) for exponent in (0, 1, 2, 3, 4, 5, 0.5, -1, -2, 1.5)],
    Row(np.power, 2, V),
    Row(np.ldexp, V, L.astype(np.int32)),
    Row(np.heaviside, [0.0, 1, -1, 0], V),
    Row(np.add, F32, 1.5),
    Row(np.add, F32, np.float64(1.5)),
    Row(np.multiply, F32, K),
    Row(np.multiply, F32, 2j),
    Row(np.add, U8, 100),
    Row(np.less, U8, 300),
    Row(np.less, K, L.astype(np.uint64)),
    Row(np.add, V, [1, 2, 3, 4]),
    Row(np.multiply, S, S),
    Row(np.multiply, EMPTY, V),
    Row(np.add, K, L, dtype=float),
    Row(np.multiply, V, W, dtype=complex),
    *each("add matmul", F32, F32, dtype=np.dtypes.Float64DType),
    Row(np.add, F32, via=method("reduce"), dtype=np.dtypes.Float64DType),
    Row(np.add, M, V, W, via=into_out),
    Row(np.divide, W, V, K, via=into_out, where=[True, True, False, True]),
    Row(np.log, W, V * [1, -1, 1, 1], via=lambda f, out, x: into_out(f, out, x, where=x > 0)),
    Row(np.fmax, M, N, via=with_gaps),
    *each("add multiply maximum minimum logaddexp hypot subtract", M, via=method("reduce")),
    *each("add multiply maximum logaddexp subtract", V, via=method("accumulate")),
    *each("logical_or logical_xor bitwise_and bitwise_xor", K, via=method("reduce")),
    *each("add multiply subtract", V, W, via=method("outer")),
    Row(np.subtract, V, via=method("reduce"), initial=2.0, where=B),
    Row(np.add, V, [0, 2, 1], via=method("reduceat")),
    *each("add subtract multiply maximum", V, [0, 2, 0, 0], W, via=at),
    Row(np.add, M, (L - 1, L), V, via=at),
    Row(np.negative, V, [0, 2, 0], via=at),
]

REDUCTIONS = [
    *each("sum prod mean var std max min amax amin ptp median any all argmax argmin count_nonzero", M),
    *each(
        "sum prod mean var std max min ptp median any all argmax argmin count_nonzero", M, 1, keepdims=True
    ),
    *each("sum prod mean var max median", T, axis=(0, 2)),
    *each("sum prod mean var std max min argmax argmin cumsum cumprod", Z),
    *each("sum prod mean var max median argmin cumsum cumprod any", K),
    *each("sum prod mean max min argmax all cumsum", B),
    *each("sum prod mean var std max cumsum median", F32),
    *each("sum prod mean var max argmax cumsum any", S),
    *each("sum prod any all cumsum cumprod", EMPTY, axis=0),
    *each("sum prod mean var std any all", M, axis=1, where=MASK),
    *each("sum prod max min", M, axis=0, where=MASK, initial=0.1),
    *each("sum prod mean cumsum", K, dtype=float),
    *each("var std", M, 0, None, None, 1),
    Row(np.var, M, correction=1),
    Row(np.std, M, axis=0, mean=V),
    Row(np.sum, U8),
    Row(np.sum, M, axis=()),
    Row(np.sum, V, M, 0, via=into_out),
    Row(np.prod, np.array([4.0, 0.0, 5.0, 0.0])),
    Row(np.cumprod, np.array([4.0, 0.0, 5.0, 2.0])),
    *each("cumsum cumprod", M, axis=1),
    *each("cumulative_sum cumulative_prod", M, axis=0, include_initial=True),
    *each(
        "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nanmedian nancumsum",
        M,
        axis=1,
        via=with_gaps,
    ),
    Row(np.nancumprod, M, via=with_gaps),
    Row(np.nanvar, M, ddof=1, via=with_gaps),
    Row(np.nanquantile, M, [0.3, 0.8], axis=0, via=with_gaps),
    Row(np.nanpercentile, M, 40, via=with_gaps),
    Row(np.average, M),
    Row(np.average, M, 1, P, True),
    Row(np.cov, M),
    Row(np.cov, V, W, bias=True),
    Row(np.cov, C, rowvar=False),
    Row(np.cov, M, fweights=L, aweights=P),
    Row(np.corrcoef, M),
    Row(np.quantile, M, [0.1, 0.5, 1.0], axis=1, keepdims=True),
    Row(np.quantile, V, S),
    Row(np.percentile, F32, 30),
    *[
        Row(np.quantile, V, 0.45, method=name)
        for name in ("lower", "higher", "nearest", "midpoint", "hazen", "weibull", "inverted_cdf")
    ],
]

SHAPES = [
    *each("shape ndim size iscomplexobj isrealobj zeros_like ones_like copy ravel transpose squeeze", M),
    *each("matrix_transpose flip flipud fliplr rot90 unstack atleast_1d atleast_3d", M),
    *each("ravel copy transpose squeeze flip atleast_1d atleast_2d zeros_like", S),
    *each("real imag", Z),
    Row(np.real, V),
    Row(np.imag, V),
    Row(np.empty_like, M, via=lambda f, x: f(x, order="C").shape),
    Row(np.full_like, M, S, shape=(2, 2)),
    Row(np.astype, V, np.complex128),
    Row(np.astype, 3 * V, np.int32),
    Row(np.result_type, F32, K, via=lambda f, *arrays: f(*arrays).itemsize),
    Row(np.can_cast, F32, np.float64),
    Row(np.common_type, F32, Z, via=lambda f, *arrays: np.dtype(f(*arrays)).itemsize),
    *each(
        "may_share_memory shares_memory", M, via=lambda f, x: (f(x, x.T), f(x, x + 1), f(x[0, :2], x[0, 2:]))
    ),
    *each("array2string array_repr array_str", V, via=lambda f, x: type(f(x)) is str),
    Row(np.squeeze, S, 0),
    Row(np.reshape, M, (2, -1)),
    Row(np.reshape, M, (2, 6), order="F"),
    Row(np.reshape, M, (4, 3), "C"),
    Row(np.ravel, M, order="F"),
    Row(np.transpose, T, (1, 2, 0)),
    Row(np.swapaxes, T, 0, -1),
    Row(np.moveaxis, T, 0, -1),
    Row(np.rollaxis, T, 2, 1),
    Row(np.rot90, M, 3),
    Row(np.expand_dims, M, (0, -1)),
    Row(np.broadcast_to, V, (3, 4)),
    Row(np.broadcast_arrays, M, V),
    Row(np.atleast_2d, V, M),
    Row(np.meshgrid, V, [1.0, 2.0]),
    Row(np.meshgrid, V, W, indexing="ij", sparse=True),
    *each("concatenate stack hstack vstack dstack column_stack", [V, K, [1, 2, 3, 4]]),
    *each("concatenate hstack dstack", (M, C)),
    Row(np.concatenate, [M, V], axis=None),
    Row(np.concatenate, [M, EMPTY]),
    Row(np.concatenate, [V]),
    Row(np.stack, [M, N], -1),
    Row(np.block, [[M, Q], [V, 1.0, S, 2]]),
    Row(np.append, M, V),
    Row(np.delete, M, [0, 2], 1),
    Row(np.insert, M, 1, V, 0),
    Row(np.insert, V, [1, 3], S),
    *each("split array_split hsplit", V, 2),
    Row(np.array_split, V, 3),
    Row(np.vsplit, M, [1, 5]),
    Row(np.dsplit, T, 2),
    Row(np.roll, M, 5),
    Row(np.roll, V, 0),
    Row(np.roll, M, (1, -1), (0, 1)),
    Row(np.roll, V, np.array(3)),
    Row(np.tile, V, (2, 2)),
    Row(np.tile, M, 1),
    Row(np.repeat, M, 2, 0),
    Row(np.repeat, V, [1, 0, 3, 2]),
    Row(np.resize, V, (3, 3)),
    Row(np.take, M, L, 1),
    Row(np.take, M, 5),
    Row(np.take, V, K, mode="wrap"),
    Row(np.take, V, K, mode="clip"),
    Row(np.take_along_axis, M, ORDER, 1),
    Row(np.take_along_axis, M, [[-1, 0, 1, 1]], 0, via=lambda f, x, i, axis: f(x, np.array(i), axis)),
    *[
        Row(np.pad, V, (2, 5), mode)
        for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean", "median")
    ],
    Row(np.pad, V, 0),
    *[Row(np.pad, V, (2, 13), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    Row(np.pad, M, 1, "maximum", stat_length=2),
    Row(np.pad, M, ((1, 0), (0, 2)), constant_values=((1, 2), (3, 4))),
    *each("tril triu diag diagonal trace", M, 1),
    *each("tril diag diagonal trace", M, -1),
    *each("diag diagflat triu", V, -1),
    Row(np.diagonal, T, 0, 2, 1),
    Row(np.diagonal, M, 7),
    Row(np.lib.stride_tricks.sliding_window_view, M, 2, 1),
    *each("diag_indices_from tril_indices_from triu_indices_from", Q),
]

EINSUMS = [
    ("ij,kj", M, N),
    ("ij,ij->i", M, N),
    ("ij->ji", M),
    ("ii", Q),
    ("ii->i", Q),
    ("ij->", M),
    ("i,j", V, Z),
    ("...j,j", T, V),
    ("bij,bkj->bik", T, T),
    ("ii,ij,kj,k->j", Q, M, N, Q[0]),
    (",i->i", S, V),
    ("ij,ij->j", M, V[None]),
    ("i,i", B, D),
    ("ij,j->i", EMPTY, V),
    (M, [0, 1], V, [1], [0]),
]

PRODUCTS = [
    *[Row(np.einsum, *arguments) for arguments in EINSUMS],
    Row(np.einsum, "ij,jk,k", Q, M, V, optimize=True),
    *each("matmul dot inner matvec", M, V),
    *each("matmul dot inner vdot vecdot outer kron", Z, Y),
    *each("matmul dot", K, L),
    *each("matmul dot", B, D),
    *each("matmul dot", Q, T),
    *each("dot inner kron", S, V),
    Row(np.matmul, F32, N.T),
    Row(np.matmul, EMPTY.T, EMPTY),
    *each("vecmat", Z, N.T),
    Row(np.vecdot, M, N, axis=0),
    Row(np.tensordot, T, M),
    Row(np.tensordot, T, M, ([2, 1], [1, 0])),
    Row(np.tensordot, V, W, 0),
    Row(np.kron, Q, V),
    Row(np.cross, Q, Q[0] + 1),
    Row(np.cross, M, N, axis=0),
]

ORDERS = [
    *each("sort argsort sort_complex", M),
    *each("sort argsort", M, axis=0, kind="stable"),
    *each("sort argsort", M, axis=None),
    *each("sort argsort", Z),
    Row(np.argpartition, S, 0),
    Row(np.sort, B),
    Row(np.sort, EMPTY),
    Row(np.lexsort, (V, L)),
    *each("partition argpartition", V, 2, via=lambda f, x, k: f(x, k)[k]),
    *each("minmax" * hasattr(np, "minmax"), M, 1),
    # As with a partition, NumPy does not say which of equal elements it takes.
    *each("top_k" * hasattr(np, "top_k"), M, 2, via=lambda f, x, k: f(x, k)[0]),
    Row(np.searchsorted, KNOTS, M),
    Row(np.searchsorted, [1, 2, 2, 3, 3], L, side="right"),
    Row(np.searchsorted, V, W, sorter=np.argsort(V)),
    Row(np.digitize, V, KNOTS),
    Row(np.digitize, L, [3, 2, 1], right=True),
    Row(np.isin, K, L),
    *each("nonzero where flatnonzero argwhere", MASK),
    *each("unique unique_all unique_counts unique_inverse", V),
    Row(np.unique_values, V, via=lambda f, x: np.sort(f(x))),
    Row(np.unique, L, True, True, True),
    Row(np.compress, [True, False, True], M, 0),
    Row(np.extract, MASK, M),
    Row(np.trim_zeros, V, via=lambda f, x: f(x * [0, 1, 1, 0]), compiles=False),
    Row(np.bincount, [0, 2, 2, 5], V),
    Row(np.bincount, L, V, 6),
    Row(np.bincount, L),
    Row(np.histogram, M, KNOTS, weights=N),
    Row(np.histogram, M, 3, density=True),
    Row(np.histogram_bin_edges, V, 3),
    Row(np.unravel_index, L, (2, 2)),
    Row(np.ravel_multi_index, (L, L - 1), (4, 3)),
    Row(np.ix_, L, [0, 1]),
]

POINTWISE = [
    Row(np.where, MASK, M, V),
    Row(np.where, K, F32, 0.5),
    Row(np.clip, M, -0.5, P),
    Row(np.clip, V, None, 0.2),
    Row(np.clip, U8, -1, 100),
    *each("round around", 100 * V, 1),
    Row(np.round, 10 * K + 4, -1),
    Row(np.round, Z),
    Row(np.fix, 3 * V),
    *each("angle sinc isreal iscomplex", Z),
    *each("angle sinc isposinf isneginf isreal", V),
    Row(np.sinc, np.array([0.0, 1e-3, 0.07, 0.09])),
    Row(np.nan_to_num, M, nan=2.0, via=with_gaps),
    Row(np.real_if_close, V, via=lambda f, x: f(x + 0j)),
    *each("isclose allclose", V, W, atol=0.5),
    *each("array_equal array_equiv", K, L),
    Row(np.select, [D, B], [V, 2.0], W),
    Row(np.choose, L - 1, [V, W, 3.0]),
    Row(np.piecewise, V, [B], [np.sin, lambda x: x**2]),
    Row(np.piecewise, V, [B], [2.0, 3.0]),
    Row(np.apply_along_axis, lambda row: np.outer(row, row), 0, M),
    Row(np.apply_over_axes, np.sum, T, [0, 2]),
    Row(np.copyto, M, V, where=MASK, via=in_place),
    Row(np.put, M, L, V, via=in_place),
    *each("putmask place", M, MASK, V, via=in_place),
    Row(np.fill_diagonal, M, Q[0], via=in_place),
    Row(np.put_along_axis, M, ORDER, N, 1, via=in_place),
]

SAMPLES = [
    *each("linspace logspace geomspace", S, 2.0, 4),
    *each("linspace logspace geomspace", P, P + 1, 3, endpoint=False, axis=1),
    Row(np.linspace, 0, S, 4, retstep=True),
    Row(np.diff, M, 2),
    Row(np.diff, M, axis=0, prepend=0, append=V[None]),
    Row(np.diff, B),
    Row(np.ediff1d, V, S, [1.0]),
    Row(np.gradient, M),
    Row(np.gradient, V, S, edge_order=2),
    Row(np.gradient, M, KNOTS, axis=1, edge_order=2),
    Row(np.trapezoid, M, KNOTS),
    Row(np.trapezoid, M, dx=S, axis=0),
    Row(np.unwrap, 6 * V),
    Row(np.interp, M, KNOTS, V),
    Row(np.interp, S, [0, 1, 2, 3], Z),
    Row(np.interp, M, KNOTS, V, S, 2.0),
    Row(np.interp, M, KNOTS, V, period=1.7),
    *[
        Row(function, *pair, mode)
        for function in (np.convolve, np.correlate)
        for pair in ((Z, Q[0]), (V[:2], Z))
        for mode in ("full", "same", "valid")
    ],
    Row(np.convolve, LONG, TAPS, "same"),
    Row(np.polyval, V, M),
    Row(np.polyval, [1, 2, 3], S),
    *each("polyadd polysub", V, Q[0]),
    Row(np.polymul, V, Q[0], compiles=False),
    *each("polyder polyint", V, 2),
    Row(np.vander, V, 3),
]

ROWS = [*UFUNCS, *REDUCTIONS, *SHAPES, *PRODUCTS, *ORDERS, *POINTWISE, *SAMPLES]
