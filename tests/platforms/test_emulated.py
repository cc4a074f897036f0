"""Windows under Wine, Arm under QEMU, and a build for macOS. `make test-platforms` sets them up."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.cpu import prelude, runtime, source

pytestmark = pytest.mark.platforms

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ENVS = Path(os.environ.get("ENVS", ROOT / ".envs")).absolute()
SOURCES = ROOT, ROOT / "backends", ROOT / "testsuite"
ZIG = sys.executable, "-m", "ziglang", "cc"


def run(command, **environment):
    # Python under Wine needs pipes.
    pipes = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env={**os.environ, **environment}, text=True, errors="replace", **pipes)
    print(done.stdout)
    assert done.returncode == 0
    return done.stdout


def on_z(path):
    return "Z:" + str(path).replace("/", "\\")


def from_wine(argument):
    drives = ENVS / "wine" / "dosdevices"
    is_path = argument[1:3] == ":\\"
    return f"{drives}/{argument[:2].lower()}{argument[2:]}".replace("\\", "/") if is_path else argument


@contextlib.contextmanager
def cross_compiler(command, folder):
    """Serve `wine_cc.py`, and give the value of `CC` that calls it."""
    stop = threading.Event()

    def serve():
        while not stop.wait(0.01):
            for job in folder.glob("*.asked"):
                arguments = map(from_wine, json.loads(job.read_text()))
                done = subprocess.run([*command, *arguments], capture_output=True, text=True)
                job.write_text(json.dumps([done.returncode, done.stderr]))
                job.rename(job.with_suffix(".answered"))

    (server := threading.Thread(target=serve)).start()
    try:
        words = ENVS / "windows/python.exe", HERE / "wine_cc.py", folder
        yield '"{}" -I -S "{}" "{}"'.format(*map(on_z, words))
    finally:
        stop.set()
        server.join()


def under_wine(tmp_path, *arguments, **environment):
    command = ["wine", ENVS / "windows/python.exe", on_z(HERE / "installation.py"), *arguments]
    printed = run(
        command,
        WINEPREFIX=str(ENVS / "wine"),
        WINEDEBUG="-all",
        WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=",
        PYTHONPATH=";".join(map(on_z, SOURCES)),
        ADINTERFACE_CACHE_DIR=on_z(tmp_path / "cache"),
        **environment,
    )
    assert "Windows AMD64" in printed


def test_windows_with_no_compiler(tmp_path):
    under_wine(tmp_path, "example", "--uncompiled", CC="")


def test_windows_on_libraries_from_gcc(tmp_path):
    with cross_compiler(["x86_64-w64-mingw32-gcc"], tmp_path) as compiler:
        under_wine(tmp_path, CC=compiler)


def test_windows_on_libraries_from_zig(tmp_path):
    with cross_compiler([*ZIG, "-target", "x86_64-windows-gnu"], tmp_path) as compiler:
        under_wine(tmp_path, "example", "threads", CC=compiler)


def test_arm(tmp_path):
    # The suite's workers run `sys.executable`, which must then go through the emulator too.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec qemu-aarch64 -0 "$0" "{ENVS}/arm/bin/python3" "$@"\n')
    python.chmod(0o755)
    printed = run(
        [python, HERE / "installation.py"],
        QEMU_LD_PREFIX="/usr/aarch64-linux-gnu",
        QEMU_CPU="neoverse-n1",
        PYTHONHOME=str(ENVS / "arm"),
        PYTHONPATH=os.pathsep.join(map(str, SOURCES)),
        ADINTERFACE_CACHE_DIR=str(tmp_path),
        CC="aarch64-linux-gnu-gcc",
    )
    assert "Linux aarch64" in printed


def test_the_runtime_and_a_program_build_for_macos(tmp_path, monkeypatch):
    texts, generate = [], source.translation_unit
    monkeypatch.setattr(source, "translation_unit", lambda *args: texts.append(generate(*args)) or texts[-1])
    ad.prepare(ad.gradient, lambda x: np.sum(np.sin(x) * np.tanh(x)), ad.AutoNumPy(), np.ones(999))
    for text, options in (runtime.runtime_source(), ["-pthread"]), (texts[0], prelude.libraries()):
        (code := tmp_path / "code.c").write_text(text)
        run(
            [*ZIG, "-target", "aarch64-macos", "-O2", "-w", "-shared", code, "-o", tmp_path / "out", *options]
        )
        assert (tmp_path / "out").read_bytes()[:4] == b"\xcf\xfa\xed\xfe"  # Mach-O, 64 bits.
