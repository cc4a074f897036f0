"""What can be shown with no GPU. The stand-in replaces CuPy, so each part runs in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CuPy's wheel is installed on Linux only")


def run_pytest(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *arguments]
    path = os.pathsep.join([*map(str, HERE.parents[:2]), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **environment}
    return subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "files",
    [
        "test_kernels.py test_fusion.py test_any_size.py test_engine.py test_programs.py"
        " on_standin/traffic.py on_standin/devices.py on_standin/exchange.py on_standin/faults.py",
        "on_standin/conformance.py",
    ],
    ids=["the engine", "conformance"],
)
def test_on_the_stand_in(files):
    done = run_pytest("-p", "gpu.standin.plugin", *files.split())
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout.splitlines()[-1]


def test_the_real_cupy_with_no_gpu_fails_the_gpu_tests_and_says_why():
    done = run_pytest("test_engine.py", "-m", "gpu", "-x", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "there is no NVIDIA driver" in done.stdout or "the driver sees no GPU" in done.stdout


def test_on_the_real_wheel():
    done = run_pytest("on_wheel.py")
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
