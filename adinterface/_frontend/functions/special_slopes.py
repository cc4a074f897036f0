"""The ufuncs of `scipy.special` that SciPy computes, each with its slope in each argument."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._frontend.functions.special import S, by_scipy, real_only
from adinterface._libraries import Array

_PI, _ROOT_PI, _DEGREE = math.pi, math.sqrt(math.pi), math.pi / 180

# Bessel functions and their kin.


def _recurrence(name: str, below: float, above: float, rest: Formula | None = None) -> Formula:
    """The slope of a cylinder function, from those of the neighbouring orders, plus `rest(y, v, x)`."""

    def slope(y: Array, v: Array, x: Array) -> Array:
        neighbours = below * getattr(S, name)(v - 1, x) + above * getattr(S, name)(v + 1, x)
        return neighbours if rest is None else neighbours + rest(y, v, x)

    return slope


def _struve_rest(y: Array, v: Array, x: Array) -> Array:
    return (x / 2) ** v * S.rgamma(v + 1.5) / (2 * _ROOT_PI)


for _name in ("jv", "yv", "yn", "hankel1", "hankel2"):
    by_scipy(_name, None, _recurrence(_name, 0.5, -0.5))
for _name in ("jve", "yve"):
    by_scipy(_name, None, _recurrence(_name, 0.5, -0.5), real=True)
for _name in ("kv", "kn"):
    by_scipy(_name, None, _recurrence(_name, -0.5, -0.5))
by_scipy("iv", None, _recurrence("iv", 0.5, 0.5))
by_scipy("ive", None, _recurrence("ive", 0.5, 0.5, lambda y, v, x: -np.sign(x) * y), real=True)
by_scipy("kve", None, _recurrence("kve", -0.5, -0.5, lambda y, v, x: y))
by_scipy("hankel1e", None, _recurrence("hankel1e", 0.5, -0.5, lambda y, v, x: -1j * y))
by_scipy("hankel2e", None, _recurrence("hankel2e", 0.5, -0.5, lambda y, v, x: 1j * y))
by_scipy("j0", lambda y, x: -S.j1(x))
by_scipy("j1", lambda y, x: 0.5 * (S.j0(x) - S.jv(2.0, x)))
by_scipy("y0", lambda y, x: -S.y1(x))
by_scipy("y1", lambda y, x: S.y0(x) - y / x)
by_scipy("i0", lambda y, x: S.i1(x))
by_scipy("i1", lambda y, x: 0.5 * (S.i0(x) + S.iv(2.0, x)))
by_scipy("k0", lambda y, x: -S.k1(x))
by_scipy("k1", lambda y, x: -S.k0(x) - y / x)
by_scipy("i0e", lambda y, x: S.i1e(x) - np.sign(x) * y)
by_scipy("i1e", lambda y, x: 0.5 * (S.i0e(x) + S.ive(2.0, x)) - np.sign(x) * y)
by_scipy("k0e", lambda y, x: y - S.k1e(x))
by_scipy("k1e", lambda y, x: y - S.k0e(x) - y / x)
by_scipy("struve", None, _recurrence("struve", 0.5, -0.5, _struve_rest))
by_scipy("modstruve", None, _recurrence("modstruve", 0.5, 0.5, _struve_rest))
by_scipy("airy", lambda y, x: (y[1], x * y[0], y[3], x * y[2]))

# Error functions.

_FAR = 30


def _dawson_slope(x: Array, is_far: Array, sign: int, near: Array, factor: complex = 1) -> Array:
    """`near`, or where that would cancel, the asymptotic series of the slope of Dawson's function."""
    t = 0.5 * sign / np.where(is_far, x, _FAR) ** 2
    series = functools.reduce(lambda rest, k: k * t * (1 + rest), range(15, 0, -2), 0.0)
    return np.where(is_far, -factor * series, near)


def _wofz_slope(w: Array, z: Array) -> Array:
    factor = 2j / _ROOT_PI
    return _dawson_slope(z, (np.abs(z) > _FAR) & (z.imag >= 0), 1, factor - 2 * z * w, factor)


