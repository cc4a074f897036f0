"""`export_c`: the call that it promises, its header, and what it refuses."""

import ctypes
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
from adinterface.extend import Primitive
from exported import COMPILERS, STRICT, Program, needs_gcc, run

NATIVE = ad.AutoNumPy()
X = np.array([0.5, 1.5, -2.0])


def square(x):
    return np.sum(x**2)


@needs_gcc
def test_the_arguments_are_the_leaves_of_x_the_tangent_and_the_constants(tmp_path):
    held = np.array([1.0, 2.0, 3.0])

    def f(x, scale, c):
        return x["a"] * np.sum(scale * held * (x["w"] * x["tie"])[x["at"]] * c["y"]), c["z"] * x["a"]

    def point(w, a, at):
        return {"w": w, "at": np.array(at), "a": a, "tie": w}

    c, dw = {"y": np.ones(3, np.float32), "z": np.array([1j, 2])}, np.ones(3)
    tangent = {"w": dw, "at": None, "a": 1.0, "tie": dw}
    p = ad.prepare(ad.pushforward, f, NATIVE, point(X, 2.0, [0, 1, 2]), tangent, 0.5, c)
    program = Program(p, tmp_path)
    assert re.findall(r"const (\w+) \*(\w+)", program.header) == [
        *[("double", name) for name in ("x0", "x1", "t0", "t1")],
        *[("float", "c0"), ("double", "c1"), ("int64_t", "x2")],
    ]
    w, y, at = X + 1, np.array([1, 2, 4]), [2, 2, 0]
    status, (first, second) = program(w, 3, X, 5, y, [2 + 1j, 0], at)
    assert status == 0
    np.testing.assert_allclose(first, np.sum(0.5 * held * (5 * w**2 + 3 * 2 * w * X)[at] * y))
    np.testing.assert_allclose(second, [10 + 5j, 0])
    assert program(w, 3, X, 5, y, [0, 0], [0, 1, 10**12])[0] == 1


@needs_gcc
def test_each_guard_has_a_code_with_its_line(tmp_path):
    def f(x):
        y = x**2 if x[0] > 0 else x
        return np.sum(y**2 if x[1] > 0 else y)

    p = ad.prepare(ad.gradient, f, NATIVE, X)
    program, line = Program(p, tmp_path), f.__code__.co_firstlineno
    assert [program(x)[0] for x in ([1, 1, 1], [-1, -1, 1], [1, -1, 1])] == [0, 2, 3]
    assert f"3  The decision at test_export.py:{line + 2} " in program.header
    p(-X)
    np.testing.assert_array_equal(Program(p, tmp_path)([-1, -2, 3])[1], [[1, 1, 1]])


@needs_gcc
def test_a_sparse_matrix_has_its_pattern_in_the_header(tmp_path):
    p = ad.prepare(ad.value_and_jacobian, lambda x: x[1:] * x[:-1], ad.AutoSparse(NATIVE), np.ones(5))
    program, x = Program(p, tmp_path), np.arange(5.0)
    found = program.matrix("y1", program(x)[1][1])
    np.testing.assert_array_equal(
        found.toarray(), np.eye(4, 5) * x[1:, None] + np.eye(4, 5, 1) * x[:-1, None]
    )
    assert "#define MODEL_Y1_NNZ 8" in program.header


@needs_gcc
def test_a_broadcast_constant_and_results_that_never_change(tmp_path):
    def f(x, c):
        return np.sum(x * c), {"ones": np.ones(2), "half": 0.5, "best": np.argmax(x), "name": "text"}

    wide = np.broadcast_to(X, (30_000, 3))
    program = Program(ad.prepare(ad.gradient, f, NATIVE, X, wide, has_aux=True), tmp_path)
    status, outputs = program(X, wide)
    assert (status, [y.tolist() for y in outputs]) == (0, [(30_000 * X).tolist(), [1, 1], 0.5, 1])


@needs_gcc
def test_branches_and_loops_go_either_way(tmp_path):
    def f(x):
        target = ad.cond(x[0] > 0, lambda: x[0] * x[1], lambda: x[1] ** 4)
        return ad.while_loop(lambda u: np.abs(u * u - target) > 1e-13, lambda u: (u + target / u) / 2, x[1])

    program = Program(ad.prepare(ad.value_and_gradient, f, NATIVE, np.array([2.0, 1.0])), tmp_path)
    for x, right in ([9, 4], [6, 1 / 3, 3 / 4]), ([-1, 3], [9, 0, 6]):
        status, outputs = program(x)
        assert status == 0
        np.testing.assert_allclose(np.hstack(outputs), right, atol=1e-9)


@needs_gcc
def test_a_hessian_is_right_or_fails_its_check_where_the_gradient_needs_masking(tmp_path):
    def f(x, c):
        return np.sum(np.where(x > 0, x * c, x**3)) + np.where(x[0] > -5, np.sqrt(x[0] + 5), 0)

    x, c = np.array([-1.0, -2.0]), np.array([1, np.nan])
    p = ad.prepare(ad.hessian, f, NATIVE, x, np.ones(2))
    program = Program(p, tmp_path)
    status, (hessian,) = program(x, c)
    assert status == 0 and program([-6, 1], np.ones(2))[0] == 1
    np.testing.assert_allclose(hessian, np.diag([-6 - 1 / 32, -12]))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(p(x, c), hessian)
        np.testing.assert_allclose(p(np.array([-6.0, -2.0]), c), np.diag([-36, -12]))


