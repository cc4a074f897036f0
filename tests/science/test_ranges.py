"""The value and two derivatives of every elementwise function, against mpmath, over the whole range.

With ADINTERFACE_WHOLE_SWEEP=1 there are more points, and every function meets every engine in every mode.
"""

import numpy as np
import pytest

import adinterface as ad
from adinterface._call.masking import decided
from adinterface.extend import PRIMITIVES
from adinterface_testsuite import Scenario
from adinterface_testsuite._causes import reached_by
from sampling import IS_WHOLE
from science.ranges import FUNCTIONS, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 40 if IS_WHOLE else 8
BOUNDS = {"f4": 1e-4, "f8": 1e-11}
# Their digits go, as in SciPy, where the value or the slope crosses zero, and beside a pole.
CONDITIONED = "gammaln", "gamma", "digamma", "logaddexp", "logaddexp2"
# JAX takes half a second to compile each function.
ON_JAX = ["tanh", "sigmoid", "arcsin", "arctan", "arctan2 in y", "hypot", "gammaln"]

RUNS = [(ad.AutoNumPy(), False), (ad.AutoNumPy(), True), (ad.AutoJAX(), True)]
RUNS += [(ad.AutoTorch(), False), (ad.AutoAutograd(), False)]
RUNS += [
    (ad.backend(name, mode="forward"), name == "jax") for name in ("jax", "torch", "autograd") if IS_WHOLE
]


def name_of(option):
    return f"{option.name}-{getattr(option, 'mode', None)}" if hasattr(option, "name") else str(option)


def misses(name, dtype, results, is_forward):
    """The order, the arguments, the result and the exact one, for the first point beyond the bound."""
    (args, exact), info = sample(name, dtype, COUNT), np.finfo(dtype)
    sizes = np.abs(exact)
    for order, result in enumerate(results):
        allowed = BOUNDS[dtype] * sizes[order] + 1000 * float(info.tiny)
        if name in CONDITIONED:
            beside = sizes[order + 1] if order < 2 else sizes[2] ** 2 / sizes[1]
            allowed += np.nan_to_num(8 * info.eps * (np.abs(args[0]) < 1000) * np.abs(args[0]) * beside)
        counts = (sizes[0] < info.max / 4) & (sizes[order] < info.max / 4)
        if order == 2 and (len(args) == 2 or is_forward):
            counts &= np.all(np.abs(np.log2(np.abs(args))) < info.maxexp / 3, axis=0)
        assert counts.sum() >= COUNT and result.dtype == dtype, name
        for i in np.flatnonzero(counts & ~(np.abs(result - exact[order]) <= allowed))[:1]:
            yield order, [arg[i] for arg in args], result[i], exact[order, i]


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize(("engine", "prepares"), RUNS, ids=name_of)
def test_within_the_bound_of_the_manual(engine, prepares, dtype):
    is_forward = getattr(engine, "mode", None) == "forward"
    operator = ad.pushforward if is_forward else ad.pullback

    def slope(f):
        return lambda x, *other: operator(f, engine, x, np.ones_like(x), *other)

    def orders(points):
        functions = {name: FUNCTIONS[name][0] for name in points}
        return {
            name: [g(*points[name]) for g in (f, slope(f), slope(slope(f)))] for name, f in functions.items()
        }

    names = ON_JAX if engine.name == "jax" and not IS_WHOLE else FUNCTIONS
    points = {name: sample(name, dtype, COUNT)[0] for name in names}
    # A slope that overflows must not send the others down another route.
    with decided(False):
        if prepares:
            prepared = ad.prepare(ad.evaluate, orders, engine, points)
            results = prepared(points)
            assert prepared.info.compiled
        else:
            results = ad.evaluate(orders, engine, points)
    found = {name: list(misses(name, dtype, results[name], is_forward)) for name in names}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_no_curved_primitive_is_left_out():
    def f(x):
        return [function(*[x] * len(domains)) for function, _, *domains in FUNCTIONS.values()]

    curved = {name for name, p in PRIMITIVES.items() if p.elementwise and p.has_rule and not p.linear}
    # The last is the slope of tanh, and the others are linear in pieces.
    assert curved - reached_by(Scenario("all", f, np.full(2, 0.5))) <= {"remainder", "sech_squared"}
