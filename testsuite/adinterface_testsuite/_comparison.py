"""Comparing what a backend returned with what is right, leaf by leaf."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface_testsuite._coordinates import Flat, is_array
from adinterface_testsuite._placement import Place, fetch, place_of


class Mismatch(Exception):
    """One leaf is not what it should be."""

    def __init__(self, problem: str, path: str, expected: object, actual: object) -> None:
        super().__init__(f"{path} {problem}")
        self.path, self.expected, self.actual = path, str(expected)[:300], str(actual)[:300]


class Tolerance(NamedTuple):
    """How far a number may be off. Nothing in it is absolute but the reference's own error.

    Attributes:
        relative: The share of the element, and of a tenth of the largest in its leaf.
        shared: The share of the largest element in any leaf, for those that cancel to almost nothing.
        error: The uncertainty of the expected values.
        fallback: What stands for the largest element when all are zero.
    """

    relative: float
    shared: float
    error: float = 0.0
    fallback: float = 0.0

    @classmethod
    def of(cls, epsilon: float, order: int, is_exact: bool) -> Tolerance:
        """For the derivative of an order. In float64 it is below float32's rounding, and never 0.1%."""
        if order and not is_exact:
            relative = 10 * epsilon ** (0.45 / order**0.8)
            return cls(relative, relative)
        relative = max(epsilon**0.6, min(2500 * epsilon, 0.05)) * (2 if order == 2 else 1)
        return cls(relative, min(100 * epsilon * (1 + order), relative))


EXACT = Tolerance(0.0, 0.0)


def _is_numeric(leaf: object) -> bool:
    return is_array(leaf) or isinstance(leaf, float | complex | np.number)


def _paired(name: str, actual: Any, expected: Any) -> list[tuple[str, Any, Any]]:
    found, right = Flat(actual, name), Flat(expected, name)
    paths = right.paths()
    if found.treedef != right.treedef:
        for got, wanted in itertools.zip_longest(found.paths(), paths, fillvalue="nothing"):
            if got != wanted:
                raise Mismatch("has the wrong structure", name, f"the leaf {wanted}", f"the leaf {got}")
        raise Mismatch("has the wrong containers", name, expected, actual)
    return list(zip(paths, found.leaves, right.leaves, strict=True))


def _compare_numbers(path: str, actual: Any, expected: Any, tolerance: Tolerance, floor: float) -> None:
    sizes = np.where(np.isfinite(expected), np.abs(expected * 1.0), 0).astype(np.float64)
    largest = sizes.max(initial=0)
    if expected.dtype.kind in "biu":
        is_wrong = actual != expected
    else:
        allowed = tolerance.relative * (sizes + largest / 10) + floor
        is_wrong = ~((np.abs(actual - expected) <= allowed) | (actual == expected))
    problem = "is wrong"
    if largest > tolerance.error and not actual.any():
        is_wrong, problem = sizes == largest, "is zero, like all of its leaf"
    if is_wrong.any():
        gaps = np.nan_to_num(np.abs(actual * 1.0 - expected * 1.0), nan=np.inf)
        worst = np.unravel_index(np.argmax(np.where(is_wrong, gaps, -1)), expected.shape)
        if np.isnan(actual[worst]):
            problem = "is NaN"
        if (count := int(is_wrong.sum())) > 1:
            problem += f" ({count} of {expected.size} elements are off)"
        index = f"[{', '.join(map(str, worst))}]" if worst else ""
        raise Mismatch(problem, path + index, expected[worst], actual[worst])


def compare(
    name: str, actual: Any, expected: Any, tolerance: Tolerance, *, allows_numbers: bool = False
) -> None:
    """Require the same structure, shapes and dtypes, and close numbers. A NaN is never close.

    With `allows_numbers`, a Python number, which has no width, may stand for a scalar of any.
    """
    leaves = _paired(name, actual, expected)
    sizes = [
        np.abs(right * 1.0)
        for _, _, right in leaves
        if _is_numeric(right) and np.result_type(right).kind in "fc"
    ]
    largest = max((float(np.max(size, initial=0, where=np.isfinite(size))) for size in sizes), default=0.0)
    floor = tolerance.error + tolerance.shared * (
        largest if largest > tolerance.error else tolerance.fallback
    )
    for path, leaf, right in leaves:
        if not _is_numeric(right):
            if leaf is not right and not (type(leaf) is type(right) and leaf == right):
                raise Mismatch("is wrong", path, repr(right), repr(leaf))
            continue
        compare_form(path, leaf, right, allows_numbers=allows_numbers)
        _compare_numbers(path, fetch(leaf), np.asarray(right), tolerance, floor)


