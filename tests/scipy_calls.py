"""The table of calls. Each takes SciPy's function or its twin, and four numbers near `POINT`."""

import functools
import importlib

import numpy as np

POINT = np.array([0.31, 0.57, 1.23, 2.41])
FAMILIES = {}
_MIX = np.random.default_rng(0).normal(size=(144, 4))


def find(name, prefix=""):
    family, *path = name.partition("__")[0].split(".")
    module = importlib.import_module(prefix + (family if family == "numpy" else f"scipy.{family}"))
    return functools.reduce(getattr, path, module)


def rows(family, **calls):
    """`name=call(function, x)`. A suffix after two underscores tells apart several calls of one function."""
    for name, call in calls.items():
        FAMILIES.setdefault(family, {})[f"{family}.{name}"] = call


def each(family, names, call, suffix=""):
    rows(family, **{name + suffix: call for name in names.split()})


def array(x, *shape, skip=0):
    return (_MIX[skip : skip + np.prod(shape)] @ x).reshape(shape) / 2


def general(x, skip=0):
    return array(x, 3, 3, skip=skip)


def stable(x):
    return general(x) / 2 + 3 * np.eye(3)


def definite(x, skip=0):
    return (a := general(x, skip)) @ a.T + np.eye(3)


def wave(x, *shape):
    return array(x, *shape) + 1j * array(x, *shape, skip=40)


def right(x):
    return array(x, 3, 2, skip=20)


def unsigned(pairs):
    """Eigenvalues and squared eigenvectors. Rounding may decide LAPACK's signs, which spoils a difference."""
    return pairs[0], pairs[1] ** 2


# special

_ANY = (
    "airy cbrt cosdg cosm1 cotdg dawsn digamma entr erf erfc erfcx erfi exp1 exp10 exp2 expi expit expm1 "
    "exprel factorial fresnel gamma gammaln gammasgn i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e lambertw log1p "
    "log_expit log_ndtr log_softmax loggamma logsumexp ndtr psi rgamma shichi sici sinc sindg softmax "
    "softplus spence tandg wofz wrightomega y0 y1"
)
_ORDERED = (
    "hankel1 hankel1e hankel2 hankel2e iv ive jv jve kv kve modstruve struve yv yve hyp0f1 jvp yvp ivp kvp "
    "h1vp h2vp"
)
_COUNTED = (
    "expn kn yn polygamma spherical_jn spherical_yn spherical_in spherical_kn pdtr pdtrc eval_legendre "
    "eval_chebyt eval_chebyu eval_hermite eval_hermitenorm eval_laguerre"
)
_PAIRS = (
    "beta betaln boxcox boxcox1p chdtr chdtrc elliprc gammainc gammaincc huber inv_boxcox inv_boxcox1p "
    "kl_div owens_t poch powm1 pseudo_huber rel_entr stdtr xlog1py xlogy"
)
each("special", _ANY, lambda f, x: f(x))
each("special", "ellipe ellipk ellipkm1 erfcinv erfinv logit ndtri", lambda f, x: f(x / 3))
each("special", _ORDERED, lambda f, x: f(1.5, x))
each("special", _COUNTED, lambda f, x: f(np.arange(4), x))
each("special", _PAIRS, lambda f, x: f(x, x[::-1]))
each("special", "chdtri gammainccinv gammaincinv stdtrit", lambda f, x: f(x + 1, x[::-1] / 3))
each("special", "ellipeinc ellipj ellipkinc", lambda f, x: f(2 * x, x[::-1] / 3 - np.array([0, 0, 0.185, 1])))
each("special", "betainc betaincc betainccinv betaincinv", lambda f, x: f(x + 0.5, x[::-1] + 1, x / 3))
each("special", "elliprd elliprf fdtr fdtrc gdtr gdtrc voigt_profile", lambda f, x: f(x, x[::-1], x + 1))
each("special", "binom comb perm", lambda f, x: f(x + 3, x[::-1]))
rows("special", comb__repetition=lambda f, x: f(x, x[::-1] + 1, repetition=True))
each("special", "eval_gegenbauer eval_genlaguerre", lambda f, x: f(np.arange(4), 0.7, x))
each("special", "hyp1f1 hyperu log_wright_bessel wright_bessel", lambda f, x: f(0.5, 1.7, x))
each("special", "dawsn erfcx wofz", lambda f, x: 1e3 * f(x + 29), "__far")
each("special", "gamma rgamma", lambda f, x: f(x - 2.9), "__left")
each(
    "special",
    "erf erfc exp1 gamma lambertw loggamma psi wofz",
    lambda f, x: f(x - 1 + 1j * x[::-1]),
    "__complex",
)
rows(
    "special",
    eval_jacobi=lambda f, x: f(np.arange(4), 0.7, 0.2, x),
    hyp2f1=lambda f, x: f(0.5, 1.7, 2.1, x / 3),
    logsumexp__weighted=lambda f, x: f(general(x), 1, array(x, 3), return_sign=True),
    lpmv=lambda f, x: f([0, 1, -1, 2], 3, x / 3),
    sph_harm_y=lambda f, x: f(2, np.array([-2, 0, 1, 3]), x, x[::-1]),
    multigammaln=lambda f, x: f(x + 1, 3),
    ndtri_exp=lambda f, x: f(-x),
    zeta=lambda f, x: f(x + 1, x[::-1]),
    zeta__riemann=lambda f, x: f(x - 2.9),
    zetac=lambda f, x: f(x + 1),
    betaln__large=lambda f, x: f(x * 20, x[::-1]),
)

