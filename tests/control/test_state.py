"""A body that keeps state in Python runs in Python, or is refused; and a further run draws the same."""

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from adinterface.scipy import integrate, optimize


def in_an_array(x):
    t = np.zeros(1)

    def step(total, _):
        t[0] += 1
        return total + x * t[0], None

    return ad.scan(step, 0.0, length=10)[0]


def past_a_threshold(x):
    t = 0

    def step(state):
        nonlocal t
        t += 1
        return state[0] + 1, state[1] + x * (11 if t > 5 else 0)

    return ad.while_loop(lambda state: state[0] < 10, step, (0, 0.0))[1]


def in_a_list(x):
    last = [0.0]

    def step(total, _):
        last[0] = last[0] + x
        return total + last[0], None

    return ad.scan(step, 0.0, length=10)[0]


def in_lanes(x):
    seen = []

    def lane(weight):
        seen.append(None)
        return weight * len(seen) * x

    return np.sum(ad.vmap(lane)(np.ones(10)))


def read_afterwards(x):
    terms = []

    def step(total, _):
        terms.append(total + x)
        return total + x, None

    ad.scan(step, 0.0, length=10)
    return sum(terms)


@pytest.mark.parametrize("f", [in_an_array, past_a_threshold, in_a_list, in_lanes, read_afterwards])
def test_a_body_with_state_runs_in_python(run, f):
    assert run(ad.value_and_gradient, f, 2.0) == (110, 55)


def test_a_tally_or_a_cache_leaves_a_body_traced():
    runs, cache = [], {}

    def step(u, _):
        runs.append(None)
        return u * cache.setdefault("k", 1.001), None

    slope = ad.gradient(lambda x: ad.scan(step, x, length=200)[0], ad.AutoNumPy(), 1.0)
    assert np.isclose(slope, 1.001**200) and len(runs) <= 4


def _decay(k, warm):
    guess = [1.0]

    def rate(t, y):
        u = guess[0] if warm else 1.0
        for _ in range(1 if warm else 8):
            u = (u + k / u) / 2
        guess[0] = u
        return -u * y

    return integrate.solve_ivp(rate, (0, 1), [1.0], rtol=1e-9, atol=1e-9).y[0, -1]


def test_a_warm_start_in_a_solvers_function_is_refused(run):
    with pytest.raises(ad.TraceError, match=r"(?s)keeps state in guess.*test_state.py.*fixed guess"):
        run(ad.gradient, _decay, 4.0, True)


def test_the_remedy_for_a_warm_start():
    assert np.isclose(ad.gradient(_decay, ad.AutoNumPy(), 4.0, False), -np.exp(-2) / 4)


class _Model:
    guess = 1.0

    def residual(self, u, k):
        self.guess = (self.guess + k / self.guess) / 2
        return u - self.guess


def _in_args(u, k, guess):
    guess[0] = (guess[0] + k / guess[0]) / 2
    return u * guess[0]


def _noisy(k, seed):
    def integrand(t):
        if seed:
            np.random.seed(seed)
        return k * t * np.random.random()

    return integrate.quad(integrand, 0, 2)[0]


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda k: optimize.brentq(_Model().residual, 0, 9, args=(k,)),
        lambda k: ad.implicit(_Model().residual, lambda k: k**0.5)(k),
        lambda k: integrate.quad(_in_args, 0, 1, args=(k, [1.0]))[0],
        lambda k: _noisy(k, 0),
    ],
    ids=["attribute", "implicit", "args", "draw"],
)
def test_other_state_in_a_solvers_function_is_refused(f):
    with pytest.raises(ad.TraceError, match="traced once"):
        ad.gradient(f, ad.AutoNumPy(), 4.0)


def test_a_solvers_function_may_count_its_calls_and_seed_its_draws():
    calls = 0

    def residual(u, k):
        nonlocal calls
        calls += 1
        assert calls < 1000
        return u * u - k

    assert np.isclose(ad.gradient(lambda k: optimize.brentq(residual, 0, 9, (k,)), ad.AutoNumPy(), 4.0), 0.25)
    assert np.isclose(ad.gradient(_noisy, ad.AutoNumPy(), 4.0, 7), _noisy(1.0, 7))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::adinterface.PerformanceWarning")
@pytest.mark.parametrize("source", ["ours", "numpy's", "closed over"])
def test_the_masked_pass_draws_the_same(engine, source):
    stream = {"ours": anp.random, "numpy's": np.random, "closed over": np.random.RandomState()}[source]

    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), 0) * stream.normal(size=2))

    ad.gradient(np.sin, engine, 1.0)  # Importing JAX draws from NumPy's stream.
    stream.seed(3)
    drawn, following, x = stream.normal(size=2), stream.normal(), np.array([-1.0, 4.0])
    for slope in lambda x: ad.gradient(f, engine, x), ad.prepare(ad.gradient, f, engine):
        stream.seed(3)
        assert np.allclose(slope(x), [0, drawn[1] / 4]) and stream.normal() == following


def test_the_masked_pass_draws_the_same_in_a_wrapper_that_once_drew_nothing():
    def weighted(weights):
        return lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0) * weights())

    x, stream = np.array([-1.0, 4.0]), np.random.default_rng(3)
    assert ad.gradient(weighted(lambda: 1.0), ad.AutoNumPy(), x).tolist() == [0, 0.25]
    slope = ad.gradient(weighted(lambda: stream.normal()), ad.AutoNumPy(), x)
    assert slope.tolist() == [0, np.random.default_rng(3).normal() / 4]
