"""The compiler and its cache, from the outside: missing, failing, damaged, read-only, shared and forked."""

import os
import platform
import re
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.cpu import cache, source, toolchain
from support import assert_close

PROGRAM = """
import numpy as np, adinterface as ad, warnings
warnings.simplefilter("error", ad.PerformanceWarning)
x = np.linspace(0, 1, 300_000)
p = ad.prepare(ad.gradient, lambda x: np.sum(np.tanh(x)), ad.AutoNumPy(), x)
assert p.info.compiled and np.allclose(p(x), 1 - np.tanh(x) ** 2)
"""


def start(folder, extra="", **environment):
    environment = {
        **os.environ,
        "ADINTERFACE_CACHE_DIR": str(folder),
        "ADINTERFACE_NUM_THREADS": "3",
        **environment,
    }
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM + extra], env=environment, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "no C compiler"), ("false", "failed")])
def test_without_a_working_compiler_the_graph_is_replayed_with_one_warning(monkeypatch, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    runs = []

    def f(x):
        runs.append(not hasattr(x, "__array_wrap__"))
        return np.sum(np.sin(x[1:]) * x[:-1])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), np.zeros(2))
        first, second, _ = p(np.array([2.0, 3.0])), p(np.array([1.0, 0.0])), p(np.ones(3))
    assert [warning.category for warning in caught] == [ad.PerformanceWarning]
    assert not p.info.compiled
    assert reason in p.info.reason
    assert_close(first, [np.sin(3), 2 * np.cos(3)])
    assert_close(second, [0, 1])
    assert sum(runs) == 2


def test_two_processes_fill_the_cache_and_a_damaged_entry_is_rebuilt(tmp_path):
    for process in [start(tmp_path), start(tmp_path)]:
        finish(process)
    entries = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert len(entries) == 2  # The runtime, and the program.
    finish(start(tmp_path))
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:3000])
    finish(start(tmp_path))
    assert all(path.stat().st_size > 3000 for path in entries)


def test_a_folder_that_cannot_be_written_and_a_fork(tmp_path):
    (tmp_path / "file").touch()
    fork = """
import os
if (child := os.fork()) == 0:
    again = ad.prepare(ad.gradient, lambda x: np.sum(np.exp(x)), ad.AutoNumPy(), x)
    os._exit(int(not (np.allclose(p(x), 1 - np.tanh(x) ** 2) and np.allclose(again(x), np.exp(x)))))
assert os.waitpid(child, 0)[1] == 0
"""
    finish(start(tmp_path / "file" / "cache", fork))


def test_the_cache_drops_the_entries_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2500)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.kernels", (age, age))
    assert cache.read("a") == bytes(1000)
    cache.write("c", bytes(1000))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.kernels", "c.kernels", "notes.txt"]


def test_a_folder_that_anyone_can_write_to_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    cache.write("a", b"code")
    tmp_path.chmod(0o777)
    assert cache.read("a") is None


def test_no_text_of_the_users_reaches_the_source(monkeypatch):
    texts, generate = [], source.translation_unit
    monkeypatch.setattr(source, "translation_unit", lambda *args: texts.append(generate(*args)) or texts[-1])
    x = {"*/ secret_key": np.ones(2)}
    p = ad.prepare(
        ad.gradient, lambda x, word: np.sum(x["*/ secret_key"] ** 2), ad.AutoNumPy(), x, "secret_word"
    )
    assert_close(p(x, "secret_word")["*/ secret_key"], [2, 2])
    assert texts
    assert not any("secret" in text for text in texts)


def built_by(monkeypatch, tmp_path, compiler, f):
    """The gradient of `f`, prepared with a compiler, and the library that it built."""
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    libraries, compile_ = [], toolchain._compile
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        toolchain, "_compile", lambda *args: libraries.append(compile_(*args)) or libraries[-1]
    )
    return ad.prepare(ad.gradient, f, ad.AutoNumPy(), POINTS), libraries[-1]


POINTS = np.linspace(0.1, 0.9, 1003)
HAS_VECTOR_FORMS = platform.machine() == "x86_64" and platform.libc_ver() >= ("glibc", "2.35")


@pytest.mark.skipif(not HAS_VECTOR_FORMS, reason="glibc 2.35 on x86-64 has the vector forms")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_compiler_calls_the_vector_forms(monkeypatch, tmp_path, compiler):
    def f(x):
        return np.sum(np.sin(x) ** 2 * np.arctan(x) + x**x)

    prepared, library = built_by(monkeypatch, tmp_path, compiler, f)
    x = POINTS
    assert_close(
        prepared(x), np.sin(2 * x) * np.arctan(x) + np.sin(x) ** 2 / (1 + x * x) + x**x * (np.log(x) + 1)
    )
    # A vector form may be named in the library, and yet never be called.
    (tmp_path / "library").write_bytes(library)
    code = subprocess.check_output(["objdump", "-d", tmp_path / "library"], text=True)
    assert {"sin", "cos", "atan", "pow", "log"} <= set(re.findall(r"call.*_ZGV\w+?v_(\w+)", code))
    assert b"sincos" not in library


def compiler_that(tmp_path, line):
    script = tmp_path / "compiler"
    script.write_text(f'#!/bin/sh\n{line}\nexec cc "$@"\n')
    script.chmod(0o755)
    return str(script)


def test_a_compiler_whose_library_has_no_vector_forms(monkeypatch, tmp_path):
    compiler = compiler_that(tmp_path, 'case "$*" in *mvec*) exit 1;; esac')
    prepared, _ = built_by(monkeypatch, tmp_path, compiler, lambda x: np.sum(np.sin(x)))
    assert prepared.info.compiled
    assert_close(prepared(POINTS), np.cos(POINTS))


def test_a_failed_link_gives_the_linkers_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", compiler_that(tmp_path, 'set -- "$@" -lno_such_library'))
    with pytest.warns(ad.PerformanceWarning, match="cannot find -lno_such_library"):
        ad.prepare(ad.gradient, lambda x: np.sum(np.sin(x)), ad.AutoNumPy(), POINTS)


@pytest.mark.parametrize(
    "compiler", ["cc -ffast-math", "cc -Ofast -funsafe-math-optimizations", "clang -Ofast"]
)
def test_options_for_fast_mathematics_change_no_answer_and_no_mode(tmp_path, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    checks = """
y = np.array([np.nan, 1.0, np.inf] * 9)
f = lambda y: (np.isnan(y), (y + 1e16) - 1e16, np.arctan(y) - np.arctan(y))
with np.errstate(all="ignore"):
    np.testing.assert_equal(ad.prepare(ad.evaluate, f, ad.AutoNumPy(), y)(y), f(y))
assert (np.array([1e-300]) * 1e-10).view(np.int64)[0] != 0
"""
    finish(start(tmp_path, checks, CC=compiler))


def test_a_fork_while_another_thread_prepares(tmp_path):
    fork = """
import os, signal, threading, time
def f(x):
    inside.set()
    time.sleep(0.05)
    return np.sum(np.sinh(x))
inside = threading.Event()
shared = ad.prepare(ad.gradient, f, ad.AutoNumPy(), x[:1])
for size, delay in enumerate([0, 0.06, 0.08, 0.11], 2):
    inside.clear()
    (thread := threading.Thread(target=shared, args=[x[:size]])).start()
    inside.wait()
    time.sleep(delay)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(not np.allclose(shared(x[:size]), np.cosh(x[:size]))))
    assert os.waitpid(child, 0)[1] == 0
    thread.join()
"""
    finish(start(tmp_path, fork))
