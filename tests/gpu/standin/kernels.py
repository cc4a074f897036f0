"""Generated kernels: run on the CPU behind a shim, and compiled by NVRTC."""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from gpu.standin import machine, wheel
from gpu.standin.array import ndarray, unwrap

_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\((.*?)\) \{')
_FUNCTION = re.compile(r"static __device__ __\w+__ void \w+(\(.*)", re.S)
_SHIM = Path(__file__).with_name("shim.h")
_MATHEMATICS = ctypes.CDLL("libm.so.6")
_ONE_AT_A_TIME = threading.Lock()

built = {}
"""The CPU's library for the text of every module so far."""

loaded = weakref.WeakSet()
"""The modules that hold device memory now."""

options = set()
"""Every option that a module has asked for."""

target = "sm_90"
"""What NVRTC compiles for. With "compute_90" it stops at PTX, which takes a quarter of the time."""

listeners = []
"""For each launch while a test listens here: its stream, its blocks and its arguments."""


class CompileException(Exception):
    pass


def _library(text, *flags, mode=ctypes.RTLD_LOCAL):
    command = "g++ -x c++ -std=c++17 -O0 -pipe -shared -fPIC -nostdlib -fno-exceptions -ffp-contract=off -w -"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        command = [*command.split(), "-include", _SHIM, *flags, "-o", path, "-l:libm.so.6"]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if done.returncode:
            raise CompileException(done.stderr)
        return ctypes.CDLL(str(path), mode)


@functools.cache
def _runtime():
    return _library("", "-DRUNTIME", "-O1", "-fcf-protection=none", "-lc", mode=ctypes.RTLD_GLOBAL)


def _build_for_cpu(text):
    called = sorted(set(re.findall(r"\b([a-z]\w+)\(", text)))
    lines = [*(f"#define {name} __builtin_{name}" for name in called if hasattr(_MATHEMATICS, name)), text]
    for _, name, parameters in _KERNEL.findall(text):
        given = ", ".join(f"(char *)p[{i}]" for i in range(parameters.count(",") + 1))
        lines.append(f'extern "C" void call_{name}(const long long *p) {{ {name}({given}); }}')
    _runtime()
    return _library("\n".join(lines))


def compile_using_nvrtc(*args, **keywords):
    """What stands for the compiled code is its text."""
    wheel.bind("cupy.cuda.compiler.compile_using_nvrtc", *args, **keywords)
    text, chosen = args
    options.update(chosen)
    return text.encode(), None


class Function:
    def __init__(self, module, name):
        self._module, self._call = module, built[module.text][f"call_{name}"]
        found = next(found for found in _KERNEL.findall(module.text) if found[1] == name)
        self._most, self._count = int(found[0]), found[2].count(",") + 1

    def __call__(self, grid, block, args):
        (grid,), (block,) = grid, block
        fits = 0 < grid < 2**31 and 0 < block <= self._most and 8 * len(args) <= 4096
        if not fits or self._module.device != machine.getDevice():
            raise machine.CUDARuntimeError(9)
        if len(args) != self._count or not all(type(arg) in (int, ndarray) for arg in args):
            raise TypeError(f"A kernel of {self._count} addresses got {args}")
        words = np.array([arg if type(arg) is int else unwrap(arg).ctypes.data for arg in args], np.int64)
        machine.events["launch"] += 1
        for listener in listeners:
            listener.append((machine.get_current_stream().ptr, grid, words[1:].tolist()))
        with _ONE_AT_A_TIME:
            if _runtime().launch(self._call, grid, block, ctypes.c_void_p(words.ctypes.data)):
                raise RuntimeError("Some threads of a block ended while others waited at a barrier")


class Module:
    def load(self, *args):
        wheel.bind("cupy.cuda.Module.load", self, *args)
        self.text, self.device = args[0].decode(), machine.getDevice()
        if self.text not in built:
            built[self.text] = _build_for_cpu(self.text)
        loaded.add(self)

    def get_function(self, name):
        wheel.bind("cupy.cuda.Module.get_function", self, name)
        return Function(self, name)


@functools.cache
def RawModule(code, options):
    """CuPy keeps each of these for the life of the process."""
    module = Module()
    module.load(code.encode())
    return module


def _ptx(text, *more):
    nvrtc = wheel.nvrtc
    program = nvrtc.createProgram(text, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*sorted(options), *more))
        return nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        raise CompileException(nvrtc.getProgramLog(program)[:4000]) from None
    finally:
        nvrtc.destroyProgram(program)


def _merged(texts):
    """The distinct paragraphs of some modules, with names that keep them apart: functions, then the rest."""
    functions, others = {}, {}
    for text in texts:
        names = {}
        for part in text.split("\n\n"):
            if found := _FUNCTION.match(part):
                names[re.search(r"\bf\d+\b", part)[0]] = functions.setdefault(found[1], f"f{len(functions)}")
            else:
                renamed = re.sub(r"\bf\d+(?=\()", lambda found, names=names: names[found[0]], part)
                others[re.sub(r"\bk\d+(?=\()", "KERNEL", renamed)] = None
    return functions, [part.replace("KERNEL", f"k{number}") for number, part in enumerate(others)]


def _in_double_precision(prelude, functions, *swaps):
    """Those of some functions that compile to a float64 instruction, each as a kernel of its own."""
    text = "\n".join(f'extern "C" __global__ void {name}{body}' for body, name in functions.items())
    entries = dict(
        re.findall(
            r"\.entry (f\d+)\((.*?)^\}$(?=\s*(?://|\.|\Z|\x00))",
            _ptx(f"{prelude}\n{text}", "-arch=compute_90", *swaps),
            re.S | re.M,
        )
    )
    assert len(entries) == len(functions)
    return [body for body, name in functions.items() if ".f64" in entries[name]]


def check_with_nvrtc(texts):
    """Compile modules. A loop that is given no float64 value must hold no float64 instruction."""
    functions, (prelude, *kernels) = _merged(texts) if texts else ({}, [""])
    defined = [f"static __device__ __noinline__ void {name}{body}" for body, name in functions.items()]
    # Optimising would take three times as long, and find no further error.
    _ptx("\n\n".join([prelude, *defined, *kernels]), f"-arch={target}", "--Ofast-compile=max")
    narrow = {
        body: name for body, name in functions.items() if not re.search(r"double \*|const double v", body)
    }
    # CUDA's own sinf, cosf and tanf reduce huge arguments with one float64 product, so they are swapped out.
    wide = narrow and _in_double_precision(
        prelude, narrow, *(f"-D{name}=__{name}" for name in ("sinf", "cosf", "tanf"))
    )
    assert not wide, f"A float32 kernel holds float64 arithmetic:\n{wide[0]}"
