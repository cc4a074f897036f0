"""Every operator against formulas, on every backend and in every mode."""

import numpy as np
import pytest

import adinterface as ad
from support import ENGINES, assert_close

MODES = [
    ad.backend(name, mode=mode) for name in ("jax", "torch", "autograd") for mode in ("forward", "reverse")
]
BACKENDS = [*ENGINES, *MODES, ad.AutoFiniteDiff()]


def label(backend):
    return "-".join(filter(None, [backend.name, getattr(backend, "mode", None)]))


def cube(x, c):
    return c * x**3


def total(x, c):
    return np.sum(cube(x, c))


def diagonal(d):
    d = np.asarray(d)
    return np.diag(d.ravel()).reshape(d.shape * 2)


# Each operator: its function, whether it takes a tangent, and its results at (x, c, tangent).
OPERATORS = {
    ad.evaluate: (cube, False, lambda x, c, t: [c * x**3]),
    ad.gradient: (total, False, lambda x, c, t: [3 * c * x**2]),
    ad.value_and_gradient: (total, False, lambda x, c, t: [np.sum(c * x**3), 3 * c * x**2]),
    ad.pullback: (cube, True, lambda x, c, t: [3 * c * x**2 * t]),
    ad.value_and_pullback: (cube, True, lambda x, c, t: [c * x**3, 3 * c * x**2 * t]),
    ad.pushforward: (cube, True, lambda x, c, t: [3 * c * x**2 * t]),
    ad.value_and_pushforward: (cube, True, lambda x, c, t: [c * x**3, 3 * c * x**2 * t]),
    ad.jacobian: (cube, False, lambda x, c, t: [diagonal(3 * c * x**2)]),
    ad.value_and_jacobian: (cube, False, lambda x, c, t: [c * x**3, diagonal(3 * c * x**2)]),
    ad.hvp: (total, True, lambda x, c, t: [6 * c * x * t]),
    ad.gradient_and_hvp: (total, True, lambda x, c, t: [3 * c * x**2, 6 * c * x * t]),
    ad.hessian: (total, False, lambda x, c, t: [diagonal(6 * c * x)]),
    ad.value_gradient_and_hessian: (
        total,
        False,
        lambda x, c, t: [np.sum(c * x**3), 3 * c * x**2, diagonal(6 * c * x)],
    ),
}
AT_A_NUMBER = {
    ad.derivative: (cube, False, lambda x, c, t: [3 * c * x**2]),
    ad.value_and_derivative: (cube, False, lambda x, c, t: [c * x**3, 3 * c * x**2]),
    ad.second_derivative: (cube, False, lambda x, c, t: [6 * c * x]),
    ad.value_derivative_and_second_derivative: (
        cube,
        False,
        lambda x, c, t: [c * x**3, 3 * c * x**2, 6 * c * x],
    ),
}
POINTS = {
    "number": 1.5,
    "vector": np.array([1.0, -2.0, 0.5]),
    "matrix": np.array([[1.0, 2.0, 3.0], [-1.0, 0.5, 0.25]]),
    "empty": np.zeros((0, 2)),
}


def close(backend, actual, expected):
    if isinstance(backend, ad.AutoFiniteDiff):
        assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    else:
        assert_close(actual, expected, rtol=1e-12, atol=1e-12)


def results(result, count):
    return [result] if count == 1 else list(result)


def cases(kind):
    return (OPERATORS | AT_A_NUMBER if kind == "number" else OPERATORS).items()


@pytest.mark.parametrize("kind", POINTS)
@pytest.mark.parametrize("backend", BACKENDS, ids=label)
def test_operators(backend, kind):
    x = POINTS[kind]
    c, t = x + 2, 2 * x - 1
    for op, (f, takes_tangent, formula) in cases(kind):
        expected = formula(x, c, t)
        result = op(f, backend, x, *[t][:takes_tangent], c)
        for actual, wanted in zip(results(result, len(expected)), expected, strict=True):
            close(backend, actual, wanted)
            assert type(actual) is (
                float if kind == "number" else np.ndarray if np.ndim(wanted) else np.float64
            )


@pytest.mark.parametrize("kind", POINTS)
def test_prepared_at_one_point_and_called_at_another(engine, kind):
    x = POINTS[kind]
    c, t = x + 2, 2 * x - 1
    for op, (f, takes_tangent, formula) in cases(kind):
        if kind in ("matrix", "empty") and "_and_" not in op.__name__:
            continue
        prepared = ad.prepare(op, f, engine, x * 3, *[x][:takes_tangent], c if kind == "number" else c + 1)
        expected = formula(x, c, t)
        result = prepared(x, *[t][:takes_tangent], c)
        for actual, wanted in zip(results(result, len(expected)), expected, strict=True):
            close(engine, actual, wanted)
            assert (type(actual) is float) == (kind == "number")
        assert prepared.info.preparations == 1