def _voigt(part: Callable[[Array, Array, Array], Array]) -> Callable[..., Array]:
    """A slope of the Voigt profile, from `z`, `wofz` there, and its slope."""

    def slope(y: Array, x: Array, sigma: Array, gamma: Array) -> Array:
        z = (x + 1j * gamma) / (sigma * math.sqrt(2))
        w = S.wofz(z)
        return part(z, w, _wofz_slope(w, z)) / (2 * _ROOT_PI * sigma * sigma)

    return slope


by_scipy("wofz", _wofz_slope)
by_scipy("dawsn", lambda y, x: _dawson_slope(x, np.abs(x.real) > _FAR + np.abs(x.imag), 1, 1 - 2 * x * y))
by_scipy("erfcx", lambda y, x: _dawson_slope(x, x.real > _FAR, -1, 2 * (x * y - 1 / _ROOT_PI), -2 / _ROOT_PI))
by_scipy("erfi", lambda y, x: 2 / _ROOT_PI * np.exp(x * x))
by_scipy("erfinv", lambda y, x: _ROOT_PI / 2 * np.exp(y * y))
by_scipy("ndtri_exp", lambda y, x: math.sqrt(_PI / 2) * S.erfcx(-y / math.sqrt(2)))
by_scipy("fresnel", lambda y, x: (np.sin(_PI / 2 * x * x), np.cos(_PI / 2 * x * x)))
by_scipy(
    "voigt_profile",
    _voigt(lambda z, w, dw: dw.real),
    _voigt(lambda z, w, dw: -math.sqrt(2) * (w + z * dw).real),
    _voigt(lambda z, w, dw: -dw.imag),
)
by_scipy(
    "owens_t",
    lambda y, h, a: -np.exp(-0.5 * h * h) * S.erf(a * h / math.sqrt(2)) / math.sqrt(8 * _PI),
    lambda y, h, a: np.exp(-0.5 * h * h * (1 + a * a)) / (2 * _PI * (1 + a * a)),
)

# Exponential integrals, and elementary functions that keep their digits.


def _exprel_slope(x: Array) -> Array:
    # The slope has long overflowed there, and SciPy's series would take for ever.
    return 0.5 * S.hyp1f1(2.0, 3.0, x * np.where(x > 1e5, math.nan, 1).astype(x.dtype))


def _expn_slope(y: Array, n: Array, x: Array) -> Array:
    return -np.where(n < 1, y + y / np.where(n < 1, x, 1), S.expn(np.maximum(n - 1, 0), x))


def _box_cox(name: str, log: Callable[[Array], Array]) -> None:
    def in_x(y: Array, x: Array, power: Array) -> Array:
        return np.exp((power - 1) * log(x))

    def in_power(y: Array, x: Array, power: Array) -> Array:
        return log(x) ** 2 * _exprel_slope(power * log(x))

    by_scipy(name, in_x, in_power)
    by_scipy(
        f"inv_{name}",
        lambda x, y, power: 1 / in_x(y, x, power),
        lambda x, y, power: -in_power(y, x, power) / in_x(y, x, power),
    )


by_scipy("exp1", lambda y, x: -np.exp(-x) / x)
by_scipy("expi", lambda y, x: np.exp(x) / x)
by_scipy("expn", None, _expn_slope)
by_scipy("exprel", lambda y, x: _exprel_slope(x))
by_scipy("sici", lambda y, x: (np.sinc(x / _PI), np.cos(x) / x))
by_scipy("shichi", lambda y, x: (S.hyp0f1(1.5, x * x / 4), np.cosh(x) / x))
by_scipy("spence", lambda y, x: -1 / S.exprel(np.log(x)), real=True)
by_scipy("lambertw", lambda w, z, k, tol: np.exp(-w) / (1 + w), None, None)
by_scipy("wrightomega", lambda w, z: w / (1 + w))
by_scipy("powm1", lambda y, x, k: k * x ** np.where(k == 0, 1, k - 1), lambda y, x, k: S.xlogy(x**k, x))
by_scipy("sindg", lambda y, x: _DEGREE * S.cosdg(x))
by_scipy("cosdg", lambda y, x: -_DEGREE * S.sindg(x))
by_scipy("tandg", lambda y, x: _DEGREE * (1 + y * y))
by_scipy("cotdg", lambda y, x: -_DEGREE * (1 + y * y))
_box_cox("boxcox", np.log)
_box_cox("boxcox1p", np.log1p)
real_only("cosm1")(lambda x: -2 * np.sin(x / 2) ** 2)
real_only("exp10")(lambda x: 10.0**x)

