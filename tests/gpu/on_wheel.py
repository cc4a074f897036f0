"""The real CuPy with no GPU. An array can be laid over host memory, and views of it need no kernel."""

import operator

import cupy
import numpy as np
import pytest

from adinterface._core.scope import Scope
from adinterface._core.traced import TracedArray
from adinterface._libraries import CUPY, Like
from adinterface.extend import PRIMITIVES, Region
from adinterface_native.compile.loops import Access, Buffer, Plan
from adinterface_native.gpu.kernels import array_kernel
from adinterface_native.gpu.stages import Stages

HOST = np.arange(24.0).reshape(2, 3, 4)
_MEMORY = cupy.cuda.UnownedMemory(HOST.ctypes.data, HOST.nbytes, HOST, 0)
X = cupy.ndarray(HOST.shape, HOST.dtype, cupy.cuda.MemoryPointer(_MEMORY, 0))


def elements(view):
    return np.ndarray(view.shape, view.dtype, HOST, view.data.ptr - HOST.ctypes.data, view.strides).tolist()


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("broadcast_to", {"shape": (2, 2, 3, 4)}, np.stack([HOST, HOST])),
        ("flip", {"axes": (0, 2)}, HOST[::-1, :, ::-1]),
        ("permute_dims", {"axes": (2, 0, 1)}, HOST.transpose(2, 0, 1)),
        ("reshape", {"shape": (6, 4)}, HOST.reshape(6, 4)),
        ("slice", {"region": Region([1, range(3), range(1, 4, 2)])}, HOST[1, :, 1::2]),
        ("unfold", {"window": (2,), "stride": (1,), "dilation": (2,)}, HOST.reshape(2, 3, 2, 2)),
    ],
)
def test_the_kernels_that_make_views(name, params, expected):
    assert elements(array_kernel(PRIMITIVES[name])(X, **params)) == expected.tolist()


def test_the_views_of_a_compiled_program():
    stages, buffer = Stages(Plan(1, []), {}, array_kernel, [None]), Buffer(24, HOST.dtype, "input", 0)
    rows, number = stages.view(Access(buffer, 10, (-2, 0)), (3, 2)), stages.view(Access(buffer, 10, ()), ())
    assert elements(rows([None, X], ())) == [[10, 10], [8, 8], [6, 6]]
    assert elements(number([None, X], ())) == 10


def test_a_cupy_array_on_the_left_leaves_the_operation_to_a_traced_array(monkeypatch):
    for protocol in "__array_ufunc__", "__array_function__":
        monkeypatch.setattr(TracedArray, protocol, lambda self, function, *args, **keywords: function)
    traced = TracedArray(None, (4,), HOST.dtype, Scope(None, like=Like(CUPY, 0, "array")))
    operations = operator.add, operator.truediv, operator.pow, operator.matmul, operator.lt, np.dot
    reached = [operation(X, traced) for operation in operations]
    assert reached == [np.add, np.divide, np.power, np.matmul, np.less, np.dot]
