"""Generated kernels: run on the CPU behind a shim, and compiled by NVRTC."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from gpu.standin import machine, wheel
from gpu.standin.array import unwrap

_KERNEL = re.compile(
    r'extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\((.*?)\) \{\n.*?(?=\n\n|\Z)', re.S
)
_SHIM = """
#define __global__
#define __launch_bounds__(threads)
static __thread struct { unsigned x; } blockIdx, threadIdx;
// Backwards, so that a kernel that needs its threads to run in order fails.
#define LAUNCH(name, ...) extern "C" void launch_##name(unsigned grid, unsigned block, void **p) { \\
    for (blockIdx.x = grid; blockIdx.x--;) for (threadIdx.x = block; threadIdx.x--;) name(__VA_ARGS__); }
"""
_C_TYPES = {
    "b": "signed char",
    "h": "short",
    "i": "int",
    "l": "long long",
    "q": "long long",
    "?": "unsigned char",
    "B": "unsigned char",
    "H": "unsigned short",
    "I": "unsigned int",
    "L": "unsigned long long",
    "Q": "unsigned long long",
    "f": "float",
    "d": "double",
}
_MATHEMATICS = ctypes.CDLL("libm.so.6")

built = {}
"""The CPU's launcher for every kernel so far, by the kernel's text with the name `KERNEL`."""

options = set()
"""Every option that a module has asked for."""

addresses = []
"""For each launch while a test listens here, its stream and the address that it writes to."""


class CompileException(Exception):
    pass


def _parameters(text):
    return [part.partition(" *")[0].removeprefix("const ") for part in _KERNEL.match(text)[3].split(", ")]


def _numbered(texts):
    return [text.replace("KERNEL", f"k{number}") for number, text in enumerate(texts)]


def _build_for_cpu(texts):
    called = sorted(set(re.findall(r"\b([a-z]\w+)\(", "".join(texts))))
    lines = [_SHIM, *(f"#define {name} __builtin_{name}" for name in called if hasattr(_MATHEMATICS, name))]
    for number, text in enumerate(_numbered(texts)):
        arguments = ", ".join(f"({kind} *)p[{i}]" for i, kind in enumerate(_parameters(text)))
        lines += text, f"LAUNCH(k{number}, {arguments})"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        command = (
            "g++ -x c++ -std=c++17 -O0 -pipe -shared -fPIC -nostdlib -fno-exceptions -ffp-contract=off -"
        )
        done = subprocess.run(
            [*command.split(), "-o", path, "-l:libm.so.6"],
            input="\n".join(lines),
            text=True,
            capture_output=True,
        )
        if done.returncode:
            raise CompileException(done.stderr)
        library = ctypes.CDLL(str(path))
    built.update({text: library[f"launch_k{number}"] for number, text in enumerate(texts)})


class _Kernel:
    def __init__(self, text):
        self._launch, self._types, self._device = built[text], _parameters(text), machine.getDevice()
        self._most = int(_KERNEL.match(text)[1])

    def __call__(self, *args, **keywords):
        wheel.bind("cupy.RawKernel.__call__", self, *args, **keywords)
        (grid,), (block,), arrays = args
        arrays = [unwrap(array) for array in arrays]
        if (
            not (0 < grid < 2**31 and 0 < block <= min(self._most, 1024))
            or self._device != machine.getDevice()
        ):
            raise machine.CUDARuntimeError(9)
        if [_C_TYPES[array.dtype.char] for array in arrays] != self._types:
            raise TypeError(f"A kernel for {self._types} got {[array.dtype for array in arrays]}")
        if not all(array.flags.aligned for array in arrays):
            raise machine.CUDARuntimeError(716)
        pointers = np.array([array.ctypes.data for array in arrays], np.uintp)
        machine.events["launch"] += 1
        for listener in addresses:
            listener.append((machine.get_current_stream().ptr, arrays[0]))
        self._launch(grid, block, ctypes.c_void_p(pointers.ctypes.data))


class RawModule:
    def __init__(self, *args, **keywords):
        wheel.bind("cupy.RawModule", *args, **keywords)
        code = keywords["code"]
        options.update(keywords.get("options", ()))
        if _KERNEL.sub("", code).strip():
            raise CompileException("error: the stand-in takes nothing but kernels")
        self._texts = {
            found[2]: found[0].replace(f" {found[2]}(", " KERNEL(", 1) for found in _KERNEL.finditer(code)
        }

    def get_function(self, name):
        wheel.bind("cupy.RawModule.get_function", self, name)
        if missing := [text for text in dict.fromkeys(self._texts.values()) if text not in built]:
            _build_for_cpu(missing)
        return _Kernel(self._texts[name])


def _ptx(texts, *more):
    nvrtc = wheel.nvrtc
    program = nvrtc.createProgram("\n\n".join(_numbered(texts)), "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, ("-ftz=true", *sorted(options), *more))
        return nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        raise CompileException(nvrtc.getProgramLog(program)[:4000]) from None
    finally:
        nvrtc.destroyProgram(program)


def _in_double_precision(texts, ptx):
    entries = dict(re.findall(r"\.entry k(\d+)\((.*?)^\}$(?=\s*(?://|\.|\Z|\x00))", ptx, re.S | re.M))
    assert len(entries) == len(texts)
    return [text for number, text in enumerate(texts) if ".f64" in entries[str(number)]]


def check_with_nvrtc(texts):
    """Compile kernels for sm_90. One that is given no float64 value must hold no float64 instruction."""
    if not texts:
        return
    wide = _in_double_precision(texts, _ptx(texts, "-arch=sm_90"))
    wide = [text for text in wide if not re.search(r"double \*|const double v", text)]
    # CUDA's own sinf, cosf and tanf reduce huge arguments with one float64 product, so they are swapped out.
    if wide:
        swaps = [f"-D{name}=__{name}" for name in ("sinf", "cosf", "tanf")]
        wide = _in_double_precision(wide, _ptx(wide, "-arch=compute_90", *swaps))
    assert not wide, f"A float32 kernel holds float64 arithmetic:\n{wide[0]}"
