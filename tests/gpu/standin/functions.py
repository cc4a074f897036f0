"""CuPy's functions. Each is NumPy's or SciPy's, unless it is written out here because CuPy's differs."""

import ctypes

import numpy as np
import scipy.linalg

from gpu.standin import machine, wheel
from gpu.standin.array import SCALARS, download, garbage, ndarray, unwrap, upload, wrap, wrapped_around

_FROM_NOTHING = {"arange", "eye", "full", "identity", "linspace", "ones", "tri", "zeros"}
_SYNCHRONISING = {"nonzero", "flatnonzero", "unique", "bincount", "allclose", "array_equal"}
_ARRAY_OPERANDS = {"dot": 2, "outer": 2, "matmul": 2, "solve": 2, "solve_triangular": 2}
# The types of atomicAdd and atomicMax.
_ATOMIC = {"add": "efdiIlL", "maximum": "fdiIL"}
_PLAUSIBLE = 0.75

DIFFERENT = {}


def _differs(path):
    return lambda function: DIFFERENT.setdefault(path, function)


class ufunc:
    """Takes CuPy arrays and scalars only, and computes in one of the real ufunc's own loops."""

    def __init__(self, path, compute):
        self._path, self._compute, self._name = path, DIFFERENT.get(path, compute), path.rpartition(".")[2]
        self._loops = [
            ([np.dtype(char) for char in loop[:-3]], np.dtype(loop[-1]))
            for loop in wheel.find(path).types
            if "E" not in loop
        ]

    def _loop(self, operands):
        common = np.result_type(*operands)
        for inputs, output in self._loops:
            if all(np.can_cast(common, dtype) for dtype in inputs):
                return inputs, output
        raise TypeError(f"Wrong type ({common}) of arguments for {self._path}")

    def __call__(self, *args, **keywords):
        wheel.bind(self._path, *args, **keywords)
        operands = [unwrap(arg, scalars=True) for arg in args]
        inputs, output = self._loop(operands)
        with np.errstate(all="ignore"):
            operands = [np.asarray(x).astype(dtype) for x, dtype in zip(operands, inputs, strict=True)]
            result = np.asarray(self._compute(*operands)).astype(keywords.get("dtype") or output, copy=False)
        if keywords.get("out") is None:
            return wrap(result)
        np.copyto(unwrap(keywords["out"]), result)
        return keywords["out"]

    def at(self, a, indices, b):
        wheel.bind(f"{self._path}.at", self, a, indices, b)
        if a.dtype.char not in _ATOMIC.get(self._name, ""):
            raise TypeError(f"{self._path}.at does not support {a.dtype}")
        # The threads arrive in any order.
        self._compute.at(unwrap(a), wrapped_around(indices, len(a))[::-1], unwrap(b)[::-1])


def _lowered(value):
    if isinstance(value, ndarray | np.ndarray):
        return unwrap(value)
    return type(value)(map(_lowered, value)) if type(value) in (list, tuple) else value


def function(path, compute):
    """The function at `path`, from its namesake `compute`. Unlike CuPy's, it never runs on NumPy arrays."""
    name = path.rpartition(".")[2]
    if name in _CONVERSIONS:
        return lambda *args, **keywords: (
            wheel.bind(path, *args, **keywords) or _CONVERSIONS[name](*args, **keywords)
        )
    compute = DIFFERENT.get(path, compute)

    def call(*args, **keywords):
        wheel.bind(path, *args, **keywords)
        if name not in (*_FROM_NOTHING, "empty"):
            for arg in args[: _ARRAY_OPERANDS.get(name, 1)]:
                for item in arg if name in ("concat", "concatenate", "stack") else [arg]:
                    unwrap(item)
        if ".linalg." in path and args[0].dtype == np.float16:
            raise TypeError("float16 is unsupported in linalg")
        machine.events["sync"] += name in _SYNCHRONISING
        with np.errstate(all="ignore"):
            result = compute(*map(_lowered, args), **{key: _lowered(v) for key, v in keywords.items()})
        return None if result is None else wrap(result)

    return call


def _array(a, dtype=None, copy=True, order="K"):
    if not isinstance(a, ndarray):
        return upload(a, dtype)
    if a._device != machine.getDevice():
        a = a.copy()
    result = np.array(a._array, dtype, copy=copy, order=order)
    return a if result is a._array else wrap(result)


def _ascontiguousarray(a):
    result = np.ascontiguousarray(unwrap(a))
    return a if result is a._array else wrap(result)


