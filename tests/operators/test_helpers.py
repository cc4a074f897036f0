import inspect
import math

import numpy as np
import pytest

import adinterface as ad
from support import ENGINES, assert_close

X = np.array([1.0, 2.0, 0.5])
NATIVE, DIFFERENCES = ad.AutoNumPy(), ad.AutoFiniteDiff()
each_backend = pytest.mark.parametrize("backend", [*ENGINES, DIFFERENCES], ids=lambda backend: backend.name)


@each_backend
def test_stop_gradient(backend):
    def f(x):
        held = ad.stop_gradient({"x": x, "first": x[0], "name": "a"})
        return np.sum(x**2 * held["x"]) * float(held["first"])

    assert_close(ad.gradient(f, backend, X), 2 * X**2)
    assert_close(ad.hessian(f, backend, X), np.diag(2 * X), atol=1e-5, rtol=1e-5)
    assert_close(ad.hessian(f, ad.SecondOrder(DIFFERENCES, backend), X), np.diag(2 * X), atol=1e-5, rtol=1e-5)
    assert ad.check_gradient(f, backend, X).ok


def test_stop_gradient_prepared(run):
    assert_close(run(ad.jacobian, lambda x: x * ad.stop_gradient(x), X), np.diag(X))


@pytest.mark.parametrize("name", ["jax", "torch", "autograd"])
def test_stop_gradient_in_raw_code(name):
    f, backend = ad.raw(lambda x: (x**2 * ad.stop_gradient(x)).sum()), ad.backend(name)
    assert_close(ad.hessian(f, backend, X), np.diag(2 * X))
    assert_close(ad.hessian(f, ad.SecondOrder(DIFFERENCES, backend), X), np.diag(2 * X))
    assert ad.check_gradient(f, backend, X).ok


def test_differences_scale_their_step():
    seen = []
    ad.gradient(lambda x: seen.append(x.copy()) or 0.0, ad.AutoFiniteDiff(step=0.5), np.array([0.1, -100.0]))
    assert_close(np.array(seen[1:]) - seen[0], [[0.5, 0], [-0.5, 0], [0, 50], [0, -50]])
    assert_close(ad.gradient(math.log, DIFFERENCES, 1e12), 1e-12, atol=0)
    assert_close(ad.gradient(np.exp, DIFFERENCES, np.float32(1)), math.e, rtol=1e-4)
    assert_close(ad.pushforward(np.sin, DIFFERENCES, X, 1e-200 * X), 1e-200 * X * np.cos(X), atol=0)
    assert_close(ad.pushforward(np.sin, DIFFERENCES, X, 1e200 * X), 1e200 * X * np.cos(X))


def rhs(du, u, rate):
    du[0] = u[0] * u[1]
    du[1:] += rate * u[1:]


def test_inplace(run):
    like = np.full(3, 7.0)
    f = ad.inplace(rhs, like)
    value, jacobian = run(ad.value_and_jacobian, f, X, 3.0)
    assert_close(value, [2, 6, 1.5])
    assert_close(jacobian, [[2, 1, 0], [0, 3, 0], [0, 0, 3]])
    assert_close(f(X, 3.0), value)
    assert_close(like, np.full(3, 7.0))


def test_inplace_on_other_arrays():
    import jax.numpy as jnp
    import torch

    f = ad.inplace(rhs, np.zeros(3, np.float32))
    for x, name in (jnp.asarray(X, jnp.float32), "jax"), (torch.tensor(X).float(), "torch"):
        for backend in ad.backend(name), ad.backend(name, mode="forward"), NATIVE, DIFFERENCES:
            jacobian = ad.jacobian(f, backend, x, 3.0)
            assert isinstance(jacobian, type(x))
            assert_close(jacobian, [[2, 1, 0], [0, 3, 0], [0, 0, 3]], atol=1e-4)


def test_inplace_fills_a_structure():
    def fill(y, x):
        y["a"][...] = x**2
        y["b"][0] = y["n"] * x[0]

    f = ad.inplace(fill, {"a": np.zeros(3), "b": np.zeros(1), "n": 2})
    pushed = ad.pushforward(f, NATIVE, X, np.ones(3))
    assert_close(pushed["a"], 2 * X)
    assert_close(pushed["b"], [2])
    for like in 0.0, np.arange(3):
        with pytest.raises(ad.StructureError, match="like"):
            ad.inplace(fill, like)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_check_gradient_finds_the_wrong_leaf(engine, dtype):
    slightly_wrong = ad.custom_rule(np.sin, lambda x, y, dy: 1.05 * dy * np.conj(np.cos(x)))
    x = {"layers": [{"w": X.astype(dtype)}, {"w": X.astype(dtype)}], "b": 0.5, "n": 2, "unused": X}

    def f(p, sine):
        return p["b"] * np.sum(np.abs(np.sin(p["layers"][0]["w"]) + 1j * sine(p["layers"][1]["w"])) ** 2)

    report = ad.check_gradient(f, engine, x, np.sin)
    assert report.ok and report and list(report.errors) == ["layers[0].w", "layers[1].w", "b", "unused"]
    report = ad.check_gradient(f, engine, x, slightly_wrong)
    assert not report.ok and not report
    assert (
        report.failed == ("layers[1].w",) and report.worst == "layers[1].w" and "layers[1].w" in str(report)
    )


