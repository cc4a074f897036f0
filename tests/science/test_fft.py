import numpy as np
import pytest
from numpy import fft

import adinterface as ad
from science.differences import assert_derivatives, assert_values, normal


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_transforms_of_even_and_odd_lengths(engine, norm):
    def f(z):
        whole = [fft.fft(z, 5, norm=norm), fft.ifft2(z, (2, 3), norm=norm)]
        halves = [fft.rfft(z.real, n, 0, norm) for n in (3, 4)] + [fft.irfft(z, n, norm=norm) for n in (3, 6)]
        return [*whole, *halves, fft.hfft(z, axis=0, norm=norm), fft.ihfft(z.imag, norm=norm)]

    assert_derivatives(f, engine, normal(3, 3, dtype=complex))


def test_many_axes_in_any_order(engine):
    def f(z):
        return (
            fft.fftn(z),
            fft.ifftn(z, axes=(1, 1)),
            fft.rfftn(z.real, (3, -1), (3, 0)),
            fft.irfftn(z, (2, 5), (3, 1)),
            fft.irfftn(z),
        )

    assert_derivatives(f, engine, normal(2, 3, 1, 2, dtype=complex))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_dtypes_and_empty_batches(engine, dtype):
    def f(x):
        return fft.fft(x), fft.rfft2(x), fft.irfft(x), fft.fft(x > 0), fft.rfft(x[:0]), fft.irfft(x[:0])

    assert_values(f, engine, normal(2, 4, dtype=dtype), tolerance=1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: fft.fft(x, 0),
        lambda x: fft.fft(x, axis=2),
        lambda x: fft.fft(x, norm="none"),
        lambda x: fft.fftn(x, (2,), (0, 1)),
        lambda x: fft.rfft(x * 1j),
        lambda x: fft.irfft(x[:, :1]),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(f):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        f(np.ones((2, 3)))
    with pytest.raises(expected.type):
        ad.evaluate(f, ad.AutoNumPy(), np.ones((2, 3)))