# stats: for each distribution, its shapes, and how to map (0, 1) into the middle of its support.

_CONTINUOUS = {
    "norm cauchy laplace logistic gumbel_l gumbel_r": (lambda x: (), -1, 2),
    "expon halfcauchy halfnorm levy maxwell rayleigh uniform": (lambda x: (), 0.1, 0.9),
    "chi chi2 erlang exponnorm fisk gamma gompertz invgamma invgauss invweibull loggamma lognorm lomax "
    "nakagami rice weibull_min": (lambda x: (x[3],), 0.4, 1.6),
    "gennorm skewnorm t vonmises": (lambda x: (x[3],), -1, 2),
    "genextreme genpareto powerlaw triang wrapcauchy": (lambda x: (x[0],), 0.1, 0.9),
    "beta betaprime f johnsonsu": (lambda x: (x[2], x[3]), 0.1, 0.9),
    "loguniform reciprocal truncnorm": (lambda x: (x[0], x[3]), 0.5, 2),
    "pareto": (lambda x: (x[3],), 1.2, 3),
    "weibull_max": (lambda x: (x[3],), -1.5, -0.2),
}
_DISCRETE = {
    "bernoulli geom logser": lambda x: (x[0],),
    "poisson zipf": lambda x: (x[3],),
    "binom": lambda x: (5, x[0]),
    "nbinom": lambda x: (x[3], x[1]),
    "betabinom": lambda x: (5, x[2], x[3]),
    "skellam": lambda x: (x[2], x[3]),
}


def _methods(name, shapes, placing, points):
    """A row for each method. The test keeps those that the registry lists."""

    def add(methods, first):
        for method in methods.split():
            call = lambda f, x: f(*first(x), *shapes(x), **placing(x))  # noqa: E731
            FAMILIES.setdefault("stats", {})[f"stats.{name}.{method}"] = call

    add("pdf logpdf pmf logpmf cdf logcdf sf logsf", lambda x: [points(x)])
    add("ppf isf interval", lambda x: [x / 3])
    add("median support mean var std entropy stats", lambda x: [])
    FAMILIES["stats"][f"stats.{name}.nnlf"] = lambda f, x: f([*shapes(x), *placing(x).values()], points(x))
    FAMILIES["stats"][f"stats.{name}.rvs"] = lambda f, x: f(*shapes(POINT), x[0], x, (2, 4), random_state=1)


for _names, (_shapes, _low, _high) in _CONTINUOUS.items():
    for _name in _names.split():
        _methods(
            _name,
            _shapes,
            lambda x: {"loc": x[0] - 0.31, "scale": x[1] + 0.43},
            lambda x, low=_low, high=_high: low + (high - low) * x / 2.5,
        )
