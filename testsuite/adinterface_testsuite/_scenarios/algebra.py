"""Scenarios in linear algebra and on complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface import ops
from adinterface_testsuite._scenarios.family import Family


def _spectrum(a: Any) -> Any:
    # The sign of an eigenvector is arbitrary, so each enters twice.
    values, vectors = np.linalg.eigh(a)
    return (vectors * np.log(values)) @ np.conj(vectors).T


def _polar(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh, s


def _factors(a: Any) -> Any:
    q, r = np.linalg.qr(a)
    return q * q, r * r


def _likelihood(p: Any, t: Any, y: Any) -> Any:
    kernel = p["scale"] * np.exp(-(((t[:, None] - t) / p["length"]) ** 2)) + p["noise"] * np.eye(3)
    factor = np.linalg.cholesky(kernel)
    return np.sum(ops.solve_triangular(factor, y, lower=True) ** 2) / 2 + np.sum(np.log(np.diag(factor)))


def _write_parts(z: Any) -> Any:
    w = z * z
    w.imag = np.sin(z.real)
    return w


@Family
def _linear_algebra(add: Family) -> None:
    normal, definite = add.normal, add.definite
    add("batched product", lambda p: p[0] @ p[1], (normal(2, 1, 2, 2), normal(2, 2, 2)))
    add("solve", lambda p: np.linalg.solve(*p), (definite(2) + 0.3 * normal(2, 2), normal(2)))
    add(
        "vector products",
        lambda p: [p[0] @ p[1], p[1] @ p[0], np.dot(p[1], p[1]), np.outer(p[1], p[1])],
        (normal(2, 2), normal(2)),
    )
    add("einsum", lambda p: np.einsum("ij,kj,k->ik", *p), (normal(2, 3), normal(2, 3), normal(2)))
    add(
        "tensordot",
        lambda p: np.tensordot(p[0], p[1], axes=([0, 2], [1, 0])),
        (normal(2, 2, 3), normal(3, 2)),
    )
    add("diagonals", lambda a: [np.trace(a @ a), np.diag(a) ** 2, np.triu(a) * np.tril(a.T).T], normal(2, 2))
    add("inverse", np.linalg.inv, definite(2, 2) + 0.3 * normal(2, 2, 2))
    add("determinant", np.linalg.det, normal(3, 3), gradient=lambda a: np.linalg.det(a) * np.linalg.inv(a).T)
    add(
        "log determinant",
        lambda a: np.linalg.slogdet(a)[1],
        definite(2)[::-1].copy(),
        gradient=lambda a: np.linalg.inv(a).T,
    )
    add("singular determinant", lambda a: 1 + np.linalg.det(a), normal(5, 4) @ normal(4, 5) / 2)
    add("cholesky", np.linalg.cholesky, definite(3))
    add("eigh", _spectrum, definite(3))
    add("svd", _polar, normal(3, 2))
    add("pseudo-inverse", np.linalg.pinv, normal(3, 2) + 2 * np.eye(3, 2))
    add("qr", _factors, normal(3, 2))
    add("triangular solve", lambda p: ops.solve_triangular(*p, lower=True), (definite(2), normal(2, 2)))
    add(
        "norms",
        lambda a: [np.linalg.norm(a), np.linalg.norm(a, axis=0), np.linalg.norm(a[0], 1)],
        normal(2, 3),
    )
    add("gaussian process", _likelihood, {"scale": 1.5, "length": 0.8, "noise": 0.3}, normal(3), normal(3))


@Family
def _complex(add: Family) -> None:
    draw = add.normal_complex
    add("holomorphic", lambda z, c: np.exp(z * c) / (3 + z * z), 0.5 * draw(2), draw(2))
    add(
        "parts", lambda z: np.sum(np.real(z) + 3 * np.imag(z)), draw(2), gradient=lambda z: np.full(2, 1 + 3j)
    )
    add("squared modulus", lambda z: np.sum(np.abs(z) ** 2), draw(3), gradient=lambda z: 2 * z)
    add("conjugate", lambda z: np.conj(z) * z[::-1], draw(2))
    add("write a part", _write_parts, draw(2))
    add("angle", np.angle, draw(3) + 2)
    add("functions", lambda z: [np.log(z), np.sqrt(z), np.sin(z), np.tanh(z), z**2.5], 0.3 * draw(2) + 1)
    add("real to complex", lambda t: np.exp(1j * t * np.arange(3)), 0.4)
    add("complex inside", lambda x: np.abs(np.sum(np.exp(1j * x) * x)), add.normal(3))
    add("python complex", lambda z: z * z + np.conj(z), 0.5 - 1.5j)
    add("real and complex leaves", lambda p: p[0] * p[1] ** 2, (add.normal(2), draw(2)))
    add("product", lambda p: p[0] @ p[1], (draw(2, 2), draw(2, 2)))
    add("solve", lambda p: np.linalg.solve(*p), (add.definite(2) + 0.3 * draw(2, 2), draw(2)))
    add("hermitian eigh", lambda a: _spectrum(a @ np.conj(a).T + np.diag([1, 4])), 0.5 * draw(2, 2))
    add("fft", lambda z: np.fft.ifft(np.fft.fft(z) ** 2), draw(3))
    add("real fft", lambda x: np.fft.irfft(np.fft.rfft(x) ** 2), add.normal(4))
