"""References that owe nothing to the product."""

import numpy as np

import adinterface as ad

ENGINES = [ad.AutoNumPy(), ad.AutoJAX(), ad.AutoTorch(), ad.AutoAutograd()]


def numerical_gradient(f, x, step=1e-4):
    """Fourth-order central differences of plain NumPy code at a float64 or complex128 array."""
    x = np.array(x, dtype=np.result_type(x, float))
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            values = []
            for multiple in (-2, -1, 1, 2):
                moved = x.copy()
                moved[index] += multiple * step * unit
                values.append(f(moved))
            gradient[index] += unit * (values[0] - 8 * values[1] + 8 * values[2] - values[3]) / (12 * step)
    return gradient


def assert_close(actual, expected, rtol=1e-7, atol=1e-9):
    """Equal shapes and close values. A NaN never passes."""
    actual, expected = (np.asarray(x.detach() if hasattr(x, "grad_fn") else x) for x in (actual, expected))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)