for _names, _shapes in _DISCRETE.items():
    for _name in _names.split():
        _methods(_name, _shapes, lambda x: {"loc": 1}, lambda x: np.array([1, 2, 2, 4]))


def _frozen(name, methods, point, parameters):
    for method in methods.split():
        first = point if method.endswith(("pdf", "pmf")) else lambda x: ()
        FAMILIES["stats"][f"stats.{name}.{method}"] = lambda f, x, first=first: f(*first(x), *parameters(x))


_COUNTS = np.array([[1, 2, 0, 3], [2, 2, 1, 1]])
_frozen("multivariate_normal", "pdf logpdf entropy", lambda x: [right(x).T], lambda x: [x[:3], definite(x)])
_frozen("multivariate_t", "pdf logpdf", lambda x: [right(x).T], lambda x: [x[:3], definite(x), x[3]])
for _name in ("wishart", "invwishart"):
    _frozen(
        _name,
        "pdf logpdf",
        lambda x: [np.dstack([definite(x), definite(x, 9)])],
        lambda x: [x[3] + 2, definite(x, 18)],
    )
each(
    "stats",
    "circmean circstd circvar describe differential_entropy gstd iqr jarque_bera median_abs_deviation",
    lambda f, x: f(np.exp(array(x, 12) / 2)),
)
each(
    "stats",
    "energy_distance linregress pearsonr ttest_ind ttest_rel wasserstein_distance",
    lambda f, x: f(array(x, 6), array(x, 6, skip=9)),
)
each("stats", "trim_mean ttest_1samp yeojohnson", lambda f, x: f(array(x, 6), 0.2))
_frozen("dirichlet", "pdf logpdf mean var entropy", lambda x: [x[:3] / 3], lambda x: [x])
_frozen("multinomial", "pmf logpmf", lambda x: [_COUNTS], lambda x: [6, x / np.sum(x)])
_frozen("dirichlet_multinomial", "pmf logpmf", lambda x: [_COUNTS], lambda x: [x, 6])
each(
    "stats",
    "entropy gmean hmean kurtosis rankdata sem skew variation zscore",
    lambda f, x: f(np.exp(array(x, 5, 2))),
)
each("stats", "kurtosis skew", lambda f, x: f(array(x, 2, 5), axis=1, bias=False), "__unbiased")
each("stats", "entropy zmap", lambda f, x: f(x, x[::-1] + 1), "__pair")
rows(
    "stats",
    boxcox=lambda f, x: f(x, x[0]),
    boxcox_llf=lambda f, x: f(x[0], x),
    pmean=lambda f, x: f(x, 3),
    moment=lambda f, x: f(array(x, 5, 2), 3),
    norm=lambda f, x: [f(x[0], x[1]).logpdf(x), f(0.5, scale=2).sf(x)],
    genpareto=lambda f, x: f(x[0] - 0.31).logpdf(x),
    multivariate_normal=lambda f, x: [f(x[:3], x[1:]).logpdf(right(x).T), f(np.ones(4), 2).pdf(x)],
    gaussian_kde=lambda f, x: [f(array(x, 2, 4), x[1], x)(right(x).T), f(POINT).logpdf(x)],
)

# linalg