_CONVERSIONS = {
    "array": _array,
    "asarray": lambda a, dtype=None, order=None: _array(a, dtype, None, order),
    "ascontiguousarray": _ascontiguousarray,
    "asnumpy": lambda a: download(a) if isinstance(a, ndarray) else np.asarray(a),
}

DIFFERENT["cupy.empty"] = lambda shape, dtype=float: garbage(shape, dtype)
DIFFERENT["cupy.sign"] = lambda x: np.sign(x) if x.dtype.kind != "f" else (x > 0) * 1 - (x < 0)
DIFFERENT["cupy.broadcast_to"] = lambda x, shape: np.broadcast_to(x, shape)


@_differs("cupy.sum")
def _sum(a, axis=None, dtype=None, out=None, keepdims=False):
    """CuPy adds in a tree along every axis, and float16 in float32, where NumPy may add term by term."""
    result = np.sum(a, axis, dtype, keepdims=keepdims)
    return (
        result if result.dtype.char not in "ef" else a.sum(axis, float, None, keepdims).astype(result.dtype)
    )


@_differs("cupy.floor_divide")
def _floor_divide(a, b):
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


@_differs("cupy.remainder")
def _remainder(a, b):
    return a - _floor_divide(a, b) * b if a.dtype.kind == "f" else a % b


DIFFERENT["cupy.bitwise_left_shift"] = lambda a, b: a << b % (8 * b.itemsize)
DIFFERENT["cupy.bitwise_right_shift"] = lambda a, b: a >> b % (8 * b.itemsize)


@_differs("cupy.linalg.eigh")
def _eigh(a, UPLO="L"):
    """cuSOLVER need not choose LAPACK's signs."""
    values, vectors = np.linalg.eigh(a, UPLO)
    vectors[..., 0] *= -1
    return values, vectors


@_differs("cupy.linalg.svd")
def _svd(a, full_matrices=True):
    u, s, vh = np.linalg.svd(a, full_matrices)
    u[..., 0] *= -1
    vh[..., 0, :] *= -1
    return u, s, vh


@_differs("cupy.where")
def _where(condition, x, y):
    if not all(isinstance(value, (np.ndarray, *SCALARS)) for value in (x, y)):
        raise TypeError("Unsupported type in cupy.where")
    return np.where(condition, x, y)


@_differs("cupy.matmul")
def _matmul(a, b, out=None):
    if out is None:
        return np.matmul(a, b)
    if np.may_share_memory(out, a) or np.may_share_memory(out, b):
        raise ValueError("cuBLAS may overwrite an operand that it has yet to read")
    if (product := np.matmul(a, b)).shape != out.shape:
        raise ValueError("Output array has an invalid size")
    out[...] = product
    return out


def _silent(compute):
    """A factorisation of each matrix, which gives plausible numbers where it fails."""

    def each(a, *rest, **keywords):
        result = np.full((rest or [a])[0].shape, _PLAUSIBLE, a.dtype)
        if any(b.ndim > 1 and b.shape[:-1] != a.shape[:-1] for b in rest):
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        for index in np.ndindex(a.shape[:-2]):
            try:
                result[index] = compute(a[index], *(b[index] for b in rest), **keywords)
            except np.linalg.LinAlgError:
                continue
        return result

    return each


DIFFERENT["cupy.linalg.solve"] = _silent(np.linalg.solve)
DIFFERENT["cupy.linalg.cholesky"] = _silent(np.linalg.cholesky)
DIFFERENT["cupyx.scipy.linalg.solve_triangular"] = _silent(
    lambda a, b, lower: scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)
)


@_differs("cupy.fft.irfft")
def _irfft(x, n, axis, norm):
    """cuFFT leaves the result undefined unless the spectrum is that of a real signal."""
    forbidden = np.take(x, [0, n // 2 * (1 - n % 2)], axis).imag
    return np.fft.irfft(x, n, axis, norm) + np.abs(forbidden).sum()


@_differs("cupy.fft.rfft")
def _rfft(x, axis, norm):
    """cuFFT wants real input aligned as a complex number is. CuPy copies a view only if it has a `base`."""
    is_read_in_place = isinstance(x.base, ctypes.Array) and x.swapaxes(axis, -1).flags.c_contiguous
    if is_read_in_place and x.ctypes.data % (2 * x.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return np.fft.rfft(x, axis=axis, norm=norm)
