"""The passes that merge loops and spare memory: they are reached, and change no result."""

import math

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from adinterface_native.compile import fusion, merging
from adinterface_native.compile.loops import External, For, Loop, Product, all_steps
from adinterface_native.compile.lowering import lower
from adinterface_native.cpu import products, routines, source
from adinterface_native.cpu.schedule import scheduled
from adinterface_native.cpu.toolchain import has_features
from adinterface_native.graph import extremes, increments, operations
from adinterface_native.graph.simplify import Simplifier
from benchmarks.schedules import staged
from native import fusible
from native.plans import NATIVE
from sampling import seeds
from support import assert_close

PASSES_OFF = {
    "compile.merging.WIDE": math.inf,
    "compile.fusion.LARGE": math.inf,
    "graph.deferred_products._LARGE_TOTAL": math.inf,
    "graph.increments._LARGE": math.inf,
    "graph.extremes._LARGE": math.inf,
    "graph.simplify._LARGEST_IN_A_TABLE": -1,
    "graph.simplify._LARGEST_EXPONENT": -1,
    "cpu.program.spare_patches": lambda plan: None,
    "cpu.routines.is_sort": lambda step: False,
}


def prepared(f, *args, op=ad.value_and_gradient):
    step = ad.prepare(op, f, NATIVE, *args)
    assert step.info.compiled
    return step(*args)


def steps_of(plans, kind):
    return [step for step in all_steps(plans[-1].steps) if type(step) is kind]


@pytest.mark.parametrize("seed", seeds(len(fusible.STAGES)))
def test_a_random_program_agrees_with_plain_f_and_with_the_passes_off(seed, plans, monkeypatch):
    f, x, direction = fusible.program(seed)
    monkeypatch.setattr("adinterface_native.compile.fusion.LARGE", 1024)
    value, gradient = prepared(f, x)
    assert any(len(loop.results) > 1 for loop in steps_of(plans, Loop))
    assert_close(value, f(x), rtol=1e-10)
    assert_close(np.sum(gradient * direction), fusible.slope(f, x, direction), rtol=1e-5)
    for name, value in PASSES_OFF.items():
        monkeypatch.setattr(f"adinterface_native.{name}", value)
    assert_close(gradient, prepared(f, x)[1], rtol=1e-9, atol=1e-11)
    assert all(len(loop.results) == 1 or loop.recurs for loop in steps_of(plans, Loop))


def test_the_usual_random_programs_reach_every_pass(monkeypatch):
    passes = {
        merging._Merger: ["_merged"],
        merging: ["_by_lanes"],
        fusion: ["_recomputed_nodes"],
        operations: ["defer_products"],
        increments: ["_joined"],
        extremes: ["_losers"],
        routines: ["with_keys"],
        products: ["_on_windows"] * has_features("avx2", "fma"),
    }
    unreached = {name for names in passes.values() for name in names}

    def watch(owner, name):
        run = getattr(owner, name)

        def watched(*args):
            if found := run(*args):
                unreached.discard(name)
            return found

        monkeypatch.setattr(owner, name, watched)

    for owner, names in passes.items():
        for name in names:
            watch(owner, name)
    monkeypatch.setattr(fusion, "LARGE", 1024)
    for seed in range(len(fusible.STAGES)):
        graph = Simplifier().graph_of(staged(*fusible.program(seed)[:2]))
        products.spare_patches(plan := lower(graph, on_cpu=True))
        plan.expand(scheduled)
    assert not unreached


def test_independent_lanes_take_all_their_steps_in_one_loop(plans):
    def f(rate):
        def step(state, _):
            u, t = state
            return (u * (1 + rate * np.cos(t)), t + 0.1), None

        return np.sum(ad.scan(step, (np.ones_like(rate), 0.0), length=300)[0][0])

    rate = np.linspace(-0.1, 0.1, 5003)
    value, gradient = prepared(f, rate)
    forcing = np.cos(0.1 * np.arange(300))[:, None]
    last = np.prod(1 + rate * forcing, axis=0)
    assert_close(value, last.sum(), rtol=1e-10)
    assert_close(gradient, last * np.sum(forcing / (1 + rate * forcing), axis=0), rtol=1e-9, atol=1e-12)
    assert [loop.extents for loop in steps_of(plans, Loop) if loop.recurs] == [(5003, 300)] * 2
    assert all(math.prod(loop.extents) == 1 for flow in steps_of(plans, For) for loop in flow.blocks[0])


