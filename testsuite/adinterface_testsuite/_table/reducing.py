"""The rows of the primitives that work along axes: reductions, scans and Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from adinterface_testsuite._table.rows import LARGE, RANKS, Case, Draw, axis_sets, enter

row = functools.partial(enter, "Along axes")
_SHAPES = *RANKS, (3, 1), (5003,), LARGE
_AXES = "a sorted tuple of at least one"
_KEPT = " The reduced axes stay, with length 1."
_TIED = np.array([[1.0, 3, 3, 1, 2], [-2, -2, -np.inf, -2, -np.inf]])


@row("sum", "x", "The sum, in the dtype of `x`." + _KEPT, "fci", axes=_AXES)
@row("max min", "x", "The extreme. Ties share the derivative." + _KEPT, "fib", axes=_AXES)
@row("logsumexp", "x", "`log(sum(exp(x)))`, with no overflow." + _KEPT, "f", axes=_AXES)
@row("softmax", "x", "`exp(x - logsumexp(x))`.", "f", axes=_AXES)
@row("log_softmax", "x", "`x - logsumexp(x)`.", "f", axes=_AXES)
def _(draw: Draw) -> Iterator[Case]:
    values = draw.distinct if draw.name in ("max", "min") else draw
    for shape in _SHAPES:
        for axes in axis_sets(len(shape)):
            yield draw.case(values(shape), axes=axes)
    for shift in -120, 120:
        yield draw.case(values((2, 3)) + shift, axes=(1,)).but(note=f"near {shift}")
    yield draw.case(_TIED, axes=(1,)).value_only("at ties and infinities")


@row("argmax argmin", "x", "The first position of the extreme, as int64." + _KEPT, "fi", axis="an integer")
@row("cumulative_sum", "x", "The running sums, in the dtype of `x`.", "fci", axis="an integer")
def _(draw: Draw) -> Iterator[Case]:
    values = draw if draw.name == "cumulative_sum" else draw.distinct
    for shape in _SHAPES:
        for axis in range(len(shape)):
            yield draw.case(values(shape), axis=axis)
    yield draw.case(_TIED, axis=1).value_only("at ties and infinities")


@row("argsort", "x", "The stable ascending order along the last axis, as int64.", "fi")
def _(draw: Draw) -> Iterator[Case]:
    yield from (draw.case(draw.distinct(shape)) for shape in _SHAPES if shape)
    yield draw.case(np.tile(_TIED, 20)).value_only("at ties and infinities")


fourier_row = functools.partial(enter, "Fourier transforms")
_NORMS = "backward", "ortho", "forward"
_NORM = '`"backward"`, `"ortho"` or `"forward"`'


@fourier_row(
    "fft",
    "x",
    "`fftn` or `ifftn`, in the shape of `x`.",
    "c",
    axes="one to three, negative",
    inverse="a boolean",
    norm=_NORM,
)
def _(draw: Draw) -> Iterator[Case]:
    layouts = [((2, 3), (-1,)), ((4,), (-1,)), ((1,), (-1,)), ((4, 3), (-2,)), ((4, 3), (-2, -1))]
    layouts += [((3, 2, 4), (-3, -2, -1)), ((3, 2, 4), (-1, -3)), ((2, 3, 2, 3), (-4, -2))]
    layouts += [(LARGE, (-2, -1)), ((4096,), (-1,))]
    for choice in draw.pairs(layout=layouts, inverse=(False, True), norm=_NORMS):
        shape, axes = choice.pop("layout")
        yield draw.case(draw(shape), axes=axes, **choice)


_HALF = {"axis": "negative", "norm": _NORM}


@fourier_row("rfft", "x", "Complex, with `n // 2 + 1` frequencies for a length `n`.", "f", **_HALF)
@fourier_row(
    "irfft",
    "x",
    "The real signal with the `n // 2 + 1` frequencies of `x`. Impossible imaginary parts are ignored.",
    "c",
    n="the signal's length, even or odd",
    **_HALF,
)
def _(draw: Draw) -> Iterator[Case]:
    def case(around: tuple[int, ...], axis: int, n: int, norm: str) -> Case:
        shape = list(around)
        shape.insert(len(shape) + 1 + axis, n if draw.name == "rfft" else n // 2 + 1)
        return draw.case(
            draw(tuple(shape)), **({} if draw.name == "rfft" else {"n": n}), axis=axis, norm=norm
        )

    layouts = ((2,), -1), ((), -1), ((3,), -2), ((2, 3), -2), ((2, 3), -3), ((2, 1, 2), -1), ((2, 1, 2), -4)
    for choice in draw.pairs(layout=layouts, n=(5, 6), norm=_NORMS):
        yield case(*choice.pop("layout"), **choice)
    for n in 1, 2, 3, 128, 135:
        yield case((2 if n < 4 else 70,), -1, n, "backward")
