"""Patterns are those that the formulas give: neither smaller nor larger."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg

import adinterface as ad
import adinterface.numpy as anp

N = 6
EYE, FULL = np.eye(N), np.ones((N, N))
ABOVE, BELOW = np.eye(N, k=1), np.eye(N, k=-1)
ORDER = np.array([3, 0, 0, 5, 1, 2])


def overwritten(x):
    y = x * x[0]
    y[1:] = x[1:]
    return y


def element_by_element(x):
    y = anp.zeros(N)
    for i in range(N - 1):
        y[i] = x[i] * x[i + 1]
    y[-1] = x[-1]
    return y


def counted(x):
    def step(y, i):
        y[i] = y[i] * x[i + 1]
        return y, None

    return ad.scan(step, x, np.arange(N - 1))[0]


def newton(x):
    return ad.while_loop(
        lambda u: np.max(np.abs(u * u - 2 - x)) > 1e-9, lambda u: (u + (2 + x) / u) / 2, 2 + x
    )


def largest_zeroed(x):
    y = x**2
    y[np.argmax(x)] = 0
    return y


JACOBIANS = {
    "a zero factor": (lambda x: 0 * x, EYE),
    "both sides of where": (lambda x: np.where(x > 1, x[::-1], x), EYE + EYE[::-1]),
    "both sides of maximum": (lambda x: np.maximum(x, x[::-1] - 9), EYE + EYE[::-1]),
    "both sides of cond": (lambda x: ad.cond(x[0] > 1, lambda: x[::-1], lambda: x), EYE + EYE[::-1]),
    "the side of an if": (lambda x: x[::-1] if x[0] > 1 else x, EYE),
    "a mask": (lambda x: x[x + np.arange(N) > 1.5], EYE[2:]),
    "a dense constant": (lambda x: EYE @ x, FULL),
    "steps have no slope": (lambda x: x * np.floor(x[0]) * ad.stop_gradient(x[1]), EYE),
    "indices": (lambda x: x[ORDER], EYE[ORDER]),
    "sorting": (np.sort, FULL),
    "sorted columns": (lambda x: x.reshape(3, 2)[np.argsort(x[:3])], np.kron(np.ones((3, 3)), np.eye(2))),
    "a write at a moving index": (largest_zeroed, EYE),
    "a running sum": (np.cumsum, np.tril(FULL)),
    "a write": (overwritten, EYE),
    "a for loop": (element_by_element, EYE + ABOVE),
    "a counted scan": (counted, EYE + ABOVE),
    "a recurrence": (lambda x: ad.scan(lambda s, item: (s * item, s), 1.0, x)[1], np.tril(FULL, -1)),
    "two shifts": (lambda x: ad.scan(lambda s, _: (np.roll(s, 1), None), x, length=2)[0], np.roll(EYE, 2, 0)),
    "a while loop": (newton, EYE),
    "a convolution": (lambda x: np.convolve(x, np.ones(3), "same"), EYE + ABOVE + BELOW),
    "a custom rule": (ad.custom_rule(np.sin, lambda x, y, dy: dy * np.cos(x)), FULL),
    "an inner gradient": (lambda x: ad.gradient(lambda u: u[1:] @ u[:-1], ad.AutoNumPy(), x), ABOVE + BELOW),
    "a constant": (lambda x: np.ones(2), np.zeros((2, N))),
    "nothing": (lambda x: x[:0], np.zeros((0, N))),
}
HESSIANS = {
    "linear": (lambda x: 3 * np.sum(x) + np.max(x), 0 * EYE),
    "neighbours": (lambda x: x[1:] @ x[:-1], ABOVE + BELOW),
    "an arrow": (lambda x: x[0] * np.sum(x**2), EYE + EYE[0] + EYE[:, :1]),
    "blocks": (
        lambda x: np.sum(np.sin(x.reshape(3, 2).sum(1))),
        scipy.linalg.block_diag(*np.ones((3, 2, 2))),
    ),
    "a for loop": (lambda x: np.sum(element_by_element(x)), ABOVE + BELOW),
    "a counted scan": (lambda x: np.sum(counted(x)), ABOVE + BELOW),
    "a while loop": (lambda x: np.sum(newton(x)), EYE),
}


@pytest.mark.parametrize(
    ("op", "f", "expected"),
    [
        pytest.param(op, *case, id=f"{op.__name__} of {name}")
        for op, cases in [(ad.jacobian, JACOBIANS), (ad.hessian, HESSIANS)]
        for name, case in cases.items()
    ],
)
def test_pattern_at_zero(op, f, expected):
    pattern = ad.sparsity(op, f, np.zeros(N))
    assert type(pattern).__name__ == "csr_array" and pattern.dtype == bool
    np.testing.assert_array_equal(pattern.toarray(), expected != 0)


def test_structures_are_in_the_order_of_ravel():
    tied = np.ones(2)
    x = {"b": tied, "count": 3, "a": [2.0, tied]}
    pattern = ad.sparsity(ad.jacobian, lambda x, k: {"v": x["a"][1][k], "u": x["a"][0] * x["b"]}, x, 1)
    np.testing.assert_array_equal(pattern.toarray(), [[0, 1, 0], [1, 0, 1], [0, 1, 1]])


def test_a_long_scan_takes_one_step_to_analyse():
    def f(x):
        return ad.scan(lambda s, _: (s + np.roll(s, 1, axis=1), None), x, length=10**9)[0]

    expected = np.kron(np.eye(2), np.ones((3, 3)))
    np.testing.assert_array_equal(ad.sparsity(ad.jacobian, f, np.ones((2, 3))).toarray(), expected)


def peak(step):
    tracemalloc.start()
    try:
        step()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.append(np.diff(x), np.var(x)),
        lambda x: x * np.sum(np.sin(x[0] + np.arange(x.size))),
        lambda x: np.append(x, np.cumsum(x)[-1]),
    ],
    ids=["dense forwards", "dense backwards", "a triangle"],
)
def test_dense_intermediates_cost_linear_memory(f):
    small, large = (peak(lambda n=n: ad.sparsity(ad.jacobian, f, np.ones(n))) for n in (2000, 20_000))
    assert large < 14 * small


@pytest.mark.parametrize("f", [lambda x: x - np.mean(x), np.cumsum, np.fft.rfft])
def test_a_huge_pattern_is_refused_before_it_is_made(f):
    def attempt():
        with pytest.raises(ad.UnsupportedError, match=r"more than 2\*\*28 entries"):
            ad.jacobian(f, ad.AutoSparse(ad.AutoNumPy()), np.ones(40_000))

    assert peak(attempt) < 2**28


def test_bad_arguments():
    x = np.ones(3)
    with pytest.raises(ad.StructureError, match=r"ad\.jacobian or ad\.hessian first, not gradient"):
        ad.sparsity(ad.gradient, np.sum, x)
    with pytest.raises(ad.StructureError, match="with no backend"):
        ad.sparsity(ad.jacobian, np.sin, ad.AutoNumPy(), x)
    with pytest.raises(ad.StructureError, match="one real number"):
        ad.sparsity(ad.hessian, np.sin, x)
    with pytest.raises(ad.StructureError, match="holds integers"):
        ad.sparsity(ad.jacobian, np.sin, np.arange(3))
    with pytest.raises(ad.UnsupportedError, match="pattern="):
        ad.sparsity(ad.jacobian, ad.raw(np.sin), x)
    with pytest.raises(IndexError):
        ad.sparsity(ad.jacobian, lambda x, i: x[i], x, np.array([3]))
