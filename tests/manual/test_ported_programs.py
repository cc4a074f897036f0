"""Programs written as NumPy's users write them, with no thought for differentiation."""

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from support import assert_close, numerical_gradient


def lennard_jones(positions, box=3.0):
    d = positions[:, np.newaxis, :] - positions[np.newaxis, :, :]
    d -= box * np.round(d / box)
    r2 = (d**2).sum(-1)
    np.fill_diagonal(r2, np.inf)
    i, j = np.triu_indices(len(positions), k=1)
    inverse6 = 1.0 / r2[i, j] ** 3
    energies = 4 * (inverse6**2 - inverse6)
    energies[r2[i, j] > 1.4**2] = 0.0
    return energies.sum()


def kalman_likelihood(theta):
    dt, q, r = theta
    F, H = np.array([[1, dt], [0, 1]]), np.array([[1.0, 0.0]])
    Q = q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    mean, P, total = np.zeros(2), np.eye(2), 0
    for y in [0.3, -0.2, 0.9]:
        mean, P = F.dot(mean), F @ P @ F.T + Q
        S = H @ P @ H.T + np.eye(1) * r
        K, v = P @ H.T @ np.linalg.inv(S), y - H @ mean
        total += -0.5 * (np.log(np.linalg.det(2 * np.pi * S)) + v @ np.linalg.solve(S, v))
        mean, P = mean + K @ v, (np.eye(2) - K @ H) @ P
    return total


def american_put(market, n=4):
    spot, strike, rate, volatility = market
    up = np.exp(volatility * np.sqrt(1 / n))
    q = (np.exp(rate / n) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-n, n + 1, 2)
    values = np.maximum(strike - prices, 0)
    for i in range(n, 0, -1):
        prices = prices[:-1] * up
        values[:i] = np.exp(-rate / n) * (q * values[1 : i + 1] + (1 - q) * values[:i])
        np.maximum(values[:i], strike - prices, out=values[:i])
    return values[0]


def coating_reflectance(thicknesses, np=anp):
    reflectances = []
    for wavelength in np.linspace(0.4, 0.7, 2):
        M = np.identity(2, dtype=complex)
        for n, d in zip([1.38, 2.1 + 0.01j], thicknesses, strict=True):
            phase = 2 * np.pi * n * d / wavelength
            M = M @ np.array(
                [[np.cos(phase), 1j * np.sin(phase) / n], [1j * n * np.sin(phase), np.cos(phase)]]
            )
        b, c = M @ [1, 1.5]
        reflectances.append(abs((b - c) / (b + c)) ** 2)
    return np.mean(reflectances)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lennard_jones, [[0.0, 0.1], [1.1, 0.0], [0.1, 1.2], [2.1, 2.4]]),
        (kalman_likelihood, [0.5, 0.3, 0.8]),
        (american_put, [100.0, 103.0, 0.05, 0.2]),
        (coating_reflectance, [0.1, 0.07]),
    ],
    ids=lambda value: getattr(value, "__name__", "x"),
)
def test_gradient(engine, f, x):
    x = np.array(x)
    expected = numerical_gradient(f, x, step=1e-5)
    assert_close(ad.prepare(ad.gradient, f, engine, x)(x), expected, rtol=1e-6)
    if engine.name == "numpy":  # Unprepared, JAX would spend seconds on compiling each small operation.
        assert_close(ad.gradient(f, engine, x), expected, rtol=1e-6)
