"""Calls the public functions of NumPy and SciPy on traced arrays, as they are, and judges each result.

A call must match its plain value and finite differences, or raise with a remedy. The calls run in
subprocesses, so that a crash is a finding too. From the `tests` folder:

    python -m frontend.sweep [--seed N] [--count N] [--backend NAME] [--prepare] [--twins] [NAME ...]
"""

import argparse
import collections
import inspect
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

import adinterface as ad

MODULES = [
    *(f"numpy{name}" for name in ("", ".linalg", ".fft", ".emath", ".ma")),
    *(f"numpy.polynomial.{name}" for name in ("polynomial", "chebyshev", "legendre", "hermite", "laguerre")),
    *(f"scipy.{name}" for name in ("linalg", "special", "fft", "signal", "integrate", "stats", "ndimage")),
    *(f"scipy.{name}" for name in ("interpolate", "optimize", "spatial.distance", "cluster.vq")),
]
# These touch files or settings, leave their result open, resample for seconds, or crash on plain nonsense.
UNFIT = re.compile(
    r"\.(test|info|show_|load|save|from(file|regex|string|buffer)|genfromtxt|set(err|buf|_print|_workers|_\w*back)"
    r"|register_|empty|masked_all|nested_iters|printoptions|require$|bootstrap|monte|\w+_exact|permutation_t"
    r"|searchsorted|unique_values|spl(ev|int|rep|prep)|spalde|sproot)"
)
PATTERNS = "v m s p vv mm mv sv ss pp vi iv mi is ip vc cv vvv ppp sss vvi mmm"
MOST_PATTERNS, SECONDS = 3, 20
FAULTS = "wrong", "no remedy", "crashed"


def all_names():
    names = [f"{module}.{name}" for module in MODULES for name in resolve_name(f"{module}.__all__")]
    with warnings.catch_warnings(action="ignore"):
        return sorted(
            name
            for name in set(names)
            if not UNFIT.search(name) and callable(value := resolve_name(name)) and not inspect.isclass(value)
        )


def argument(letter, rng, is_complex):
    """A traced vector, definite matrix, scalar or probabilities; or an integer or a constant."""
    if letter in "ic":
        return 2 if letter == "i" else np.array([0.5, 1.0, 2.5])
    shape = {"m": (3, 3), "s": ()}.get(letter, (3,))
    array = rng.uniform(0.1, 0.9, shape) if letter in "ps" else rng.uniform(-1, 1, shape)
    array = array + 1j * rng.uniform(-1, 1, shape) if is_complex else array
    return array @ array.conj().T + np.eye(3) + 1e-11 * array if letter == "m" else array


def total(result):
    """One real number that depends on every number in a result."""
    if isinstance(result, tuple | list):
        return sum((i + 1) * total(item) for i, item in enumerate(result))
    array = np.ravel(result.filled(0) if isinstance(result, np.ma.MaskedArray) else result)
    return np.real(np.sum(array * ((1 - 0.5j) * np.cos(np.arange(array.size)))))


def slope_along(f, x, moves, step):
    ahead, behind = (f([a + t * b for a, b in zip(x, moves, strict=True)]) for t in (step, -step))
    return (ahead - behind) / (2 * step)


def unprepared(f, x):
    return ad.value_and_gradient(f, ad.AutoNumPy(), x)


def judge(function, pattern, rng, is_complex, differentiate=unprepared):
    """A verdict and its reason, or `None` if the plain call makes no sense."""
    given = [argument(letter, rng, is_complex) for letter in pattern]
    x = [value for value, letter in zip(given, pattern, strict=True) if letter not in "ic"]
    moves = [argument(letter, rng, is_complex) for letter in pattern if letter not in "ic"]

    def f(x):
        rest = (array.copy() for array in x)
        return total(function(*(v if c in "ic" else next(rest) for v, c in zip(given, pattern, strict=True))))

    x = [np.asarray(array)[()] for array in x]
    try:
        with warnings.catch_warnings(action="error"):
            expected, again = float(f(x)), float(f(x))
        coarse, fine = (slope_along(f, x, moves, step) for step in (1e-5, 1e-6))
    except Exception:
        return None
    if expected != again or not np.isfinite(expected):
        return None
    try:
        value, gradient = differentiate(f, x)
    except Exception as error:
        has_remedy = isinstance(error, ad.ADError) or hasattr(error, "__notes__")
        return "refused" if has_remedy else "no remedy", f"{type(error).__name__}: {error}"[:200]
    slope = sum(map(np.vdot, gradient, moves)).real
    scale = 1 + abs(expected) + abs(fine)
    is_smooth = abs(coarse - fine) < 1e-5 * scale
    if (
        abs(value - expected) > 1e-6 * scale
        or np.isnan(value)
        or (is_smooth and abs(slope - fine) > 1e-4 * scale)
    ):
        return "wrong", f"{value} with the slope {slope}, for {expected} with {fine}"
    return "right", ""


def work(options):
    """Print a line before each function, and one for each verdict."""
    warnings.simplefilter("ignore")
    report, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)
    backend = ad.backend(options.backend)

    def differentiate(f, x):
        if options.prepare:
            return ad.prepare(ad.value_and_gradient, f, backend, x)(x)
        return ad.value_and_gradient(f, backend, x)

    for name in options.names:
        function = resolve_name(f"adinterface.{name}" if options.twins else name)
        print(json.dumps([name, "", "begun", ""]), file=report)
        signal.alarm(SECONDS)
        for is_complex in False, True:
            rng, found = np.random.default_rng([options.seed, is_complex]), 0
            for pattern in PATTERNS.split():
                if found < MOST_PATTERNS and (
                    verdict := judge(function, pattern, rng, is_complex, differentiate)
                ):
                    found += 1
                    print(json.dumps([name, "complex " * is_complex + pattern, *verdict]), file=report)


def sweep(names, seed, array_api, flags=()):
    """`(name, arguments, verdict, reason)` for each call."""
    environment = {key: value for key, value in os.environ.items() if key != "SCIPY_ARRAY_API"}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, sys.path)])
    environment |= {"SCIPY_ARRAY_API": "1"} if array_api else {}
    while names:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "frontend.sweep", "--work", "--seed", str(seed), *flags, *names]
            done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        rows = list(map(json.loads, done.stdout.splitlines()))
        yield from (row for row in rows if row[2] != "begun")
        if not done.returncode:
            return
        assert rows, done.stderr
        yield rows[-1][0], "", "crashed", f"exit status {done.returncode}: {done.stderr[-200:]}"
        names = names[names.index(rows[-1][0]) + 1 :]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="how many functions to draw; all by default")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--twins", action="store_true", help="call adinterface.numpy and adinterface.scipy")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options)
    names = options.names or all_names()
    names = sorted(random.Random(options.seed).sample(names, options.count or len(names)))
    flags = ["--backend", options.backend, *["--prepare"] * options.prepare, *["--twins"] * options.twins]
    faults = 0
    for array_api in False, True:
        # The setting changes nothing in NumPy.
        chosen = [name for name in names if name[0] == "s" or not array_api]
        rows = list(sweep(chosen, options.seed, array_api, flags))
        for row in rows:
            if row[2] in FAULTS:
                faults += 1
                print(*row, sep=" | ")
        counts = dict(collections.Counter(row[2] for row in rows))
        print(
            f"SCIPY_ARRAY_API={array_api:d}: {len({row[0] for row in rows})} functions, {counts}", flush=True
        )
    return min(faults, 1)


if __name__ == "__main__":
    sys.exit(main())