each("linalg", "det eigvals inv lu lu_factor norm pinv qr svd svdvals", lambda f, x: f(general(x)))
each("linalg", "cosm coshm expm sinm sinhm tanhm", lambda f, x: f(general(x) / 2))
each("linalg", "logm sqrtm tanm", lambda f, x: f(stable(x)))
each("linalg", "cho_factor cholesky eigvalsh pinvh", lambda f, x: f(definite(x)))
each("linalg", "lu polar", lambda f, x: f(right(x)), "__tall")
each("linalg", "lu polar", lambda f, x: f(right(x).T), "__wide")
each("linalg", "expm lu polar sqrtm eig sinm", lambda f, x: f(wave(x, 3, 3) / 2), "__complex")
each("linalg", "expm polar lu", lambda f, x: f(array(x, 2, 3, 3) / 2), "__stack")
each("linalg", "expm logm polar sqrtm", lambda f, x: f(np.eye(3) + general(x - POINT)), "__tied")
each("linalg", "solve solve_triangular", lambda f, x: f(stable(x), right(x)))
each(
    "linalg",
    "solve_continuous_lyapunov solve_lyapunov solve_discrete_lyapunov expm_frechet",
    lambda f, x: f(stable(x), general(x, 9)),
)
each(
    "linalg",
    "solve_continuous_lyapunov solve_discrete_lyapunov",
    lambda f, x: f(wave(x, 3, 3) + 4 * np.eye(3), wave(x[::-1], 3, 3)),
    "__complex",
)
each(
    "linalg",
    "solve_continuous_are solve_discrete_are",
    lambda f, x: f(general(x) / 2, right(x), definite(x), definite(x, 9)[:2, :2]),
)
each("linalg", "circulant companion fiedler fiedler_companion", lambda f, x: f(x[::-1]))
each(
    "linalg",
    "hankel leslie toeplitz block_diag eigh_tridiagonal eigvalsh_tridiagonal",
    lambda f, x: f(x, array(x, 3)),
)
each("linalg", "khatri_rao orthogonal_procrustes", lambda f, x: f(general(x), stable(x[::-1])))
for _kind in ("sym", "pos", "diagonal", "tridiagonal", "lower triangular"):
    rows("linalg", **{f"solve__{_kind}": lambda f, x, kind=_kind: f(stable(x), x[:3], assume_a=kind)})
for _type in (1, 2, 3):
    rows("linalg", **{f"eigh__{_type}": lambda f, x, type=_type: f(stable(x), definite(x), type=type)})
rows(
    "linalg",
    cho_solve=lambda f, x: f((stable(x), True), right(x)),
    cho_solve__stack=lambda f, x: f((np.stack([stable(x), definite(x), definite(x, 9)]), True), x[:3]),
    convolution_matrix=lambda f, x: f(x, 3, "same"),
    diagsvd=lambda f, x: f(x, 4, 5),
    eig=lambda f, x: unsigned(f(general(x, 9))),
    eigh=lambda f, x: unsigned(f(definite(x))),
    eigh__subset=lambda f, x: f(definite(x), subset_by_index=[1, 2]),
    fractional_matrix_power=lambda f, x: [f(stable(x), 0.3), f(stable(x), -2), f(definite(x), x[0])],
    eigvals__pencil=lambda f, x: f(general(x), stable(x[::-1])),
    matmul_toeplitz=lambda f, x: f(x, x * x),
    null_space=lambda f, x: f(right(x).T) ** 2,
    orth=lambda f, x: f(right(x)) ** 2,
    rq=lambda f, x: [f(general(x)), f(right(x).T, mode="economic"), f(right(x), mode="r")],
    solve_circulant=lambda f, x: f(x, x * x),
    subspace_angles=lambda f, x: f(array(x, 4, 2), _MIX[:4, :2]),
    eigh__complex=lambda f, x: [unsigned(f(wave(x, 3, 3), lower=lower)) for lower in (True, False)],
    hessenberg=lambda f, x: f(array(x, 4, 4), calc_q=True),
    lstsq=lambda f, x: f(right(x), x[:3]),
    lu_solve=lambda f, x: [f((stable(x), np.array([2, 2, 2])), x[:3], trans) for trans in (0, 1)],
    qr__pivoted=lambda f, x: f(general(x), pivoting=True),
    solve_banded=lambda f, x: f((2, 1), array(x, 4, 4) + 9 * np.eye(4)[:, 1:2], x),
    solveh_banded=lambda f, x: [
        f(array(x, 2, 4) + 9 * np.eye(2)[:, [1 - lower]], x, lower=lower) for lower in (0, 1)
    ],
    solve_sylvester=lambda f, x: f(stable(x), definite(x)[:2, :2], right(x)),
    solve_toeplitz=lambda f, x: f((x[::-1], x), x),
)

# interpolate

_AT = np.array([0.1, 0.8, 1.9, 2.0])


def _spline(f, x, *more, **options):
    curve = f(x, array(x, 4, 2), *more, **options)
    return curve(x / 2 + 0.05), curve(_AT, 1), curve.antiderivative()(_AT), curve.integrate(x[0] / 2, 2.0)


