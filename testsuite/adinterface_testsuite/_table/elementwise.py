"""The rows of the elementwise primitives. One is a line: its names, its meaning and its domain."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adinterface_testsuite._table.rows import LARGE, RANKS, SIGNED, Case, Domain, Draw, enter

row = functools.partial(enter, "Elementwise")
_BROADCASTS = ((2, 3), ()), ((), (2, 3)), ((2, 1), (3,)), ((3,), (2, 3)), ((3, 1, 4), (2, 4))


def _points(*values: float) -> Domain:
    return [(value, value) for value in values]


POSITIVE: Domain = (0.2, 0.9), (1.1, 3.0)
UNIT: Domain = (-0.9, -0.55), (-0.45, -0.1), (0.1, 0.45), (0.55, 0.9)
FAR: Domain = (-25.0, -21.0), (-8.0, -3.0), (3.0, 8.0), (21.0, 25.0)
NEAR: Domain = (-0.004, 0.004), (0.0, 0.0)
ENDS: Domain = (-0.99, -0.95), (0.95, 0.99)
EXTREMES: Domain = (0.01, 0.05), (20.0, 200.0)
# No element of one is near an element of the other, or near a multiple of it.
LEFT, RIGHT = _points(-3.7, -1.1, -0.3, 0.45, 1.7, 5.3), _points(-1.9, -0.7, 0.8, 1.45)
STEPS = _points(-2.5, -1.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5)
BETWEEN_POLES: Domain = (-2.7, -2.3), (-1.7, -1.3), (-0.7, -0.3), (0.3, 0.9), (1.1, 4.0)


def _cases(
    draw: Draw,
    domains: Sequence[Domain],
    regions: Sequence[Domain],
    edges: Domain,
    variants: Sequence[dict[str, Any]],
) -> Iterator[Case]:
    for number, params in enumerate(variants):
        layouts = [(shape,) * len(domains) for shape in (RANKS if number == 0 else RANKS[:2])]
        layouts += _BROADCASTS if len(domains) == 2 else ()
        for shapes in [*layouts, (LARGE,) * len(domains)]:
            yield draw.case(*map(draw, shapes, domains), **params)
        # Each region has an array to itself, in which no larger neighbour hides an error.
        for position, intervals in enumerate(regions):
            for low, high in intervals:
                narrowed = [[(low, high)] if i == position else domain for i, domain in enumerate(domains)]
                case = draw.case(*(draw(RANKS[0], domain) for domain in narrowed), **params)
                yield case.but(note=f"with argument {position} in [{low:g}, {high:g}]")
        if edges:
            grid = np.array(list(itertools.product([low for low, _ in edges], repeat=len(domains))), float)
            yield draw.case(*grid.T.copy(), **params).value_only("at ties and edges")


def _row(
    names: str,
    result: str,
    *domains: Domain,
    kinds: str = "fc",
    also: Sequence[Domain] = (),
    edges: Domain = (),
    param: tuple[str, str, Sequence[Any]] | None = None,
) -> None:
    """Enter primitives that have a domain for each argument.

    `also` has further regions of each argument, and `edges` points at which only the value is checked.
    `param` is a parameter's name, meaning and values.
    """
    variants = [{param[0]: value} for value in param[2]] if param else [{}]
    described = {param[0]: param[1]} if param else {}
    generate = functools.partial(_cases, domains=domains, regions=also, edges=edges, variants=variants)
    row(names, "x" if len(domains) == 1 else "a, b", result, kinds, **described)(generate)


_SAME = "As in the Array API."
_ALL = [*FAR, *NEAR]
_WIDE = [(-40.0, -10.0), (10.0, 40.0)]
_ZERO = _points(0)
_INFINITE = _points(-np.inf, -1, 0, 1, np.inf)

_row("add subtract multiply", _SAME, SIGNED, SIGNED, kinds="fci", also=[[*_WIDE, *_ZERO]] * 2)
_row("divide", _SAME, SIGNED, SIGNED, also=[[*_WIDE, *_ZERO], [*_WIDE, (0.02, 0.05)]])
_row("negative square", _SAME, SIGNED, kinds="fci", also=[_ALL])
_row("exp expm1 sin cos atan sinh cosh tanh asinh", _SAME, SIGNED, also=[_ALL])
_row("sqrt log", _SAME, POSITIVE, also=[EXTREMES], edges=_points(0, 1, np.inf))
_row("log1p", _SAME, [*UNIT, (1.1, 3.0)], also=[[*NEAR, ENDS[0], EXTREMES[1]]])
_row("tan", _SAME, [(-3, -1.9), (-1.2, -0.2), (0.2, 1.2), (1.9, 3)], also=[[*NEAR, (-7, -5.5), (11.5, 13.5)]])
_row("asin acos atanh", _SAME, UNIT, also=[[*NEAR, *ENDS]], edges=_points(-1, 1))
_row("acosh", _SAME, [(1.2, 4.0)], also=[[(1.02, 1.1), EXTREMES[1]]], edges=_points(1))
_row("abs", _SAME + " The slope at 0 is 0.", SIGNED, kinds="fi", also=[FAR], edges=_INFINITE)
_row(
    "maximum minimum",
    _SAME + " Equal arguments share the derivative.",
    LEFT,
    RIGHT,
    kinds="fi",
    also=[_WIDE],
    edges=_INFINITE,
)
_row(
    "remainder floor_divide", _SAME + " They round down.", LEFT, RIGHT, kinds="fi", also=[_points(-20.5, 41)]
)
_row(
    "atan2 hypot",
    _SAME + " The slopes at the origin are 0.",
    SIGNED,
    SIGNED,
    kinds="f",
    also=[_WIDE, [*_WIDE, *_ZERO]],
    edges=_points(-1, 0, 1),
)
_row("sign floor ceil trunc", _SAME, LEFT, kinds="f", edges=STEPS)
_row("round", "The nearest whole number, and the even one at a half.", LEFT, kinds="f", edges=STEPS)
_row("equal not_equal", "Boolean.", STEPS, STEPS, kinds="fcib", edges=_INFINITE)
_row("less less_equal", "Boolean.", STEPS, STEPS, kinds="fi", edges=_INFINITE)
_row("signbit", "Boolean, and true for `-0.0`.", SIGNED, kinds="f", edges=STEPS)
_row("bitwise_and bitwise_or bitwise_xor", _SAME, SIGNED, SIGNED, kinds="ib")
_row("bitwise_invert", _SAME, SIGNED, kinds="ib")
_row("bitwise_left_shift bitwise_right_shift", _SAME, SIGNED, [(0, 10)], kinds="i")
_row("conj", _SAME, SIGNED, kinds="c")
_row("real imag", "That part, in the real dtype of the same precision.", SIGNED, kinds="c")
_row("complex", "`a + 1j * b`, exact at infinities.", SIGNED, SIGNED, kinds="f")
_row("stop_gradient", "`x`, with a derivative of zero.", SIGNED)

_real = functools.partial(_row, kinds="f")
_real("sigmoid", "`1 / (1 + exp(-x))`.", SIGNED, also=[_ALL], edges=_points(-1000, 1000))
_real("sech_squared", "`1 / cosh(x)**2`, the slope of `tanh`.", SIGNED, also=[_ALL], edges=_INFINITE)
_real("erf erfc", "As in `scipy.special`.", SIGNED, also=[[*FAR[1:3], *NEAR]], edges=_INFINITE)
_real("gammaln", "As in `scipy.special`.", BETWEEN_POLES, also=[[*EXTREMES, (-7.7, -7.3)]])
_real("ndtri", "As in `scipy.special`.", UNIT[2:], also=[[(0.005, 0.02), (0.5, 0.5), (0.98, 0.995)]])
_real("logaddexp", _SAME, SIGNED, SIGNED, also=[_WIDE] * 2, edges=_points(-np.inf, -1000, 0, 1000))
_real(
    "polygamma",
    "Derivative number `order + 1` of `gammaln`.",
    BETWEEN_POLES,
    also=[[(6.0, 40.0)]],
    param=("order", "an integer from 0", range(4)),
)
_real("relu", "`max(x, 0)`. The slope at 0 is 0.", SIGNED, also=[FAR], edges=_INFINITE)
_real("softplus", "`log(1 + exp(x))`.", SIGNED, also=[_ALL], edges=_points(-1000, 1000))
_real("silu", "`x * sigmoid(x)`.", SIGNED, also=[_ALL], edges=_points(-1000, 1000))
_real(
    "gelu",
    "`x` times the normal distribution function of `x`.",
    SIGNED,
    also=[[(-4.0, -2.0), *FAR[2:], *NEAR]],
    param=("approximate", "whether to use the formula with `tanh`", (False, True)),
)


@row("pow", "a, b", _SAME + " `0 ** 0` is the constant 1.", "fc")
def _(draw: Draw) -> Iterator[Case]:
    yield from _cases(draw, [POSITIVE, SIGNED], [EXTREMES, [(-5, -3), (3, 5), *_points(0, 1, 2)]], (), [{}])
    for note, bases, powers in ("negative", SIGNED[:2], range(-3, 5)), ("zero", _ZERO, range(5)):
        case = draw.case(draw((2, 8), bases), draw((2, 8), _points(*powers)))
        yield case.but(held=(1,), note=f"with whole powers of {note} bases")


@row("where", "condition, a, b", "`a` where the boolean `condition` holds, else `b`.", "fcib")
def _(draw: Draw) -> Iterator[Case]:
    layouts = [*((shape,) * 3 for shape in RANKS), *(((3,), *pair) for pair in _BROADCASTS[:4])]
    for condition, a, b in [*layouts, ((), (5,), (5,)), ((2, 3), (), ()), (LARGE,) * 3]:
        yield draw.case(draw.mask(condition), draw(a), draw(b))
    yield draw.case(np.False_, draw(()), draw(()))
    yield draw.case(np.True_, draw(()), draw(()))


@row("astype", "x", "`x` in another dtype. A complex one never becomes real.", "fcib", dtype="a NumPy dtype")
def _(draw: Draw) -> Iterator[Case]:
    for shape in *RANKS, LARGE:
        yield draw.case(draw(shape), dtype=np.dtype("complex128"))
    others = (
        ["complex64"] if draw.kind == "c" else ["complex64", "float32", "int64", "int32", "bool", "float64"]
    )
    for name in others:
        yield draw.case(draw(RANKS[0], [*LEFT, *_ZERO]), dtype=np.dtype(name))
