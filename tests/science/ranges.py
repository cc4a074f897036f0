"""Every elementwise function with its exact value and derivatives, and points over the whole range."""

import functools
import zlib

import mpmath as mp
import numpy as np

from adinterface import ops
from scipy import special


def _logistic(x):
    return 1 / (1 + mp.exp(-x))


def _logistic_parts(x):
    slope = mp.sech(x / 2) ** 2 / 4
    return _logistic(x), slope, -slope * mp.tanh(x / 2)


def _softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x))), *_logistic_parts(x)[:2]


def _normal(x):
    x = max(min(x, 1e5), -1e5)
    return mp.ncdf(x), mp.npdf(x), -x * mp.npdf(x)


def _erf(x):
    slope = 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return mp.erf(max(min(x, 100), -100)), slope, -2 * x * slope


def _ndtri(p):
    y = mp.mpf(special.ndtri(float(p)))
    for _ in range(3):
        y -= (mp.ncdf(y) - p) / mp.npdf(y)
    return y, 1 / mp.npdf(y), y / mp.npdf(y) ** 2


def _psi(order, x):
    if x < 0:  # mpmath would step up from x one by one.
        turn = [mp.cospi(x), -mp.pi / mp.sinpi(x), 2 * mp.pi**2 * mp.cospi(x) / mp.sinpi(x) ** 2][order]
        return (-1) ** order * mp.psi(order, 1 - x) - mp.pi * turn / mp.sinpi(x)
    return mp.psi(order, x)


def _gamma(x):
    return mp.gamma(x), mp.gamma(x) * _psi(0, x), mp.gamma(x) * (_psi(0, x) ** 2 + _psi(1, x))


def _log_ndtr(x):
    ratio = mp.npdf(x) / mp.ncdf(x)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), ratio, -ratio * (x + ratio)


def _of(outer, inner, slope, bend=0):
    value, first, second = outer(inner)
    return value, first * slope, second * slope**2 + first * bend


def _times_x(x, value, first, second):
    return x * value, value + x * first, 2 * first + x * second


def _gelu_by_tanh(x):
    a, b = mp.sqrt(8 / mp.pi), mp.mpf("0.044715")
    return _times_x(x, *_of(_logistic_parts, a * (x + b * x**3), a * (1 + 3 * b * x * x), 6 * a * b * x))


def _power(x, n):
    return x**n, n * x ** (n - 1), n * (n - 1) * x ** (n - 2)


def _log(x, unit=1):
    return mp.log(x) / unit, 1 / (x * unit), -1 / (x * x * unit)


def _scaled(factor, parts):
    return [factor * part for part in parts]


def _anywhere(x):
    return np.ones(x.shape, bool)


def _positive(x):
    return x > 0


def _unit(x):
    return np.abs(x) < 1


def _probability(x):
    return (x > 0) & (x < 1)


def _no_pole(x):
    return (x > 0) | (x != np.round(x))


