"""Every script of examples/ runs from its command line, and reaches its answer."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Run a script in an empty folder, and return the `name: value` lines that it prints."""

    def run(name, options=""):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *options.split()])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        if "--plot" in options:
            assert imread("plot.png").std() > 0.05
        return dict(re.findall(r"^(.+?): (.+)$", capsys.readouterr().out, re.MULTILINE))

    return run


def number(text):
    return float(re.match(r"[-+.e\d]+", text)[0])


def test_digits(example, engine):
    printed = example(
        "digits", f"--backend {engine.name}" + ("" if engine.name == "numpy" else " --epochs 6")
    )
    assert number(printed["held-out accuracy"]) >= 95
    compiles = engine.name == "jax" or (engine.name == "numpy" and shutil.which("cc") is not None)
    assert printed["compiled"].startswith(str(compiles))


def test_convolution(example):
    assert number(example("convolution", "--epochs 4")["held-out accuracy"]) >= 95


def test_neural_ode(example):
    assert number(example("neural_ode", "--plot plot.png")["loss after"]) < 1e-4


def test_stiff_ode(example):
    printed = example("stiff_ode", "--steps 2 --backend autograd --plot plot.png")
    assert printed["the adjoint agrees with finite differences"] == "True"
    assert number(printed["loss after"]) < 0.7 * number(printed["loss before"])


def test_curve_fit(example, engine):
    printed = example("curve_fit", f"--backend {engine.name} --plot plot.png")
    for name, true in {"height": 2.0, "centre": 6.0, "width": 0.7, "background": 3.0, "decay": 0.3}.items():
        assert number(printed[name]) == pytest.approx(true, abs=0.02)


def test_dosing(example):
    printed = example("dosing", "--plot plot.png")
    for i, (start, size) in enumerate([(2, 5), (9.5, 3), (15, 4)], 1):
        assert number(printed[f"start {i}"]) == pytest.approx(start, abs=0.1)
        assert number(printed[f"size {i}"]) == pytest.approx(size, abs=0.15)


def test_kalman(example):
    printed = example("kalman", "--steps 2000")
    for name, true in {"frequency": 0.3, "damping": 0.05, "forcing": 0.2, "noise": 0.5}.items():
        estimate, error = map(number, printed[name].split(" ± "))
        assert abs(estimate - true) < 3 * error < true


def test_wave_inversion(example):
    assert number(example("wave_inversion", "--iterations 20 --plot plot.png")["relative error"]) < 0.3


def test_phase_retrieval(example):
    assert number(example("phase_retrieval", "--plot plot.png")["relative error"]) < 1e-6


def test_newton_library(example, engine):
    # Bratu's problem has the closed form 2 log cosh(t / 4) at the middle, where t = sqrt(2) cosh(t / 4).
    printed = example("newton_library", f"--backend {engine.name}")
    assert number(printed["u(1/2)"]) == pytest.approx(0.140539, abs=2e-5)


def test_transformer(example):
    whole = example("transformer", "--steps 40")
    assert number(whole["last loss"]) < 0.8 * number(whole["first loss"])
    example("transformer", "--steps 38 --checkpoint run.pickle")
    resumed = example("transformer", "--steps 2 --checkpoint run.pickle --backend torch")
    assert resumed["steps"] == "40"
    assert number(resumed["last loss"]) == pytest.approx(number(whole["last loss"]), abs=1e-3)


def test_optimal_control(example):
    printed = example("optimal_control", "--steps 60 --plot plot.png")
    assert number(printed["largest defect"]) < 1e-8
    assert (
        printed["entries of the Jacobian"] == "604 of 22,692"
    )  # Five for each of 120 defects, and four ends.


def test_topology(example):
    printed = example("topology", "--height 10 --steps 25 --plot plot.png")
    assert number(printed["compliance after"]) < 0.5 * number(printed["compliance before"])
    assert number(printed["material"]) == pytest.approx(0.4, abs=1e-3)


def test_torch_in_jax(example):
    printed = example("torch_in_jax", "--steps 40")
    assert number(printed["loss after"]) < 0.2 * number(printed["loss before"])


def test_nuts(example):
    printed = example("nuts", "--steps 60")
    assert number(printed["growth"]) == pytest.approx(0.25, rel=0.03)
    assert number(printed["capacity"]) == pytest.approx(3.0, rel=0.06)
    assert 0.002 < number(printed["capacity"].partition("+/- ")[2]) < 0.2


def test_simulator_in_torch(example):
    printed = example("simulator_in_torch", "--steps 60")
    assert number(printed["loss after"]) < 0.02 * number(printed["loss before"])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--backend pytorch", "Choose one of"),
        ("--steps 0", "positive"),
        ("--plot no/a.png", "folder that exists"),
    ],
)
def test_bad_options_are_refused_before_the_work(example, capsys, options, remedy):
    with pytest.raises(SystemExit, match="2"):
        example("phase_retrieval", options)
    assert remedy in capsys.readouterr().err


def test_no_example_is_left_out():
    tested = {name.removeprefix("test_") for name in globals()}
    elsewhere = {"command_line", "data_parallel"}  # The second needs processes, and is run by tests/training.
    assert {path.stem for path in EXAMPLES.glob("*.py")} - tested == elsewhere
