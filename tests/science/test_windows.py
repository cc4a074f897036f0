"""Convolution and pooling, against `torch.nn.functional`."""

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from adinterface.extend import PRIMITIVES
from frameworks import F, torch
from science.differences import assert_derivatives, call, in_mode, normal
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def by_torch(name, rank, *arrays, **options):
    return getattr(F, f"{name}{rank}d")(*map(torch.from_numpy, arrays), **options).numpy()


def random_case(rng):
    rank, name = rng.integers(1, 4), rng.choice(["conv", "conv_transpose", "max_pool", "avg_pool"])

    def sizes(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    window, options = sizes(1, 4), {"stride": sizes(1, 4)}
    arrays = [rng.normal(size=(2, 4, *sizes(5, 8)))]
    if name != "avg_pool":
        options["dilation"] = sizes(1, 3)
    if "pool" in name:
        options |= {"kernel_size": window, "padding": sizes(0, np.array(window) // 2 + 1)}
        options["ceil_mode"] = bool(rng.integers(2))
    else:
        groups = int(rng.choice([1, 2, 4]))
        options |= {"groups": groups, "padding": sizes(0, 3)}
        arrays.append(rng.normal(size=(8, 4 // groups, *window) if name == "conv" else (4, 3, *window)))
    if name == "avg_pool":
        options["count_include_pad"] = bool(rng.integers(2))
    if name == "conv_transpose":
        options["output_padding"] = sizes(0, np.maximum(options["stride"], options["dilation"]))
    return name, rank, arrays, options


def test_random_arguments_on_plain_arrays():
    rng = np.random.default_rng(0)
    for _ in range(300):
        name, rank, arrays, options = random_case(rng)
        assert_close(getattr(ops, name)(*arrays, **options), by_torch(name, rank, *arrays, **options))


def test_gradients_at_random_arguments(engine):
    rng = np.random.default_rng(1)
    cases = [random_case(rng) for _ in range(16)]

    def loss(inputs, find):
        pairs = zip(cases, inputs, strict=True)
        return sum((find(name, rank)(*x, **options) ** 2).sum() for (name, rank, _, options), x in pairs)

    inputs = [arrays for _, _, arrays, _ in cases]
    tensors = [[torch.tensor(x, requires_grad=True) for x in arrays] for arrays in inputs]
    loss(tensors, lambda name, rank: getattr(F, f"{name}{rank}d")).backward()
    gradient = call(ad.gradient, lambda x: loss(x, lambda name, _: getattr(ops, name)), engine, inputs)
    for actual, tensor in zip(ad.tree.leaves(gradient), ad.tree.leaves(tensors), strict=True):
        assert_close(actual, tensor.grad.numpy())


@pytest.mark.parametrize("dtype", [float, complex])
def test_first_and_second_derivatives(engine, dtype):
    def with_functions(apply):
        def f(packed):
            x, w = packed[None, :, :, :3], packed[:, None, :2, 3:]
            return (
                apply("conv", x, w, padding="same", groups=2),
                apply("conv_transpose", x, w, stride=2, padding=(0, 1), output_padding=1),
                apply("max_pool", x.real, kernel_size=2, stride=(2, 1), padding=1),
                apply("avg_pool", x.real, kernel_size=2, stride=1),
            )

        return f

    ours = with_functions(lambda name, *arrays, **options: getattr(ops, name)(*arrays, **options))
    theirs = with_functions(lambda name, *arrays, **options: by_torch(name, 2, *arrays, **options))
    assert_derivatives(ours, engine, 2 * normal(2, 3, 5, dtype=dtype), theirs)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_max_pool_shares_the_gradient_among_ties(engine, mode):
    def f(x):
        return ops.max_pool(x, 2).sum() + 10 * ops.max_pool(x, (1, 2), 1)[..., 0, :].sum()

    gradient = call(ad.gradient, f, in_mode(engine, mode), np.array([[[[1.0, 1.0, 1.0], [1.0, 0.0, 5.0]]]]))
    assert_close(gradient[0, 0], [[1 / 3 + 5, 1 / 3 + 10, 5], [1 / 3, 0, 0]])


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_jacobian_of_overlapping_windows_is_batched(engine):
    jacobian = call(
        ad.jacobian, lambda x: ops.max_pool(x[None], (2,), 1)[0], engine, np.array([1.0, 3.0, 2.0])
    )
    assert_close(jacobian, [[0, 1, 0], [0, 1, 0]])


def test_same_padding_with_a_stride_and_no_batch_axis():
    x = np.arange(1.0, 7.0)[None]
    assert_close(ops.conv(x, np.ones((1, 1, 3)), 2, "same"), [[6, 12, 11]])
    assert_close(ops.conv(x, np.ones((1, 1, 3)), 2, "valid"), [[6, 12]])
    assert_close(ops.max_pool(-x, (4,), padding="same"), [[-1, -4]])


def test_an_empty_batch(engine):
    def f(w):
        return ops.avg_pool(ops.max_pool(ops.conv_transpose(ops.conv(np.ones((0, 1, 6)), w), w), 2), 2).sum()

    assert_close(call(ad.gradient, f, engine, np.ones((2, 1, 3))), np.zeros((2, 1, 3)))


@pytest.mark.parametrize("name", ["unfold", "fold"])
def test_the_slow_forms_of_the_windows_agree_in_two_dimensions(name):
    x, params = normal(2, 6, 7), {"stride": (2, 1), "dilation": (1, 3)}
    cols = F.unfold(torch.from_numpy(x[None]), (3, 2), **params)
    if name == "unfold":
        actual, expected = PRIMITIVES[name].default(x, (3, 2), **params), cols.reshape(2, 3, 2, 2, 4)
    else:
        actual = PRIMITIVES[name].default(cols.numpy().reshape(2, 3, 2, 2, 4), (6, 7), **params)
        expected = F.fold(cols, (6, 7), (3, 2), **params)[0]
    assert_close(actual, expected.numpy())


X, W = np.ones((1, 2, 4, 4)), np.ones((2, 2, 3, 3))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ops.conv(X[:, :1], W), "x has 1 channels"),
        (lambda: ops.conv(X[0, 0], W), "batch, channels"),
        (lambda: ops.conv(X, W[0, 0]), "two channel axes"),
        (lambda: ops.conv(X, W, groups=3), "groups must"),
        (lambda: ops.conv(X, W, dilation=2), "more than the padded input"),
        (lambda: ops.conv(X, W, stride=0), "stride must be at least 1"),
        (lambda: ops.conv(X, W, stride=1.5), "stride must be an integer"),
        (lambda: ops.conv(X, W, stride=(1, 1, 1)), "2 spatial axes"),
        (lambda: ops.conv(X, W, padding="full"), "padding must be"),
        (lambda: ops.conv_transpose(X, W, output_padding=1), "less than stride"),
        (lambda: ops.conv_transpose(X, W, padding=3), "cuts off the whole"),
        (lambda: ops.max_pool(X, 2, padding=2), "at most half"),
        (lambda: ops.avg_pool(X * 1j, 2), "real numbers"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
