"""Numerical kernels as scientists write them in NumPy. Each takes a square matrix, and may overwrite it."""

import numpy as np


def jacobi_1d(A):
    a, b = A[0].copy(), A[1].copy()
    for _ in range(4 * len(A)):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3
    return a


def jacobi_2d(A):
    B = A.T.copy()
    for _ in range(2 * len(A)):
        for new, old in (B, A), (A, B):
            new[1:-1, 1:-1] = (old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]) / 4
    return A


def heat_3d(A):
    u = A[:, :, None] * A[0, :8]
    for _ in range(2 * len(A)):
        middle = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (
            (u[2:, 1:-1, 1:-1] - 2 * middle + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * middle + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * middle + u[1:-1, 1:-1, :-2])
        )
    return u


def seidel(A):
    n = len(A)
    for _ in range(6):
        for i in range(1, n - 1):
            A[i, 1:-1] += A[i - 1, :-2] + A[i - 1, 1:-1] + A[i, 2:] + A[i + 1, 1:-1]
            for j in range(1, n - 1):
                A[i, j] += A[i, j - 1]
                A[i, j] /= 6
    return A


def adi(u):
    n = len(u)
    v, p, q = np.zeros_like(u), np.zeros_like(u), np.zeros_like(u)
    for _ in range(5):
        for new, old in (v, u), (u.T, v.T):
            p[1:-1, 0], q[1:-1, 0] = 0, 1
            for j in range(1, n - 1):
                pivot = 3 - p[1:-1, j - 1]
                p[1:-1, j] = 1 / pivot
                q[1:-1, j] = (old[1:-1, j - 1] - old[1:-1, j] + old[1:-1, j + 1] + q[1:-1, j - 1]) / pivot
            for j in range(n - 2, 0, -1):
                new[j, 1:-1] = p[1:-1, j] * new[j + 1, 1:-1] + q[1:-1, j]
    return u


def fdtd(h):
    ex, ey = h / 2, h.T / 3
    for t in range(2 * len(h)):
        ey[0] = np.sin(t)
        ey[1:] -= 0.5 * (h[1:] - h[:-1])
        ex[:, 1:] -= 0.5 * (h[:, 1:] - h[:, :-1])
        h[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return h


def deriche(image):
    n = len(image)
    forth, back = np.zeros_like(image), np.zeros_like(image)
    for j in range(2, n):
        forth[:, j] = (
            0.2 * image[:, j] + 0.1 * image[:, j - 1] + 0.8 * forth[:, j - 1] - 0.3 * forth[:, j - 2]
        )
    for j in range(n - 3, -1, -1):
        back[:, j] = 0.1 * image[:, j + 1] + 0.8 * back[:, j + 1] - 0.3 * back[:, j + 2]
    return forth + back


def trisolv(L):
    x = np.zeros_like(L[0])
    for i in range(len(L)):
        x[i] = (1 - L[i, :i] @ x[:i]) / L[i, i]
    return x


def back_substitution(U):
    x = U[0].copy()
    for i in reversed(range(len(U))):
        x[i] = (x[i] - np.sum(U[i, i + 1 :] * x[i + 1 :])) / U[i, i]
    return x


def cholesky(A):
    for i in range(len(A)):
        for j in range(i):
            A[i, j] -= np.dot(A[i, :j], A[j, :j])
            A[i, j] /= A[j, j]
        A[i, i] = np.sqrt(A[i, i] - np.dot(A[i, :i], A[i, :i]))
    return A


def lu(A):
    n = len(A)
    for i in range(n):
        for j in range(i):
            A[i, j] = (A[i, j] - A[i, :j] @ A[:j, j]) / A[j, j]
        for j in range(i, n):
            A[i, j] -= A[i, :i] @ A[:i, j]
    return A


def elimination(A):
    for k in range(len(A) - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return A


def durbin(A):
    r = A[0] / 4
    y, alpha, beta = np.zeros_like(r), -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta = beta * (1 - alpha * alpha)
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


def gramschmidt(A):
    Q, R = np.zeros_like(A), np.zeros_like(A)
    for k in range(len(A)):
        R[k, k] = np.sqrt(np.dot(A[:, k], A[:, k]))
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, len(A)):
            R[k, j] = np.dot(Q[:, k], A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return Q + R


def covariance(data):
    data -= np.mean(data, axis=0)
    cov = np.zeros_like(data)
    for i in range(len(data)):
        cov[i:, i] = cov[i, i:] = data[:, i] @ data[:, i:] / (len(data) - 1)
    return cov


def syrk(A):
    C = A.T.copy()
    for i in range(len(A)):
        C[i, : i + 1] *= 1.2
        for k in range(len(A)):
            C[i, : i + 1] += 1.5 * A[i, k] * A[: i + 1, k]
    return C


def trmm(A):
    B = np.cos(A)
    for i in range(len(A)):
        for j in range(len(A)):
            B[i, j] += np.dot(A[i + 1 :, i], B[i + 1 :, j])
    return B


def symm(A):
    B, C, row = np.cos(A), np.sin(A), np.zeros_like(A[0])
    for i in range(len(A)):
        for j in range(len(A)):
            C[:i, j] += B[i, j] * A[i, :i]
            row[j] = B[:i, j] @ A[i, :i]
        C[i] += B[i] * A[i, i] + row
    return C


def floyd_warshall(path):
    for k in range(len(path)):
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k]))
    return path


def convolution(A):
    n, weights = len(A) - 2, A[:3, :3].copy()
    out = np.zeros_like(A, shape=(n, n))
    for i in range(n):
        for j in range(n):
            out[i, j] = np.sum(A[i : i + 3, j : j + 3] * weights)
    return out


def sparse_product(A):
    values, x = A.ravel(), A[0]
    starts = np.cumsum([0, *(1 + np.arange(len(A)) * 7 % 5)])
    y = np.zeros_like(x)
    for i in range(len(A)):
        entries = np.arange(starts[i], starts[i + 1])
        y[i] = values[starts[i] : starts[i + 1]] @ x[entries * 3 % len(A)]
    return y


def self_energies(A):
    G = (A[:, :4] + 1j * A[:, 4:8]).reshape(-1, 2, 2)
    total = np.zeros_like(G)
    for e in range(len(G)):
        for w in range(6):
            if e >= w:
                total[e] += G[e - w] @ G[w] @ G[e]
    return np.abs(total)


def trajectory(A):
    states = [A[0]]
    for t in range(3 * len(A)):
        states.append(states[-1] + 0.01 * t * np.tanh(A @ states[-1]))
    return np.stack(states)


KERNELS = [value for value in list(globals().values()) if callable(value)]


def point(n):
    """A matrix that all of them can take: symmetric but for a little, with a heavy diagonal."""
    return np.eye(n) + np.random.default_rng(0).random((n, n)) / n