def _lines(f, x):
    kinds = "linear", "nearest", "previous", "next", "zero", "quadratic", "cubic"
    return [
        f(x[::-1], array(x, 2, 4), kind, bounds_error=False, fill_value=(x[0], 2))(_AT * x[2])
        for kind in kinds
    ]


def _grids(f, x):
    methods, points = ("linear", "nearest"), array(x, 3, 2) / 3 + 1
    return [f((x, x[::-1]), array(x, 4, 4), method, False, None)(points) for method in methods]


each("interpolate", "Akima1DInterpolator CubicSpline PchipInterpolator", _spline)


def _curve(curve, x):
    return (
        curve(x * 0.9),
        curve(x, 1, "zeros"),
        curve(x * 2, ext=3),
        curve.derivative()(x),
        curve.integral(x[0] / 2, x[2]),
    )


def _surface(surface, x):
    return surface(x[:2] + 0.2, x + 0.1), surface.ev(x + 0.1, x[::-1] / 2, 1)


rows(
    "interpolate",
    BSpline=lambda f, x: f(np.append(x, x + 3), array(x, 5), 2)(x + 1, 1),
    BSpline__integral=lambda f, x: f(np.append(x, x + 3), array(x, 5), 2).integrate(x[2] + 0.2, 3.0),
    InterpolatedUnivariateSpline=lambda f, x: _curve(f(np.append(x - 0.5, x + 3), array(x, 8), k=4), x),
    LSQUnivariateSpline=lambda f, x: _curve(f(np.arange(8) / 2, _MIX[:8, 0], [1.4]), x),
    RectBivariateSpline=lambda f, x: _surface(f(x, _AT, array(x, 4, 4), ky=2), x),
    RectBivariateSpline__points=lambda f, x: _surface(f(_AT, _AT, _MIX[:4]), x),
    RegularGridInterpolator__cubic=lambda f, x: f((_AT, _AT), _MIX[:4], "cubic")((x / 2, 1.0)),
    UnivariateSpline=lambda f, x: [_curve(f(_AT, x, s=0), x), _curve(f(_AT, POINT), x)],
    splev=lambda f, x: f(x + 1, (np.append(x, x + 3), array(x, 8), 2), 1),
    splrep=lambda f, x: f(x, x[::-1], k=2),
    CubicHermiteSpline=lambda f, x: _spline(f, x, array(x, 4, 2, skip=9)),
    CubicSpline__ends=lambda f, x: f(x, array(x, 2, 4), 1, ((2, x[:2]), "clamped"))(_AT),
    CubicSpline__short=lambda f, x: [f(x[:size], x[::-1][:size])(_AT) for size in (2, 3)],
    CubicSpline__periodic=lambda f, x: f(x, x[[1, 0, 3, 1]], bc_type="periodic")(_AT),
    CubicSpline__points=lambda f, x: f(_AT, POINT).derivative()(x),
    PPoly=lambda f, x: f(array(x, 2, 3), x[::-1])(_AT),
    RegularGridInterpolator=_grids,
    RegularGridInterpolator__points=lambda f, x: f((_AT, _AT), _MIX[:4])((x / 2, 1.0)),
    interp1d=_lines,
    interp1d__points=lambda f, x: [
        f(_AT, POINT, kind, fill_value="extrapolate")(x) for kind in ("linear", "cubic")
    ],
    interpn=lambda f, x: f((x, _AT), array(x, 4, 4), [1.0, x[1]]),
    make_interp_spline=lambda f, x: [f(np.append(x, x + 3), array(x, 8), 4)(_AT), f(_AT, POINT)(x)],
    pchip_interpolate=lambda f, x: f(x, array(x, 4), _AT),
)

# signal

_MODES = "full", "same", "valid"


def _poles(x):
    return np.append(2.0, x[:2])


def _sections(x):
    return np.stack([np.append(x[:3], _poles(x) / 2), np.append(x[1:], _poles(x * x) / 2)])


