"""Exported C beside CasADi's generated C: the time of a call and of compiling, both under `-O2`."""

from __future__ import annotations

import ctypes
import functools
import re
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import adinterface as ad
from adinterface_native.cpu.toolchain import find_compilers
from benchmarks.figures import Figure, ratio
from benchmarks.sparse import _pendulum
from benchmarks.timing import race, seconds

_GROUP = "Exported C"
_CALLS = 200


def _repeated(call: str) -> str:
    """A call through ctypes would take longer than the function, so C repeats it."""
    return f"void repeat(const double *x, double *y, void *work) {{ for (int i = {_CALLS}; i--;) {call}; }}"


def _cart_pole(forces: Any) -> Any:
    """The cost of a cart that balances a pole, by single shooting."""
    place, speed, angle, turning, total = 0.0, 0.0, 0.3, 0.0, 0.0
    for force in forces:
        sin, cos = np.sin(angle), np.cos(angle)
        push = (force + 0.05 * turning**2 * sin) / 1.1
        swing = (9.8 * sin - cos * push) / (0.67 - 0.045 * cos**2)
        speed, turning = speed + 0.01 * (push - 0.045 * swing * cos), turning + 0.01 * swing
        place, angle = place + 0.01 * speed, angle + 0.01 * turning
        total = total + place**2 + 10 * angle**2 + 0.01 * force**2
    return total


def _ours(f: Callable[[Any], Any], is_hessian: bool, x: Any, folder: Path) -> str:
    op, backend = (ad.hessian, ad.AutoSparse(ad.AutoNumPy())) if is_hessian else (ad.gradient, ad.AutoNumPy())
    ad.export_c(ad.prepare(op, f, backend, x), folder)  # type: ignore[call-overload]
    return "int model(const double *, double *, void *);" + _repeated("model(x, y, work)")


def _casadi(f: Callable[[Any], Any], is_hessian: bool, x: Any, folder: Path) -> str:
    import casadi

    symbols, elements = casadi.SX.sym("x", len(x)), np.empty(len(x), object)
    for i, element in enumerate(casadi.vertsplit(symbols)):
        elements[i] = element
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # About np.sin of a symbol.
        value = f(elements)
    y = casadi.hessian(value, symbols)[0] if is_hessian else casadi.gradient(value, symbols)
    generator = casadi.CodeGenerator("model.c")
    generator.add(casadi.Function("model", [symbols], [y]))
    (folder / "model.c").write_text(generator.dump())
    declared = "int model(const double **, double **, void *, double *, int);"
    return declared + _repeated("model(&x, &y, 0, work, 0)")


def _compare(name: str, f: Callable[[Any], Any], is_hessian: bool, size: int) -> Iterator[Figure]:
    x, compiler = np.random.default_rng(0).random(size), find_compilers()[0]
    compiling, steps, results = {}, {}, {}
    with tempfile.TemporaryDirectory() as root:
        for label, generate in {"ours": _ours, "CasADi": _casadi}.items():
            (folder := Path(root, label)).mkdir()
            (folder / "repeat.c").write_text(generate(f, is_hessian, x, folder))
            run = functools.partial(subprocess.run, cwd=folder, check=True)
            compiling[label] = seconds(functools.partial(run, [*compiler, "-O2", "-fPIC", "-c", "model.c"]))
            run([*compiler, "-O2", "-fPIC", "-shared", "repeat.c", "model.o", "-o", "model.so", "-lm"])
            results[label] = y = np.zeros(20 * size)
            pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (x, y, np.empty(1000 * size))]
            steps[label] = functools.partial(ctypes.CDLL(str(folder / "model.so")).repeat, *pointers)
        times = {label: time / _CALLS for label, time in race(steps, same_threads=True).items()}
    # A symmetric matrix has the same values by rows as by columns.
    assert np.allclose(*results.values()), f"The contenders disagree on {name}."
    yield ratio(_GROUP, f"{name}: a call", times["ours"], "CasADi", times["CasADi"], 1)
    yield ratio(_GROUP, f"{name}: compiling", compiling["ours"], "CasADi", compiling["CasADi"], 0.25)
    short, long = (_code(f, is_hessian, n) for n in (size, 10 * size))
    yield Figure(
        _GROUP, f"{name}: code at ten times the steps", long / short, 1.1, f"{short} to {long} lines"
    )


def _code(f: Callable[[Any], Any], is_hessian: bool, size: int) -> int:
    """The lines of an export, without its tables of data."""
    with tempfile.TemporaryDirectory() as folder:
        _ours(f, is_hessian, np.random.default_rng(0).random(size), Path(folder))
        return re.sub(r"static const[^;]*;", "", Path(folder, "model.c").read_text()).count("\n")


def export(steps: int = 200) -> Iterator[Figure]:
    yield from _compare("pendulum's sparse Hessian", functools.partial(_pendulum, np), True, 3 * steps)
    yield from _compare("the gradient of a cart and pole", _cart_pole, False, steps // 2)
