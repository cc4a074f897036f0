import pathlib
import runpy
import subprocess
import sys

import adinterface as ad
from adinterface.training import Adam, TrainState, train_step
from support import assert_close

HERE = pathlib.Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "data_parallel.py"


def output_of(*command):
    finished = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_two_jax_devices_keep_their_sharding_and_give_the_single_device_result():
    assert output_of(HERE / "sharded.py") == "sharded on 2 devices\n"


def test_two_gloo_processes_give_the_single_process_result(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    example = runpy.run_path(str(EXAMPLE))
    params, data = example["problem"]()
    ts = TrainState.create(None, params, None, Adam(0.02))
    for _ in range(30):
        loss, _, ts = train_step(example["objective"], ad.AutoAutograd(), ts, data)
    words = output_of(EXAMPLE, "--backend", "numpy", "--steps", "30").split()
    assert words[-3] == "30"
    assert_close(float(words[-1]), loss, rtol=0, atol=1e-11)