# Hypergeometric functions and orthogonal polynomials.


def _lowered(slope: Callable[..., Array]) -> Callable[..., Array]:
    """The slope of a polynomial of degree `n`, as `slope(n, n - 1, *args)`."""

    def guarded(y: Array, n: Array, *args: Array) -> Array:
        found = slope(n, np.where(n > 0, n - 1, 0), *args)
        return np.where(n > 0, found, np.where(n < 0, math.nan, 0))

    return guarded


by_scipy("hyp0f1", None, lambda y, b, x: S.hyp0f1(b + 1, x) / b)
by_scipy("hyp1f1", None, None, lambda y, a, b, x: a / b * S.hyp1f1(a + 1, b + 1, x))
by_scipy("hyp2f1", None, None, None, lambda y, a, b, c, x: a * b / c * S.hyp2f1(a + 1, b + 1, c + 1, x))
by_scipy("wright_bessel", None, None, lambda y, a, b, x: S.wright_bessel(a, a + b, x))
by_scipy("log_wright_bessel", None, None, lambda y, a, b, x: np.exp(S.log_wright_bessel(a, a + b, x) - y))
by_scipy(
    "lpmv", None, None, lambda y, m, n, x: ((n - m + 1) * S.lpmv(m, n + 1, x) - (n + 1) * x * y) / (x * x - 1)
)
by_scipy("hyperu", None, None, lambda y, a, b, x: -a * S.hyperu(a + 1, b + 1, x))
_POLYNOMIALS: dict[str, tuple[int, Callable[..., Array]]] = {
    "legendre": (1, lambda n, m, x: S.eval_gegenbauer(m, 1.5, x)),
    "chebyt": (1, lambda n, m, x: n * S.eval_chebyu(m, x)),
    "chebyu": (1, lambda n, m, x: 2 * S.eval_gegenbauer(m, 2.0, x)),
    "hermite": (1, lambda n, m, x: 2 * n * S.eval_hermite(m, x)),
    "hermitenorm": (1, lambda n, m, x: n * S.eval_hermitenorm(m, x)),
    "laguerre": (1, lambda n, m, x: -S.eval_genlaguerre(m, 1.0, x)),
    "genlaguerre": (2, lambda n, m, a, x: -S.eval_genlaguerre(m, a + 1, x)),
    "gegenbauer": (2, lambda n, m, a, x: 2 * a * S.eval_gegenbauer(m, a + 1, x)),
    "jacobi": (3, lambda n, m, a, b, x: (n + a + b + 1) / 2 * S.eval_jacobi(m, a + 1, b + 1, x)),
}
for _name, (_constants, _slope) in _POLYNOMIALS.items():
    by_scipy(f"eval_{_name}", *[None] * _constants, _lowered(_slope))

# Elliptic integrals and functions.


def _delta(phi: Array, m: Array) -> Array:
    return np.sqrt(1 - m * np.sin(phi) ** 2)


def _in_parameter(phi: Array, m: Array, power: float, closed: Callable[[Array], Array]) -> Array:
    """Half the integral of `sin**2 * (1 - m * sin**2) ** -power`, whose closed form divides by `m`."""
    is_small = np.abs(m) < 0.01
    sine, cosine, small = np.sin(phi), np.cos(phi), np.where(is_small, m, 0)
    integral, series = phi, 0.0
    coefficient: Array = 0.5
    for k in range(9):
        integral = ((2 * k + 1) * integral - sine ** (2 * k + 1) * cosine) / (2 * k + 2)
        series, coefficient = series + coefficient * integral, coefficient * small * (power + k) / (k + 1)
    return np.where(is_small, series, closed(np.where(is_small, 0.5, m)))


