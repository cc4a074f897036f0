import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close


@dataclasses.dataclass
class Layer:
    w: object
    steps: int = 3


def example():
    s = np.array([1.0, 2.0], np.float32)
    return {"layers": [Layer(s), Layer(np.array([[3.0]]))], "again": s, 7: 4.0, "name": "n"}


def test_leaves_and_paths_list_a_tie_once():
    tree = example()
    assert ad.tree.paths(tree) == ["layers[0].w", "layers[1].w", "[7]"]
    assert list(map(id, ad.tree.leaves(tree))) == [id(tree["again"]), id(tree["layers"][1].w), id(tree[7])]


def test_map_visits_a_tie_once_and_keeps_what_it_skips():
    tree, visits = example(), []
    steps = {"layers": [Layer(np.ones(2), None), None], "again": None, 7: 1.0, "name": None}
    moved = ad.tree.map(lambda w, step: visits.append(w) or w + step, tree, steps)
    assert len(visits) == 2 and moved["again"] is moved["layers"][0].w
    assert_close(moved["again"], [2.0, 3.0])
    assert moved["layers"][1].w is tree["layers"][1].w
    assert (moved[7], moved["name"], moved["layers"][0].steps) == (5.0, "n", 3)


def test_map_names_the_place_where_the_structures_differ():
    with pytest.raises(
        ad.StructureError, match=r"rest\[0\]\.a is a list of length 1, where a list of length 2"
    ):
        ad.tree.map(np.add, {"a": [1.0, 2.0]}, {"a": [1.0]})


def test_zeros_like_keeps_kinds_and_ties():
    zeros = ad.tree.zeros_like(example())
    assert zeros["again"] is zeros["layers"][0].w and zeros["again"].dtype == np.float32
    assert not zeros["again"].any() and (zeros[7], type(zeros[7]), zeros["name"]) == (0, float, "n")


def test_ravel_and_back():
    vector, unravel = ad.tree.ravel(example())
    assert_close(vector, [1.0, 2.0, 3.0, 4.0])
    back = unravel(vector)
    vector[:] = 0
    assert back["again"] is back["layers"][0].w and back["again"].dtype == np.float32
    assert_close(back["layers"][1].w, [[3.0]])
    assert (back[7], type(back[7])) == (4, float)
    with pytest.raises(ad.StructureError, match="length 4"):
        unravel(np.zeros(5))


@pytest.mark.filterwarnings("error")
def test_ravel_of_real_and_complex_leaves_and_of_one_array():
    vector, unravel = ad.tree.ravel([np.array([1.0]), np.array([2j])])
    assert_close(vector, [1, 2j])
    assert [leaf.dtype.kind for leaf in unravel(vector)] == ["f", "c"]
    x = np.ones(2)
    assert not np.shares_memory(ad.tree.ravel(x)[0], x)


def test_the_functions_work_inside_f(run):
    def f(p):
        vector, unravel = ad.tree.ravel(ad.tree.map(lambda a, zero: 3 * a + zero, p, ad.tree.zeros_like(p)))
        squares = unravel(vector**2)
        assert squares["again"] is squares["layers"][0].w and ad.tree.paths(squares) == ad.tree.paths(p)
        return sum(np.sum(leaf) for leaf in ad.tree.leaves(squares))

    assert_close(ad.tree.ravel(run(ad.gradient, f, example()))[0], 18 * np.arange(1.0, 5.0))


def test_a_gradient_through_unravel(run):
    vector, unravel = ad.tree.ravel(example())

    def f(v):
        p = unravel(v)
        return np.sum(p["again"] * p["layers"][0].w) * p[7]

    assert_close(run(ad.gradient, f, vector), [8.0, 16.0, 0.0, 5.0])


@pytest.mark.parametrize(("make", "backend"), [(torch.tensor, ad.AutoTorch()), (jnp.array, ad.AutoJAX())])
def test_the_functions_keep_a_framework_s_arrays_and_serve_raw_code(make, backend):
    tree = {"w": make([1.0, 2.0]), "b": make(3.0), "at": make([1])}
    vector, unravel = ad.tree.ravel(tree)
    for array in vector, unravel(vector)["b"], ad.tree.zeros_like(tree)["w"]:
        assert type(array) is type(tree["w"]) and array.dtype == tree["w"].dtype
    assert vector.tolist() == [1, 2, 3] and unravel(np.array([4.0, 5.0, 6.0]))["w"].tolist() == [4, 5]
    assert ad.gradient(lambda v: unravel(v)["w"].sum() * unravel(v)["b"], backend, vector).tolist() == [
        3,
        3,
        3,
    ]
    g = ad.gradient(lambda p: (ad.tree.ravel(p)[0] ** 2).sum() + ad.tree.zeros_like(p)["b"], backend, tree)
    assert g["w"].tolist() == [2, 4] and g["b"] == 6


def test_a_tensor_shares_no_memory_with_its_vector():
    x = torch.ones(2)
    vector, unravel = ad.tree.ravel(x)
    back = unravel(vector)
    vector += 1
    assert x.tolist() == back.tolist() == [1, 1]


def test_float64_jax_arrays_stay_float64():
    with jax.enable_x64(True):
        tree = [jnp.array([1 + 2.0**-40])]
    vector, unravel = ad.tree.ravel(tree)
    assert unravel(vector)[0].tolist() == [1 + 2.0**-40] and ad.tree.zeros_like(tree)[0].dtype == np.float64


def test_register_refuses_what_it_cannot_use():
    with pytest.raises(ValueError, match="fixed meaning"):
        ad.tree.register(dict, list, dict)
    with pytest.raises(TypeError, match="a class and two functions"):
        ad.tree.register(Layer(1), list, dict)
