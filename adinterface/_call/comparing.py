"""The reference for every result: `f` on ordinary arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from adinterface._call.outputs import is_foreign_array
from adinterface._call.styles import forced_style
from adinterface._core.checks import LongLoop, limiting_loops
from adinterface._core.context import setting
from adinterface._core.errors import ConsistencyWarning, warn
from adinterface._core.reruns import IS_REFERENCE
from adinterface._core.scope import isolated
from adinterface._libraries import NUMPY, Array, DType, convert, finfo, is_half, is_inexact, library_of
from adinterface._pytree.parameters import is_numeric_array, spec_of
from adinterface._pytree.walk import Flat

_T = TypeVar("_T")


Numbers: TypeAlias = dict[str, Array]
"""The numbers in a result, by path."""


class Difference(NamedTuple):
    """Where two results differ most, and what each has there."""

    path: str
    first: str
    second: str


def _as_numbers(leaf: Any) -> Any:
    """A traced run gives an array where a plain one gives an object array, or a wrapper like a `Series`."""
    if is_foreign_array(leaf) and (hasattr(leaf, "__array_wrap__") or hasattr(leaf, "__pandas_priority__")):
        leaf = np.asarray(leaf)
    is_boxed = type(leaf) is np.ndarray and leaf.dtype.kind == "O" and all(map(np.isscalar, leaf.flat))
    return np.array(leaf.tolist()) if is_boxed else leaf


def _is_number(leaf: Any) -> bool:
    if library_of(leaf) is None:
        return issubclass(type(leaf), int | float | complex)
    return is_numeric_array(leaf)


def numbers_in(result: Any) -> Numbers:
    flat = Flat(result, "y")
    pairs = zip(flat.paths(), map(_as_numbers, flat.leaves), strict=True)
    return {path: np.array(convert(leaf, NUMPY, None)) for path, leaf in pairs if _is_number(leaf)}


def ordinary(leaf: Any) -> Any:
    """A NumPy copy of an array, in its own layout. One that nothing can write to serves as it is."""
    if library_of(leaf) is None or isinstance(leaf, np.generic):
        return leaf
    if isinstance(leaf, np.ndarray) and not leaf.flags.writeable and 0 in leaf.strides:
        return leaf
    return np.array(convert(leaf, NUMPY, None))


def epsilon_of(dtype: DType) -> float:
    """The relative precision of a floating dtype."""
    return float(finfo(dtype).eps)


def doubled(array: Any) -> Array:
    """An array of any library, or a number, as NumPy's in double precision."""
    host = convert(array, NUMPY, None)
    return np.asarray(host, complex if host.dtype.kind == "c" else float)


def _size(array: Array) -> float:
    sizes = np.abs(array)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def random_move(random: np.random.Generator, like: Any, parts: int = 2) -> Array:
    """Steps of about 1 in either direction. No element stays nearly still, which would hide its error."""
    draws = random.uniform(-0.5, 0.5, (parts, *np.shape(like)))
    draws += np.copysign(0.5, draws)
    return draws[0] + 1j * draws[1] if np.iscomplexobj(like) else draws[0]


def direction_at(leaves: Sequence[Any]) -> list[Array]:
    """A move of each element by about its own size, or if it is zero, by that of its array."""
    random, moves = np.random.default_rng(0), []
    for leaf in leaves:
        sizes = np.nan_to_num(np.abs(doubled(leaf)), posinf=0)
        moves.append(np.where(sizes, sizes, sizes.max(initial=0) or 1) * random_move(random, leaf))
    return moves


class Reference:
    """Runs `f` on ordinary arguments, and compares results to a tolerance that fits their dtypes."""

    def __init__(self, f: Callable[..., Any], leaves: Sequence[Any]) -> None:
        """`leaves` are those of the arguments."""
        self._f = forced_style(f)[0]
        dtypes = {spec_of(leaf).dtype for leaf in leaves if is_numeric_array(leaf)}
        self._epsilon = max((epsilon_of(dtype) for dtype in dtypes if is_inexact(dtype)), default=0.0)
        # NumPy itself adds such numbers up in half precision, so its values are no reference.
        self.is_coarse = any(map(is_half, dtypes))
        # Whether the runs that it `bounded` take only the first steps of each loop, once there has been one.
        self.is_cut_short: bool | None = None

    def bounded(self, run: Callable[[], _T], steps: int | None = None) -> _T:
        """`run()`. If the loops of the first run take more than `steps`, all runs have theirs cut alike."""
        if self.is_cut_short is None:
            self.is_cut_short = False
            with contextlib.suppress(LongLoop), limiting_loops(steps, cuts=False):
                return run()
            self.is_cut_short = True
        with limiting_loops(None, cuts=self.is_cut_short):
            return run()

    def plain(self, args: Sequence[Any]) -> Numbers | None:
        """`f(*args)`, or `None` if that raises."""
        try:
            with setting(IS_REFERENCE, True), isolated(), np.errstate(all="ignore"):
                return numbers_in(self._f(*args))
        except Exception:  # f may need traced arrays, and then there is no reference.
            return None

    def difference(self, first: Numbers, second: Numbers, *, closely: bool = False) -> Difference | None:
        """A difference that rounding does not explain. `closely` allows only for the order of a sum."""
        if len(first) != len(second):
            return Difference("y", *(f"a structure of {len(each)} arrays" for each in (first, second)))
        for (path, a), b in zip(first.items(), second.values(), strict=True):
            if a.shape != b.shape:
                return Difference(path, f"of shape {a.shape}", f"of shape {b.shape}")
            if not closely and (self.is_coarse or is_half(a.dtype) or is_half(b.dtype)):
                continue
            if is_inexact(a.dtype) or is_inexact(b.dtype):
                epsilon = max(self._epsilon, *(epsilon_of(x.dtype) for x in (a, b) if is_inexact(x.dtype)))
                edge = min(float(finfo(x.dtype).max) for x in (a, b) if is_inexact(x.dtype)) / 16
                a, b = doubled(a), doubled(b)
                # The last term is for a result that should be zero, and is only what rounding left.
                size = max(_size(a), _size(b))
                tolerance = 16 * epsilon * size if closely else epsilon**0.4 * size + epsilon**0.7
                with np.errstate(all="ignore"):
                    # Near the largest number, the order of a product decides whether it overflows.
                    overflow = (np.isinf(a) | np.isinf(b)) & (np.minimum(np.abs(a), np.abs(b)) > edge)
                    # A complex infinity has no direction to compare.
                    overflow &= np.iscomplexobj(a) or np.sign(a) == np.sign(b)
                    wrong = ~((a == b) | (np.abs(a - b) <= tolerance) | ((a != a) & (b != b)) | overflow)
            else:
                wrong = a != b
            if wrong.any():
                at = tuple(map(int, np.argwhere(wrong)[0]))
                return Difference(path + (str(list(at)) if at else ""), str(a[at]), str(b[at]))
        return None


def warn_inconsistent(subject: str, difference: Difference) -> None:
    """Give the `ConsistencyWarning` for a difference between a traced result and a plain one."""
    warn(
        f"{subject} found that {difference.path} is {difference.first} when f is traced, but "
        f"{difference.second} on ordinary arrays. Unless f is chaotic, and so amplifies rounding, it treats "
        "traced arrays differently (as by type(x)), and its derivatives are not those of f.",
        ConsistencyWarning,
    )
