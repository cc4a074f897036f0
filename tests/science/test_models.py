"""Whole scientific losses, against their derivatives worked out by hand."""

import numpy as np

import adinterface as ad
from adinterface import ops
from science.differences import normal
from support import assert_close


def covariance(theta, x):
    scale, length, noise = np.exp(theta)
    return scale * np.exp(-0.5 * (x[:, None] - x) ** 2 / length) + noise * np.eye(len(x))


def marginal_likelihood(theta, x, y):
    factor = np.linalg.cholesky(covariance(theta, x))
    white = ops.solve_triangular(factor, y, lower=True)
    return -0.5 * white @ white - np.sum(np.log(np.diag(factor))) - 0.5 * len(y) * np.log(2 * np.pi)


def test_gaussian_process_marginal_likelihood(run):
    theta, x, y = np.array([0.3, -0.2, -2.0]), normal(12), normal(12, seed=1)
    value, gradient = run(ad.value_and_gradient, marginal_likelihood, theta, x, y)

    k, noise = covariance(theta, x), np.exp(theta[2]) * np.eye(12)
    alpha = np.linalg.solve(k, y)
    slopes = [k - noise, (k - noise) * 0.5 * (x[:, None] - x) ** 2 / np.exp(theta[1]), noise]
    assert_close(value, -0.5 * (y @ alpha + np.linalg.slogdet(2 * np.pi * k)[1]))
    assert_close(gradient, [0.5 * np.sum((np.outer(alpha, alpha) - np.linalg.inv(k)) * dk) for dk in slopes])


def amplitude_misfit(field, mask, measured):
    far = np.fft.fftshift(np.fft.fft2(mask * field, norm="ortho"))
    return np.sum((np.abs(far) - measured) ** 2)


def test_phase_retrieval_over_a_complex_field(run):
    field, mask, measured = normal(5, 6, dtype=complex), np.exp(1j * normal(5, 6)), normal(5, 6, seed=1) ** 2
    gradient = run(ad.gradient, amplitude_misfit, field, mask, measured)

    far = np.fft.fft2(mask * field, norm="ortho")
    residual = far - np.fft.ifftshift(measured) * far / np.abs(far)
    assert_close(gradient, 2 * np.conj(mask) * np.fft.ifft2(residual, norm="ortho"))