def _first_kind_in_m(y: Array, phi: Array, m: Array) -> Array:
    def closed(m: Array) -> Array:
        rest = S.ellipeinc(phi, m) - m * np.sin(2 * phi) / (2 * _delta(phi, m))
        return (rest / (1 - m) - y) / (2 * m)

    return _in_parameter(phi, m, 1.5, closed)


def _second_kind_in_m(y: Array, phi: Array, m: Array) -> Array:
    return -_in_parameter(phi, m, 0.5, lambda m: (S.ellipkinc(phi, m) - y) / (2 * m))


def _jacobi_in_m(y: tuple[Array, ...], u: Array, m: Array) -> tuple[Array, ...]:
    sn, cn, dn, phi = y
    turn = -dn * _first_kind_in_m(u, phi, m)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


@real_only("elliprd")
def _carlson_d(x: Array, y: Array, z: Array) -> Array:
    # Carlson's duplication. The closed forms of the slopes divide by the differences of the arguments.
    total, weight = 0.0, 1.0
    for _ in range(22):
        a, b, c = np.sqrt(x), np.sqrt(y), np.sqrt(z)
        step = a * b + c * (a + b)
        total = total + 3 * weight / (c * (z + step))
        x, y, z, weight = (x + step) / 4, (y + step) / 4, (z + step) / 4, weight / 4
    return total + weight * ((x + y + 3 * z) / 5) ** -1.5


by_scipy("ellipk", lambda y, m: _PI / 8 * S.hyp2f1(0.5, 0.5, 2.0, m) / (1 - m))
by_scipy("ellipkm1", lambda y, q: -_PI / 8 * S.hyp2f1(0.5, 0.5, 2.0, 1 - q) / q)
by_scipy("ellipe", lambda y, m: -_PI / 8 * S.hyp2f1(0.5, 1.5, 2.0, m))
by_scipy("ellipkinc", lambda y, phi, m: 1 / _delta(phi, m), _first_kind_in_m)
by_scipy("ellipeinc", lambda y, phi, m: _delta(phi, m), _second_kind_in_m)
by_scipy("ellipj", lambda y, u, m: (y[1] * y[2], -y[0] * y[2], -m * y[0] * y[1], y[2]), _jacobi_in_m)
by_scipy(
    "elliprf",
    lambda r, x, y, z: -_carlson_d(y, z, x) / 6,
    lambda r, x, y, z: -_carlson_d(z, x, y) / 6,
    lambda r, x, y, z: -_carlson_d(x, y, z) / 6,
    real=True,
)
by_scipy(
    "elliprc", lambda r, x, y: -_carlson_d(y, y, x) / 6, lambda r, x, y: -_carlson_d(x, y, y) / 3, real=True
)


# The gamma function's kin: incomplete integrals, and zeta.

_NODES = np.linspace(0, 1, 128)
_FIRST = -3.6


def _wide(*arrays: Array) -> list[Array]:
    """In double precision, with a last axis for the nodes."""
    return [p.cast(array, np.dtype(float))[..., None] for array in arrays]


def _up_to(integrand: Callable[[Array], Array], end: Array, left: Array, steep: Array, rate: Array) -> Array:
    """The integral up to `end` of a function whose whole integral is zero, as a density's slope's is.

    It is a double exponential rule over the tail that is to the `left`, or else the other. The integrand
    starts to fall at about the rate `steep`, and ends at no less than `rate`. Being a plain sum, it has
    derivatives of every order.
    """
    scale = 1 / (1 + p.stop_gradient(steep))
    span = np.log(45 * np.maximum(1, 1 / (p.stop_gradient(rate) * scale))) - _FIRST
    t = _FIRST + span * _NODES
    offsets = np.where(left, -scale, scale) * np.exp(t - np.exp(-t))
    return -np.sum(integrand(end + offsets) * offsets * (1 + np.exp(-t)) * (span * _NODES[1]), -1)