def compare_form(path: str, leaf: Any, right: Any, *, allows_numbers: bool = False) -> None:
    """Require an ordinary array or number of the right shape and dtype."""
    if place_of(leaf) is None and not isinstance(leaf, float | complex):
        raise Mismatch("is not an ordinary array or number", path, type(right).__name__, type(leaf).__name__)
    is_weak = allows_numbers and type(leaf) in (float, complex)
    leaf, right = fetch(leaf), np.asarray(right)
    if leaf.shape != right.shape:
        raise Mismatch("has the wrong shape", path, right.shape, leaf.shape)
    if leaf.dtype != right.dtype and not (is_weak and leaf.dtype.kind == right.dtype.kind):
        raise Mismatch("has the wrong dtype", path, right.dtype, leaf.dtype)


def require_place(name: str, actual: Any, expected: Any, place: Place) -> None:
    """Require arrays to have come back where the arguments live."""
    for path, leaf, right in _paired(name, actual, expected):
        if is_array(right) or isinstance(right, np.inexact):
            found = place_of(leaf)
            if found != place and not (found is None and place == Place()):
                raise Mismatch("is in the wrong place", path, place, found or type(leaf).__name__)


def require_like_x(name: str, actual: Any, expected: Any, place: Place) -> None:
    """Require a derivative to have the kind of each leaf of `x`, and its ties."""
    first: dict[int, tuple[str, Any]] = {}
    for path, leaf, right in _paired(name, actual, expected):
        if is_array(right):
            if place_of(leaf) != place or isinstance(leaf, np.generic):
                raise Mismatch("is in the wrong place", path, place, place_of(leaf) or type(leaf).__name__)
            earlier, tied = first.setdefault(id(right), (path, leaf))
            if tied is not leaf and place.library != "jax":
                raise Mismatch("has lost its tie", path, f"the same object as {earlier}", "another object")
        elif _is_numeric(right) and type(leaf) is not type(right):
            raise Mismatch("has the wrong type", path, type(right).__name__, type(leaf).__name__)


def require_own_memory(name: str, result: Any, arguments: Sequence[Any]) -> None:
    """Require the NumPy arrays of a derivative to be writable, and to overlap no argument and no other."""
    flat, given = Flat(result, name), Flat(list(arguments), "arguments")
    others = [pair for pair in zip(given.paths(), given.leaves, strict=True) if is_array(pair[1])]
    static = {id(leaf) for _, leaf in others}
    seen = set()
    for path, leaf, role in zip(flat.paths(), flat.leaves, flat.roles, strict=True):
        if not is_array(leaf) or id(leaf) in seen or (role and id(leaf) in static):
            continue
        seen.add(id(leaf))
        if not leaf.flags.writeable and not role:
            raise Mismatch("is read-only", path, "a writable array", "a read-only array")
        for other_path, other in others:
            if np.shares_memory(leaf, other):
                raise Mismatch("shares memory", path, "memory of its own", f"that of {other_path}")
        others.append((path, leaf))


def require_unchanged(name: str, argument: Any, original: Any) -> None:
    """Require an argument to hold what it was made from."""
    for path, leaf, right in _paired(name, argument, original):
        if is_array(leaf) and leaf.flags.writeable != right.flags.writeable:
            raise Mismatch(
                "had its writeable flag changed", path, right.flags.writeable, leaf.flags.writeable
            )
        if _is_numeric(right) and not np.array_equal(fetch(leaf), right, equal_nan=True):
            raise Mismatch("was changed by the call", path, right, fetch(leaf))


def require_holds(name: str, result: Any, out: Any) -> None:
    """Require a result to be made of the arrays of `out`."""
    roles = Flat(out).roles
    for (path, leaf, buffer), role in zip(_paired(name, result, out), roles, strict=True):
        if not role and len(getattr(buffer, "shape", ())) and leaf is not buffer:
            raise Mismatch("is not in out", path, "the array given as out", "another array")