# name: (function, its exact value and two derivatives, domain)
UNARY = {
    "reciprocal": (np.reciprocal, lambda x: _power(x, -1), _anywhere),
    **{
        f"x**{n}": (lambda x, n=n: x**n, functools.partial(_power, n=n), _anywhere)
        for n in (-3, -2, 2, 3, 4, 7)
    },
    "x**1.5": (lambda x: x**1.5, lambda x: _power(x, 1.5), _positive),
    "sqrt": (np.sqrt, lambda x: _power(x, 0.5), _positive),
    "cbrt": (
        np.cbrt,
        lambda x: _scaled(mp.sign(x), _of(lambda x: _power(x, mp.mpf(1) / 3), abs(x), mp.sign(x))),
        _anywhere,
    ),
    "abs": (np.abs, lambda x: (abs(x), mp.sign(x), 0), _anywhere),
    "deg2rad": (np.deg2rad, lambda x: (x * mp.degree, +mp.degree, 0), _anywhere),
    "rad2deg": (np.rad2deg, lambda x: (x / mp.degree, 1 / mp.degree, 0), _anywhere),
    "exp": (np.exp, lambda x: [mp.exp(x)] * 3, _anywhere),
    "exp2": (np.exp2, lambda x: _of(lambda x: [mp.exp(x)] * 3, x * mp.ln2, mp.ln2), _anywhere),
    "expm1": (np.expm1, lambda x: (mp.expm1(x), mp.exp(x), mp.exp(x)), _anywhere),
    "log": (np.log, _log, _positive),
    "log2": (np.log2, lambda x: _log(x, mp.ln2), _positive),
    "log10": (np.log10, lambda x: _log(x, mp.ln10), _positive),
    "log1p": (np.log1p, lambda x: (mp.log1p(x), *_log(1 + x)[1:]), lambda x: x > -1),
    "sin": (np.sin, lambda x: (mp.sin(x), mp.cos(x), -mp.sin(x)), _anywhere),
    "cos": (np.cos, lambda x: (mp.cos(x), -mp.sin(x), -mp.cos(x)), _anywhere),
    "tan": (np.tan, lambda x: (mp.tan(x), mp.sec(x) ** 2, 2 * mp.tan(x) * mp.sec(x) ** 2), _anywhere),
    "arcsin": (np.arcsin, lambda x: (mp.asin(x), (1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5), _unit),
    "arccos": (np.arccos, lambda x: (mp.acos(x), -((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5), _unit),
    "arctan": (np.arctan, lambda x: (mp.atan(x), 1 / (1 + x * x), -2 * x / (1 + x * x) ** 2), _anywhere),
    "sinh": (np.sinh, lambda x: (mp.sinh(x), mp.cosh(x), mp.sinh(x)), _anywhere),
    "cosh": (np.cosh, lambda x: (mp.cosh(x), mp.sinh(x), mp.cosh(x)), _anywhere),
    "tanh": (np.tanh, lambda x: (mp.tanh(x), mp.sech(x) ** 2, -2 * mp.tanh(x) * mp.sech(x) ** 2), _anywhere),
    "arcsinh": (
        np.arcsinh,
        lambda x: (mp.asinh(x), (x * x + 1) ** -0.5, -x * (x * x + 1) ** -1.5),
        _anywhere,
    ),
    "arccosh": (
        np.arccosh,
        lambda x: (mp.acosh(x), (x * x - 1) ** -0.5, -x * (x * x - 1) ** -1.5),
        lambda x: x > 1,
    ),
    "arctanh": (np.arctanh, lambda x: (mp.atanh(x), 1 / (1 - x * x), 2 * x / (1 - x * x) ** 2), _unit),
    "relu": (ops.relu, lambda x: (max(x, 0), int(x > 0), 0), _anywhere),
    "sigmoid": (ops.sigmoid, _logistic_parts, _anywhere),
    "softplus": (ops.softplus, _softplus, _anywhere),
    "silu": (ops.silu, lambda x: _times_x(x, *_logistic_parts(x)), _anywhere),
    "gelu": (ops.gelu, lambda x: _times_x(x, *_normal(x)), _anywhere),
    "gelu by tanh": (functools.partial(ops.gelu, approximate=True), _gelu_by_tanh, _anywhere),
    "erf": (special.erf, _erf, _anywhere),
    "erfc": (special.erfc, lambda x: _scaled(2, _of(_normal, -mp.sqrt(2) * x, -mp.sqrt(2))), _anywhere),
    "ndtr": (special.ndtr, _normal, _anywhere),
    "log_ndtr": (special.log_ndtr, _log_ndtr, lambda x: np.abs(x) < 1e10),
    "ndtri": (special.ndtri, _ndtri, _probability),
    "erfcinv": (
        special.erfcinv,
        lambda x: _scaled(-mp.sqrt(0.5), _of(_ndtri, x / 2, 0.5)),
        lambda x: (x > 1e-37) & (x < 2),
    ),
    "logit": (
        special.logit,
        lambda x: (mp.log(x / (1 - x)), 1 / (x - x * x), (2 * x - 1) / (x - x * x) ** 2),
        _probability,
    ),
    "log_expit": (special.log_expit, lambda x: _scaled(-1, _of(_softplus, -x, -1)), _anywhere),
    "entr": (special.entr, lambda x: (-x * mp.log(x), -1 - mp.log(x), -1 / x), _positive),
    "gammaln": (special.gammaln, lambda x: (mp.re(mp.loggamma(x)), _psi(0, x), _psi(1, x)), _no_pole),
    "gamma": (special.gamma, _gamma, lambda x: _no_pole(x) & (x < 200)),
    "digamma": (special.digamma, lambda x: [_psi(order, x) for order in range(3)], _no_pole),
}


def _atan2(a, b):
    square = a * a + b * b
    return mp.atan2(a, b), b / square, -2 * a * b / square**2


def _logaddexp(a, b, unit=1):
    gap = (a - b) * unit
    slope, bend, _ = _logistic_parts(gap)
    return max(a, b) + mp.log1p(mp.exp(-abs(gap))) / unit, slope, bend * unit


def _swapped(function):
    return lambda x, other: function(other, x)


# The derivatives are those in the first argument.
BINARY = {
    "numerator": (np.divide, lambda a, b: (a / b, 1 / b, 0), _anywhere, _anywhere),
    "denominator": (_swapped(np.divide), lambda b, a: _scaled(a, _power(b, -1)), _anywhere, _anywhere),
    "base": (np.power, _power, _positive, lambda b: np.abs(b) < 100),
    "exponent": (
        _swapped(np.power),
        lambda b, a: [a**b * mp.log(a) ** n for n in range(3)],
        lambda b: np.abs(b) < 1e4,
        _positive,
    ),
    "hypot": (np.hypot, lambda a, b: (r := mp.hypot(a, b), a / r, b * b / r**3), _anywhere, _anywhere),
    "arctan2 in y": (np.arctan2, _atan2, _anywhere, _anywhere),
    "arctan2 in x": (
        _swapped(np.arctan2),
        lambda b, a: (mp.atan2(a, b), *_scaled(-1, _atan2(b, a)[1:])),
        _anywhere,
        _anywhere,
    ),
    "logaddexp": (np.logaddexp, _logaddexp, _anywhere, _anywhere),
    "logaddexp2": (np.logaddexp2, lambda a, b: _logaddexp(a, b, mp.ln2), _anywhere, _anywhere),
    "xlogy": (_swapped(special.xlogy), lambda y, x: _scaled(x, _log(y)), _positive, _anywhere),
}

FUNCTIONS = UNARY | BINARY


def _points(rng, dtype, domain, count):
    """Some from the whole range, some of middling size, and some close to 1, of both signs."""
    info = np.finfo(dtype)
    spans = (info.minexp, info.maxexp - 1e-3), (info.minexp / 3, info.maxexp / 3), (-4, 10), (-2, 5)
    kinds = [np.exp2(rng.uniform(*span, 50 * count)) for span in spans]
    kinds.append(1 + rng.choice([-1, 1], 50 * count) * np.exp2(rng.uniform(-info.nmant, -1, 50 * count)))
    signed = [(sizes * rng.choice([-1, 1], len(sizes))).astype(dtype) for sizes in kinds]
    return np.resize(np.concatenate([x[domain(x)][:count] for x in signed]), len(kinds) * count)


@functools.cache
def sample(name, dtype, count):
    """The arguments, and the exact value and derivatives at each, rounded to float64."""
    _, exact, *domains = FUNCTIONS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    args = [_points(rng, dtype, domain, count) for domain in domains]
    # Half of the pairs are of one kind.
    args[-1][::2] = rng.permutation(args[-1][::2])
    with mp.workdps(60):
        rows = [
            [float(part) for part in exact(*map(mp.mpf, map(float, point)))]
            for point in zip(*args, strict=True)
        ]
    return args, np.array(rows).T
