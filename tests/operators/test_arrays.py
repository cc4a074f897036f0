"""The libraries, dtypes and memory of results, and the state that a call must leave alone."""

import gc
import warnings
import weakref
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import ENGINES, assert_close

X = np.array([1.0, -2.0, 0.5])
BACKENDS = [*ENGINES, ad.AutoFiniteDiff()]
each_backend = pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)


def jax_array(array):
    with jax.enable_x64(True):
        return jnp.asarray(array)


@each_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [np.array, torch.tensor, jax_array], ids=["numpy", "torch", "jax"])
def test_results_are_of_the_kind_of_x(backend, dtype, make):
    x, tolerance = make(X.astype(dtype)), 2e-2 if dtype is np.float32 else 1e-6

    def f(x, c):
        return (c * x**3).sum()

    value, gradient, hessian = ad.value_gradient_and_hessian(f, backend, x, 2.0)
    pushed = ad.pushforward(lambda x: x**3, backend, x, [1, 0, 0])
    expected = (
        (gradient, 6 * X**2),
        (hessian, np.diag(12 * X)),
        (pushed, [3.0, 0, 0]),
        (value, 2 * np.sum(X**3)),
    )
    for result, wanted in expected:
        assert result.dtype == x.dtype
        assert isinstance(result, type(x)) or (make is np.array and result is value)
        assert not getattr(result, "requires_grad", False)
        assert_close(result, wanted, rtol=tolerance, atol=tolerance)
    assert not jax.config.jax_enable_x64


@each_backend
def test_each_leaf_keeps_its_own_kind(backend):
    x = [X.astype(np.float32), torch.tensor(X), jax_array(X), 2.0, np.float32(3), np.array(4.0), 1j]
    f = ad.portable(lambda x: sum(np.sum(np.abs(leaf) ** 2) for leaf in x))
    if isinstance(backend, ad.AutoFiniteDiff):
        f = lambda x: sum(np.sum(np.abs(np.asarray(leaf)) ** 2) for leaf in x)  # noqa: E731
    for leaf, gradient in zip(x, ad.gradient(f, backend, x), strict=True):
        assert type(gradient) is type(leaf)
        assert np.asarray(gradient).dtype == np.asarray(leaf).dtype
        assert_close(gradient, 2 * np.asarray(leaf), rtol=1e-3)


def test_precision_and_promotion(run):
    assert run(ad.gradient, lambda x: (x - 1e8) ** 2, 1e8 + 1) == 2
    x = X.astype(np.float32)
    assert run(ad.gradient, np.mean, x).dtype == np.float32
    value, gradient = run(ad.value_and_gradient, lambda x, c: x @ c, x, X)
    assert (value.dtype, gradient.dtype) == (np.float64, np.float32)
    assert run(ad.pushforward, lambda x, c: x * c, x, X, X).dtype == np.float64
    assert run(ad.jacobian, lambda x, c: x * c, x, X).dtype == np.float32
    assert run(ad.hvp, lambda x: np.sum(x**3), x, np.ones(3, np.int8)).dtype == np.float32


def test_raw_jax_code_is_64_bit_only_if_an_array_is():
    def made(x, *constants):
        seen = []
        ad.gradient(
            ad.raw(lambda x, *_: seen.append(jnp.zeros(1).dtype) or jnp.sum(x)), ad.AutoJAX(), x, *constants
        )
        return seen[0]

    narrow = jnp.ones(2)
    assert made(narrow) == made(narrow, 2.0, np.arange(3)) == made(2.0) == np.float32
    assert made(X) == made(narrow, {"c": X}) == made(narrow, X.astype(complex)) == np.float64
    _, pull = ad.vjp(ad.raw(lambda x: (x - 1e8) ** 2), ad.AutoJAX(), np.array(1e8 + 1))
    assert pull(1.0) == 2
    value, gradient, second = ad.value_gradient_and_hessian(ad.raw(jnp.sin), ad.AutoJAX(), 1.0)
    assert type(value) is type(gradient) is type(second) is float
    assert_close(second, -np.sin(1), rtol=1e-6)