@needs_gcc
def test_a_primitive_of_the_users_is_exported_by_its_default(tmp_path):
    def prepared(**ways):
        cube = Primitive("cube", lambda x: (x.shape, x.dtype), differentiable=False, **ways)
        return ad.prepare(ad.evaluate, lambda x: cube(x), NATIVE, X)

    program = Program(prepared(default=lambda x: x * x * x), tmp_path)
    np.testing.assert_array_equal(program([1, 2, 3])[1], [[1, 8, 27]])
    with pytest.raises(ad.UnsupportedError, match="no C for cube"):
        ad.export_c(prepared(numpy=lambda x: x**3), tmp_path)


def rollout(u):
    state = np.array([1.0, 0.0])
    for force in u:
        state = state + 0.1 * np.stack([state[1], force - np.sin(state[0])])
    return np.sum(state**2)


def test_the_code_does_not_grow_with_the_steps(tmp_path):
    for steps in 200, 600:
        ad.export_c(ad.prepare(ad.gradient, rollout, NATIVE, np.ones(steps)), tmp_path / str(steps))
    short, long = ((tmp_path / name / "model.c").read_text().count("\n") for name in ("200", "600"))
    assert long <= 1.05 * short


@needs_gcc
@pytest.mark.parametrize("compiler", COMPILERS)
def test_two_exports_link_into_cpp_and_threads_share_one(tmp_path, compiler):
    keys = "*/ int broken; /*", "??/\n#error", "é\\", "a\x00b"
    x = dict.fromkeys(keys, 1.0)
    ad.export_c(ad.prepare(ad.gradient, lambda x: sum(x.values()) ** 2, NATIVE, x), tmp_path, name="loop0")
    ad.export_c(ad.prepare(ad.evaluate, np.linalg.inv, NATIVE, np.eye(40)), tmp_path, name="work")
    library, sources = tmp_path / "both.so", [tmp_path / "loop0.c", tmp_path / "work.c"]
    run(compiler, *STRICT, "-O2", "-fPIC", "-shared", *sources, "-o", library, "-lm")
    if shutil.which("g++"):
        (tmp_path / "main.cpp").write_text("""#include "loop0.h"\n#include "work.h"\n#include "loop0.h"
            int main() { alignas(16) char w[LOOP0_WORK_BYTES]; double a = 1, y[4];
            return loop0(&a, &a, &a, &a, y, y + 1, y + 2, y + 3, w) + (y[3] != 8); }""")
        run("g++", *STRICT[1:], tmp_path / "main.cpp", library, "-o", tmp_path / "main")
        run(tmp_path / "main")
    size = int(re.search(r"define WORK_WORK_BYTES (\d+)", (tmp_path / "work.h").read_text())[1])
    invert = ctypes.CDLL(str(library)).work

    def attempt(seed):
        a, y, work = np.random.default_rng(seed).random((40, 40)), np.empty((40, 40)), np.empty(size // 8)
        assert invert(*(ctypes.c_void_p(array.ctypes.data) for array in (a, y, work))) == 0
        np.testing.assert_allclose(a @ y, np.eye(40), atol=1e-9)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, range(40)))


@needs_gcc
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_controller_example(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples" / "controller", tmp_path / "controller")
    assert b"upright" in run("make", "-s", "-C", folder, f"PYTHON={sys.executable}", "MAKEFLAGS=")


def calls_back(x):
    from adinterface.scipy import special

    return np.sum(special.j0(x))


def calls_back_in_a_loop(x):
    from adinterface.scipy import special

    return ad.scan(lambda total, item: (total + special.j0(item), None), 0.0, x)[0]


def draws(x):
    import adinterface.numpy as anp

    return np.sum(x * anp.random.normal(size=3))


@pytest.mark.parametrize(("f", "why"), [(calls_back, "j0"), (calls_back_in_a_loop, "j0"), (draws, "random")])
def test_python_is_refused_with_its_line(tmp_path, f, why):
    with pytest.raises(ad.UnsupportedError, match=rf"{why}.*test_export.py:{f.__code__.co_firstlineno + 3}"):
        ad.export_c(ad.prepare(ad.value_and_gradient, f, NATIVE, X), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_other_refusals_write_nothing(tmp_path):
    def refused(p, why, error=ad.UnsupportedError, **options):
        with pytest.raises(error, match=why):
            ad.export_c(p, tmp_path / "out", **options)
        assert not list(tmp_path.iterdir())

    with pytest.warns(ad.PerformanceWarning):
        uncompiled = ad.prepare(ad.evaluate, lambda x: x * np.random.rand(), NATIVE, X)
    refused(uncompiled, r"did not compile.*test_export.py:\d+")
    refused(ad.prepare(ad.gradient, square, NATIVE), "no program yet")
    refused(ad.prepare(ad.gradient, square, ad.AutoAutograd(), X), "AutoNumPy")
    refused(ad.prepare(ad.gradient, square, NATIVE, X.astype(np.float16)), "float16")
    refused(square, "prepared operator", ad.StructureError)
    scale = 2.0
    p = ad.prepare(ad.gradient, lambda x: scale * square(x), NATIVE, X)
    for name in "", "2d", "a-b", "../a", "a\n", "é", "int", "class", "sin", "main", "_x", None:
        refused(p, "no C identifier", name=name)
    scale = 3.0
    refused(p, "has changed")


def test_a_failure_to_write_leaves_the_old_files(tmp_path):
    (tmp_path / "model.h").write_text("old")
    (tmp_path / "model.c").mkdir()
    with pytest.raises(OSError, match="is a folder"):
        ad.export_c(ad.prepare(ad.gradient, square, NATIVE, X), tmp_path)
    assert (tmp_path / "model.h").read_text() == "old" and len(list(tmp_path.iterdir())) == 2