each(
    "signal",
    "convolve correlate fftconvolve oaconvolve",
    lambda f, x: [f(x[:3], wave(x, 4), mode) for mode in _MODES],
)
each(
    "signal",
    "convolve2d correlate2d",
    lambda f, x: [f(array(x, 4, 4), right(x), mode, "symm") for mode in _MODES],
)
each("signal", "convolve correlate2d", lambda f, x: f(array(x, 5, 4), array(x, 6, 6), "same"), "__large")
each("signal", "detrend hilbert periodogram", lambda f, x: f(array(x, 2, 8)))
each("signal", "windows.gaussian windows.general_hamming windows.kaiser", lambda f, x: f(6, x[2]))
each("signal", "stft welch", lambda f, x: f(array(x, 2, 9), 2.0, nperseg=4))
rows(
    "signal",
    bilinear=lambda f, x: f(x[:2], x[1:], 2.0),
    butter=lambda f, x: f(2, x[0]),
    cheby1=lambda f, x: f(2, x[2], x[0]),
    cheby2=lambda f, x: f(2, x[2], x[0]),
    chirp=lambda f, x: f(_AT, x[0], 3, x[1]),
    coherence=lambda f, x: f(array(x, 12), array(x, 12, skip=20), nperseg=4),
    cont2discrete=lambda f, x: f((general(x), right(x), right(x).T, np.eye(2)), x[0]),
    decimate=lambda f, x: f(array(x, 14), 2, 2),
    deconvolve=lambda f, x: f(array(x, 6), x[::-1]),
    firwin=lambda f, x: f(5, x[0]),
    freqs=lambda f, x: f([1], x, _AT / 2),
    freqz_sos=lambda f, x: f(_sections(x), 4),
    gausspulse=lambda f, x: f(_AT / 9, x[3]),
    iirnotch=lambda f, x: f(x[0], x[3]),
    lombscargle=lambda f, x: f(_AT, x[::-1], x),
    resample=lambda f, x: f(x, 6),
    sosfreqz=lambda f, x: f(_sections(x), 4),
    spectrogram=lambda f, x: [f(array(x, 9), 2.0, nperseg=4, mode=mode) for mode in ("psd", "complex")],
    wiener=lambda f, x: f(array(x, 6), noise=0.01),
    csd=lambda f, x: f(array(x, 12), array(x, 10, skip=20), nperseg=4, nfft=5, detrend="linear"),
    filtfilt=lambda f, x: f(x[:2], _poles(x), array(x, 2, 12)),
    freqz=lambda f, x: f(x, _poles(x), 4),
    istft=lambda f, x: f(wave(x, 3, 4)),
    lfilter=lambda f, x: f(x, _poles(x), array(x, 6, 2), 0),
    lfilter__state=lambda f, x: [f(x, _poles(x), array(x, size), zi=x[1:]) for size in (2, 6)],
    lfiltic=lambda f, x: [f(x, _poles(x), x[:1], x[1:]), f(x[:2], _poles(x), x)],
    lfilter_zi=lambda f, x: f(x, _poles(x)),
    savgol_filter=lambda f, x: [f(array(x, 8), 5, 2, 1), f(array(x, 8), 4, 2, mode="mirror")],
    sosfilt=lambda f, x: f(_sections(x), array(x, 6)),
    sosfilt_zi=lambda f, x: f(_sections(x)),
    sosfiltfilt=lambda f, x: f(_sections(x), array(x, 6), padlen=2),
)

# ndimage

_EDGES = "constant", "grid-constant", "nearest", "reflect", "mirror", "wrap", "grid-wrap"


def _image(x):
    return array(x, 4, 5)


each(
    "ndimage",
    "convolve correlate",
    lambda f, x: f(_image(x), right(x), mode="constant", cval=x[0], origin=(1, 0)),
)
each("ndimage", "convolve1d correlate1d", lambda f, x: f(_image(x), x, 0, mode="wrap", origin=-1))
each(
    "ndimage", "laplace prewitt sobel spline_filter spline_filter1d uniform_filter", lambda f, x: f(_image(x))
)
each(
    "ndimage",
    "gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace",
    lambda f, x: f(_image(x), x[1]),
)
for _order, _mode in zip((3, 2, 3, 1, 5, 0, 4), _EDGES, strict=True):
    rows(
        "ndimage",
        **{
            f"map_coordinates__{_mode}": lambda f, x, order=_order, mode=_mode: f(
                array(x, 5), [3 * x - 1.4], order=order, mode=mode
            )
        },
    )
