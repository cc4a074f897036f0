"""Each operator under each of the frameworks' own transforms, against the framework alone."""

import functools
import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from sampling import IS_WHOLE
from support import assert_close

X = np.array([[0.3, -1.2], [0.8, 0.5]])
V = np.array([1.0, -2.0])


def vector(x, xp):
    return xp.sin(x) * x[0]


def number(x, xp):
    return (xp.sin(x) * x[0]).sum()


def rows(xp, func, backend, style):
    """By name: ours, and the same by the framework alone. `func` has `grad`, `jvp`, `vjp` and so on."""
    v = xp.asarray(V)
    f, g = (functools.partial(each, xp=xp) for each in (number, vector))
    ours_f, ours_g = (
        (f, g) if style == "raw" else (ad.portable(functools.partial(h, xp=np)) for h in (number, vector))
    )
    in_numpy = functools.partial(vector, xp=np)

    def pullback(x, y, dy):
        x, dy = np.asarray(x), np.asarray(dy)
        return np.cos(x) * x[0] * dy + np.array([np.sin(x) @ dy, 0])

    def along(h):
        return lambda t: h(t * v + 1)

    def along_ours(h):
        return along(h) if style == "raw" else ad.portable(lambda t: h(t * V + 1))

    rule = ad.custom_rule(lambda x: in_numpy(np.asarray(x)), pullback)
    return {
        "evaluate": (lambda x: ad.evaluate(ours_g, backend, x), g),
        "gradient": (lambda x: ad.gradient(ours_f, backend, x), func.grad(f)),
        "pullback": (lambda x: ad.pullback(ours_g, backend, x, V), lambda x: func.vjp(g, x)[1](v)[0]),
        "vjp": (lambda x: ad.vjp(ours_g, backend, x)[1](x), lambda x: func.vjp(g, x)[1](x)[0]),
        "pushforward": (
            lambda x: ad.pushforward(ours_g, backend, x, V),
            lambda x: func.jvp(g, (x,), (v,))[1],
        ),
        "derivative": (
            lambda x: ad.derivative(along_ours(ours_f), backend, x[0]),
            lambda x: func.grad(along(f))(x[0]),
        ),
        "jacobian": (lambda x: ad.jacobian(ours_g, backend, x), func.jacrev(g)),
        "hvp": (lambda x: ad.hvp(ours_f, backend, x, V), lambda x: func.hessian(f)(x) @ v),
        "hessian": (lambda x: ad.hessian(ours_f, backend, x), func.hessian(f)),
        "second_derivative": (
            lambda x: ad.second_derivative(along_ours(ours_f), backend, x[0]),
            lambda x: func.hessian(along(f))(x[0]),
        ),
        "prepare": (ad.prepare(ad.gradient, ours_f, backend), func.grad(f)),
        "custom_rule": (rule, g),
        "differentiate_with": (ad.differentiate_with(in_numpy, ad.AutoNumPy()), g),
        "AutoSparse": (
            lambda x: xp.asarray(ad.jacobian(ad.portable(in_numpy), ad.AutoSparse(backend), x).toarray()),
            lambda x: func.jacrev(g)(x.detach()),
        ),
        "An operator on another engine": (
            lambda x: ad.gradient(functools.partial(number, xp=np), ad.AutoNumPy(), x),
            func.grad(f),
        ),
    }


def sharded(h):
    spec, mesh = jax.sharding.PartitionSpec("i"), jax.sharding.Mesh(jax.devices()[:1], ("i",))
    return jax.jit(jax.shard_map(lambda x: h(x[0])[None], mesh=mesh, in_specs=spec, out_specs=spec))(X)


def backward(h):
    x = torch.tensor(X[0], requires_grad=True)
    (h(x) ** 2).sum().backward()
    return x.grad


def compiled(h):
    torch.compiler.reset()
    return backward(torch.compile(lambda x: h(x.exp()) + 1, backend="eager"))


