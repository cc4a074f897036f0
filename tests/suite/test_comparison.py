"""The judgements themselves, on results that no backend here would return."""

import jax
import numpy as np
import pytest

from adinterface_testsuite import _comparison as c
from adinterface_testsuite._placement import Place, fetch, place_of
from frameworks import torch

A = np.array([1.0, 2.0])
TOLERANCE = c.Tolerance.of(2.0**-52, 1, is_exact=True)


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ({"b": A, "a": A}, {"a": A, "b": A}, "wrong structure"),
        ([A], (A,), "wrong containers"),
        ([A, 0.0], [A, None], r"g\[1\] is wrong"),
        ([None], [A], "not an ordinary array"),
        (A[None], A, "wrong shape"),
        (1.0, np.float32(1), "wrong dtype"),
        (A * np.inf, A, "is wrong"),
        (A * np.nan, A * np.nan, "is NaN"),
        (1e-200 * A[::-1], 1e-200 * A, "is wrong"),
        ([A, 0 * A], [A, 1e-30 * A], r"g\[1\]\[1\] is zero"),
        (np.array([1, 3]), np.array([1, 2]), r"g\[1\] is wrong"),
    ],
)
def test_a_difference_is_found(actual, expected, words):
    with pytest.raises(c.Mismatch, match=words):
        c.compare("g", actual, expected, TOLERANCE)


@pytest.mark.parametrize(
    ("judge", "arguments", "words"),
    [
        (c.require_like_x, ([A, A.copy()], [A, A], Place()), "lost its tie"),
        (c.require_like_x, (np.float64(1), 1.0, Place()), "wrong type"),
        (c.require_like_x, (A, A, Place("cupy", "gpu:0")), "wrong place"),
        (c.require_place, (torch.tensor(A), A, Place("torch", "gpu:0")), "wrong place"),
        (c.require_place, (1.0, np.float64(1), Place("torch", "cpu")), "wrong place"),
        (c.require_own_memory, (A, [A]), "shares memory"),
        (c.require_own_memory, ([A[:], A[::-1]], []), "shares memory"),
        (c.require_own_memory, (np.broadcast_to(1.0, 2), []), "read-only"),
        (c.require_unchanged, (np.broadcast_to(A, 2), A), "writeable flag"),
        (c.require_holds, (A.copy(), A), "not in out"),
    ],
)
def test_a_broken_promise_is_found(judge, arguments, words):
    with pytest.raises(c.Mismatch, match=words):
        judge("g", *arguments)


@pytest.mark.parametrize(("library", "kind"), [("torch", torch.Tensor), ("jax", jax.Array)])
def test_arrays_are_put_in_a_library_and_read_back(library, kind):
    first, second, number = Place(library).put([A, A, 1.0])
    assert isinstance(first, kind) and first is second and number == 1.0
    assert place_of(first) == Place(library, "cpu")
    assert fetch(first).dtype == np.float64 and list(fetch(first)) == [1, 2]