def test_all_pairs_are_computed_again_and_never_stored(plans):
    def f(r):
        apart = r[:, None] - r[None]
        return np.sum(1 / np.sqrt(1 + np.sum(apart**2, axis=2)))

    r = np.random.default_rng(0).normal(size=(601, 3))
    apart = r[:, None] - r[None]
    pull = apart * (1 + np.sum(apart**2, axis=2, keepdims=True)) ** -1.5
    assert_close(prepared(f, r)[1], -2 * pull.sum(axis=1), rtol=1e-9, atol=1e-11)
    assert plans[-1].scratch_bytes < pull[..., 0].nbytes / 4


@pytest.mark.parametrize("batch", [(), (5,)])
def test_the_gradient_of_a_weight_is_one_product_after_the_scan(plans, batch):
    def f(w, xs):
        return np.sum(ad.scan(lambda h, x: (np.tanh(h @ w + x), None), xs[0], xs)[0])

    rng = np.random.default_rng(0)
    (w, direction), xs = rng.normal(size=(2, 40, 40)) / 7, rng.normal(size=(9, *batch, 40))
    slope = np.sum(prepared(f, w, xs)[1] * direction)
    assert_close(slope, fusible.slope(lambda w: f(w, xs), w, direction), rtol=1e-6)
    assert 9 * math.prod(batch) in [step.inner for step in plans[-1].steps if type(step) is Product]


def test_a_total_that_the_scan_also_reads_stays_in_it():
    def f(xs):
        def step(total, x):
            return total + np.outer(x, x), np.trace(total)

        return ad.scan(step, np.eye(40), xs)

    xs = np.random.default_rng(0).normal(size=(4, 40))
    for found, right in zip(prepared(f, xs, op=ad.evaluate), f(xs), strict=True):
        assert_close(found, right, rtol=1e-12, atol=1e-13)


def test_the_cotangent_of_a_rotation_is_not_padded_and_patched(plans):
    x, w = np.random.default_rng(0).normal(size=(2, 3000))
    gradient = prepared(lambda x, w: np.sum(np.sin(x) + np.roll(x, 1) * w), x, w)[1]
    assert_close(gradient, np.cos(x) + np.roll(w, -1), rtol=1e-12, atol=1e-14)
    assert sum(loop.extents[0] for loop in steps_of(plans, Loop) if loop.extents and not loop.combine) < 3000


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
def test_cumulative_sums_are_numpys_to_the_bit_without_calling_it(plans, dtype):
    def f(x):
        parts = x, x.T, x[:1], x[::-1, :, :2], x.ravel()
        return [np.cumsum(part, axis, dtype) for part in parts for axis in range(part.ndim)]

    x = (50 * np.random.default_rng(0).normal(size=(3, 5, 700))).clip(-99, 99).astype(dtype)
    x[0, 0, 0] = -0.0
    for found, right in zip(prepared(f, x, op=ad.evaluate), f(x), strict=True):
        assert found.tobytes() == right.tobytes()
    assert not steps_of(plans, External)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-7), ("f8", 4e-14)])