@pytest.mark.parametrize("backend", BACKENDS, ids=label)
def test_aux_and_out(backend):
    for op, (f, takes_tangent, formula) in (OPERATORS | AT_A_NUMBER).items():
        c = t = POINTS["vector"] + 3
        x = 1.5 if op in AT_A_NUMBER else POINTS["vector"]
        expected = formula(x, c, t)
        out = np.full(np.shape(expected[-1]), 7.0)

        def with_aux(x, c, f=f):
            return f(x, c), {"twice": 2 * x, "name": "a"}

        result = op(with_aux, backend, x, *[t][:takes_tangent], c, has_aux=True, out=out)
        if op.__name__.startswith("value"):
            (value, aux), *rest = result
            found = [value, *rest]
        else:
            found, aux = results(result[0], len(expected)), result[1]
        assert found[-1] is out
        for actual, wanted in zip(found, expected, strict=True):
            close(backend, actual, wanted)
        assert aux["name"] == "a" and type(aux["twice"]) is type(x)
        assert_close(aux["twice"], 2 * x)


@pytest.mark.parametrize("backend", BACKENDS, ids=label)
def test_a_constant_function_has_zero_derivatives(backend):
    x = POINTS["vector"]
    for constant in 2.0, np.float32(2), np.array(2.0):
        f = lambda x, constant=constant: constant  # noqa: E731
        assert_close(ad.gradient(f, backend, x), np.zeros(3))
        assert_close(ad.pullback(f, backend, x, 1.0), np.zeros(3))
        assert_close(ad.pushforward(f, backend, x, x), 0.0)
        assert_close(ad.jacobian(f, backend, x), np.zeros(3))
        assert_close(ad.hvp(f, backend, x, x), np.zeros(3))
        assert_close(ad.hessian(f, backend, x), np.zeros((3, 3)))
        assert ad.second_derivative(f, backend, 1.0) == 0
    assert_close(ad.hessian(lambda x: 0, backend, x), np.zeros((3, 3)))
    close(backend, ad.hessian(np.sum, backend, x), np.zeros((3, 3)))


def structured(p):
    return {"u": p["a"] * p["b"] ** 2, "v": np.sum(p["a"] ** 2) * p["n"], "k": 3}


def structured_total(p):
    return np.sum(structured(p)["u"]) + structured(p)["v"]


def check_structures(backend, call):
    a, b = np.array([1.0, -2.0, 0.5]), 3.0
    p = {"b": b, "a": a, "n": 2, "unused": np.ones(2)}
    dp = {"b": 2, "a": np.array([1, 0, -1], np.int8), "n": None, "unused": np.ones(2)}

    jacobian = call(ad.jacobian, structured, p)
    assert list(jacobian) == ["u", "v", "k"] and list(jacobian["u"]) == list(p)
    assert jacobian["k"] is None and jacobian["u"]["n"] is None
    close(backend, jacobian["u"]["a"], b**2 * np.eye(3))
    close(backend, jacobian["u"]["b"], 2 * a * b)
    close(backend, jacobian["u"]["unused"], np.zeros((3, 2)))
    close(backend, jacobian["v"]["a"], 4 * a)
    assert jacobian["v"]["b"] == 0 and type(jacobian["v"]["b"]) is float

    pushed = call(ad.pushforward, structured, p, dp)
    close(backend, pushed["u"], dp["a"] * b**2 + 4 * a * b)
    close(backend, pushed["v"], 4 * a @ dp["a"])
    pulled = call(ad.pullback, structured, p, {"u": a, "v": 2.0, "k": None})
    close(backend, pulled["a"], a * b**2 + 8 * a)
    close(backend, pulled["b"], 2 * b * a @ a)

    hessian = call(ad.hessian, structured_total, p)
    close(backend, hessian["a"]["a"], 4 * np.eye(3))
    close(backend, hessian["a"]["b"], np.full(3, 2 * b))
    close(backend, hessian["b"]["a"], np.full(3, 2 * b))
    close(backend, hessian["b"]["b"], 2 * a.sum())
    close(backend, hessian["unused"]["a"], np.zeros((2, 3)))
    assert hessian["n"] is None and hessian["a"]["n"] is None
    product = call(ad.hvp, structured_total, p, dp)
    close(backend, product["a"], 4 * dp["a"] + 4 * b)
    close(backend, product["b"], 4 * a.sum())


