"""Arrays that pass between CuPy and a framework on one GPU, with a pretended JAX that is as strict as XLA."""

import cupy
import numpy as np
import pytest

from adinterface._libraries import CUPY, JAX, Like, conversion, convert
from gpu.standin import machine


class Buffer:
    """An array of the pretended JAX."""

    def __init__(self, array):
        if array.data.ptr % 16:
            raise RuntimeError("Address of buffer 0 must be a multiple of 10")
        self.array = array


@pytest.fixture(autouse=True)
def pretended_jax(monkeypatch):
    monkeypatch.setitem(conversion._BY_TYPE, Buffer, JAX)
    monkeypatch.setattr(JAX, "placement", lambda array: None)
    monkeypatch.setattr(JAX, "device", lambda placement: "gpu:0")
    monkeypatch.setattr(JAX, "from_dlpack", Buffer)
    monkeypatch.setattr(CUPY, "from_dlpack", lambda buffer: buffer.array)


def test_a_slice_is_copied_only_if_xla_would_refuse_its_address(monkeypatch):
    x = cupy.arange(6.0)
    assert convert(x[2:], JAX, None).array.data.ptr == x[2:].data.ptr
    assert convert(x[1:], JAX, None).array.tolist() == [1, 2, 3, 4, 5]
    monkeypatch.setattr(conversion, "_XLA_ALIGNMENT", 1)
    with pytest.raises(RuntimeError, match="multiple"):
        convert(x[1:], JAX, None)


def waits_in_making(array):
    with machine.counting() as events:
        made = Like(CUPY, 0, "array").make(array)
    assert made.tolist() == [1, 1]
    return events["sync"]


def test_only_a_copy_of_borrowed_memory_is_waited_for(monkeypatch):
    assert [waits_in_making(array) for array in (Buffer(cupy.ones(2)), cupy.ones(2), np.ones(2))] == [1, 0, 0]
    monkeypatch.setattr(CUPY, "wait", lambda array: None)
    assert waits_in_making(Buffer(cupy.ones(2))) == 0