def test_a_table_of_whole_powers_is_made_by_multiplying(plans, dtype, tolerance):
    exponents = np.arange(-20, 128).astype(dtype)
    t = np.array([0, -0.0, 1, -1, 0.5, -0.7, 1.3, 1e30, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        right = t[:, None] ** exponents
        found = prepared(lambda t: t[:, None] ** exponents, t, op=ad.evaluate)
    np.testing.assert_allclose(found, right, rtol=tolerance, atol=np.finfo(dtype).tiny, strict=True)
    assert all(statement.name != "pow" for loop in steps_of(plans, Loop) for statement in loop.body)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u4", "i8"])
def test_rows_are_sorted_stably_with_no_call_to_python(dtype, monkeypatch):
    def f(x):
        parts = x, x[0], x[:, :1], x.T[::-1, :5], x.ravel()
        in_a_loop = ad.scan(lambda _, row: (None, np.argsort(row, stable=True)), None, x[:3])[1]
        return [in_a_loop, *(np.argsort(part, stable=True) for part in parts)]

    if dtype[0] == "f":
        choices = [0, -0.0, 1, -2, 1e-40, -1e-40, np.nan, -np.nan, np.inf, -np.inf]
    else:
        choices = [0, 1, 7, np.iinfo(dtype).min, np.iinfo(dtype).max - 1, np.iinfo(dtype).max]
    x = np.random.default_rng(0).choice(np.array(choices, dtype), (150, 77))
    monkeypatch.delattr("adinterface_native.cpu.externals.python_call")
    for found, right in zip(prepared(f, x, op=ad.evaluate), f(x), strict=True):
        np.testing.assert_array_equal(found, right, strict=True)


def nearest(centres, points):
    return np.min(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1)


def test_a_sum_skips_the_pairs_that_a_minimum_rejects_and_ties_still_share(monkeypatch):
    skipped, skipping = [], source._skipping
    monkeypatch.setattr(source, "_skipping", lambda *args: skipped.append(skipping(*args)) or skipped[-1])
    rng = np.random.default_rng(0)
    centres, points = rng.normal(size=(7, 12)), rng.normal(size=(300, 12))
    step = ad.prepare(ad.gradient, lambda c, points: np.sum(nearest(c, points)), NATIVE, centres, points)
    assert any(skipped)
    for twin in 3, 5:
        centres[3] = centres[twin]
        squares = np.sum((centres - points[:, None]) ** 2, axis=2)
        wins = squares == squares.min(axis=1, keepdims=True)
        right = 2 * np.einsum("ik,ikd->kd", wins / wins.sum(axis=1, keepdims=True), centres - points[:, None])
        assert_close(step(centres, points), right, rtol=1e-12, atol=1e-12)
    points[4, 2] = np.nan
    assert np.isnan(step(centres, points)).all()


@pytest.mark.parametrize("ties_share", [False, True])
def test_a_mask_that_the_user_multiplies_by_keeps_nan(ties_share):
    def f(x, w):
        mask = (x == x.min(axis=1, keepdims=True)).astype(float)
        if ties_share:
            mask = mask * (1 / mask.sum(axis=1, keepdims=True).astype(float))
        return np.sum(mask[..., None] * w, axis=0)

    x, w = np.arange(600.0).reshape(100, 6), np.ones((100, 6, 8))
    w[:, 1] = np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(prepared(f, x, w, op=ad.evaluate), f(x, w))


def test_the_cotangents_of_a_split_are_joined_and_not_added_to_zeros(plans):
    x = np.random.default_rng(0).normal(size=(3, 700))
    gradient = prepared(lambda x: np.sum(np.sin(x[2]) * x[0] + np.exp(x[1])), x)[1]
    assert_close(gradient, [np.sin(x[2]), np.exp(x[1]), np.cos(x[2]) * x[0]], rtol=1e-12)
    assert all(loop.reads for loop in steps_of(plans, Loop))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_cotangent_of_a_large_cholesky_factor_is_taken_by_blocks(dtype, monkeypatch):
    def f(a):
        return np.sum(np.linalg.cholesky(a @ a.mT.conj() + np.eye(11)) * weights).real

    rng = np.random.default_rng(0)
    a, direction, weights = rng.normal(size=(3, 2, 11, 11 * (1 + (dtype == "c16")))).view(dtype)
    whole = ad.gradient(f, NATIVE, a)
    monkeypatch.setattr("adinterface._primitives.linalg._HALVED", 6)
    for gradient in ad.gradient(f, NATIVE, a), prepared(f, a)[1]:
        assert_close(np.vdot(gradient, direction).real, fusible.slope(f, a, direction), rtol=1e-6)
        assert_close(gradient, whole, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 31, 13, 12), (19, 31, 3, 3), {"padding": 1}),
        ((3, 8, 25, 23), (16, 4, 4, 3), {"stride": (2, 1), "dilation": (1, 2), "groups": 2}),
        ((1, 5, 1500), (70, 5, 7), {}),
    ],
)
def test_a_convolution_reads_its_windows_where_they_lie(plans, shape, filters, options):
    def f(w, x):
        return np.sum(np.sin(ops.conv(x, w, **options)))

    rng = np.random.default_rng(0)
    (w, direction), x = rng.normal(size=(2, *filters)) / 9, rng.normal(size=shape)
    value, gradient = prepared(f, w, x)
    assert_close(value, f(w, x), rtol=1e-11)
    assert_close(np.sum(gradient * direction), fusible.slope(lambda w: f(w, x), w, direction), rtol=1e-6)
    if has_features("avx2", "fma"):
        assert [len(step.reads) for step in steps_of(plans, Product)] == [3, 3]
