"""What a new user tries first: `python tests/platforms/installation.py [example] [threads] [check]`.

It needs only the package, so it runs on any Python, an emulated one too. Each part must compile, unless
`--uncompiled` says that there is no C compiler.
"""

import contextlib
import io
import json
import platform
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import adinterface as ad
import scipy

README = Path(__file__).parents[2] / "README.md"
COMPILES = "--uncompiled" not in sys.argv


def example():
    """The README's first example prints what its comment says."""
    text = re.search(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1]
    names, printed = {"__name__": "__main__"}, io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(text, names)
    assert f"  # {printed.getvalue().splitlines()[-1]}\n" in text, printed.getvalue()
    assert names["step"].info.compiled == COMPILES, names["step"].info.reason
    assert ["`cc` extra" in str(warning.message) for warning in caught] == [True] * (not COMPILES), caught


def threads():
    """A loop that the runtime's threads share, a product on the BLAS and a factorisation on LAPACK."""
    x = np.linspace(0, 1, 640_000)
    slope = ad.prepare(ad.gradient, lambda x: np.sum(np.tanh(x) + np.sin(x)), ad.AutoNumPy(), x)
    for _ in range(20):
        np.testing.assert_allclose(slope(x), 1 - np.tanh(x) ** 2 + np.cos(x), 1e-12)
    for size in 5, 80:
        a = np.cos(np.arange(size * size)).reshape(size, size) + size * np.eye(size)
        inverse = ad.prepare(ad.gradient, lambda a: np.linalg.slogdet(a @ a)[1], ad.AutoNumPy(), a)
        np.testing.assert_allclose(inverse(a), 2 * np.linalg.inv(a).T, atol=1e-12)
        assert slope.info.compiled and inverse.info.compiled


def check():
    """`adinterface check numpy --quick`."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = ["-m", "adinterface_testsuite", "check", "numpy", "--quick", "--timeout", "900"]
        subprocess.run([sys.executable, *command, "--json", report], check=True)
        results = json.loads(report.read_text(encoding="utf-8"))["results"]
    assert {result["status"] for result in results} == {"pass"}
    assert any("C compiler" in result["message"] for result in results) != COMPILES


if __name__ == "__main__":
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    print(f"{system}, NumPy {np.__version__}, SciPy {scipy.__version__}")
    parts = [example, threads, check] if COMPILES else [example, check]
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
        print(f"{part.__name__}: passed, {'compiled' if COMPILES else 'with no compiler'}")