def test_check_gradient_sees_one_element_in_a_million_in_a_few_runs():
    def pullback(x, y, dy):
        dx = dy * 2 * x
        dx[123_456] = 0
        return dx

    x, runs = np.linspace(1, 2, 10**6), []
    assert ad.check_gradient(lambda x: runs.append(1) or np.sum(x * x), NATIVE, x).ok
    assert len(runs) <= 10
    assert not ad.check_gradient(lambda x: np.sum(ad.custom_rule(np.square, pullback)(x)), NATIVE, x).ok


def test_check_gradient_among_many_leaves():
    doubled = ad.custom_rule(np.sin, lambda x, y, dy: 2 * dy * np.cos(x))
    report = ad.check_gradient(lambda p: sum(p[:150]) + doubled(p[150]), NATIVE, [0.5] * 200)
    assert report.failed == ("[150]",)


def test_check_gradient_raises_no_false_alarm():
    random = np.random.default_rng(0)
    batch, w = random.normal(size=(200, 100)), random.normal(size=(100, 300)) / 10
    cases = [
        (lambda w: np.mean(np.maximum(batch @ w, 0) ** 1.0), w),
        (lambda x: np.sum(x**3), np.zeros(3)),
        (lambda x: np.sum((x - X) ** 2), X),
        (lambda x: 1e9 + np.sum(np.sin(x)), X),
        (lambda x: np.sum(np.log(x)), 1e-6 * X),
        (lambda x: np.sum(np.sin(1e3 * x)), X),
        (np.sum, np.zeros(0)),
    ]
    for f, x in cases:
        assert ad.check_gradient(f, NATIVE, x).ok


def test_check_gradient_passes_neither_nan_nor_zero():
    for value in np.nan, 0.0:
        broken = ad.custom_rule(np.sin, lambda x, y, dy, value=value: value * dy)
        assert not ad.check_gradient(lambda x, broken=broken: 1e6 + np.sum(broken(x)), NATIVE, X).ok
    with pytest.raises(ad.StructureError, match="one real number"):
        ad.check_gradient(np.sin, NATIVE, X)


def test_check_gradient_of_a_torch_module():
    import torch

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Tanh())
    batch = torch.randn(5, 3)
    assert ad.check_gradient(lambda m, batch: m(batch).exp().sum(), ad.AutoTorch(), module, batch).ok
    assert module[1].num_batches_tracked == 1
    assert ad.check_gradient(lambda m: m(batch).exp().sum(), ad.AutoTorch(), module).ok
    report = ad.check_gradient(
        lambda m: m(batch).exp().sum() + m[1].bias.detach().sum(), ad.AutoTorch(), module
    )
    assert report.failed == ("1.bias",)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def batch_norm(p, batch):
    h = batch @ p["w"]
    m = len(h)
    mean = np.mean(h, axis=0)
    variance = np.sum((h - mean) ** 2, axis=0) / (m - 1)
    return np.sum(p["scale"] * (h - mean) / np.sqrt(variance + 1e-5))


def test_find_nonfinite_in_a_batch_of_one():
    p = {"w": np.ones((3, 2)), "scale": np.ones(2)}
    assert ad.find_nonfinite(batch_norm, p, np.stack([X, 2 * X])) is None
    found = ad.find_nonfinite(batch_norm, p, X[None])
    assert (found.operation, found.direction, found.value) == ("divide", "forward", "nan")
    assert (found.filename, found.lineno) == (__file__, line_of(batch_norm, "m - 1"))
    assert "(m - 1)" in str(found) and f"test_helpers.py:{found.lineno}" in str(found)


def test_find_nonfinite_in_the_backward_pass():
    def f(x):
        root = np.sqrt(x)
        return {"y": np.where(x > 0, root, 0.0)}

    found = ad.find_nonfinite(f, np.array([0.0, 1.0]))
    assert (found.operation, found.direction, found.lineno) == ("sqrt", "backward", line_of(f, "sqrt"))
    found = ad.find_nonfinite(f, np.array([-1.0, 1.0]))
    assert (found.operation, found.direction, found.made) == ("sqrt", "forward", True)


def test_find_nonfinite_among_plain_arrays():
    def f(x, c):
        weights = np.log(c)
        return np.sum(x * weights)

    found = ad.find_nonfinite(f, X, np.zeros(3))
    assert (found.operation, found.value, found.lineno) == ("log", "inf", line_of(f, "np.log"))
    found = ad.find_nonfinite(f, np.array([1.0, np.nan, 1.0]), X)
    assert (found.operation, found.made, found.lineno) == ("multiply", False, line_of(f, "return"))


def test_find_nonfinite_allows_masks_rules_and_nesting():
    def masked(x):
        return ad.ops.logsumexp(np.where([True, False, True], x, -np.inf))

    assert ad.find_nonfinite(masked, X) is None
    assert ad.find_nonfinite(lambda x: ad.hvp(lambda y: np.sum(y**3), NATIVE, x, x), X) is None
    assert ad.find_nonfinite(lambda x: ad.gradient(np.sqrt, NATIVE, x), 0.0) is not None
    found = ad.find_nonfinite(ad.custom_rule(np.sin, lambda x, y, dy: np.nan * dy), X)
    assert (found.operation, found.direction) == ("custom_rule", "backward")
