"""The rows of linear algebra. A factorisation is compared through what is unique in it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from adinterface._libraries import Array, Shape
from adinterface_testsuite._table.rows import Case, Draw, enter

row = functools.partial(enter, "Linear algebra")

# Engines have formulas or kernels of their own for the small sizes.
_SQUARE: list[Shape] = [(3, 3), (1, 1), (2, 2), (4, 4), (5, 5), (9, 9), (2, 3, 3), (3, 2, 2), (2, 5, 5)]
_SQUARE += [(2, 1, 4, 4), (2, 3, 2, 2), (17, 17), (70, 3, 3), (2, 34, 34), (72, 72)]
_TALL: list[Shape] = [(4, 3), (3, 1), (2, 4, 2), (2, 2, 3, 2), (75, 66)]
_WIDE: list[Shape] = [(*shape[:-2], shape[-1], shape[-2]) for shape in _TALL]


def _adjoint(a: Array) -> Array:
    return np.conj(np.swapaxes(a, -1, -2))


def _hermitian(a: Array) -> tuple[Array]:
    return ((a + _adjoint(a)) / 2,)


def _with_spectrum(draw: Draw, shape: Shape, *, hermitian: bool = False, signed: bool = False) -> Array:
    """Matrices with evenly spaced singular values, whose product is near 1. Determinants have both signs."""
    *batch, rows, columns = shape
    count = min(rows, columns)
    left, right = (np.linalg.qr(draw((*batch, size, count)))[0] for size in (rows, columns))
    values = np.linspace(0.45, 1.7, count) * draw.real((*batch, 1, 1), [(0.95, 1.05)])
    if signed:
        values = values * (-1) ** np.arange(count)
    return (left * values) @ _adjoint(left if hermitian else right)


@row("matmul", "a, b", "The product. Each has two axes or more, and the leading ones broadcast.", "fci")
def _(draw: Draw) -> Iterator[Case]:
    for rows, inner, columns in (2, 3, 4), (3, 3, 3), (1, 4, 1), (3, 1, 2), (1, 3, 2), (4, 3, 1), (2, 0, 3):
        yield draw.case(draw((rows, inner)), draw((inner, columns)))
    for left, right in ((2,), (2,)), ((2,), ()), ((), (2,)), ((1,), (3,)), ((2, 1), (3,)), ((2, 3), (2, 3)):
        yield draw.case(draw((*left, 2, 3)), draw((*right, 3, 2)))
    for a, b in ((2, 17), (17, 3)), ((1, 300), (300, 1)), ((70, 75), (75, 1)), ((1, 75), (75, 70)):
        yield draw.case(draw(a), draw(b))
    for batch, rows, inner, columns in ((300,), 3, 3, 3), ((2,), 9, 70, 8), ((), 70, 130, 67):
        yield draw.case(draw((*batch, rows, inner)), draw((*batch, inner, columns)))


@row("solve", "a, b", "`inv(a) @ b`, in the shape of `b`, which has as many axes as `a`.")
def _(draw: Draw) -> Iterator[Case]:
    for number, shape in enumerate(_SQUARE):
        yield draw.case(_with_spectrum(draw, shape), draw((*shape[:-1], (2, 1, shape[-1])[number % 3])))
    yield draw.case(np.eye(3)[::-1] * 2, draw((3, 1))).but(note="which needs pivoting")


@row("solve_triangular", "a, b", "`solve`, reading one triangle of `a`.", lower="which triangle")
def _(draw: Draw) -> Iterator[Case]:
    for number, shape in enumerate(_SQUARE):
        size = shape[-1]
        for lower in True, False:
            a = draw(shape) * np.where(np.eye(size), 1, 0.2 / size)
            yield draw.case(a, draw((*shape[:-1], (2, 1, size)[number % 3])), lower=lower)


@row("cholesky", "a", "The lower factor of Hermitian `a`, with zeros above the diagonal.")
def _(draw: Draw) -> Iterator[Case]:
    for shape in _SQUARE:
        yield draw.case(_with_spectrum(draw, shape, hermitian=True)).but(before=_hermitian)


@row("det", "a", "The determinants, of shape `(...)`.")
@row("slogdet", "a", "`(..., 2)`: the determinant's sign, then the logarithm of its size.")
@row("cofactor", "a", "`det(a) * inv(a).mT`, and its limit at a singular matrix.")
def _(draw: Draw) -> Iterator[Case]:
    yield from (draw.case(_with_spectrum(draw, shape)) for shape in _SQUARE)
    for size in 2, 3, 4:
        a = _with_spectrum(draw, (size, size))
        for sign in 1, -1:
            a[0] *= sign * np.sign(np.linalg.det(a))
            yield draw.case(a.copy()).but(note=f"with a determinant of sign {sign}")
        if draw.name == "det":
            a[-1] = a[0]
            # The determinant itself is all rounding error, which no relative tolerance can judge.
            yield draw.case(a).but(note="singular, plus 1", after=lambda y: y + 1)


def _joined(*parts: Array) -> Array:
    return np.concatenate([np.reshape(part, -1) for part in parts])


def _phases(vectors: Array) -> Array:
    """Factors that undo the arbitrary sign or phase of each column, smoothly."""
    return np.conj(vectors[..., :1, :] + 0.7 * vectors[..., -1:, :])


@row(
    "eigh",
    "a",
    "`(..., n + 1, n)`: a row of ascending eigenvalues of Hermitian `a`, above the eigenvectors as columns.",
    lower="the triangle to read, which decides only the vectors' signs",
)
def _(draw: Draw) -> Iterator[Case]:
    def unique(y: Array) -> Array:
        return _joined(y[..., 0, :], y[..., 1:, :] * _phases(y[..., 1:, :]))

    for number, shape in enumerate(_SQUARE):
        for lower in (True, False) if number % 3 == 0 else (True,):
            a = _with_spectrum(draw, shape, hermitian=True, signed=True)
            yield draw.case(a, lower=lower).but(before=_hermitian, after=unique)


@row(
    "qr",
    "a",
    "For `(..., m, n)` with `m >= n`, `(..., m + n, n)`: `Q` above `R`, whose diagonal is real.",
    complete="return only the square `Q`, `(..., m, m)`, which is never differentiated",
)
def _(draw: Draw) -> Iterator[Case]:
    def unique(y: Array) -> Array:
        q, r = y[..., : -y.shape[-1], :], y[..., -y.shape[-1] :, :]
        diagonal = np.diagonal(r, axis1=-2, axis2=-1)
        return _joined(q * diagonal[..., None, :], diagonal[..., None] * r)

    def spans(q: Array, count: int) -> Array:
        return _joined(q[..., :count] * _phases(q[..., :count]), q @ _adjoint(q))

    for shape in _TALL + _SQUARE[:10]:
        yield draw.case(_with_spectrum(draw, shape), complete=False).but(after=unique)
    for shape in _TALL:
        case = draw.case(_with_spectrum(draw, shape), complete=True)
        yield case.but(held=(0,), after=functools.partial(spans, count=shape[-1]))


def _unique_in_svd(y: Array, shape: Shape, full: bool, with_extras: bool) -> Array:
    *batch, rows, columns = shape
    count = min(rows, columns)
    start = rows * (rows if full else count)
    u = np.reshape(y[..., :start], (*batch, rows, -1))
    v = _adjoint(np.reshape(y[..., start + count :], (*batch, -1, columns)))
    phases = _phases(u[..., :count])
    extras = (u @ _adjoint(u), v @ _adjoint(v)) if with_extras else ()
    return _joined(y[..., start : start + count], u[..., :count] * phases, v[..., :count] * phases, *extras)


@row(
    "svd",
    "a",
    "`U`, the descending `s`, and `Vh`, each flattened in C order and joined along one last axis.",
    full="whether `U` and `Vh` are square; the vectors that this adds have no derivative",
)
def _(draw: Draw) -> Iterator[Case]:
    def case(shape: Shape, full: bool, with_extras: bool = False) -> Case:
        unique = functools.partial(_unique_in_svd, shape=shape, full=full, with_extras=with_extras)
        return draw.case(_with_spectrum(draw, shape), full=full).but(after=unique)

    yield from (case(shape, False) for shape in _TALL + _WIDE + _SQUARE[:10])
    yield from (case(shape, True) for shape in (_TALL[0], _TALL[2], _WIDE[0], _WIDE[2], _SQUARE[0]))
    yield from (case(shape, True, True).value_only("with all vectors") for shape in (_TALL[2], _WIDE[2]))


@row(
    "pinv",
    "a",
    "The pseudo-inverse, `(..., n, m)` for `(..., m, n)`. Its derivative holds the rank fixed.",
    rtol="the share of the largest singular value below which one counts as zero",
)
def _(draw: Draw) -> Iterator[Case]:
    for shape in _TALL + _WIDE + _SQUARE[:7]:
        yield draw.case(_with_spectrum(draw, shape), rtol=1e-5)
    for rows, columns in (4, 3), (3, 4), (3, 3):
        case = draw.case(_with_spectrum(draw, (rows, 2)), _with_spectrum(draw, (2, columns)), rtol=1e-3)
        yield case.but(before=lambda a, b: (a @ b,), note="of their product, which has rank 2")
    yield draw.case(_with_spectrum(draw, (4, 3)), rtol=0.4).value_only("which drops a singular value")