def check_complex(backend, call):
    z, t = np.array([1 + 2j, -0.5 + 1j]), np.array([2 - 1j, 1j])
    close(backend, call(ad.gradient, lambda z: np.sum(np.real(z) + 3 * np.imag(z)), z), np.full(2, 1 + 3j))
    close(backend, call(ad.pushforward, lambda z: z**2 + np.conj(z), z, t), 2 * z * t + np.conj(t))
    close(backend, call(ad.pullback, lambda z: z**2 + np.conj(z), z, t), np.conj(2 * z) * t + np.conj(t))
    close(backend, call(ad.jacobian, lambda z: z**2, z), np.diag(2 * z))
    close(backend, call(ad.jacobian, lambda z: np.abs(z) ** 2, z), np.diag(2 * z))
    close(
        backend, call(ad.jacobian, lambda x: np.exp(1j * x[0]) * t, z.real[:1]), 1j * np.exp(1j) * t[:, None]
    )
    close(backend, call(ad.hvp, lambda z: np.sum(np.real(z**3)), z, t), np.conj(6 * z * t))
    close(backend, call(ad.hessian, lambda z: np.sum(np.abs(z) ** 2), z), 2 * np.eye(2))
    close(backend, call(ad.second_derivative, lambda z: z**3, 1 + 2j), 6 + 12j)
    with pytest.raises(ad.UnsupportedError, match="holomorphic"):
        call(ad.jacobian, np.conj, z)


def check_ties(backend, call):
    s = np.array([1.0, 2.0])
    x = {"a": s, "b": s, "c": s.copy()}
    gradient = call(ad.gradient, lambda p: sum(map(np.sum, p.values())), x)
    assert gradient["a"] is gradient["b"]
    close(backend, gradient["a"], [2, 2])
    close(backend, gradient["c"], [1, 1])

    def f(p):
        return np.sum(p["a"] * p["b"] * p["c"])

    product = call(ad.hvp, f, x, x)
    assert product["a"] is product["b"]
    close(backend, product["a"], 4 * s**2)
    close(backend, call(ad.pushforward, f, x, {"a": s, "b": s.copy(), "c": 0 * s}), 2 * np.sum(s**3))
    close(backend, call(ad.hessian, f, x)["a"]["b"], np.diag(2 * s))
    close(backend, call(ad.pullback, lambda x: (x, x), s, (s, 2 * s)), 3 * s)
    with pytest.raises(ad.StructureError, match="differ"):
        call(ad.pushforward, f, x, {"a": s, "b": 2 * s, "c": s})


CHECKS = [check_structures, check_complex, check_ties]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("backend", BACKENDS, ids=label)
def test_other_inputs(backend, check):
    check(backend, lambda op, f, *args: op(f, backend, *args))


@pytest.mark.parametrize("check", CHECKS)
def test_other_inputs_prepared(engine, check):
    def call(op, f, x, *rest):
        return ad.prepare(op, f, engine, ad.tree.map(lambda leaf: leaf + 1, x), *rest)(x, *rest)

    check(engine, call)


@pytest.mark.parametrize("backend", BACKENDS, ids=label)
def test_vjp(backend):
    x, runs = POINTS["vector"].copy(), []
    (y, aux), pull = ad.vjp(lambda x, c: (runs.append(1) or c * x**2, x + 1), backend, x, 2.0, has_aux=True)
    point = x.copy()
    x[:] = y[:] = 0
    for dy in np.eye(3):
        close(backend, pull(dy), 4 * point * dy)
    assert_close(aux, point + 1)
    assert len(runs) == 1 or isinstance(backend, ad.AutoFiniteDiff)


@pytest.mark.parametrize(
    "op", [ad.value_and_gradient, ad.value_and_jacobian, ad.gradient_and_hvp], ids=lambda op: op.__name__
)
def test_compiled_torch(op):
    f, takes_tangent, formula = OPERATORS[op]
    x = POINTS["vector"]
    prepared = ad.prepare(op, f, ad.AutoTorch(compile=True), 2 * x, *[x][:takes_tangent], x)
    for actual, wanted in zip(
        prepared(x, *[x - 1][:takes_tangent], x + 2), formula(x, x + 2, x - 1), strict=True
    ):
        assert_close(actual, wanted)
    assert prepared.info.compiled