TRANSFORMS = {
    "jax.jit": lambda h: jax.jit(h)(X[0]),
    "jax.vmap": lambda h: jax.jit(jax.vmap(h))(X),
    "jax.grad": lambda h: jax.jit(jax.grad(lambda x: (h(x) ** 2).sum()))(X[0]),
    "jax.lax.scan": lambda h: jax.lax.scan(lambda total, x: (total + 1, h(x)), 0, X)[1],
    "jax.shard_map": sharded,
    ".backward()": backward,
    "torch.func": lambda h: torch.func.vmap(torch.func.grad(lambda x: (h(x) ** 2).sum()))(torch.tensor(X)),
    "torch.compile": compiled,
}


def documented():
    """The manual's table, as `{operator: {transform: whether it works}}`."""
    text = (Path(__file__).parents[2] / "docs/reference/transforms.md").read_text(encoding="utf-8")
    lines = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", text, re.M)
    ]
    return {
        name: dict(zip(lines[0][1:], (c == "yes" for c in cells), strict=True)) for name, *cells in lines[2:]
    }


# The two styles take turns, except in a whole sweep.
CASES = [
    (transform, style)
    for column, transform in enumerate(TRANSFORMS)
    for turn, style in enumerate(["raw", "portable"])
    if column % 2 == turn or IS_WHOLE
]


@pytest.mark.parametrize(("transform", "style"), CASES)
def test_each_cell_of_the_table_in_the_manual(transform, style):
    is_jax = transform.startswith("jax")
    xp, func, backend = (jnp, jax, ad.AutoJAX()) if is_jax else (torch, torch.func, ad.AutoTorch())
    with jax.enable_x64(True):
        table, manual = rows(xp, func, backend, style), documented()
        assert list(manual) == list(table)
        for name in (name for name in table if not manual[name][transform]):
            with pytest.raises(ad.UnsupportedError, match=f"{re.escape(transform)}.*\n.*(AutoSparse|_with)"):
                TRANSFORMS[transform](table[name][0])

        # They are joined so that there is one program to compile.
        def joined(side):
            pairs = [pair for name, pair in table.items() if manual[name][transform]]
            return lambda x: xp.concatenate([pair[side](x).reshape(-1) for pair in pairs])

        found = TRANSFORMS[transform](joined(0))
        if transform == "torch.compile":
            expected = backward(lambda x: joined(1)(x.exp()) + 1)
        elif transform == "jax.shard_map":
            expected = jax.jit(joined(1))(X[0])[None]
        else:
            expected = TRANSFORMS[transform](joined(1))
        assert_close(found, expected)


def test_shard_map_and_explicit_sharding_on_two_devices():
    script = Path(__file__).with_name("sharded.py")
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert finished.stdout == "done on 2 devices\n", finished.stderr


def test_a_prepared_operator_under_disable_jit():
    x = jnp.array([1.0, 2.0])
    with jax.disable_jit():
        for f in ad.portable(lambda x: np.sum(x**3)), lambda x: jnp.sum(x**3):
            assert_close(ad.prepare(ad.gradient, f, ad.AutoJAX(), x)(x), [3, 12])


def test_a_branch_that_a_transform_hides_is_refused_by_its_name():
    def f(x):
        return x**2 if x > 0 else -x

    with pytest.raises(ad.NotConcreteError, match=r"under jax\.jit.*ad\.differentiate_with"):
        jax.jit(lambda x: ad.gradient(ad.portable(f), ad.AutoJAX(), x))(1.0)
    slope = jax.jit(jax.grad(ad.differentiate_with(f, ad.AutoNumPy())))
    assert (slope(1.0), slope(-1.0)) == (2, -1)


def test_every_error_shows_and_pickles_as_an_exported_class():
    kinds = [ad.ADError]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each.__module__.startswith("adinterface")]
        public = getattr(ad, kind.__name__)
        assert kind.__module__ == "adinterface" and issubclass(kind, public)
        assert type(pickle.loads(pickle.dumps(kind.__new__(kind, "text")))) is public
    assert len(kinds) > len({kind.__name__ for kind in kinds})
