"""Fit a noisy oscillator to measurements of its position, by the likelihood that a Kalman filter gives."""

import command_line
import numpy as np
from scipy.optimize import minimize

import adinterface as ad

TRUTH = {"frequency": 0.3, "damping": 0.05, "forcing": 0.2, "noise": 0.5}


def dynamics(frequency, damping):
    """One step turns the state through an angle, and shrinks it."""
    c, s = np.cos(frequency), np.sin(frequency)
    return np.exp(-damping) * np.stack([np.stack([c, s]), np.stack([-s, c])])


def negative_log_likelihood(logarithms, positions):
    frequency, damping, forcing, noise = np.exp(logarithms)
    F = dynamics(frequency, damping)

    def step(belief, position):
        mean, covariance = belief
        mean, covariance = F @ mean, F @ covariance @ F.T + forcing**2 * np.eye(2)
        variance, miss = covariance[0, 0] + noise**2, position - mean[0]
        gain = covariance[0] / variance
        belief = mean + gain * miss, covariance - variance * np.outer(gain, gain)
        return belief, np.log(2 * np.pi * variance) + miss**2 / variance

    _, terms = ad.scan(step, (np.zeros(2), np.eye(2)), positions)
    return np.sum(terms) / 2


def measure(steps, frequency, damping, forcing, noise):
    rng, F = np.random.default_rng(0), dynamics(frequency, damping)
    kicks = forcing * rng.normal(size=(steps, 2))
    _, positions = ad.scan(lambda state, kick: (F @ state + kick, state[0]), np.zeros(2), kicks)
    return positions + noise * rng.normal(size=steps)


def main():
    options = command_line.parse(__doc__, steps=5000)
    positions, guess = measure(options.steps, **TRUTH), np.log([0.5, 0.2, 0.5, 1.0])

    objective = ad.prepare(ad.value_and_gradient, negative_log_likelihood, options.backend, guess, positions)
    fit = minimize(objective, guess, args=(positions,), jac=True, method="L-BFGS-B")

    # The curvature of the likelihood at its peak gives the standard errors.
    curvature = ad.prepare(ad.hessian, negative_log_likelihood, options.backend)(fit.x, positions)
    errors = np.exp(fit.x) * np.sqrt(np.diag(np.linalg.inv(curvature)))
    for (name, true), estimate, error in zip(TRUTH.items(), np.exp(fit.x), errors, strict=True):
        print(f"{name}: {estimate:.3f} ± {error:.3f} (truly {true})")


if __name__ == "__main__":
    main()
