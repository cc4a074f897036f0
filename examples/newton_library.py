"""A library function that needs derivatives, and lets its own users choose the backend."""

import command_line
import numpy as np

import adinterface as ad

# The library. It imports no framework, and its default works wherever it is installed.


def find_root(f, x, *constants, backend=ad.AutoNumPy(), tolerance=1e-10):  # noqa: B008
    """A vector at which `f(x, *constants)` is zero, by Newton's method from `x`."""
    linearise = ad.prepare(ad.value_and_jacobian, f, backend, x, *constants)
    for _ in range(50):
        residual, jacobian = linearise(x, *constants)
        if np.max(np.abs(residual)) < tolerance:
            return x
        x = x - np.linalg.solve(jacobian, residual)
    raise ArithmeticError("Newton's method did not converge. Start nearer to the root.")


# Its user, who solves Bratu's problem: u'' + heat * exp(u) = 0 on [0, 1], with u = 0 at both ends.


def bratu(u, heat):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + heat * np.exp(u)


def main():
    options = command_line.parse(__doc__)
    u = find_root(bratu, np.zeros(49), 1.0, backend=options.backend)
    print(f"u(1/2): {u[24]:.5f}")


if __name__ == "__main__":
    main()