def test_results_are_separate_and_writable(run):
    a, b = X.copy(), X.copy()
    first, second = run(ad.gradient, lambda p: np.sum(p[0] + p[1]), (a, b))
    (y, aux), pulled = run(ad.value_and_pullback, lambda x: (x, x), a, b, has_aux=True)
    same, pushed = run(ad.value_and_pushforward, lambda x: x, a, b)
    arrays = [a, b, first, second, y, aux, pulled, same, pushed]
    for i, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:i])


@pytest.mark.parametrize("prepared", [False, True])
def test_raw_torch_results_are_separate(prepared):
    def call(op, f, *args):
        return ad.prepare(op, f, ad.AutoTorch(), *args)(*args) if prepared else op(f, ad.AutoTorch(), *args)

    a, b = torch.ones(3), torch.ones(3)
    tensors = [a, b, *call(ad.gradient, lambda p: (p[0] + p[1]).sum(), (a, b))]
    tensors += call(ad.gradient, lambda p: ((p[0] + p[1]) * b).sum(), (a, b))
    tensors += call(ad.value_and_pullback, lambda x: x, a, b)
    tensors += call(ad.value_and_gradient, lambda x: x[0], a)
    tensors += [call(ad.value_and_gradient, lambda x, c: c[0], a, b)[0]]
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)
    assert all(tensor.is_contiguous() and not tensor.requires_grad for tensor in tensors)


@each_backend
def test_odd_layouts_are_plain_copies(backend):
    matrix = np.arange(6.0).reshape(2, 3)
    frozen = matrix.copy()
    frozen.flags.writeable = False
    for x in frozen, np.asfortranarray(matrix), matrix[::-1, ::-1], matrix.astype(">f8"):
        with warnings.catch_warnings(action="error"):
            assert_close(ad.gradient(lambda x, c: np.sum(c * x**2), backend, x, x), 2 * x**2, atol=1e-7)


@each_backend
def test_arguments_are_unchanged(backend):
    def f(p):
        p["x"] *= 2
        p["n"] += 1
        return np.sum(p["x"] * p["n"])

    p = {"x": X.copy(), "n": np.arange(3)}
    assert_close(ad.gradient(f, backend, p)["x"], [2, 4, 6])
    assert_close(p["x"], X)
    assert_close(p["n"], np.arange(3))


@pytest.mark.parametrize("mode", [None, "forward"])
def test_raw_torch_code_changes_no_argument(mode):
    x, c = torch.tensor(X, requires_grad=True), torch.tensor(X, requires_grad=True)
    backend = ad.AutoTorch(mode=mode)
    assert_close(ad.gradient(lambda x, c: (x * c).sum(), backend, x, x), X)
    assert_close(ad.hessian(lambda x: (x**2 * c).sum(), backend, x), np.diag(2 * X))
    assert x.grad is None and c.grad is None
    plain = torch.tensor(X)
    ad.gradient(torch.sum, backend, plain)
    assert not plain.requires_grad
    try:
        ad.gradient(lambda x: x.mul_(2).sum(), backend, plain)
    except RuntimeError as error:
        assert "in-place" in str(error)
    assert_close(plain, X)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("mode", [None, "forward"])
@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_torch_modes_are_ignored(context, mode, make):
    backend = ad.AutoTorch(mode=mode)

    def f(x, c):
        return (c * x**3).sum()

    with context():
        x, c = make(X), make(X + 3)
        slope = 3 * (X + 3) * X**2
        assert_close(ad.gradient(f, backend, x, c), slope)
        assert_close(ad.prepare(ad.gradient, f, backend, x, c)(x, c), slope)
        assert_close(ad.vjp(f, backend, x, c)[1](1.0), slope)
        assert_close(ad.pushforward(f, backend, x, c, c), slope @ (X + 3))
        assert_close(ad.hessian(f, backend, x, c), np.diag(6 * (X + 3) * X))
        out = make(X)
        assert ad.gradient(f, backend, x, c, out=out) is out
        assert_close(out, slope)
        assert not torch.is_grad_enabled()
    assert torch.is_grad_enabled()


