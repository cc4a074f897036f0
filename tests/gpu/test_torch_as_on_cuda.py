"""PyTorch's kernels for a GPU, on the CPU, under a mode that rounds and refuses what CUDA does."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import adinterface as ad
from adinterface.extend import PRIMITIVES
from adinterface_torch import _integers
from support import assert_close

aten = torch.ops.aten


class AsOnCuda(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args, keywords=None):
        if function.overloadpacket in (aten.mm, aten.bmm) and not args[0].is_floating_point():
            raise NotImplementedError("addmm_cuda is not implemented for integers")
        if function.overloadpacket is aten.convolution and args[0].dtype is torch.float32:
            args = *((x.contiguous().view(torch.int32) & -(2**13)).view(x.dtype) for x in args[:2]), *args[2:]
        return function(*args, **(keywords or {}))


def convolved(device):
    backend = ad.AutoTorch().load()(ad.AutoTorch(), device)
    x, w = (np.random.default_rng(0).random(shape, np.float32) for shape in [(1, 3, 9), (2, 3, 3)])
    with AsOnCuda():
        y = ad.ops.conv(*backend._ambient.arrays(map(torch.tensor, (x, w))))
    assert_close(backend._ambient.values([y])[0], ad.ops.conv(x.astype(float), w.astype(float)), rtol=1e-6)


def test_a_float32_convolution_on_a_gpu_avoids_cudnn():
    convolved("gpu:0")
    with pytest.raises(AssertionError, match="Not equal"):
        convolved("cpu")


def test_a_product_of_integers_on_a_gpu_avoids_cublas():
    kernel = ad.AutoTorch().load()(ad.AutoTorch(), "gpu:0").kernel(PRIMITIVES["matmul"])
    a = torch.ones((2, 3, 3), dtype=torch.int32)
    with AsOnCuda():
        assert kernel(a.to("meta"), a.to("meta")).shape == a.shape
        with pytest.raises(NotImplementedError):
            kernel(a, a)


@pytest.mark.parametrize("inner", [0, 1, 7])
def test_the_sums_that_serve_for_it_wrap_as_numpy_does(monkeypatch, inner):
    monkeypatch.setattr(_integers, "_TERMS_AT_ONCE", 50)
    a, b = (
        np.random.default_rng(0).integers(-99, 99, shape, np.int8) for shape in [(2, 3, inner), (inner, 4)]
    )
    np.testing.assert_array_equal(
        _integers._product_by_sums(torch.tensor(a), torch.tensor(b)), a @ b, strict=True
    )
