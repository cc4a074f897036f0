"""What exported code has in place of LAPACK, SciPy and NumPy, against those, at edges and at larger sizes."""

import numpy as np
import pytest
import scipy.special

import adinterface as ad
from adinterface.extend import PRIMITIVES
from exported import Program, needs_gcc, require_no_warning

pytestmark = needs_gcc

RNG = np.random.default_rng(0)


def exported(f, folder, *arrays):
    """`f` in C, as a function like it."""
    program = Program(ad.prepare(ad.evaluate, lambda _, *c: f(*c), ad.AutoNumPy(), 1.0, *arrays), folder)
    return lambda *arrays: program(1.0, *arrays)


def random(kind, *shape):
    return RNG.normal(size=shape) + (1j * RNG.normal(size=shape) if kind is complex else 0)


@pytest.mark.parametrize("kind", [float, complex])
def test_solves_and_factorisations(tmp_path, kind):
    def f(a):
        positive = np.linalg.cholesky(a @ a.conj().mT)
        return np.linalg.solve(a, a[..., :2] ** 2), *np.linalg.slogdet(a), positive, *np.linalg.qr(a[..., :5])

    call = exported(f, tmp_path, random(kind, 2, 19, 19))
    for a in random(kind, 2, 19, 19), np.array([np.eye(19), np.eye(19)[::-1]], kind):
        status, outputs = call(a)
        assert status == 0
        for found, right in zip(outputs, f(a), strict=True):
            np.testing.assert_allclose(found, right, atol=1e-9)
    assert call(np.ones((2, 19, 19)))[0] == 1


@pytest.mark.parametrize("kind", [float, complex])
def test_spectral_decompositions(tmp_path, kind):
    def f(a):
        return *np.linalg.svd(a), *np.linalg.eigh(a[:, :20] + a[:, :20].conj().T)

    call = exported(f, tmp_path, random(kind, 20, 31))
    low_rank = random(kind, 20, 2) @ random(kind, 2, 31)
    for a in random(kind, 20, 31), 1e200 * low_rank, np.eye(20, 31), np.zeros((20, 31)), np.ones((20, 31)):
        (u, s, vh, w, v), close = call(a)[1], {"rtol": 0, "atol": 1e-12 * np.abs(a).max()}
        np.testing.assert_allclose(s, f(a)[1], **close)
        np.testing.assert_allclose(w, f(a)[3], **close)
        np.testing.assert_allclose(u * s @ vh[:20], a, **close)
        np.testing.assert_allclose(v * w @ v.conj().T, a[:, :20] + a[:, :20].conj().T, **close)
        for vectors in u, vh, v:
            np.testing.assert_allclose(vectors @ vectors.conj().T, np.eye(len(vectors)), atol=1e-13)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float32"])
def test_arithmetic_at_the_limits_is_defined_and_draws_no_warning(tmp_path, dtype):
    functions = [np.add, np.multiply, np.maximum, np.minimum, np.less, np.less_equal, np.equal, np.not_equal]
    if dtype != "float32":
        functions += [np.bitwise_and, np.bitwise_or, np.bitwise_xor, lambda a, b: ~a]
    if dtype != "bool":
        functions += [np.subtract, np.floor_divide, np.remainder, lambda a, b: -np.abs(a) * np.sign(b)]
    if "int" in dtype:
        functions += [np.left_shift, np.right_shift]
        numbers = np.array([np.iinfo(dtype).min, -1, 0, 3, np.iinfo(dtype).max]).astype(dtype)
    else:
        numbers = np.array([-np.inf, -1, 0, 3, np.nan], dtype)

    def f(a, b):
        return *(g(a, other) for g in functions for other in (a, b)), a.max(0), b.min(1), np.argmax(b)

    a, b = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        for number, (found, right) in enumerate(
            zip(exported(f, tmp_path, a, b)(a, b)[1], f(a, b), strict=True)
        ):
            np.testing.assert_array_equal(found, right, err_msg=str(number))
    require_no_warning(tmp_path / "model.c")


def test_a_long_sort_is_stable(tmp_path):
    x = np.where(RNG.random((2, 3001)) < 0.1, np.nan, RNG.integers(0, 50, (2, 3001)))
    order = exported(lambda x: np.argsort(x, stable=True), tmp_path, x)(x)[1][0]
    np.testing.assert_array_equal(order, np.argsort(x, stable=True))


def test_sorts_transforms_and_special_functions(tmp_path):
    def f(x, i, p, z, special=None):
        special = special or {name: PRIMITIVES[name] for name in ("gammaln", "ndtri", "polygamma")}
        return (
            *(np.argsort(x, stable=True), np.argsort(i, stable=True), np.argmax(x), np.argmin(i)),
            *(x % -0.75, x // 0.75, np.cumsum(i // 2**10), special["gammaln"](x), special["ndtri"](p)),
            *(special["polygamma"](x, order=order) for order in (0, 1, 4)),
            *(np.fft.ifft2(z), np.fft.irfft(np.fft.rfft(z.real) * z[:, :16], 31)),
        )

    x = np.array([3, 0, -1, -2.3, -150.7, 1e-200, 1e-3, 0.5, 1, 3, 99.9, 101, 1e9, np.nan, np.inf, 7.25])
    i = np.array([2**62 + 1, 2**62, -(2**63), 5, 5, -1, 0])
    p = np.array([0, 1e-300, 1e-9, 0.1, 0.25, 0.26, 0.5 - 1e-12, 0.5, 0.9, 1 - 1e-15, 1, -1, 2, np.nan])
    z = random(complex, 12, 31)
    special = {"gammaln": scipy.special.gammaln, "ndtri": scipy.special.ndtri}
    special["polygamma"] = lambda x, order: scipy.special.polygamma(order, x)
    with np.errstate(all="ignore"):
        outputs = exported(f, tmp_path, x, i, p, z)(x, i, p, z)[1]
        for number, (found, right) in enumerate(zip(outputs, f(x, i, p, z, special), strict=True)):
            np.testing.assert_allclose(found, right, 1e-11, 1e-14 * (number > 11), err_msg=str(number))
