import subprocess
import sys
from pathlib import Path

import adinterface

SAMPLE = """
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import adinterface as ad
from adinterface._core.traced import TracedArray
from adinterface.extend import Backend, Value


@dataclass
class Model:
    w: NDArray[np.float32]


class Module:
    def named_parameters(self, prefix: str = "") -> Iterator[Any]: ...
    def named_buffers(self, prefix: str = "") -> Iterator[Any]: ...


def check(
    f: Callable[..., Any], x: NDArray[np.float64], p: dict[str, float], m: Model, module: Module
) -> None:
    b = ad.AutoNumPy()
    assert_type(ad.gradient(f, b, x), NDArray[np.float64])
    assert_type(ad.gradient(f, b, p, x, "constant", out=p), dict[str, float])
    assert_type(ad.gradient(f, b, m, has_aux=True), tuple[Model, Any])
    assert_type(ad.gradient(f, b, module), dict[str, Any])
    assert_type(ad.value_and_gradient(f, b, module, has_aux=True), tuple[tuple[Any, Any], dict[str, Any]])
    assert_type(ad.value_and_gradient(f, b, [m]), tuple[Any, list[Model]])
    assert_type(ad.pullback(f, b, m, x), Model)
    assert_type(ad.value_and_pullback(f, b, m, x)[1], Model)
    assert_type(ad.hvp(f, b, (m, x), (m, x)), tuple[Model, NDArray[np.float64]])
    assert_type(ad.gradient_and_hvp(f, b, m, m), tuple[Model, Model])
    assert_type(ad.value_gradient_and_hessian(f, b, m)[1], Model)
    assert_type(ad.vjp(f, b, m)[1](x), Model)
    assert_type(ad.stop_gradient(m), Model)
    assert_type(ad.check_gradient(f, b, m).ok, bool)
    assert_type(ad.prepare(ad.gradient, f, b, m)(m), Model)
    assert_type(ad.prepare(ad.hvp, f, b, x, x)(x, x), NDArray[np.float64])
    assert_type(ad.prepare(ad.gradient, f, b, m, has_aux=True)(m), tuple[Model, Any])
    assert_type(ad.prepare(ad.value_and_gradient, f, b, p)(p), tuple[Any, dict[str, float]])
    assert_type(ad.prepare(ad.gradient, f, b, module)(module), dict[str, Any])
    assert_type(ad.prepare(ad.jacobian, f, b, x)(x), Any)
    ad.gradient(b, f, x)  # type: ignore[call-overload]


def apart(selector: ad.Selector, backend: Backend, value: Value, array: TracedArray) -> None:
    backend.to_array(value)
    backend.to_array(np.ones(2))
    backend.to_array(array)  # type: ignore[arg-type]
    array = value  # type: ignore[assignment]
"""


def test_a_derivative_has_the_type_of_x(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {Path(adinterface.__file__).parents[1]}\nfollow_imports = silent\n"
        "warn_unused_ignores = true\ndisable_error_code = empty-body\n"
    )
    command = [sys.executable, "-m", "mypy", "sample.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