def test_an_operator_under_no_grad_inside_f():
    def f(x):
        with torch.no_grad():
            inner = ad.gradient(lambda y: (y**3).sum(), ad.AutoTorch(), x)
        return inner.sum()

    assert_close(ad.gradient(f, ad.AutoTorch(), torch.tensor(X)), 6 * X)


@dataclass
class Statistics:
    mean: np.ndarray
    count: int


def test_aux_is_ordinary_and_never_differentiated(run):
    def f(x):
        with np.errstate(all="ignore"):
            return np.sum(x), (np.sum(x * x) / 0.0, Statistics(2 * x, 3), np.argmax(x), x > 0)

    gradient, (infinite, statistics, largest, signs) = run(ad.gradient, f, X, has_aux=True)
    assert_close(gradient, np.ones(3))
    assert infinite == np.inf and largest == 0 and signs.tolist() == [True, False, True]
    assert type(statistics.mean) is np.ndarray and type(statistics.count) is int
    assert_close(run(ad.hessian, f, X, has_aux=True)[0], np.zeros((3, 3)))


def test_out_overwrites_and_returns_numbers_fresh(run):
    x = {"w": X, "b": 2.0, "n": 1}
    out = {"w": np.full(3, np.nan), "b": 0.0, "n": None}
    for _ in range(2):
        gradient = run(ad.gradient, lambda p: p["b"] * np.sum(p["w"] ** 2), x, out=out)
        assert gradient["w"] is out["w"] and gradient["b"] == X @ X and out["b"] == 0
        assert_close(out["w"], 4 * X)


def test_out_may_be_x(run):
    x = X.copy()
    value, gradient = run(ad.value_and_gradient, lambda x: np.sum(x**2), x, out=x)
    assert gradient is x and value == X @ X
    assert_close(x, 2 * X)


def test_a_misfit_out_raises_before_any_write():
    frozen, first = np.zeros(3), np.zeros(3)
    frozen.flags.writeable = False
    misfits = (
        np.zeros(2),
        np.zeros(3, np.float32),
        frozen,
        jax_array(X),
        torch.tensor(X),
        None,
        first,
        first[:],
    )
    for misfit in misfits:
        with pytest.raises(ad.StructureError, match=r"out\[1\]"):
            ad.gradient(lambda p: p[0] @ p[1], ad.AutoNumPy(), [X, X + 1], out=[first, misfit])
        assert not first.any()
    with pytest.raises(ad.StructureError, match="out is a list of length 1"):
        ad.gradient(lambda p: p[0] @ p[1], ad.AutoNumPy(), [X, X + 1], out=[first])


@each_backend
def test_an_unprepared_call_keeps_nothing(backend):
    def f(x, c):
        return np.sum(x * c)

    x, c = X.copy(), X.copy()
    ad.hvp(f, backend, x, x, c)
    references = [weakref.ref(thing) for thing in (f, x, c)]
    del f, x, c
    gc.collect(1)
    assert not any(reference() is not None for reference in references)


@pytest.mark.parametrize(
    "backend", [ad.AutoTorch(), ad.AutoTorch(mode="forward"), ad.AutoFiniteDiff()], ids=repr
)
def test_buffers_change_as_in_one_call(backend):
    batch = torch.tensor([[1.0, 2.0], [3.0, 6.0], [2.0, 1.0]], dtype=torch.float64)
    reference = torch.nn.BatchNorm1d(2).double()
    normal = reference(batch).detach().numpy()
    for op in ad.gradient, ad.jacobian, ad.hessian:
        module = torch.nn.BatchNorm1d(2).double()
        result = op(lambda module, batch: (module(batch) ** 2).sum(), backend, module, batch)
        found = result["weight"]["weight"].diag() if op is ad.hessian else result["weight"]
        assert_close(found, 2 * np.sum(normal**2, axis=0), rtol=1e-5)
        assert module.num_batches_tracked == 1
        assert_close(module.running_mean, reference.running_mean)