rows(
    "ndimage",
    affine_transform=lambda f, x: f(_image(x), x.reshape(2, 2) / 2, x[0], order=1, mode="nearest"),
    map_coordinates=lambda f, x: f(_image(x), [x, x[::-1]], order=1),
    center_of_mass=lambda f, x: f(np.exp(_image(x))),
    rotate=lambda f, x: f(_image(x), 9 * x[3], order=1, mode="nearest"),
    zoom=lambda f, x: [f(_image(x), 1.5, order=1), f(x, 2, mode="grid-wrap", grid_mode=True)],
    shift=lambda f, x: f(array(x, 70), x[2], mode="mirror"),
    uniform_filter1d=lambda f, x: f(_image(x), 4),
)

# fft

each(
    "fft",
    "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift",
    lambda f, x: f(array(x, 4, 4)),
)
each(
    "fft",
    "dct idct dst idst",
    lambda f, x: [
        f(x, type, norm=norm)
        for type, norm in zip((1, 2, 3, 4, 3), (None, None, "forward", None, "ortho"), strict=True)
    ],
)
each("fft", "fftfreq rfftfreq", lambda f, x: f(5, x[0]))
each("fft", "dctn idctn dstn idstn", lambda f, x: f(array(x, 3, 5), s=(4, 4)))

# spatial

_METRICS = (
    "braycurtis canberra chebyshev cityblock correlation cosine euclidean jensenshannon minkowski sqeuclidean"
)
each(
    "spatial",
    " ".join(f"distance.{name}" for name in _METRICS.split()),
    lambda f, x: f(x, np.exp(array(x, 4))),
)
rows(
    "spatial",
    distance_matrix=lambda f, x: f(right(x), array(x, 2, 2), 3),
    **{
        "distance.cdist": lambda f, x: [f(right(x), right(x)), f(right(x), array(x, 2, 2), "mahalanobis")],
        "distance.pdist": lambda f, x: [
            f(general(x), "seuclidean"),
            f(general(x), "minkowski", p=3, w=x[:3]),
        ],
        "distance.mahalanobis": lambda f, x: f(x[:3], x[1:], definite(x)),
        "distance.seuclidean": lambda f, x: f(x[:3], x[1:], x[:3]),
        "distance.squareform": lambda f, x: [f(x[:3]), f(f(x[1:]))],
    },
)

# NumPy

each("numpy", "linalg.eigvals poly", lambda f, x: f(general(x, 9)))
each("numpy", "i0 poly roots", lambda f, x: f(x), "__vector")
each("numpy", " ".join(f"emath.{name}" for name in ("sqrt", "log", "log2", "log10")), lambda f, x: f(x - 1))
each("numpy", "emath.arccos emath.arcsin emath.arctanh", lambda f, x: [f(x / 3), f(x), f(-x)])
each("numpy", "emath.logn emath.power", lambda f, x: f(x - 1, x + 1))


def _series(f, x):
    fit = f.fit(x, array(x, 4), 2)
    return fit.coef, fit.deriv()(_AT), (f(x) * f(x[:2]) + 1).integ()(x), f(x[:3]).roots()


each("numpy", "polynomial.Polynomial polynomial.Chebyshev", _series)
each(
    "numpy",
    "polynomial.Legendre polynomial.Laguerre polynomial.Hermite polynomial.HermiteE",
    lambda f, x: f(x).deriv()(x),
)
rows(
    "numpy",
    **{
        "linalg.eig": lambda f, x: unsigned(f(general(x, 9))),
        "polydiv": lambda f, x: [f(x, x[:0:-1]), f(x, [2]), f(x[:2], x)],
        "polynomial.Polynomial__converted": lambda f, x: f.fit(_AT, x, 2).convert().coef,
        "linalg.eig__real": lambda f, x: f(np.triu(general(x)) + general(x, 9) / 50),
        "polynomial.polynomial.polyfit": lambda f, x: f(x, array(x, 4, 2), [0, 2], w=x),
        "polynomial.polynomial.polyval2d": lambda f, x: f(x, x[::-1], right(x)),
        "polynomial.legendre.legvander": lambda f, x: f(x, 3),
    },
)