def _gamma_density(a: Array, x: Array) -> Array:
    is_endless = x == math.inf
    x = np.where(is_endless, 1, x)
    return np.where(is_endless, 0, np.exp(S.xlogy(a - 1, x) - x - S.gammaln(a)))


def _gamma_in_shape(a: Array, x: Array) -> Array:
    """The slope of `gammainc` in `a`, integrated over `log(t)`."""
    is_end = (x == 0) | (x == math.inf)
    a, x = _wide(a, np.where(is_end, 1, x))
    norm, centre, left = S.gammaln(a), S.psi(a), x < a + 1

    def integrand(u: Array) -> Array:
        return np.exp(a * u - np.exp(u) - norm) * (u - centre)

    return np.where(is_end, 0, _up_to(integrand, np.log(x), left, abs(a - x) + x**0.5, np.where(left, a, x)))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(S.xlogy(a - 1, x) + S.xlog1py(b - 1, -x) - S.betaln(a, b))


def _beta_in_shape(side: int) -> Callable[..., Array]:
    """The slope of `betainc` in `a` (for a `side` of 1) or in `b` (-1), integrated over `logit(t)`."""

    def slope(a: Array, b: Array, x: Array) -> Array:
        is_end = (x == 0) | (x == 1)
        a, b, x = _wide(a, b, np.where(is_end, 0.5, x))
        norm = S.betaln(a, b)
        centre = S.psi(a if side > 0 else b) - S.psi(a + b)
        left = x * (a + b + 2) < a + 1

        def integrand(u: Array) -> Array:
            logs = S.log_expit(u), S.log_expit(-u)
            return np.exp(a * logs[0] + b * logs[1] - norm) * (logs[side < 0] - centre)

        steep = abs(a - (a + b) * x) + np.sqrt((a + b) * x * (1 - x))
        return np.where(is_end, 0, _up_to(integrand, S.logit(x), left, steep, np.where(left, a, b)))

    return slope


def student_log_density(df: Array, t: Array) -> Array:
    """The logarithm of Student's density."""
    return -S.betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(t * t / df)


def _student_in_shape(df: Array, t: Array) -> Array:
    """The slope of `stdtr` in `df`, integrated over `arcsinh(t / sqrt(df))`."""
    is_end = np.isinf(t)
    t = np.where(is_end, 0, t)
    n, end = _wide(df, np.arcsinh(t / np.sqrt(df)))
    norm, centre = S.betaln(n / 2, 0.5), (S.psi(n / 2 + 0.5) - S.psi(n / 2)) / 2

    def integrand(u: Array) -> Array:
        log_cosh = np.logaddexp(u, -u) - math.log(2)
        return np.exp(-n * log_cosh - norm) * (centre - log_cosh)

    inner = _up_to(integrand, end, end < 0, n * abs(np.tanh(end)) + np.sqrt(n), n)
    return np.where(is_end, 0, inner - np.exp(student_log_density(df, t)) * t / (2 * df))


def _integral(name: str, inverse: str, sign: int, *slopes: Callable[..., Array]) -> None:
    """Declare a distribution function or its complement, and the inverse. The last slope is the density."""

    def direct(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda y, *args: sign * slope(*args)

    def implicit(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, *args: -slope(*args[:-1], x) / slopes[-1](*args[:-1], x)

    by_scipy(name, *map(direct, slopes))
    by_scipy(inverse, *map(implicit, slopes[:-1]), lambda x, *args: sign / slopes[-1](*args[:-1], x))


_integral("gammainc", "gammaincinv", 1, _gamma_in_shape, _gamma_density)
_integral("gammaincc", "gammainccinv", -1, _gamma_in_shape, _gamma_density)
_integral("betainc", "betaincinv", 1, _beta_in_shape(1), _beta_in_shape(-1), _beta_density)
_integral("betaincc", "betainccinv", -1, _beta_in_shape(1), _beta_in_shape(-1), _beta_density)
_integral("stdtr", "stdtrit", 1, _student_in_shape, lambda df, t: np.exp(student_log_density(df, t)))
real_only("chdtr")(lambda v, x: S.gammainc(v / 2, x / 2))
real_only("chdtrc")(lambda v, x: S.gammaincc(v / 2, x / 2))
real_only("chdtri")(lambda v, q: 2 * S.gammainccinv(v / 2, q))
real_only("gdtr")(lambda a, b, x: S.gammainc(b, a * x))
real_only("gdtrc")(lambda a, b, x: S.gammaincc(b, a * x))
real_only("pdtr")(lambda k, m: S.gammaincc(np.floor(k) + np.where(k < 0, math.nan, 1), m))
real_only("pdtrc")(lambda k, m: S.gammainc(np.floor(k) + np.where(k < 0, math.nan, 1), m))
real_only("fdtr")(lambda m, n, x: S.betainc(_halved(m), _halved(n), 1 / (1 + n / (m * x))))
real_only("fdtrc")(lambda m, n, x: S.betainc(_halved(n), _halved(m), n / (n + m * x)))


def _halved(freedom: Array) -> Array:
    return np.where(freedom == 0, math.nan, freedom / 2)


def _rgamma_slope(y: Array, x: Array) -> Array:
    # By reflection on the left, where the function passes through zero at the poles of psi.
    is_left = x < 0.5
    right = np.where(is_left, 1 - x, x)
    turned = S.gamma(np.where(is_left, right, 1)) * (
        np.cos(math.pi * x) - S.psi(right) * np.sin(math.pi * x) / math.pi
    )
    return np.where(is_left, turned, -y * S.psi(right))


def _psi_gap(a: Array, m: Array) -> Array:
    """`psi(a + m) - psi(a)`, which for a large `a` would cancel."""
    is_large = (a > 1e3) & (a + m > 1e3)
    big, step = np.where(is_large, a, 1), np.where(is_large, m, 0)
    product = big * (big + step)
    series = np.log1p(step / big) + step / product * (0.5 + (2 * big + step) / (12 * product))
    return np.where(is_large, series, S.psi(a + m) - S.psi(a))


by_scipy("rgamma", _rgamma_slope, real=True)
by_scipy("loggamma", lambda y, x: S.psi(x))
by_scipy("poch", lambda y, a, m: y * _psi_gap(a, m), lambda y, a, m: y * S.psi(a + m))
by_scipy(
    "binom",
    lambda y, n, k: y * _psi_gap(n - k + 1, k),
    lambda y, n, k: y * (S.psi(n - k + 1) - S.psi(k + 1)),
)

# Bernoulli's numbers of even order, each over the factorial of its order.
_BERNOULLI = [
    number / math.factorial(2 * j)
    for j, number in enumerate([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510], 1)
]


def _zeta_in_exponent(s: Array, q: Array) -> Array:
    """The slope of Euler and Maclaurin's sum. Far to the left its terms cancel, so there it is NaN."""
    s, q = _wide(s, q)
    logs, end = np.log(q + np.arange(10)), q + 10
    rising, slope, tail, tail_slope = s / end, 1 / end, end / (s - 1) + 0.5, -end / (s - 1) ** 2
    for j, coefficient in enumerate(_BERNOULLI):
        tail, tail_slope = tail + coefficient * rising, tail_slope + coefficient * slope
        for factor in (s + 2 * j + 1, s + 2 * j + 2):
            rising, slope = rising * factor / end, (slope * factor + rising) / end
    total = end**-s * (tail_slope - np.log(end) * tail) - np.sum(logs * np.exp(-s * logs), -1, keepdims=True)
    return np.where(s < -3, math.nan, total)[..., 0]


by_scipy("zeta", lambda y, s, q: _zeta_in_exponent(s, q), lambda y, s, q: -s * S.zeta(s + 1, q), real=True)
for _name in ("riemann_zeta", "zetac"):
    by_scipy(_name, lambda y, s: _zeta_in_exponent(s, np.ones(())), real=True)
